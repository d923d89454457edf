"""Cuts the range of returns into buckets."""

from typing import NamedTuple

import numpy as np


class Buckets(NamedTuple):
    edges: np.ndarray  # [K - 1]; a return on an edge belongs to the bucket below
    centres: np.ndarray  # [K] the return that each bucket stands for


def uniform_buckets(count: int, low: float = 0, high: float = 1) -> Buckets:
    """Three stand for 0, 0.5 and 1, so that a sure win or loss can be told exactly."""
    centres = np.linspace(low, high, count, dtype=np.float32)
    return Buckets((centres[1:] + centres[:-1]) / 2, centres)


def quantile_buckets(count: int, returns: np.ndarray) -> Buckets:
    """Each holds an equal share of `returns`, as far as ties allow, and stands for their mean."""
    edges = np.quantile(returns, np.arange(1, count) / count).astype(np.float32)
    bucket = np.searchsorted(edges, returns)
    sizes = np.bincount(bucket, minlength=count)
    means = np.bincount(bucket, returns, count) / np.maximum(sizes, 1)
    return Buckets(edges, np.where(sizes, means, np.append(edges, edges[-1])).astype(np.float32))
