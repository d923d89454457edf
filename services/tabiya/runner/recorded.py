"""The stages of a run on recorded episodes: recording → training → evaluation."""

from functools import partial

import torch

from tabiya.core.errors import UserError
from tabiya.core.processes import usable_cores
from tabiya.core.runs import open_checkpoint, open_model
from tabiya.core.store import Store
from tabiya.data.selection import check_selection
from tabiya.evaluator.service import episodes_job, merge
from tabiya.learn.build import build_objective
from tabiya.learn.settings import RunSettings
from tabiya.runner.collecting import collect_stage, plan_collection
from tabiya.runner.games import playable, score_games
from tabiya.runner.recipe import Recipe
from tabiya.runner.services import Services, local_services
from tabiya.runner.stages import EVALUATION_SEED, Outcome, dataset_name, evaluate_stage
from tabiya.runner.sweep import Study
from tabiya.runner.training import train_together
from tabiya.trainer.request import (
    TrainRequest,
    check_resumable,
    first_stage_name,
    plan_finetuning,
    plan_training,
    shared,
)


def run_recorded(
    store: Store,
    run: str,
    settings: RunSettings,
    recipe: Recipe,
    workers: int | None,
    study: Study | None = None,
) -> Outcome:
    """In a study, another run that is the same stands in for this one."""
    evaluate, first, seed = recipe.evaluate, recipe.first_stage, settings.seed + EVALUATION_SEED
    # Whatever can be refused is refused here, before any long work.
    playable(evaluate.games)
    with torch.device("meta"):
        build_objective(settings.spec)
    if recipe.start_from:
        open_model(store, recipe.start_from)
    twin_name, cloning = f"{run[:110]}-cloning", recipe.cloning(settings)
    if cloning:
        check_resumable(store, twin_name, cloning.model_dump())
    first_settings, data_seed = first and first.run_settings(), (study or recipe).seed
    for stage in filter(None, [first, recipe]):
        if not stage.data and stage.collect is None:
            raise UserError(
                "The recipe has no [collect]. Add one, or name a dataset: --set data=DATA."
            )
        if not stage.data:
            plan = plan_collection(stage.collection(data_seed))
            check_selection(stage.select, None if plan.environment else plan.settings.games)
    with local_services(store, workers) as services:
        first_data = _data_stage(services, first_stage_name(run), first, data_seed) if first else []
        data = _data_stage(services, run, recipe, data_seed)
        asked = TrainRequest(run=run, settings=settings, data=data, start_from=recipe.start_from)
        if first_settings:
            requests = plan_finetuning(store, asked, first_settings, first_data)
            train_together(services, requests[:-1], usable_cores())
            requests = requests[-1:]
        else:
            requests = plan_training(store, asked)
        if cloning:
            requests += plan_training(
                store, TrainRequest(run=twin_name, settings=cloning, data=data)
            )
        requests = [shared(store, each) if study else each for each in requests]
        train_together(services, requests, usable_cores() // len(requests) or 1)
        model, *twin = (open_checkpoint(store, each.last_checkpoint) for each in requests)
        if not recipe.acts:
            return Outcome(model.name, merge([]) | {"training": model.manifest.details["logs"][-1]})
        services.start_server()
        services.start_workers("evaluator")
        origin = model.manifest.origin
        if settings.spec.environment:
            job = episodes_job(
                model, origin["spec"], evaluate.episodes, seed, sampling=evaluate.sampling()
            )
            [result] = evaluate_stage(services, [job])
        else:
            result = score_games(
                store, model, origin, evaluate, seed, partial(evaluate_stage, services), *twin
            )
    return Outcome(model.name, merge([result]))


def _data_stage(services: Services, run: str, recipe: Recipe, seed: int) -> list[str]:
    if recipe.data:
        return recipe.sources(recipe.data)
    plan = plan_collection(recipe.collection(seed))
    name = dataset_name(services.store, run, plan.origin, "collect")
    return recipe.sources([collect_stage(services, plan, name).name])
