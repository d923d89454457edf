"""Draws an Atari model's scores, play and attention."""

import base64
import io
import math
from collections import defaultdict

import numpy as np
from matplotlib import colormaps
from PIL import Image

from tabiya.report import game_studies
from tabiya.report.figures import Point, bar_chart, data_url, line_chart
from tabiya.report.scores import Scores, titled_players
from tabiya.report.wording import sweep_label

_SIDE = 252  # pixels of an attention picture


def score_charts(scores: Scores) -> dict[str, str]:
    return _game_charts(titled_players(scores))


def _game_charts(players: dict[str, Scores]) -> dict[str, str]:
    """Each game on a scale of its own, since one game's 700% would flatten the rest."""
    return {
        game: bar_chart(
            game,
            "mean score",
            {n: p["games"][game] for n, p in players.items() if game in p["games"]},
        )
        for game in game_studies.all_games(players)
    }


def study_charts(rows: list[game_studies.Row]) -> dict[str, str | None]:
    """The paper's Figures 1, 5, 6, 8 and 9."""
    agents, title = game_studies.players(rows), "IQM, human-normalised"
    count = len(game_studies.all_games(agents))  # an IQM of other games does not compare
    rated = {n: a["iqm"] for n, a in agents.items() if a["iqm"] and len(a["games"]) == count}
    sized = _by_size(rows, rated)
    charts = {title: bar_chart(title, "share of human", rated) if rated else None}
    charts[f"{title}, by size"] = line_chart(title, "parameters", sized, True, logarithmic=True)
    return charts | _game_charts(agents)


def _by_size(rows: list[game_studies.Row], iqms: dict[str, Scores]) -> dict[str, list[Point]]:
    """A line for each method that has several sizes."""
    lines = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["parameters"] or 0):
        if row["parameters"] and (iqm := iqms.get(row["label"])):
            others = {k: v for k, v in row["swept"].items() if k not in ("case", "extends")}
            name = f"{row['method']} {sweep_label(others)}".strip()
            lines[name].append(Point(row["parameters"], iqm["value"], iqm["low"], iqm["high"]))
    return {name: line for name, line in lines.items() if len({p.x for p in line}) > 1}


def attention_picture(glance: Scores) -> str:
    """The frame, with the cells that get the most attention in the brightest colours."""
    frame = Image.open(io.BytesIO(base64.b64decode(glance["png"]))).convert("RGB")
    cells = np.array(glance["cells"], np.float32).reshape(math.isqrt(len(glance["cells"])), -1)
    heat = Image.fromarray(colormaps["inferno"](cells / cells.max(), bytes=True)[..., :3])
    size = _SIDE, _SIDE
    frame, heat = frame.resize(size, Image.Resampling.NEAREST), heat.resize(size)
    Image.blend(frame, heat, 0.45).save(picture := io.BytesIO(), "webp")
    return data_url(picture.getvalue(), "webp")
