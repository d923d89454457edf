"""Turns the console's screens into the 84 × 84 frames that agents see."""

import math
from functools import cache

import numpy as np

SIDE = 84
SHAPE = (SIDE, SIDE)


def shrink(screens: np.ndarray) -> np.ndarray:
    """Grey [..., H, W] -> [..., 84, 84]. Each pixel is the mean of the area that it covers."""
    *batch, height, width = screens.shape
    down, across = _shares(height), _shares(width).T
    rows = down @ screens.astype(np.float32).reshape(-1, down.shape[1], width)
    means = rows.reshape(-1, SIDE, len(across)) @ across
    return np.rint(means, out=means).astype(np.uint8).reshape(*batch, *SHAPE)


@cache
def _shares(size: int) -> np.ndarray:
    """How much of each new pixel comes from each old one, in the pattern that repeats.

    Every 5 of 210 rows make 2, so 210 gives [2, 5].
    """
    repeats = math.gcd(size, SIDE)
    edges = np.linspace(0, size // repeats, SIDE // repeats + 1)[:, None]
    covered = (edges - np.arange(size // repeats)).clip(0, 1)
    return (np.diff(covered, axis=0) * SIDE / size).astype(np.float32)
