"""Measures a policy by playing fresh episodes, with no exploration but its own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tabiya.core.domain import Environment
from tabiya.core.episodes import EpisodePlayer, SessionPlayer
from tabiya.core.policy import Policy
from tabiya.stats.intervals import interquartile_mean, mean

EPISODES_IN_FLIGHT = 1000


def evaluate_episodes(
    policy: Policy,
    environment: Environment,
    episodes: int,
    seed: int,
    advance: Callable[[int], None] = lambda count: None,
    sampling: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """With `sampling`, even if it is empty, the policy plays in sessions."""
    rng, parts = np.random.default_rng(seed), []
    for done in range(0, episodes, EPISODES_IN_FLIGHT):
        count = min(EPISODES_IN_FLIGHT, episodes - done)
        chooser = policy if sampling is None else SessionPlayer(policy, count, rng, sampling)
        parts.append(np.zeros(count))
        with EpisodePlayer(environment, count, rng) as player:
            for moves in player.moves(chooser):
                parts[-1][moves.playing] += moves.rewards
        advance(len(parts[-1]))
    returns = np.concatenate(parts)
    estimates = {"mean_return": mean(returns), "iqm": interquartile_mean([returns], rng)}
    return {
        **{name: estimate.value for name, estimate in estimates.items()},
        "intervals": {name: estimate[1:] for name, estimate in estimates.items()},
        "environment": environment.title,
        "episodes": episodes,
        "seed": seed,
    }
