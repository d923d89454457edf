"""Learns one game from pixels by an online recipe, and records all that it plays."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tabiya.actor.settings import RecordSettings
from tabiya.core.episodes import EpisodePlayer
from tabiya.data.recordings import Episode
from tabiya.data.replay import Rollout
from tabiya.data.tapes import play_tapes
from tabiya.domains.atari.domain import describe_games
from tabiya.domains.atari.envs import RuleSettings
from tabiya.learn.build import build_objective
from tabiya.learn.hardware import choose_hardware
from tabiya.learn.loop import fit, new_learner
from tabiya.learn.online import current_policy, local_rollouts, replay_feed
from tabiya.learn.settings import RunSettings


def record_learner(
    game: str,
    seed: int,
    settings: RecordSettings,
    recipe: RunSettings,
    on_episode: Callable[[Episode], None],
    on_steps: Callable[[int], None] = lambda steps: None,
) -> None:
    run, steps = _for_game(recipe, game, seed, settings), 0
    assert run.online and run.spec.environment
    torch.manual_seed(seed)
    learner = new_learner(
        build_objective(run.spec), run.train, choose_hardware(run.train.precision)
    )
    player = EpisodePlayer(run.spec.environment, run.online.episodes, np.random.default_rng(seed))
    play = local_rollouts(learner, run, player)

    def keep(tapes: Any, stage: Any) -> None:
        nonlocal steps
        for (frames, *played, _), timed_out in zip(tapes.episodes(), player.timed_out, strict=True):
            ending: Any = "timeout" if timed_out else "terminal"
            on_episode(Episode._make([game, f"seed-{seed}", stage, ending, *played, True, frames]))
        on_steps(steps := steps + len(tapes.actions))

    def play_and_keep() -> Rollout:
        keep((rollout := play()).trajectories, "learning")
        return rollout

    with player:
        fit(learner, replay_feed(play_and_keep, run, {}), lambda logs: None)
        expert, enough = current_policy(learner, run), steps + settings.expert_steps
        while steps < enough:
            keep(play_tapes(player, expert, settings.expert_epsilon), "expert")


def _for_game(recipe: RunSettings, game: str, seed: int, settings: RecordSettings) -> RunSettings:
    """With the steps of training that call for `settings.steps` of play."""
    online, environment = recipe.online, recipe.spec.environment
    assert online and environment
    rules = settings.model_dump(include=set(RuleSettings.model_fields)) | {"games": [game]}
    spec = recipe.spec.model_copy(
        update={"environment": describe_games(environment.options | rules)}
    )
    samples = (settings.steps - online.first_frames) * online.replay_ratio
    steps = max(1, math.ceil(samples / recipe.train.batch_size))
    train = recipe.train.model_copy(update={"steps": steps})
    return recipe.model_copy(update={"seed": seed, "spec": spec, "train": train})
