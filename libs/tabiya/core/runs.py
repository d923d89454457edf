"""Where a run keeps its checkpoints and results, and what a MODEL argument stands for."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabiya.core.errors import NotFoundError, UserError
from tabiya.core.files import user_path
from tabiya.core.objects import Manifest, list_objects, read_manifest
from tabiya.core.registry import find
from tabiya.core.settings import suggest
from tabiya.core.store import Store, check_name

CHECKPOINT_STREAM = "checkpoints"  # where servers hear that a run has a new one
PLAIN_OBJECTIVE = "states"
_BUILT_IN = Path(__file__).parent.parent / "models"


def run_prefix(run: str) -> str:
    return f"runs/{check_name(run)}"


def checkpoint_prefix(run: str, step: int) -> str:
    return f"{run_prefix(run)}/checkpoints/{step:09d}"


def results_folder(run: str) -> str:
    return f"{run_prefix(run)}/results"


def study_folder(study: str) -> str:
    return f"studies/{check_name(study)}"


def curve_prefix(run: str, step: int) -> str:
    """An online checkpoint's evaluation. Once it is there, the checkpoint may be pruned."""
    return f"{results_folder(run)}/curve-{step:09d}"


def step_of(version: str) -> int:
    """From RUN@STEP."""
    return int(version.rpartition("@")[2])


def source_of(origin: dict[str, Any]) -> str:
    """The dataset or the environment that a run learns from."""
    return origin["data"]["name"] if origin["data"] else origin["spec"]["environment"]["title"]


def games_of(origin: dict[str, Any]) -> list[str]:
    """Those that an Atari run learns from."""
    return (origin["data"] or origin["spec"]["environment"]["options"])["games"]


def is_plain(origin: dict[str, Any]) -> bool:
    """Whether the run is of a plain state model, which chooses no action."""
    return origin["spec"]["objective"]["name"] == PLAIN_OBJECTIVE


def keeps_sessions(spec: dict[str, Any]) -> bool:
    """Return whether the model plays whole episodes in sessions. This imports torch."""
    return find("objective", spec["objective"]["name"]).needs_history


def aims_for_returns(spec: dict[str, Any]) -> bool:
    """Return whether the model samples a return before each action. This imports torch."""
    return find("objective", spec["objective"]["name"]).samples_returns(spec["objective"])


def run_stream(run: str) -> str:
    """Where the trainer announces its progress and checkpoints."""
    return f"run:{run}"


@dataclass(frozen=True)
class Checkpoint:
    run: str
    manifest: Manifest

    @property
    def step(self) -> int:
        return self.manifest.details["step"]

    @property
    def name(self) -> str:
        return f"{self.run}@{self.step}"

    @property
    def prefix(self) -> str:
        return checkpoint_prefix(self.run, self.step)

    @property
    def weights_sha256(self) -> str:
        return Path(self.manifest.files[0]).stem


def open_run(store: Store, run: str) -> Manifest:
    if manifest := read_manifest(store, run_prefix(run)):
        return manifest
    cure = suggest(run, list_objects(store, "runs"))
    raise NotFoundError(f'There is no run or model "{run}" in {store.url}. {cure}')


def checkpoint_steps(store: Store, run: str) -> list[int]:
    """In order, with any that are still being written."""
    names = store.children(f"{run_prefix(run)}/checkpoints")
    return sorted(int(name) for name in names if name.isdecimal() and name == f"{int(name):09d}")


def find_checkpoint(store: Store, run: str, step: int) -> Checkpoint | None:
    manifest = read_manifest(store, checkpoint_prefix(run, step))
    return Checkpoint(run, manifest) if manifest else None


def list_checkpoints(store: Store, run: str) -> list[Checkpoint]:
    found = (find_checkpoint(store, run, step) for step in checkpoint_steps(store, run))
    return list(filter(None, found))


def list_logs(checkpoints: Iterable[Checkpoint]) -> list[dict[str, float]]:
    """Return one training log for each step. A checkpoint repeats the logs of one it replaces."""
    logs = (log for checkpoint in checkpoints for log in checkpoint.manifest.details["logs"])
    return list({log["step"]: log for log in logs}.values())


def newest_checkpoint(store: Store, run: str) -> Checkpoint | None:
    found = (find_checkpoint(store, run, step) for step in reversed(checkpoint_steps(store, run)))
    return next(filter(None, found), None)


def open_checkpoint(store: Store, model: str) -> Checkpoint:
    """RUN or RUN@STEP."""
    run, at, step = model.partition("@")
    if not at and (newest := newest_checkpoint(store, run)):
        return newest
    numbered = step.isdecimal() and len(step) < 20
    if numbered and (checkpoint := find_checkpoint(store, run, int(step))):
        return checkpoint
    open_run(store, run)
    steps = ", ".join(str(checkpoint.step) for checkpoint in list_checkpoints(store, run)[-20:])
    cure = f"Its steps are {steps}." if steps else "It has none yet: train it further."
    raise NotFoundError(f'The run "{run}" has no checkpoint for "{model}". {cure}')


def open_model(store: Store, model: str) -> Checkpoint | Path:
    """RUN, RUN@STEP, an exported file, or a built-in model's name."""
    path = user_path(model)
    if path.is_file():
        _reject_ambiguous_model(store, model)
        return path
    if "/" in model or model.endswith(".safetensors"):
        raise NotFoundError(f"There is no model file {model}. Make one with `tabiya export`.")
    return built_in_model(store, model) or open_checkpoint(store, model)


def _reject_ambiguous_model(store: Store, file_name: str) -> None:
    """Raise UserError if `file_name` is also the name of a checkpoint or a built-in model."""
    if "/" in file_name:
        return
    if file_name.partition("@")[0] in store.children("runs"):
        other_model, hint = "a run", "give RUN@STEP or rename the file for the run"
    elif built_in_model(store, file_name):
        other_model, hint = "a built-in model", "rename the file for the built-in model"
    else:
        return
    raise UserError(
        f'MODEL "{file_name}" is both {other_model} and a file in the working directory. '
        f"Give ./{file_name} for the file, or {hint}."
    )


def built_in_model(store: Store, name: str) -> Path | None:
    """None if there is no such model, or if a run has taken its name."""
    files = {file.stem: file for file in _BUILT_IN.glob("*.safetensors")}
    return files[name] if name in files and not read_manifest(store, run_prefix(name)) else None
