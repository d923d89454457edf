"""Turns players' Atari episodes into the paper's figures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabiya.data.selection import rows_by_game, scores
from tabiya.domains.atari.humans import RANDOM_AND_HUMAN, human_normalised
from tabiya.stats.intervals import Estimate, interquartile_mean, median_of_means, ratio_of_sums

# By game: each episode's return, under "raw" and "clipped", as far as they are known.
Played = Mapping[str, Mapping[str, Any]]


def demonstrations(index: pa.Table) -> dict[str, Played]:
    """A model's data as players: all its episodes, and those of finished specialists."""

    def played(episodes: pa.Table) -> Played:
        found = {game: scores(episodes.take(rows)) for game, rows in rows_by_game(episodes).items()}
        return {game: {kind: returns} for game, (returns, kind) in found.items()}

    experts = index.filter(pc.field("stage") == "expert")
    return {"data": played(index), "specialists": played(experts)}


def score_table(players: Mapping[str, Played], seed: int) -> dict[str, Any]:
    """The players include "model" and "random", and perhaps "data"."""
    own, rng = players["model"], np.random.default_rng(seed)
    data, random = players.get("data", {}), players["random"]
    games = {game: _game(game, own[game], random[game], data.get(game)) for game in own}
    table = {name: _player(played, list(own), rng) for name, played in players.items()}
    shares = [row.pop("shares") for row in games.values() if "shares" in row]
    estimates = {
        "iqm": table["model"]["iqm"],
        "median": table["model"]["median"],
        "dqn_iqm": interquartile_mean(shares, rng)._asdict() if shares else None,
        "mean_return": None if len(own) > 1 else _mean(*(e["raw"] for e in own.values()))._asdict(),
    }
    return {
        **{name: each and each["value"] for name, each in estimates.items()},
        "intervals": {name: [e["low"], e["high"]] for name, e in estimates.items() if e},
        "games": games,
        "players": {name: row for name, row in table.items() if row["games"]},
        "without_human_score": [game for game in own if game not in RANDOM_AND_HUMAN],
    }


def _mean(returns: Any) -> Estimate:
    return ratio_of_sums(np.asarray(returns, float), np.ones(len(returns)))


def _player(played: Played, games: list[str], rng: np.random.Generator) -> dict[str, Any]:
    """It has no aggregates unless it has raw scores on all the games that the model's cover."""
    raw = {game: np.array(played[game]["raw"]) for game in games if "raw" in played.get(game, {})}
    rated = [game for game in games if game in RANDOM_AND_HUMAN]
    row: dict[str, Any] = {"iqm": None, "median": None}
    if rated and raw.keys() >= set(rated):
        strata = [human_normalised(game, raw[game]) for game in rated]
        row["iqm"] = interquartile_mean(strata, rng)._asdict()
        row["median"] = median_of_means(strata, rng)._asdict()
    row["games"] = {g: _mean(each)._asdict() | {"episodes": len(each)} for g, each in raw.items()}
    return row


def _game(game: str, own: Any, random: Any, data: Mapping[str, Any] | None) -> dict[str, Any]:
    """Against the data, in the data's kind of return."""
    row: dict[str, Any] = {"returns": own["raw"], "human_normalised": None}
    if game in RANDOM_AND_HUMAN:
        normalised = human_normalised(game, np.array(own["raw"]))
        row["human_normalised"] = _mean(normalised)._asdict()
        row["human_normalised_returns"] = normalised.tolist()
    if not data:
        return row
    [(kind, demonstrated)] = data.items()
    returns, best, floor = np.array(own[kind]), float(max(demonstrated)), np.mean(random[kind])
    top = float(np.sort(returns)[-3:].mean())
    row |= {
        "compared_by": kind,
        "mean": float(returns.mean()),
        "data_mean": float(np.mean(demonstrated)),
        "top_3": top,
        "best_demonstration": best,
        "top_3_gain": (top - best) / abs(best) if best else None,
        "dqn_normalised": None,
    }
    if best > floor:
        row["shares"] = (returns - floor) / (best - floor)
        row["dqn_normalised"] = _mean(row["shares"])._asdict()
    return row
