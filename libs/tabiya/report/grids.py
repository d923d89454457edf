"""Draws a gridworld: the greedy policy as arrows, and an episode as an animation."""

from typing import Any

from tabiya.report.figures import data_url

_CELL_PIXELS = 40
_STEP_S = 0.35
_FIRST, _SECOND = "#e8871e", "#2b7bba"
# By tile, about the cell's centre: a wall, the two objects, a cue in the colour that pays, and ice.
_SHAPES = {
    1: '<rect x="-.5" y="-.5" width="1" height="1" fill="#39424a"/>',
    3: f'<circle r=".32" fill="{_FIRST}"/>',
    4: f'<circle r=".32" fill="{_SECOND}"/>',
    5: f'<rect x="-.5" y="-.5" width="1" height="1" fill="{_FIRST}"/>',
    6: f'<rect x="-.5" y="-.5" width="1" height="1" fill="{_SECOND}"/>',
    7: '<rect x="-.48" y="-.48" width=".96" height=".96" fill="#b5e3f2"/>',
}
_FLOOR = '<rect x="-.48" y="-.48" width=".96" height=".96" fill="#eef1f4"/>'
_ARROW_UP = "M0 .25V-.25M-.18-.05L0-.25L.18-.05"


def _place(picture: dict[str, Any], cell: int) -> str:
    row, column = divmod(int(cell), int(picture["columns"]))
    return f"{column} {row}"


def _grid(picture: dict[str, Any], overlay: str) -> str:
    columns = int(picture["columns"])
    rows = len(picture["tiles"]) // columns
    cells = "".join(
        f'<g transform="translate({_place(picture, cell)})">{_FLOOR}{_SHAPES.get(tile, "")}</g>'
        for cell, tile in enumerate(picture["tiles"])
    )
    size = f'width="{columns * _CELL_PIXELS}" viewBox="-.5 -.5 {columns} {rows}"'
    return data_url(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{cells}{overlay}</svg>'.encode()
    )


def policy_figure(picture: dict[str, Any]) -> str:
    arrows = "".join(
        f'<path d="{_ARROW_UP}" transform="translate({_place(picture, at)}) rotate({90 * move})"/>'
        for at, move in picture["moves"]
    )
    return _grid(picture, f'<g fill="none" stroke="#1d2125" stroke-width=".06">{arrows}</g>')


def episode_figure(picture: dict[str, Any]) -> str:
    path = picture["path"]
    stops = [_place(picture, cell) for cell in (path[0], *path, path[-1], path[-1])]
    animation = (
        f'<animateTransform attributeName="transform" type="translate" values="{";".join(stops)}" '
        f'dur="{_STEP_S * len(stops):.2f}s" repeatCount="indefinite"/>'
    )
    agent = f'<circle r=".25" fill="#15781b" transform="translate({stops[0]})">{animation}</circle>'
    return _grid(picture, agent)
