"""Ratings as Rémi Coulom's BayesElo gives them with its default settings.

White wins with probability f(white − black + advantage − draw), Black with
f(black − white − advantage − draw), where f(x) = 1 / (1 + 10^(−x / 400)). The rest are draws.
"""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

ADVANTAGE_ELO = 32.8
DRAW_ELO = 97.3
PRIOR_DRAWS = 2
_ELO_A_LOGIT = 400 / math.log(10)
_MOST_LOGITS = 20  # an interval is sought within about 3,000 Elo
_DRAW_ODDS = 10 ** (-DRAW_ELO / 400)
# Makes a difference of ratings predict the mean score as an ordinary Elo difference does.
_SCALE = 4 * _DRAW_ODDS / (1 + _DRAW_ODDS) ** 2 * _ELO_A_LOGIT

# How many games ended each way, by White, Black and White's score (1, 0.5 or 0).
Results = Mapping[tuple[str, str, float], int]


class Rating(NamedTuple):
    name: str
    elo: float
    plus: float  # the 95% interval is elo − minus to elo + plus
    minus: float
    games: int
    score: float  # a fraction
    group: int  # no game links two groups, so their ratings cannot be compared


class _Terms(NamedTuple):
    """The log-likelihood is the sum of weight × log sigmoid(winner − loser + offset)."""

    winner: np.ndarray
    loser: np.ndarray
    offset: np.ndarray
    weight: np.ndarray


def bayeselo(results: Results) -> list[Rating]:
    """Best first within each group, whose mean is 0."""
    games: Counter[str] = Counter()
    points: dict[str, float] = {}
    for (white, black, score), count in results.items():
        for name, earned in ((white, score), (black, 1 - score)):
            games[name] += count
            points[name] = points.get(name, 0) + earned * count
    ratings = []
    for number, names in enumerate(_groups(results)):
        terms = _terms(results, {name: index for index, name in enumerate(names)}, games)
        strengths = _most_likely(terms, len(names))
        intervals = _intervals(terms, strengths)
        for index in np.argsort(-strengths, kind="stable"):
            name, (low, high) = names[index], intervals[index]
            elo, plus, minus = (float(_SCALE * x) for x in (strengths[index], high, -low))
            score = points[name] / games[name]
            ratings.append(Rating(name, elo, plus, minus, games[name], score, number))
    return ratings


def _groups(results: Results) -> list[list[str]]:
    group_of: dict[str, set[str]] = {}
    for white, black, _ in results:
        small, large = sorted((group_of.setdefault(n, {n}) for n in (white, black)), key=len)
        if small is not large:
            large |= small
            group_of |= dict.fromkeys(small, large)
    groups = {id(group): group for group in group_of.values()}.values()
    return sorted(map(sorted, groups), key=lambda names: (-len(names), names))


def _terms(results: Results, index: dict[str, int], games: Counter[str]) -> _Terms:
    """A draw is as likely as a win and a loss together, times a constant: it counts as both."""
    weights: dict[tuple[int, int, int], float] = {}  # by winner, loser, and +1 if White won

    def add(white: str, black: str, score: float, count: float) -> None:
        w, b = index[white], index[black]
        for key, counts in (((w, b, 1), score > 0), ((b, w, -1), score < 1)):
            weights[key] = weights.get(key, 0) + count * counts

    for (white, black, score), count in results.items():
        if white in index:
            add(white, black, score, count)
            # Each player's virtual draws are spread over its opponents and the two colours.
            prior = PRIOR_DRAWS / 4 * count * (1 / games[white] + 1 / games[black])
            add(white, black, 0.5, prior)
            add(black, white, 0.5, prior)
    winner, loser, side = np.array(list(weights)).T
    offset = (side * ADVANTAGE_ELO - DRAW_ELO) / _ELO_A_LOGIT
    return _Terms(winner, loser, offset, np.array(list(weights.values())))


def _most_likely(terms: _Terms, players: int) -> np.ndarray:
    """Newton's method, in logits. The likelihood is concave."""
    winner, loser, offset, weight = terms
    strengths = np.zeros(players)
    for _ in range(200):
        upset = 1 / (1 + np.exp(strengths[winner] - strengths[loser] + offset))
        pull = weight * upset
        gradient = np.bincount(winner, pull, players) - np.bincount(loser, pull, players)
        step = _newton_step(terms, pull * (1 - upset), gradient)
        # A step that moves two opponents far apart can overshoot.
        strengths += step / max(1, np.abs(step[winner] - step[loser]).max())
        if np.abs(step).max() < 1e-9:
            break
    return strengths


def _newton_step(terms: _Terms, curvature: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """By conjugate gradients, since among many players most pairs never meet."""
    winner, loser, players = terms.winner, terms.loser, len(gradient)
    diagonal = np.bincount(winner, curvature, players) + np.bincount(loser, curvature, players)
    step, left, direction = np.zeros(players), gradient.copy(), gradient / diagonal
    first = size = left @ direction
    for _ in range(2 * players):
        if size <= max(1e-16 * first, 1e-24):
            break
        pull = curvature * (direction[winner] - direction[loser])
        # Adding the mean fixes it, which the games leave free.
        change = np.bincount(winner, pull, players) - np.bincount(loser, pull, players)
        change += direction.mean()
        stride = size / (direction @ change)
        step, left = step + stride * direction, left - stride * change
        earlier, size = size, left @ (left / diagonal)
        direction = left / diagonal + size / earlier * direction
    return step - step.mean()


def _intervals(terms: _Terms, strengths: np.ndarray) -> list[tuple[float, float]]:
    """The central 95% of each player's posterior, as the others move together to keep the mean."""
    odds = np.exp(strengths[terms.loser] - strengths[terms.winner] - terms.offset)  # of an upset
    players = np.concatenate([terms.winner, terms.loser])
    stretch, intervals = len(strengths) / (len(strengths) - 1), []
    for own in np.split(np.argsort(players), np.cumsum(np.bincount(players))[:-1]):
        lost, term = np.divmod(own, len(odds))
        low, high = _interval(odds[term], lost, terms.weight[term])
        intervals.append((low / stretch, high / stretch))
    return intervals


def _interval(odds: np.ndarray, lost: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """Of a shift in one player's strength. The grid is finest around the peak."""
    spread = (weight @ (odds / (1 + odds) ** 2)) ** -0.5
    shifts = np.sinh(np.linspace(-1, 1, 401) * np.arcsinh(_MOST_LOGITS / spread)) * spread
    log_density = -np.log1p(np.exp([-shifts, shifts])[lost] * odds[:, None]).T @ weight
    density = np.exp(log_density - log_density.max())
    mass = np.append(0, np.cumsum(np.diff(shifts) * (density[1:] + density[:-1])))
    low, high = np.interp([0.025, 0.975], mass / mass[-1], shifts)
    return low, high
