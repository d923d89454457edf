"""Figures, as data URLs of SVG."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import chess
import chess.pgn
import chess.svg
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, PercentFormatter

from tabiya.stats.intervals import ratio_of_sums

_ARROWS = ("#15781bcc", "#15781b70", "#15781b40")


class Point(NamedTuple):
    x: float
    y: float
    low: float | None = None
    high: float | None = None


def pool_seeds(curves: Sequence[Mapping[float, Point]]) -> list[Point]:
    """Their mean at the steps that all have. One seed keeps its own intervals."""
    points = []
    for step in sorted(set(curves[0]).intersection(*curves)):
        xs, ys = np.array([curve[step][:2] for curve in curves]).T
        pooled = Point(float(xs.mean()), *ratio_of_sums(ys, np.ones(len(ys))))
        points.append(pooled if len(curves) > 1 else curves[0][step])
    return points


def data_url(image: bytes, kind: str = "svg+xml") -> str:
    return f"data:image/{kind};base64," + base64.b64encode(image).decode()


def _axes(title: str, x_label: str, percent: bool = False) -> Axes:
    axes = Figure(figsize=(4.8, 3.2), layout="constrained").subplots()
    axes.set_title(title, parse_math=False)
    axes.set_xlabel(x_label, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes


def _image(axes: Axes) -> str:
    svg, figure = io.BytesIO(), axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(svg, format="svg")
    return data_url(svg.getvalue())


def line_chart(
    title: str,
    x_label: str,
    lines: Mapping[str, Sequence[Point]],
    percent: bool = False,
    ticks: Sequence[str] = (),
    logarithmic: bool = False,
) -> str | None:
    """A line for each name, with a band where the points have intervals. None with no points.

    `ticks` name the places 0, 1, 2 and so on.
    """
    if not any(lines.values()):
        return None
    axes = _axes(title, x_label, percent)
    for index, (name, points) in enumerate(lines.items()):
        if points:
            x, y, low, high = zip(*points, strict=True)
            axes.plot(x, y, f"C{index}", marker="o" if len(x) < 30 else "", ms=3, label=name)
            if None not in low:
                axes.fill_between(x, low, high, color=f"C{index}", alpha=0.15, linewidth=0)
    # Intervals over a few seeds can be far wider than the curves: keep the curves in view.
    heights = [point.y for points in lines.values() for point in points]
    margin, (bottom, top) = 0.1 * (max(heights) - min(heights)) or 1, axes.get_ylim()
    if ticks:
        axes.set_xticks(range(len(ticks)), ticks, parse_math=False)
    elif logarithmic:
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=EngFormatter())
    else:
        axes.set_ylim(max(bottom, min(heights) - margin), min(top, max(heights) + margin))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.locator_params("x", nbins=5)
    if len(lines) > 1:
        for text in axes.legend(frameon=False, fontsize="small").get_texts():
            text.set_parse_math(False)
    return _image(axes)


def bar_chart(title: str, x_label: str, bars: Mapping[str, Mapping[str, Any]]) -> str:
    """Each bar has a "value", "low" and "high". The first stands out."""
    axes = _axes(title, x_label)
    for place, bar in enumerate(bars.values()):
        axes.barh(-place, bar["value"], color="#aab3bb" if place else "C0")
        if bar["high"] is not None:
            axes.hlines(-place, bar["low"], bar["high"], "black")
    axes.set_yticks(-np.arange(len(bars)), list(bars), parse_math=False)
    axes.locator_params("x", nbins=4)
    return _image(axes)


def histogram(
    title: str, x_label: str, counts: Sequence[int], edges: Sequence[float], scale: str = "linear"
) -> str:
    """Each bar is its share of all the counts."""
    axes = _axes(title, x_label, percent=True)
    axes.stairs(np.divide(counts, sum(counts)), edges, fill=True)
    axes.locator_params("x", nbins=5)
    if scale != "linear":
        axes.set_yscale(scale)
    return _image(axes)


def board_figure(example: dict[str, Any]) -> dict[str, Any]:
    """The board from the mover's side, with the agent's best moves as arrows."""
    board = chess.Board(example["fen"])
    top = [(chess.Move.from_uci(move), value) for move, value in example["top"]]
    arrows = [
        chess.pgn.Arrow(move.from_square, move.to_square, color=colour)
        for (move, _), colour in zip(top, _ARROWS, strict=False)
    ]
    return {
        "image": data_url(chess.svg.board(board, arrows=arrows, orientation=board.turn).encode()),
        "fen": example["fen"],
        "mover": chess.COLOR_NAMES[board.turn].title(),
        "top": [(board.san(move), value) for move, value in top],
        "engine": board.san(chess.Move.from_uci(example["engine"])),
    }


def board_image(fen: str) -> str:
    return data_url(chess.svg.board(chess.Board(fen)).encode())
