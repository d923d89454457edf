"""The stages of a chess run: games → labels → pretraining → training → evaluation and arena."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tabiya.arena.tournament import check_field, parse_player
from tabiya.core.inputs import content_suffix
from tabiya.core.jobs import Job
from tabiya.core.objects import read_manifest
from tabiya.core.runs import Checkpoint, is_plain, open_checkpoint, results_folder, run_prefix
from tabiya.core.store import Store
from tabiya.data.datasets import Dataset, Split
from tabiya.domains.chess.puzzles import Puzzle
from tabiya.evaluator.service import (
    EvaluateSettings,
    boards_job,
    load_puzzles,
    merge,
    puzzles_job,
    training_data,
)
from tabiya.labeller.identity import reject_unhashed_urls
from tabiya.labeller.pipeline import plan_labelling
from tabiya.learn.settings import RunSettings
from tabiya.runner.puzzle_exclusion import exclude_puzzles
from tabiya.runner.recipe import Recipe
from tabiya.runner.services import Services, local_services
from tabiya.runner.stages import (
    Outcome,
    dataset_name,
    evaluate_stage,
    label_stage,
)
from tabiya.runner.sweep import Study
from tabiya.runner.tournaments import arena_stage
from tabiya.runner.training import train_stage
from tabiya.trainer.request import TrainRequest, one_dataset, plan_training, shared


def run_offline(
    store: Store,
    run: str,
    settings: RunSettings,
    recipe: Recipe,
    workers: int | None,
    study: Study | None = None,
) -> Outcome:
    """In a study, another run that is the same stands in for this one."""
    # Whatever can be refused is refused here, before any long work.
    source, arena, plan = recipe.evaluate.puzzles, recipe.arena, None
    puzzles = load_puzzles(source, recipe.evaluate.max_puzzles) if source else []
    if recipe.data:
        named_dataset = one_dataset(store, recipe.data, recipe.domain)
        dataset = exclude_puzzles(store, run, named_dataset, lambda: puzzles)
    else:
        exclude = [*recipe.label.exclude, *filter(None, [source])]
        label = recipe.label.model_copy(update={"exclude": exclude})
        plan = plan_labelling(label, (study or recipe).seed)
        if run_manifest := read_manifest(store, run_prefix(run)):
            data_name = run_manifest.origin["data"]["name"]
            reject_unhashed_urls(store, data_name, plan.inputs.all_sources)
    opponents = [parse_player(store, name) for name in arena.opponents] if arena else []
    if arena:
        check_field([run, *arena.opponents], arena)

    with local_services(store, workers) as services:
        if plan:
            is_shareable = partial(has_sound_splits, recipe.label.exclude)
            name = dataset_name(store, run, plan.origin, "label", is_shareable)
            dataset = label_stage(services, plan, name)
        asked = TrainRequest(
            run=run, settings=settings, data=[dataset.name], start_from=recipe.start_from
        )
        *earlier, request = plan_training(store, asked, recipe.pretraining(settings))
        services.start_server([player.name for player in opponents if player.is_file])
        services.start_workers("evaluator", most=2)
        metrics: dict[str, Any] = {}
        for each in earlier:
            metrics["pretrained"] = _train_and_test(services, each, dataset, recipe.evaluate, [])
        request = shared(store, request) if study else request
        metrics = _train_and_test(services, request, dataset, recipe.evaluate, puzzles) | metrics
        if arena:
            agent = parse_player(store, request.last_checkpoint).model_copy(update={"name": run})
            players, folder = [agent, *opponents], results_folder(run)
            result = arena_stage(services, folder, players, arena, recipe.seed)
            metrics |= {
                key: result[key]
                for key in ("ratings", "anchor", "models", "forfeits", "sprt")
                if key in result
            }
    return Outcome(request.last_checkpoint, metrics)


def has_sound_splits(excluded_sources: Sequence[str], dataset: Dataset) -> bool:
    """Return False for a dataset of release 0.1.0 whose training split may have test positions.

    That release split a list line by line, and did not exclude the last position of a game.
    """
    summary = dataset.summary
    if "boards_near_other_split" in summary:
        return True
    is_list = summary["games"] == summary["positions_read"]
    suffixes = set(map(content_suffix, excluded_sources))
    return not is_list and suffixes <= {".csv", ".epd", ".fen"}


def _train_and_test(
    services: Services,
    request: TrainRequest,
    dataset: Dataset,
    settings: EvaluateSettings,
    puzzles: list[Puzzle],
) -> dict[str, Any]:
    """The last checkpoint's metrics."""
    plain = is_plain(request.settings.model_dump())

    def on_boards(model: Checkpoint, split: Split, limit: int | None) -> Job:
        # The overlap is not counted for the curve's many points, so a parent's data is left out.
        is_on_curve = split == "validation"
        trained_on = [dataset.content_id] if is_on_curve else training_data(model.manifest.origin)
        return boards_job(model, trained_on, dataset, split, limit, plain)

    curve = (  # each checkpoint is evaluated as it comes
        on_boards(checkpoint, "validation", settings.validation_boards) if checkpoint else None
        for checkpoint in train_stage(
            services, request, wanted=request.settings.train.is_checkpoint_step
        )
        if dataset.rows("validation")
    )
    for _ in services.dispatcher.run(curve):
        pass
    model, jobs = open_checkpoint(services.store, request.last_checkpoint), []
    if dataset.rows("test"):
        jobs.append(on_boards(model, "test", settings.test_boards))
    if settings.puzzles and puzzles:
        trained_on = training_data(model.manifest.origin)
        jobs.append(puzzles_job(model, trained_on, settings.puzzles, puzzles))
    return merge(evaluate_stage(services, jobs, "test sets"))
