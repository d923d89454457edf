"""Refuses a recipe whose sections are each sound, but do not go together."""

from typing import TYPE_CHECKING

from tabiya.core.errors import UserError
from tabiya.core.runs import aims_for_returns
from tabiya.data.replay import OnlineSettings
from tabiya.learn.settings import ModelSpec

if TYPE_CHECKING:
    from tabiya.runner.recipe import Recipe


def check_recipe(recipe: Recipe, spec: ModelSpec, online: OnlineSettings | None) -> None:
    if online:
        _check_online(recipe, spec, online)
    _check_heeded(recipe, spec)
    _check_episodes(recipe, spec)
    _check_stages(recipe, spec)


def _check_stages(recipe: Recipe, spec: ModelSpec) -> None:
    name, objective, first = spec.objective["name"], recipe.objective_class, recipe.first_stage
    if recipe.pretrain and not recipe.can_pretrain:
        raise UserError(f'"{name}" cannot start from a state model. Set pretrain=false.')
    if first and not (first.is_recorded and recipe.is_recorded):
        raise UserError("[finetune] is for recorded episodes. Train a second run --from the first.")
    tested = (
        recipe.arena or recipe.evaluate.puzzles or (spec.environment and not recipe.is_recorded)
    )
    if tested and not objective.acts:
        raise UserError(f'"{name}" chooses no action, so it has no arena, puzzles or episodes.')
    if recipe.train.sample == "action" and objective.needs_oracle:
        raise UserError(f'"{name}" needs a board with all its moves. Set train.sample=state.')


def _check_heeded(recipe: Recipe, spec: ModelSpec) -> None:
    """Refuses what only recorded episodes, Atari or another objective would heed."""
    train, evaluate, atari = recipe.train, recipe.evaluate, spec.domain == "atari"
    uses_sessions = recipe.objective_class.needs_history
    windows = atari and uses_sessions
    asked = {
        "select": (recipe.select, recipe.is_recorded),
        "train.discount": (train.discount < 1, recipe.is_recorded),
        "train.top_share": (train.top_share < 1, recipe.is_recorded),
        "train.shift": (train.shift, windows),
        "train.rotate": (train.rotate, windows),
        "evaluate.games": (evaluate.games, atari),
        "evaluate.baselines": (evaluate.baselines, atari),
        "evaluate.cloning": (evaluate.cloning, atari),
        "evaluate.max_episode_steps": (evaluate.max_episode_steps, atari),
        "from": (recipe.start_from, recipe.is_recorded or not spec.environment),
    }
    for key in evaluate.sampling():
        asked[f"evaluate.{key}"] = True, uses_sessions and key in spec.objective
    if idle := [key for key, (given, heeded) in asked.items() if given and not heeded]:
        raise UserError(f'"{idle[0]}" has no effect in this recipe. Remove it.')


def _check_episodes(recipe: Recipe, spec: ModelSpec) -> None:
    name, atari = spec.objective["name"], spec.domain == "atari"
    if recipe.is_recorded and "online" in recipe.model_fields_set:
        given = recipe.data or recipe.collect is not None
        if given or (
            recipe.objective_class.needs_history and not recipe.objective_class.bootstraps
        ):
            raise UserError(
                "A recipe with [online] plays its own episodes. Leave out --data and [collect], "
                "or set online=false."
                if given
                else f'"{name}" learns from recorded episodes. Set online=false, and give it data.'
            )
        raise UserError("Say what to play online, as in --set environment.games=pong.")
    if recipe.is_recorded and atari and spec.environment:
        raise UserError("Recorded games need no [environment]. Set environment=false.")
    started = recipe.start_from or recipe.first_stage
    if recipe.evaluate.cloning and (started or not aims_for_returns(spec.model_dump())):
        raise UserError("This run has no twin that clones. Set evaluate.cloning=false.")
    if recipe.objective_class.needs_oracle and (spec.environment or atari):
        raise UserError(f'"{name}" needs an oracle\'s labels. Choose another objective.name.')


def _check_online(recipe: Recipe, spec: ModelSpec, online: OnlineSettings) -> None:
    from tabiya.learn.objectives.returns import ReturnObjective  # imports torch

    name, bootstraps = spec.objective["name"], recipe.objective_class.bootstraps
    if recipe.train.epochs:
        raise UserError("Online, there is no dataset to count epochs of. Set train.steps.")
    has_buckets = issubclass(recipe.objective_class, ReturnObjective)
    if has_buckets and spec.objective["spacing"] == "quantile":
        raise UserError('Online, there is no data to take quantiles of. Use "uniform" spacing.')
    if online.max_policy_lag < recipe.train.checkpoint_every:
        raise UserError("online.max_policy_lag must be at least train.checkpoint_every.")
    if bootstraps and not online.replay_frames:
        raise UserError(f'"{name}" learns from a replay buffer. Raise online.replay_frames.')
    if spec.domain == "atari" and spec.environment:
        if not bootstraps:
            raise UserError(f'"{name}" cannot learn Atari from its own play. Change the objective.')
        games = len(spec.environment.options["games"])
        counts = {"online.episodes": online.episodes}
        for key, count in (
            counts | {"evaluate.curve_episodes": recipe.evaluate.curve_episodes}
        ).items():
            if count < games:
                raise UserError(f"Each of the {games} games needs a console. Set {key}={games}.")
