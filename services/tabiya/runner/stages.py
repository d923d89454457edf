"""The stages of a run. Each looks at the store first, and does only what is missing."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tabiya.core.errors import UserError
from tabiya.core.jobs import Job
from tabiya.core.objects import read_manifest
from tabiya.core.progress import Progress
from tabiya.core.runs import (
    run_prefix,
)
from tabiya.core.settings import differences, fingerprint
from tabiya.core.store import Store
from tabiya.data.datasets import Dataset, list_datasets, open_dataset
from tabiya.data.selection import select_episodes
from tabiya.labeller.pipeline import Plan, finished_dataset, label
from tabiya.runner.services import Services

log = logging.getLogger(__name__)

EVALUATION_SEED = 1000  # added to the run's, which the recorded episodes have used


class Outcome(NamedTuple):
    model: str  # RUN@STEP
    metrics: dict[str, Any]


def dataset_name(
    store: Store,
    run: str,
    origin: dict[str, Any],
    section: str,
    is_shareable: Callable[[Dataset], bool] = lambda dataset: True,
) -> str:
    """Return the name of the dataset that `run` makes from `origin`, which may already exist.

    Raise UserError if the run has started on data with another origin.
    """
    from tabiya.trainer.request import refuse_changes

    datasets = {dataset.name: dataset.manifest.origin for dataset in list_datasets(store)}
    name = f"{run[:110]}-data"
    is_reserved = False
    if run_manifest := read_manifest(store, run_prefix(run)):
        name = run_manifest.origin["data"]["name"].partition(":")[0]
        run_data_origin = _find_run_data_origin(store, run_manifest.origin)
        if run_data_origin:
            refuse_changes(run, list(differences(run_data_origin, origin, section)))
        # Data that may turn out not to be the run's must not take the name of the run's data.
        is_reserved = not run_data_origin
        if datasets.get(name) == origin:
            return name
    for other_name, other_origin in datasets.items():
        if other_origin == origin and is_shareable(open_dataset(store, other_name)):
            log.info('Using the dataset "%s", which was made the same way', other_name)
            return other_name
    return f"{name[:115]}-{fingerprint(origin)[:8]}" if is_reserved or name in datasets else name


def _find_run_data_origin(store: Store, run_origin: dict[str, Any]) -> dict[str, Any] | None:
    """Return the origin of a run's dataset. Release 0.1.0 stored it only with the dataset."""
    if data_origin := run_origin.get("data_origin"):
        return data_origin
    data = run_origin["data"]
    try:
        dataset = open_dataset(store, data["name"].partition(":")[0])
        content = select_episodes(store, data["sources"]) if "sources" in data else dataset
    except UserError:  # the dataset was deleted, or replaced by one of another kind
        return None
    return dataset.manifest.origin if content.content_id == data["content"] else None


def label_stage(services: Services, plan: Plan, name: str) -> Dataset:
    if dataset := finished_dataset(services.store, name, plan):
        return dataset
    workers = services.start_workers("labeller")
    dataset = label(plan, name, services.dispatcher)
    for worker in workers:
        services.group.stop(worker)
    return dataset


def evaluate_stage(
    services: Services, jobs: Sequence[Job], unit: str = "jobs"
) -> list[dict[str, Any]]:
    results = []
    with Progress("evaluate", unit, len(jobs)) as progress:
        for _, manifest in services.dispatcher.run(jobs):
            results.append(manifest.details)
            progress.done += 1
    return results
