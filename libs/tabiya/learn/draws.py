"""Turns logits into random choices that a session's seed fixes. B rows."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np


def uniform_draws(turns: Iterable[Any]) -> np.ndarray:
    """[B, 2] in [0, 1), whatever else is in the batch. Seeding B generators would be slow."""
    hashes = [hashlib.sha256(b"%d %d" % (turn.seed, turn.step)).digest()[:8] for turn in turns]
    return np.frombuffer(b"".join(hashes), "<u4").reshape(-1, 2) / 2**32


def tempered(logits: np.ndarray, temperature: np.ndarray) -> np.ndarray:
    """At a temperature of 0, the highest is sure."""
    return softmax(logits / np.maximum(temperature, 1e-6))


def draw(chances: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """An index for each row, from a number in [0, 1)."""
    below = chances.cumsum(1)
    return (below <= uniform[:, None] * below[:, -1:]).sum(1)


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)
