"""Means with 95% intervals, and rank correlation."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_Z = 1.959964
_RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    low: float | None  # None where one sample cannot show a spread
    high: float | None


def proportion(successes: int, trials: int) -> Estimate:
    """Wilson's interval, which stays wide at the ends: 0 of 10 gives 0 to 0.278."""
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    spread = math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4)
    half = _Z * spread / (trials + _Z**2)
    return Estimate(successes / trials, max(0, centre - half), min(1, centre + half))


def ratio_of_sums(totals: np.ndarray, counts: np.ndarray) -> Estimate:
    """The mean of values that come in independent clusters, given each cluster's sum and size."""
    totals, counts = totals[counts > 0], counts[counts > 0]
    mean, clusters = float(totals.sum() / counts.sum()), len(counts)
    if clusters < 2:
        return Estimate(mean, None, None)
    variance = np.square(totals - mean * counts).sum() * clusters / (clusters - 1)
    half = student_t(clusters - 1) * math.sqrt(variance) / float(counts.sum())
    return Estimate(mean, mean - half, mean + half)


def mean(values: np.ndarray) -> Estimate:
    """Wilson's interval if the values are all 0 or 1, and otherwise Student's."""
    if np.isin(values, (0, 1)).all():
        return proportion(int(values.sum()), len(values))
    return ratio_of_sums(values, np.ones(len(values)))


def interquartile_mean(strata: Sequence[np.ndarray], rng: np.random.Generator) -> Estimate:
    """The mean of the middle half: [0, 1, 3, 100] gives 2. Strata weigh the same, whatever size."""
    size = sum(map(len, strata))
    cut = size // 4 / size

    def middle(kinds: list[np.ndarray], shares: list[np.ndarray]) -> float:
        values = np.concatenate(kinds)
        order = values.argsort()
        below = np.cumsum(np.concatenate(shares)[order]) / len(strata)
        return float(np.diff(below.clip(cut, 1 - cut), prepend=cut) @ values[order]) / (1 - 2 * cut)

    return _stratified_bootstrap(middle, strata, rng)


def median_of_means(strata: Sequence[np.ndarray], rng: np.random.Generator) -> Estimate:
    return _stratified_bootstrap(
        lambda kinds, shares: float(np.median(list(map(np.dot, kinds, shares, strict=True)))),
        strata,
        rng,
    )


def _stratified_bootstrap(
    statistic: Callable[[list[np.ndarray], list[np.ndarray]], float],
    strata: Sequence[np.ndarray],
    rng: np.random.Generator,
) -> Estimate:
    """Resamples each stratum alone. `statistic` gets their distinct values, and those' shares."""
    counted = [np.unique(values, return_counts=True) for values in strata]
    kinds, sizes = [each[0] for each in counted], list(map(len, strata))
    shares = [counts / counts.sum() for _, counts in counted]
    if min(sizes) < 2:
        return Estimate(statistic(kinds, shares), None, None)
    resampled = [
        statistic(
            kinds, [rng.multinomial(n, each) / n for n, each in zip(sizes, shares, strict=True)]
        )
        for _ in range(_RESAMPLES)
    ]
    return Estimate(statistic(kinds, shares), *np.quantile(resampled, [0.025, 0.975]).tolist())


def student_t(freedom: int) -> float:
    """The 97.5% quantile: exact for 1 and 2 degrees of freedom, then by Fisher's series."""
    if freedom <= 2:
        return math.tan(0.475 * math.pi) if freedom == 1 else 0.95 / math.sqrt(2 * 0.975 * 0.025)
    series = (
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    )
    return _Z + sum(term / freedom**power for power, term in enumerate(series, 1))


def kendall_tau(first: np.ndarray, second: np.ndarray) -> float:
    """Tau-b, which allows for ties. NaN if either side is all ties."""
    a, b = np.sign(first[:, None] - first), np.sign(second[:, None] - second)
    pairs = np.count_nonzero(a) * np.count_nonzero(b)
    return float((a * b).sum()) / math.sqrt(pairs) if pairs else math.nan
