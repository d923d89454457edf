"""Delete a run, checkpoint, study, dataset or uploaded input."""

from typing import Any

from tabiya.core.errors import NotFoundError, UserError
from tabiya.core.heartbeats import HEARTBEAT_TIMEOUT_S, TrainerHeartbeat, find_live_trainers
from tabiya.core.objects import delete_object
from tabiya.core.runs import (
    checkpoint_prefix,
    checkpoint_steps,
    newest_checkpoint,
    results_folder,
)
from tabiya.core.store import Store
from tabiya.runner.catalogue import list_study_runs, locate


def delete(store: Store, name: str) -> dict[str, Any]:
    """Delete the object `name`, unless a live trainer depends on it."""
    run, at, number = name.partition("@")
    if at:  # found by its folder, because its manifest may be what is damaged
        is_step = number.isdecimal() and len(number) < 20
        if not is_step or int(number) not in checkpoint_steps(store, run):
            raise NotFoundError(f'There is no checkpoint "{name}". See `tabiya show {run}`.')
        _check_checkpoint_unused(store, run, int(number))
        delete_object(store, checkpoint_prefix(run, int(number)))
        return {"deleted": name}
    kind, name = locate(store, name)
    _check_object_unused(store, kind, name)
    if kind == "runs":
        # Checkpoints that outlived their run would be resumed by the next run of that name.
        for step in reversed(checkpoint_steps(store, name)):
            delete_object(store, checkpoint_prefix(name, step))
        store.delete(results_folder(name))
    kept = {"runs_kept": list_study_runs(store, name)} if kind == "studies" else {}
    delete_object(store, f"{kind}/{name}")
    return {"deleted": f"{kind}/{name}", **kept}


def _check_object_unused(store: Store, kind: str, name: str) -> None:
    for trainer in find_live_trainers(store):
        if kind == "runs" and name == trainer.run:
            raise _build_in_use_error(f'The run "{name}" is training', trainer)
        if kind == "datasets" and name in trainer.datasets:
            cause = f'The run "{trainer.run}" is training on the dataset "{name}"'
            raise _build_in_use_error(cause, trainer)


def _check_checkpoint_unused(store: Store, run: str, step: int) -> None:
    """Refuse the checkpoint that a live trainer would resume from, and one that it is writing."""
    for trainer in find_live_trainers(store):
        if trainer.run != run:
            continue
        newest = newest_checkpoint(store, run)
        if not newest or step >= newest.step:
            cause = f'"{run}@{step}" is the newest checkpoint of a run that is training'
            raise _build_in_use_error(cause, trainer)


def _build_in_use_error(cause: str, trainer: TrainerHeartbeat) -> UserError:
    return UserError(
        f"{cause}, in process {trainer.pid} on {trainer.host}. Stop its `tabiya train` or "
        f"`tabiya run` with Ctrl-C or SIGTERM, or a submitted run with `tabiya cancel`, and delete "
        f"again. A trainer that was killed on another host counts for {HEARTBEAT_TIMEOUT_S} s more."
    )
