"""Turns a recipe into the runs that `tabiya train` does in turn."""

from functools import partial

from tabiya.core.errors import UserError
from tabiya.core.store import Store
from tabiya.evaluator.service import load_puzzles
from tabiya.runner.puzzle_exclusion import exclude_puzzles
from tabiya.runner.recipe import Recipe
from tabiya.trainer.request import TrainRequest, one_dataset, plan_finetuning, plan_training


def plan_alone(
    store: Store, run: str, recipe: Recipe, start_from: str | None = None
) -> list[TrainRequest]:
    """`start_from` takes the place of the recipe's own start."""
    settings, first, data = recipe.run_settings(), recipe.first_stage, recipe.sources(recipe.data)
    start_from = start_from or recipe.start_from
    if data and recipe.evaluate.puzzles and not recipe.is_recorded:
        get_puzzles = partial(load_puzzles, recipe.evaluate.puzzles, recipe.evaluate.max_puzzles)
        dataset = one_dataset(store, data, recipe.domain)
        data = [exclude_puzzles(store, run, dataset, get_puzzles).name]
    request = TrainRequest(run=run, settings=settings, data=data, start_from=start_from)
    if first and first.data and not data:
        raise UserError("[finetune] has data of its own. Name it: --set finetune.data=DATA.")
    if first and not start_from:
        return plan_finetuning(store, request, first.run_settings(), first.sources(first.data))
    return plan_training(store, request, recipe.pretraining(settings))
