"""An Atari model's scores as tables, for the terminal and the page alike."""

from collections.abc import Iterator
from typing import Any

Scores = dict[str, Any]
PLAYERS = {
    "model": "The model",
    "kappa=0": "With κ = 0",
    "cloning": "Cloning",
    "data": "Its data",
    "specialists": "The specialists",
    "constant": "Best constant action",
    "random": "Random",
}


def share_text(estimate: Scores | None) -> str:
    if not estimate:
        return "–"
    if estimate["low"] is None:
        return f"{estimate['value']:.0%}"
    return "{value:.0%} ({low:.0%} to {high:.0%})".format(**estimate)


def _number(value: float, beside: float | None = None) -> str:
    return f"{value:,.0f}" if abs(value if beside is None else beside) >= 100 else f"{value:.1f}"


def score_text(estimate: Scores | None) -> str:
    if not estimate:
        return "–"
    value, high = estimate["value"], estimate["high"]
    return _number(value) + ("" if high is None else f" ± {_number(high - value, value)}")


def titled_players(scores: Scores) -> dict[str, Scores]:
    return {
        title: scores["players"][key] for key, title in PLAYERS.items() if key in scores["players"]
    }


def tables(scores: Scores) -> list[list[list[str]]]:
    """Each begins with its headings."""
    return list(filter(None, (rows(scores) for rows in (_aggregate_rows, _score_rows, _game_rows))))


def _aggregate_rows(scores: Scores) -> list[list[str]]:
    rated = {name: row for name, row in titled_players(scores).items() if row["iqm"]}
    rows = [
        [name, share_text(row["iqm"]), share_text(row["median"])] for name, row in rated.items()
    ]
    return [["Human-normalised", "IQM", "Median"], *rows] if rows else []


def _score_rows(scores: Scores) -> list[list[str]]:
    players = titled_players(scores)
    return [["Mean score", *players]] + [
        [game, *(score_text(row["games"].get(game)) for row in players.values())]
        for game in scores["games"]
    ]


def _game_rows(scores: Scores) -> list[list[str]]:
    rows = [
        ["The model", "Human-normalised", "DQN-normalised", "Top 3", "Best in its data", "Gain"]
    ]
    for game, row in scores["games"].items():
        against = ["–"] * 3
        if "top_3" in row:
            gain = "–" if row["top_3_gain"] is None else f"{row['top_3_gain']:+.0%}"
            against = [_number(row["top_3"]), _number(row["best_demonstration"]), gain]
        rows.append(
            [
                game,
                share_text(row["human_normalised"]),
                share_text(row.get("dqn_normalised")),
                *against,
            ]
        )
    return rows


def notes(scores: Scores) -> Iterator[str]:
    yield (
        f"{scores['episodes']:,} episodes a game, of at most {scores['max_steps']:,} steps. "
        "Intervals are 95%, over episodes; those of aggregates are by a stratified bootstrap."
    )
    if scores["dqn_iqm"] is not None:
        low, high = scores["intervals"]["dqn_iqm"]
        share = share_text({"value": scores["dqn_iqm"], "low": low, "high": high})
        yield f"DQN-normalised, 100% is the data's best episode, whoever played it. IQM: {share}."
    if games := scores["without_human_score"]:
        yield f"No human score is known for {', '.join(games)}, so the IQM and median leave it out."
    if games := [g for g, row in scores["games"].items() if row.get("compared_by") == "clipped"]:
        yield (
            f"The data of {', '.join(games)} has only clipped rewards. There the DQN-normalised "
            "score, the top 3 and the data's best are of clipped returns."
        )
