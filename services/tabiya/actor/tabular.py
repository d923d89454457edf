"""Records a gridworld from beginner to expert, with a specialist that keeps a table of returns."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tabiya.actor.settings import TabularSettings
from tabiya.core.domain import Environment
from tabiya.core.episodes import EpisodePlayer, Trajectories
from tabiya.core.policy import Decision, Observation
from tabiya.core.progress import Progress
from tabiya.core.store import Store
from tabiya.data.datasets import Dataset, DatasetWriter
from tabiya.data.frames import compress_frames
from tabiya.data.recordings import Episode, EpisodeWriter, finish_recording

_ROLLOUT = 100  # episodes between lessons
_RATE = 0.02  # the least weight of a new return, so that those of worse play fade


class _Table:
    """Monte Carlo control. An untried action counts as a sure win, and so gets tried."""

    def __init__(self, actions: int) -> None:
        self.values: dict[Any, np.ndarray] = defaultdict(lambda: np.ones(actions))
        self.visits: dict[tuple[bytes, int], int] = defaultdict(int)

    def act(
        self, observations: Sequence[Observation], distributions: bool = False
    ) -> list[Decision]:
        return [Decision(str(self.values[each.state].argmax())) for each in observations]

    def learn(self, played: Trajectories, discount: float) -> None:
        steps = map(bytes, played.states), played.actions.tolist(), played.returns_to_go(discount)
        for state, action, outcome in zip(*steps, strict=True):
            self.visits[state, action] += 1
            values = self.values[state]
            values[action] += max(_RATE, 1 / self.visits[state, action]) * (
                outcome - values[action]
            )


def record(
    store: Store,
    name: str,
    environment: Environment,
    settings: TabularSettings,
    seed: int,
    origin: dict[str, Any],
) -> Dataset:
    """Exploration falls over the first half, and the second half is the expert's."""
    table, writer = _Table(environment.actions), EpisodeWriter(DatasetWriter(store, name))
    rng, total = np.random.default_rng(seed), settings.episodes
    with Progress("collect", "episodes", total) as progress:
        for done in range(0, total, _ROLLOUT):
            left = max(0, 1 - 2 * done / total)
            with EpisodePlayer(environment, min(_ROLLOUT, total - done), rng) as player:
                played = player.play(table, settings.epsilon + left * (1 - settings.epsilon))
            if left:
                table.learn(played, settings.discount)
            stage: Any = "learning" if left else "expert"
            parts = (np.split(part, np.cumsum(played.lengths)[:-1]) for part in played[:3])
            for states, actions, rewards, late in zip(*parts, player.timed_out, strict=True):
                ending: Any = "timeout" if late else "terminal"
                steps = actions, rewards, True, compress_frames(states)
                writer.add(Episode(environment.title, f"seed-{seed}", stage, ending, *steps))
            progress.advance(len(played.lengths))
    about = {"shape": environment.shape}
    return finish_recording(writer.writer, writer.finish(), "gridworld", origin, about)
