"""Compares a study's runs: those that differ only in their seed or game are taken together."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from tabiya.report.figures import Point, line_chart
from tabiya.report.results import Details
from tabiya.report.wording import METRICS, setting_text, sweep_label
from tabiya.stats.intervals import Estimate, interquartile_mean, ratio_of_sums


class Row(NamedTuple):
    label: str
    swept: dict[str, Any]  # without the seed and the game
    seeds: int
    metrics: Details
    method: str | None = None
    parameters: int | None = None


def _varied(run: Details) -> dict[str, Any]:
    return {key: value for key, value in run["swept"].items() if key not in ("seed", "game")}


def row_label(run: Details) -> str:
    return sweep_label(_varied(run)) or "all"


def study_rows(runs: list[Details]) -> list[Row]:
    alike: dict[str, dict[Any, list[Details]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        alike[row_label(run)][run["swept"].get("seed")].append(run)
    rows = []
    for label, by_seed in alike.items():
        seeds = [_across_games([run["metrics"] for run in each]) for each in by_seed.values()]
        first = next(iter(by_seed.values()))[0]
        about = first.get("method"), first.get("parameters")
        rows.append(Row(label, _varied(first), len(seeds), _pooled(seeds), *about))
    return rows


def _across_games(results: list[Details]) -> Details:
    """One model for each game, scored as if they were one."""
    if len(results) == 1 or not all("players" in result for result in results):
        return results[0]
    games = {game: row for result in results for game, row in result["games"].items()}
    players: Details = defaultdict(lambda: {"iqm": None, "games": {}})
    for result in results:
        for name, player in result["players"].items():
            players[name]["games"] |= player["games"]
    merged = {"games": games, "players": dict(players), "intervals": {}}
    key = "human_normalised_returns"
    if not (strata := [np.array(row[key]) for row in games.values() if key in row]):
        return merged
    iqm = interquartile_mean(strata, np.random.default_rng(0))
    return merged | {"iqm": iqm.value, "intervals": {"iqm": iqm[1:]}}


def _mean(values: list[float]) -> Estimate:
    return ratio_of_sums(np.array(values), np.ones(len(values)))


def _pooled(seeds: list[Details]) -> Details:
    """The interval is over the seeds; with one seed, over its test set."""
    if len(seeds) == 1:
        return seeds[0]
    estimates = {
        key: _mean([seed[key] for seed in seeds])
        for key in METRICS
        if all(seed.get(key) is not None for seed in seeds)
    }
    intervals = {key: estimate[1:] for key, estimate in estimates.items()}
    pooled = {key: estimate.value for key, estimate in estimates.items()} | {"intervals": intervals}
    return pooled | _pooled_games(seeds) if "players" in seeds[0] else pooled


def _pooled_games(seeds: list[Details]) -> Details:
    """The other players are as the first seed met them."""
    games, means = {}, {}
    for game in seeds[0]["games"]:
        rows = [seed["games"][game] for seed in seeds]
        means[game] = _mean([np.mean(row["returns"]) for row in rows])._asdict()
        gains = [row.get("top_3_gain") for row in rows]
        games[game] = {"top_3_gain": None if None in gains else float(np.mean(gains))}
    return {"games": games, "players": seeds[0]["players"] | {"model": {"games": means}}}


def measured(rows: list[Row]) -> list[str]:
    return [key for key in METRICS if any(row.metrics.get(key) is not None for row in rows)]


def sweep_charts(rows: list[Row]) -> dict[str, str | None]:
    """Each metric against the first swept number, as in the paper's Figures 2 and 9."""
    numeric = [
        key for key in rows[0].swept if all(type(r.swept[key]) in (int, float) for r in rows)
    ]
    axis = next((key for key in numeric if len({row.swept[key] for row in rows}) > 1), None)
    if not axis:
        return {}
    places, charts = sorted({row.swept[axis] for row in rows}), {}
    for key in measured(rows):
        lines = defaultdict(list)
        for row in sorted(rows, key=lambda row: row.swept[axis]):
            if row.metrics.get(key) is not None:
                line = sweep_label({k: value for k, value in row.swept.items() if k != axis})
                place = places.index(row.swept[axis])
                lines[line].append(Point(place, row.metrics[key], *row.metrics["intervals"][key]))
        metric, ticks = METRICS[key], list(map(setting_text, places))
        chart = line_chart(metric.title, axis, lines, "%" in metric.format, ticks)
        charts[f"{metric.title} by {axis}"] = chart
    return charts
