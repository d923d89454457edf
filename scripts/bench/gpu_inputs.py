"""Models and batches for the GPU benchmark, made with neither Redis nor Stockfish."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from scripts.bench.inputs import random_fens

from tabiya.core.domain import Rows
from tabiya.core.policy import Observation
from tabiya.data.batches import Samples, Windows, one_action_each, take
from tabiya.data.feed import Sample
from tabiya.domains.atari.frames import SHAPE
from tabiya.domains.chess.domain import encode_observations
from tabiya.learn.build import build_objective
from tabiya.learn.objectives.base import Objective
from tabiya.learn.settings import RunSettings


@cache
def positions() -> list[Observation]:
    return list(map(Observation, random_fens(4096)))


@cache
def _samples(sample: Sample) -> Rows:
    rows = encode_observations(positions())
    returns = np.random.default_rng(0).random(len(rows.actions), np.float32)
    rows = rows._replace(returns=returns, best=returns > 0.9)
    return one_action_each(rows) if sample == "action" else rows


def random_objective(settings: RunSettings) -> Objective:
    """No layer starts at zero, so every one has a say in the result."""
    torch.manual_seed(0)
    objective = build_objective(settings.spec)
    with torch.no_grad():
        for weights in objective.parameters():
            weights.add_(torch.randn_like(weights), alpha=0.3 / weights.shape[-1] ** 0.5)
    return objective


@dataclass
class RandomFeed:
    """Real positions with random labels, or the same random frames at every step."""

    settings: RunSettings
    _windows: Any = None

    def batch(self, step: int, size: int) -> Samples:
        rng = np.random.default_rng(step)
        if self.settings.spec.domain == "chess":
            rows = _samples(self.settings.train.sample)
            return take(rows, rng.integers(len(rows.counts), size=size))
        if self._windows is None:
            steps = self.settings.spec.objective["window"]
            frames = rng.integers(256, size=(size, steps + 1, *SHAPE), dtype=np.uint8)
            actions, numbers = rng.integers(18, size=(size, steps)), rng.random((size, steps), "f")
            self._windows = Windows(
                frames,
                actions,
                numbers.round(),
                numbers,
                numbers < 2,
                numbers,
                np.stack([numbers] * 2, -1),
                rng.integers([-4, -4, 0], [5, 5, 4], (size, 3))
                if self.settings.train.shift
                else None,
            )
        return self._windows

    def stats(self) -> dict[str, float]:
        return {}
