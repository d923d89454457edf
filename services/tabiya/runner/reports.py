"""Decides which report a name asks for, and makes the results that a dataset's report lacks."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tabiya.core.errors import UserError
from tabiya.core.files import check_output_path
from tabiya.core.objects import Manifest, list_objects, read_manifest
from tabiya.core.runs import Checkpoint, is_plain, newest_checkpoint
from tabiya.core.store import Store
from tabiya.data.datasets import Dataset, Split, open_dataset
from tabiya.domains.chess.survey import survey_labels
from tabiya.evaluator.service import boards_job, training_data
from tabiya.report.page import is_report, write_dataset_report, write_report, write_study_report
from tabiya.report.results import newest_study
from tabiya.runner.catalogue import locate
from tabiya.runner.evaluation import evaluate_model
from tabiya.runner.recipe import load_recipe

log = logging.getLogger(__name__)

_SCORED_BOARDS = 20_000
_MOST_STEPS = 500  # of a state model that is trained only for the report


def report_on(store: Store, names: Sequence[str], path: Path | None) -> Path:
    if path:
        check_output_path(path, is_report)
    runs = store.children("runs")
    found = [("runs", name) if name in runs else locate(store, name) for name in names]
    if all(kind == "runs" for kind, _ in found):
        return write_report(store, [name for _, name in found], path)
    if len(found) > 1:
        raise UserError("A study or a dataset has a report of its own. Name it alone.")
    [(kind, name)] = found
    if kind == "studies":
        return write_study_report(store, name, newest_study(store, name), path)
    dataset = open_dataset(store, name)
    if dataset.rows("index"):
        raise UserError(
            f'"{name}" holds episodes, and only chess data has a report. `tabiya show {name}` '
            f"gives its returns, and `tabiya export {name} FILE.csv` a row for each episode."
        )
    states = _state_results(dataset) if dataset.rows("train") else None
    return write_dataset_report(dataset, survey_labels(dataset), states, path)


def _state_results(dataset: Dataset) -> dict[str, Any]:
    store, model = dataset.store, _plain_model(dataset) or _train_plain_model(dataset)
    split: Split = "test" if dataset.rows("test") else "train"
    trained_on = training_data(model.manifest.origin)

    def stored(limit: int | None) -> Manifest | None:
        job = boards_job(model, trained_on, dataset, split, limit, plain=True)
        return read_manifest(store, job.prefix)

    if not (result := stored(None) or stored(_SCORED_BOARDS)):
        evaluate_model(store, model.name, None, dataset.name, split, None, _SCORED_BOARDS, None, 0)
        result = stored(_SCORED_BOARDS)
    assert result
    return result.details


def _plain_model(dataset: Dataset) -> Checkpoint | None:
    """Of the finished ones that learned from this data, the one that saw the most."""
    models = {}
    for run, claim in list_objects(dataset.store, "runs").items():
        if is_plain(claim.origin) and claim.origin["data"]["content"] == dataset.content_id:
            model = newest_checkpoint(dataset.store, run)
            if model and model.step == model.manifest.origin["train"]["steps"]:
                models[model.step * claim.origin["train"]["batch_size"]] = model
    return models[max(models)] if models else None


def _train_plain_model(dataset: Dataset) -> Checkpoint:
    from tabiya.trainer.request import TrainRequest, plan_training  # torch is slow to load
    from tabiya.trainer.service import main

    run = f"{dataset.name[:100]}-states-{dataset.content_id[:6]}"
    log.info(
        'No plain state model has learned "%s". Training a small one as "%s"', dataset.name, run
    )
    train = load_recipe("chess-states", ["train.epochs=3"]).train.for_samples(dataset.rows("train"))
    steps = min(train.steps, _MOST_STEPS)
    recipe = load_recipe(
        "chess-states", [f"train.steps={steps}", f"train.warmup_steps={steps // 10}"]
    )
    request = TrainRequest(run=run, settings=recipe.run_settings(), data=[dataset.name])
    model = main(dataset.store, plan_training(dataset.store, request))
    assert model
    return model
