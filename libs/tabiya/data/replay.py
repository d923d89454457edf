"""The feed of an online run: a bounded buffer that a stream, or local environments, fill."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from pydantic import Field

from tabiya.core.episodes import EpisodePlayer, Trajectories
from tabiya.core.errors import TabiyaError
from tabiya.core.policy import Policy
from tabiya.core.settings import Settings
from tabiya.data.batches import Samples
from tabiya.data.buffers import Buffer
from tabiya.data.tapes import Tapes, play_tapes

_MOST_STALE_IN_A_ROW = 5000


class OnlineSettings(Settings):
    discount: float = Field(default=0.9, ge=0, le=1)
    replay_ratio: float = Field(default=4, gt=0)  # samples trained on, for each frame played
    replay_frames: int = Field(default=20_000, ge=0, le=10**8)  # 0: each frame once, in order
    first_frames: int = Field(default=0, ge=0, le=10**8)  # played before the first step
    episodes: int = Field(default=128, ge=1, le=4096)  # that an actor plays at once: a rollout
    first_epsilon: float = Field(default=1, ge=0, le=1)
    epsilon: float = Field(default=0.2, ge=0, le=1)
    epsilon_steps: int = Field(default=1000, ge=0)  # over which the first falls to the second
    # The chance of repeating a random action, which carries an agent further from what it knows.
    # It falls to 0 along with epsilon.
    first_persistence: float = Field(default=0, ge=0, lt=1)
    stream_rollouts: int = Field(default=2, ge=1, le=1024)  # with so many waiting, actors wait
    max_policy_lag: int = Field(default=500, ge=1)  # steps; older rollouts are dropped and counted
    keep_checkpoints: int = Field(default=8, ge=2)

    def exploration_at(self, step: int) -> tuple[float, float]:
        """Epsilon and persistence."""
        left = max(0, 1 - step / self.epsilon_steps) if self.epsilon_steps else 0
        return self.epsilon + left * (
            self.first_epsilon - self.epsilon
        ), left * self.first_persistence


class Rollout(NamedTuple):
    trajectories: Trajectories | Tapes
    version: int  # the step of the checkpoint that played all of it
    frames_lost: int = 0  # in crashes, and noticed with this rollout


def play_for_replay(
    player: EpisodePlayer,
    policy: Policy,
    in_sessions: bool,
    exploration: tuple[float, float],
    on_step: Callable[[], object] = lambda: None,
) -> Trajectories | Tapes:
    """A model that keeps sessions learns from windows, and so needs tapes."""
    return (
        play_tapes(player, policy, *exploration, on_step)
        if in_sessions
        else player.play(policy, *exploration)
    )


class ReplayFeed:
    """Takes a rollout only when the replay ratio calls for one. That is what holds actors back."""

    def __init__(
        self,
        next_rollout: Callable[[], Rollout],
        settings: OnlineSettings,
        buffer: Buffer,
        seed: int,
        totals: dict[str, float],
    ) -> None:
        """`totals` is the last log of the run so far, if it resumes."""
        self.next_rollout, self.settings, self.buffer = next_rollout, settings, buffer
        self.seed = seed
        self.totals = {key: totals.get(key, 0) for key in ("frames", "frames_stale", "frames_lost")}
        self._added = self._sampled = 0
        self._recent: dict[str, list[float]] = {"policy_lag": [], "mean_return": []}

    def batch(self, step: int, size: int) -> Samples:
        self._sampled += size
        ratio = self.settings.replay_ratio if self.settings.replay_frames else 1
        while self._added < max(size, self.settings.first_frames + self._sampled / ratio):
            self.buffer.add(self._take(step))
        return self.buffer.sample(size, np.random.default_rng([self.seed, step]))

    def stats(self) -> dict[str, float]:
        means = {name: float(np.mean(values)) for name, values in self._recent.items() if values}
        self._recent = {name: [] for name in self._recent}
        return self.totals | means | {"replay_ratio": self._sampled / self._added}

    def _take(self, step: int) -> Trajectories | Tapes:
        for _ in range(_MOST_STALE_IN_A_ROW):
            played, version, lost = self.next_rollout()
            frames, lag = len(played.actions), step - version
            self.totals["frames"] += frames + lost
            self.totals["frames_lost"] += lost
            if lag <= self.settings.max_policy_lag:
                self._added += frames
                self._recent["policy_lag"].append(lag)
                self._recent["mean_return"].append(played.episode_returns().mean())
                return played
            self.totals["frames_stale"] += frames
        raise TabiyaError(f"At step {step} the actors still play step {version}. Check the server.")
