"""A sequential test of whether one player is stronger, on pairs of games with colours swapped."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

ERROR_RATE = 0.05  # of each kind
BOUND = math.log((1 - ERROR_RATE) / ERROR_RATE)
_SCORES = np.linspace(0, 1, 5)  # a pair's mean score
_PRIOR = 1e-3  # pairs of each kind, so that any mean can be fitted


def log_likelihood_ratio(pairs: Sequence[int], elo0: float, elo1: float) -> float:
    """`pairs` counts those with 0, ½, 1, 1½ and 2 points. Each Elo gets its likeliest shares."""
    counts = np.add(pairs, _PRIOR)
    null, other = (_likeliest(counts / counts.sum(), _score_of(elo)) for elo in (elo0, elo1))
    return float(counts @ np.log(other / null))


def verdict(ratio: float) -> Literal["H0", "H1"] | None:
    return "H1" if ratio >= BOUND else "H0" if ratio <= -BOUND else None


def _score_of(elo: float) -> float:
    return 1 / (1 + 10 ** (-elo / 400))


def _likeliest(shares: np.ndarray, mean: float) -> np.ndarray:
    """Among distributions with this mean: shares / (1 + λ gaps), with λ found by bisection."""
    gaps = _SCORES - mean
    low, high = -1 / gaps[-1], -1 / gaps[0]
    for _ in range(50):
        middle = (low + high) / 2
        fitted = shares / (1 + middle * gaps)
        low, high = (middle, high) if fitted @ gaps > 0 else (low, middle)
    return fitted / fitted.sum()
