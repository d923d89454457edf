"""A study's Atari agents side by side, as tables for the terminal and the page alike."""

from collections import ChainMap
from typing import Any

from tabiya.report.scores import PLAYERS, Scores, score_text, share_text

Row = dict[str, Any]  # of a study
_REFERENCES = ("specialists", "data", "random")


def players(rows: list[Row]) -> dict[str, Scores]:
    """Each row's agent; then the first row's data, its specialists and a random player."""
    played = [row for row in rows if "players" in row["metrics"]]
    found = {}
    for row in played:
        metrics, iqm = row["metrics"], None
        if metrics.get("iqm") is not None:
            bounds = dict(zip(("low", "high"), metrics["intervals"]["iqm"], strict=True))
            iqm = {"value": metrics["iqm"]} | bounds
        games = metrics["players"]["model"]["games"]
        about = {key: row[key] for key in ("parameters", "seeds")}
        found[row["label"]] = {"iqm": iqm, "games": games} | about
    for key in _REFERENCES:
        if known := [each for row in played if (each := row["metrics"]["players"].get(key))]:
            games = dict(ChainMap(*(player["games"] for player in known)))
            iqm = known[0]["iqm"] if games.keys() == known[0]["games"].keys() else None
            found[PLAYERS[key].replace("Its", "The")] = {"iqm": iqm, "games": games}
    return found


def all_games(agents: dict[str, Scores]) -> list[str]:
    return list(dict.fromkeys(game for agent in agents.values() for game in agent["games"]))


def tables(rows: list[Row]) -> list[list[list[str]]]:
    """Each begins with its headings. There are none unless the study plays Atari."""
    agents = players(rows)
    games = all_games(agents)
    scores = [
        [
            name,
            f"{agent['parameters']:,}" if agent.get("parameters") else "",
            str(agent.get("seeds", "")),
            share_text(agent["iqm"])
            + ", of fewer games" * bool(agent["iqm"] and len(agent["games"]) < len(games)),
            *(score_text(agent["games"].get(game)) for game in games),
        ]
        for name, agent in agents.items()
    ]
    gains = []
    for row in rows:
        own = [row["metrics"].get("games", {}).get(game, {}).get("top_3_gain") for game in games]
        if any(gain is not None for gain in own):
            gains.append([row["label"], *("–" if gain is None else f"{gain:+.0%}" for gain in own)])
    headed = [
        (["", "Parameters", "Seeds", "IQM, human-normalised", *games], scores),
        (["Top 3 against its data's best", *games], gains),
    ]
    return [[headings, *body] for headings, body in headed if body]
