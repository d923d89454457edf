"""Runs a recipe or a study, from its inputs to its report."""

import logging
from typing import Any

from tabiya.arena.tournament import parse_player
from tabiya.core.runs import results_folder, study_folder
from tabiya.core.store import Store, check_name
from tabiya.core.worker import store_newest
from tabiya.learn.flops import count_parameters
from tabiya.report.page import write_report, write_study_report
from tabiya.report.studies import study_rows
from tabiya.report.wording import method_title
from tabiya.runner.offline import run_offline
from tabiya.runner.online import run_online
from tabiya.runner.recipe import Recipe
from tabiya.runner.recorded import run_recorded
from tabiya.runner.services import local_services
from tabiya.runner.stages import Outcome
from tabiya.runner.sweep import Study, note_start
from tabiya.runner.tournaments import arena_stage, serve_players
from tabiya.trainer.request import check_resumable

log = logging.getLogger(__name__)


def run_work(
    store: Store, work: Recipe | Study, name: str, workers: int | None = None
) -> dict[str, Any]:
    if isinstance(work, Study):
        return run_study(store, work, name, workers)
    return run_recipe(store, work, name, workers)


def run_recipe(
    store: Store, recipe: Recipe, run: str, workers: int | None = None
) -> dict[str, Any]:
    model, metrics = _run_stages(store, recipe, run, workers)
    return {
        "run": run,
        "model": model,
        "report": str(write_report(store, [run])),
        "metrics": metrics,
    }


def run_study(store: Store, study: Study, name: str, workers: int | None = None) -> dict[str, Any]:
    folder, arena = study_folder(name), None
    runs: list[dict[str, Any]] = []
    for variant in study.variants:  # whatever can be refused is refused before any long work
        check_resumable(store, variant.run_name(name), variant.recipe.run_settings().model_dump())
    opponents = [parse_player(store, each) for each in study.arena.opponents] if study.arena else []
    for number, variant in enumerate(study.variants, 1):
        log.info("Run %d of %d: %s", number, len(study.variants), variant.label)
        model, metrics = _run_stages(store, variant.recipe, variant.run_name(name), workers, study)
        note_start(store, study, name)  # not before, since a refusal must leave nothing
        about: dict[str, Any] = {"label": variant.label, "swept": variant.swept}
        if variant.recipe.domain == "atari":
            spec = (variant.recipe.first_stage or variant.recipe).run_settings().spec
            about["method"] = method_title(spec.objective)
            about["parameters"] = count_parameters(variant.recipe.run_settings().spec)
        runs.append(about | {"model": model, "metrics": metrics})
    if study.arena:
        agents = [
            parse_player(store, r["model"]).model_copy(update={"name": r["label"]}) for r in runs
        ]
        with local_services(store, workers) as services:
            serve_players(services, opponents)
            arena = arena_stage(services, folder, [*agents, *opponents], study.arena, study.seed)
    record = {"runs": runs, "rows": [row._asdict() for row in study_rows(runs)], "arena": arena}
    store_newest(store, folder, "study", record)
    report = write_study_report(store, name, record)
    metrics = {run["label"]: run["metrics"] for run in runs}
    return {"run": name, "model": None, "report": str(report), "metrics": metrics, **record}


def _run_stages(
    store: Store, recipe: Recipe, run: str, workers: int | None, study: Study | None = None
) -> Outcome:
    settings = recipe.run_settings()
    check_resumable(store, check_name(run), settings.model_dump())
    if settings.online:
        metrics = run_online(store, run, settings, recipe.evaluate, workers)
        outcome = Outcome(f"{run}@{settings.train.steps}", metrics)
    else:
        stages = run_recorded if recipe.is_recorded else run_offline
        outcome = stages(store, run, settings, recipe, workers, study)
    if recipe.departures:
        folder = results_folder(outcome.model.partition("@")[0])
        store_newest(store, folder, "departures", {"departures": recipe.departures})
    return outcome
