"""Decide whether a stored result describes the weights that its run has now.

A checkpoint can be deleted and trained again, so `RUN@STEP` does not identify weights.
"""

from collections.abc import Sequence

from tabiya.core.objects import Manifest, delete_object, list_objects
from tabiya.core.runs import Checkpoint, list_checkpoints, results_folder, step_of
from tabiya.core.store import Store


def is_current_result(result: Manifest, run: str, checkpoints: Sequence[Checkpoint]) -> bool:
    """Return False if `result` measured weights of `run` that its `checkpoints` have replaced.

    The result of a deleted checkpoint stays current while the run has a later checkpoint, because
    online runs prune theirs.
    """
    checkpoints_by_step = {checkpoint.step: checkpoint for checkpoint in checkpoints}
    for model, weights_sha256 in _list_measured_models(result):
        if model.partition("@")[0] != run or "@" not in model:
            continue
        step = step_of(model)
        checkpoint = checkpoints_by_step.get(step)
        if checkpoint is None:
            is_current = step < max(checkpoints_by_step, default=0)
        elif weights_sha256:
            is_current = weights_sha256 == checkpoint.weights_sha256
        else:  # release 0.1.0 stored no hash with an evaluation
            is_current = result.created >= checkpoint.manifest.created
        if not is_current:
            return False
    return True


def delete_outdated_results(store: Store, run: str) -> None:
    """Delete the results of `run` that are not current, before it trains their steps again.

    Afterwards they could no longer be told from the results of pruned checkpoints.
    """
    # Results are listed first, so that each one's checkpoint is in the second listing.
    results = list_objects(store, results_folder(run))
    checkpoints = list_checkpoints(store, run) if results else []
    for name, result in results.items():
        if not is_current_result(result, run, checkpoints):
            delete_object(store, f"{results_folder(run)}/{name}")


def _list_measured_models(result: Manifest) -> list[tuple[str, str | None]]:
    """Return the name and the weights' hash of each model in an evaluation or a tournament."""
    details = result.details
    if result.kind == "arena":
        return [(model, details["players"][name][0]) for name, model in details["models"].items()]
    return [(details["model"], details.get("weights_sha256"))] if "model" in details else []
