"""Deletes an online run's older checkpoints."""

from tabiya.core.objects import delete_object, read_manifest
from tabiya.core.runs import checkpoint_prefix, checkpoint_steps, curve_prefix
from tabiya.core.store import Store


def prune(store: Store, run: str, keep: int, spare_every: int | None) -> None:
    """Leaves the newest checkpoints, and those that wait for their evaluation."""
    for step in checkpoint_steps(store, run)[:-keep]:
        due = spare_every and step % spare_every == 0
        if not due or read_manifest(store, curve_prefix(run, step)):
            delete_object(store, checkpoint_prefix(run, step))
