"""The models that a server offers: loaded on demand, and kept up with the store."""

import logging
import time
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tabiya.core.errors import NotFoundError, TabiyaError, UnreachableError
from tabiya.core.objects import read_manifest
from tabiya.core.policy import Policy
from tabiya.core.runs import (
    Checkpoint,
    built_in_model,
    checkpoint_steps,
    find_checkpoint,
    open_checkpoint,
    open_model,
    run_prefix,
)
from tabiya.core.settings import suggest
from tabiya.core.store import Store
from tabiya.inference.files import ModelFile
from tabiya.learn.checkpoints import policy_of, read_weights
from tabiya.learn.finiteness import NonFiniteModelError, has_diverged
from tabiya.learn.session_policy import SessionPolicy

log = logging.getLogger(__name__)

MOST_LOADED = 16  # from the store; the least recently used makes way
_RECHECK_S, _RECHECK_IF_DOWN_S = 1, 10


class _Loaded(NamedTuple):
    policy: Policy
    checked: float
    checkpoint: Checkpoint | None = None  # None for a built-in model
    run_created: float | None = None  # distinguishes its run from a later one of the same name
    diverged_sha256: str = ""  # of a newer checkpoint that was rejected, so it is not read again

    @property
    def weights_sha256(self) -> str:
        return self.checkpoint.weights_sha256 if self.checkpoint else ""


class ModelPool:
    """Offers the models named, and their runs' other steps; with `whole_store`, every run."""

    def __init__(self, store: Store, models: Sequence[str], whole_store: bool = False) -> None:
        self.store, self.whole_store = store, whole_store
        self._files: dict[str, ModelFile] = {}
        self._files_by_stem: dict[str, ModelFile] = {}
        self._runs: dict[str, str] = {}  # what a run's bare name stands for
        self._loaded: OrderedDict[str, _Loaded] = OrderedDict()
        self._announced: set[str] = set()
        self._last_warning, self._tidied = "", time.monotonic()
        opened = {given: open_model(store, given) for given in models}
        stems = [model.stem if isinstance(model, Path) else model.run for model in opened.values()]
        for (given, model), stem in zip(opened.items(), stems, strict=True):
            if isinstance(model, Path):
                self._files[given] = ModelFile(store, model)
                if stems.count(stem) == 1 and not whole_store:  # a short name, if it is free
                    self._files[stem] = self._files_by_stem[stem] = self._files[given]
            else:
                if given == stem or stem not in self._runs:
                    self._runs[stem] = given
                self.get(given)

    def notice(self, run: str) -> None:
        """Check the loaded steps of `run` on their next use. Any thread may call this."""
        self._announced.add(run)

    def _tidy(self) -> None:
        """Ends the sessions that have expired, even of models that nobody calls any more."""
        self._tidied = time.monotonic()
        policies = [loaded.policy for loaded in self._loaded.values()]
        policies += [policy for file in self._files.values() for policy in file.policies.values()]
        for policy in policies:
            if isinstance(policy, SessionPolicy):
                policy.sessions.tidy()

    def get(self, name: str, weights_sha256: str = "") -> Policy:
        """Return the model `name`. With `weights_sha256`, it must be a checkpoint of that hash."""
        if time.monotonic() - self._tidied > _RECHECK_S:
            self._tidy()
        if not weights_sha256 and (policy := self._find_file_policy(name)):
            return policy
        run = name.partition("@")[0]
        if not self.whole_store and run not in self._runs:
            cure = suggest(name, [*self._files, *self._runs])
            raise NotFoundError(f'This server has no model "{name[:200]}". {cure}')
        if run in self._announced:
            self._expire_run(run)
        name = self._runs.get(name, name)
        loaded = self._loaded.pop(name, None)
        if (
            not loaded
            or time.monotonic() - loaded.checked > _RECHECK_S
            or (weights_sha256 and weights_sha256 != loaded.weights_sha256)
        ):
            loaded = self._refresh(name, loaded)
        self._loaded[name] = loaded
        while len(self._loaded) > MOST_LOADED:
            self._loaded.popitem(last=False)
        if weights_sha256 and weights_sha256 != loaded.weights_sha256:
            raise NotFoundError(
                f'The server\'s "{name}" does not have weights_sha256={weights_sha256[:64]}: '
                "it was trained again, or the server uses another store. Repeat the command."
            )
        return loaded.policy

    def _find_file_policy(self, name: str) -> Policy | None:
        if file := self._files.get(name):
            return file.get_policy()
        if file := self._files_by_stem.get(name.partition("@")[0]):  # a session asks for RUN@STEP
            file.get_policy()
            return file.policies.get(name)
        return None

    def _expire_run(self, run: str) -> None:
        self._announced.discard(run)
        for name, loaded in list(self._loaded.items()):
            if name.partition("@")[0] == run:
                self._loaded[name] = loaded._replace(checked=float("-inf"))

    def _refresh(self, name: str, old: _Loaded | None) -> _Loaded:
        """Load what `name` stands for now. If that fails, keep `old` unless it is obsolete."""
        try:
            return self._load(name, old)
        except Exception as error:
            is_store_down = isinstance(error, UnreachableError)
            if not old or (not is_store_down and self._is_obsolete(old)):
                raise
            if not isinstance(error, NotFoundError):
                self._warn_once(name, error)
            delay_s = _RECHECK_IF_DOWN_S if is_store_down else 0  # each attempt delays the calls
            return old._replace(checked=time.monotonic() + delay_s)

    def _load(self, name: str, old: _Loaded | None) -> _Loaded:
        if file := built_in_model(self.store, name):
            is_loaded = old is not None and old.checkpoint is None
            policy = old.policy if old and is_loaded else policy_of(read_weights(self.store, file))
            return _Loaded(policy, time.monotonic())
        checkpoint = open_checkpoint(self.store, name)
        if old and old.checkpoint:
            if (checkpoint.name, checkpoint.weights_sha256) == (
                old.checkpoint.name,
                old.weights_sha256,
            ):
                return old._replace(checked=time.monotonic())
            if checkpoint.weights_sha256 == old.diverged_sha256:
                raise NonFiniteModelError(checkpoint.name)
        new_policy: Any = policy_of(read_weights(self.store, checkpoint))
        if old and has_diverged(new_policy.objective) and not self._is_obsolete(old):
            self._warn_once(name, NonFiniteModelError(checkpoint.name))
            return old._replace(checked=time.monotonic(), diverged_sha256=checkpoint.weights_sha256)
        run_created = self._read_run_created(checkpoint.run)
        loaded = _Loaded(new_policy, time.monotonic(), checkpoint, run_created)
        self._loaded[checkpoint.name] = loaded  # an actor keeps to this step after pruning
        return loaded

    def _is_obsolete(self, loaded: _Loaded) -> bool:
        """Return whether the checkpoint was replaced or deleted. Pruning does not count."""
        if not (checkpoint := loaded.checkpoint):
            return True  # a run has taken the built-in model's name
        try:
            if stored := find_checkpoint(self.store, checkpoint.run, checkpoint.step):
                return stored.weights_sha256 != checkpoint.weights_sha256
            if self._read_run_created(checkpoint.run) != loaded.run_created:
                return True
            return max(checkpoint_steps(self.store, checkpoint.run), default=-1) <= checkpoint.step
        except TabiyaError, OSError:
            return False  # a failing store is no evidence of a change

    def _read_run_created(self, run: str) -> float | None:
        manifest = read_manifest(self.store, run_prefix(run))
        return manifest.created if manifest else None

    def _warn_once(self, name: str, error: Exception) -> None:
        if str(error) != self._last_warning:
            self._last_warning = str(error)
            log.warning("Keeping the loaded %s: %s", name, error)
