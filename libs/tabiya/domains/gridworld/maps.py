"""Reads a level from its text map, and finds the starts that can be solved."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path

import numpy as np

from tabiya.core.errors import UserError

HORIZON = 10
MAX_SIDE = 16
FLOOR, WALL, AGENT, OBJECT, SECOND_OBJECT, CUE_FOR_FIRST, CUE_FOR_SECOND, ICE = range(8)
SLIP_CHANCE = 0.5  # that a step which ends on ice ends the episode
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left
BUILT_IN = {path.stem: path for path in sorted((Path(__file__).parent / "levels").glob("*.txt"))}
_LEGEND = (
    '"." floor, "#" wall, "~" ice, "A" where the agent may start, "O" where an object may, '
    '"C" a cue'
)
_BLANKS = 'Spaces and empty cells are not floor: write "." for it.'


@dataclass(frozen=True)
class Level:
    """Cells are numbered row by row."""

    tiles: np.ndarray  # [rows, columns] of FLOOR, WALL and ICE; the cue's cell is a wall
    cue: int | None
    next_cell: np.ndarray  # [cells, 4]
    starts: np.ndarray  # [N, 3] the cells of the agent, the paying object and the other (or -1)


@lru_cache(8)
def parse_level(text: str, name: str = "The map") -> Level:
    marks, line_numbers = _read_marks(text, name)
    cells, columns = marks.ravel(), marks.shape[1]

    def refuse(cell: int, problem: str) -> UserError:
        row, column = divmod(cell, columns)
        return UserError(f"{name}, line {line_numbers[row]}, cell {column + 1}: {problem}")

    cues = np.flatnonzero(cells == "C").tolist()
    if len(cues) > 1:
        raise refuse(cues[1], "a level has one cue at most. Remove this one.")
    free = ~np.isin(cells, ["#", "C"])
    next_cell = _next_cells(free.reshape(marks.shape))
    firm = free & (cells != "~")
    agents, objects = (np.flatnonzero(cells == m if m in cells else firm) for m in "AO")
    starts = _solvable_starts(next_cell, agents, objects, two_objects=bool(cues))
    for role, places, used in (("agent", agents, starts[:, 0]), ("object", objects, starts[:, 1])):
        if stranded := np.setdiff1d(places, used).tolist():
            problem = f"with the {role} here, nothing can be caught in {HORIZON} steps"
            raise refuse(stranded[0], f"{problem}. Open a way, or make this cell a wall.")
    if not len(starts):
        raise refuse(0, f"the map has no floor. Use {_LEGEND}.")
    tiles = np.select([firm, free], [FLOOR, ICE], WALL).astype(np.uint8).reshape(marks.shape)
    return Level(tiles, cues[0] if cues else None, next_cell, starts)


def check_blanks(text: str, name: str) -> None:
    """In a map with no ".", blanks that do not part all the cells are likely meant as floor."""
    marks, line_numbers = _read_marks(text, name)
    lines = text.splitlines()
    some_touch = any(re.search("[#~AOC]{2}", lines[n - 1].upper()) for n in line_numbers)
    blank = r"( *[,;\t]){2,} *" + ("| +" if some_touch else "")
    gap = re.compile(f"[#~AOC]({blank})[#~AOC]|^[,;]", re.IGNORECASE)
    if "." not in marks and (gapped := [n for n in line_numbers if gap.search(lines[n - 1])]):
        raise UserError(f"{name}, line {gapped[0]} has a gap. {_BLANKS} Or close the gaps.")


def _read_marks(text: str, name: str) -> tuple[np.ndarray, list[int]]:
    """The cells, and each row's line. Case, separators, blank lines and a title do not matter."""
    rows: dict[int, str] = {}
    squeezed = (re.sub(r'[\s,;"]', "", line.upper()) for line in text.splitlines())
    lines = [(number, row) for number, row in enumerate(squeezed, 1) if row]
    for (number, row), (_, below) in zip_longest(lines, lines[1:], fillvalue=(0, "")):
        unknown = [mark for mark in row if mark not in ".#~AOC"]
        if not rows and 2 * len(unknown) > len(row) != len(below) > 0:
            continue  # a title
        where, width = f"{name}, line {number}", len(next(iter(rows.values()), row))
        if unknown:
            raise UserError(f'{where}: "{unknown[0]}" is not a cell. Use {_LEGEND}.')
        if len(row) != width:
            raise UserError(f"{where} has {len(row)} cells, and the first row {width}. {_BLANKS}")
        if max(len(row), len(rows) + 1) > MAX_SIDE:
            raise UserError(f"{where}: a map is at most {MAX_SIDE} by {MAX_SIDE}.")
        rows[number] = row
    if not rows:
        raise UserError(f"{name} has no rows. Draw it with {_LEGEND}.")
    return np.array([list(row) for row in rows.values()]), list(rows)


def _next_cells(free: np.ndarray) -> np.ndarray:
    """A move into a wall or off the edge stays put."""
    here = np.arange(free.size).reshape(free.shape)
    around = np.pad(np.where(free, here, -1), 1, constant_values=-1)
    moved = [np.roll(around, (-down, -right), (0, 1))[1:-1, 1:-1] for down, right in MOVES]
    return np.stack([np.where(to >= 0, to, here).ravel() for to in moved], 1)


def _solvable_starts(
    next_cell: np.ndarray, agents: np.ndarray, objects: np.ndarray, two_objects: bool
) -> np.ndarray:
    """Floods from each object. The other object ends the episode, so no path may cross it."""
    cells, found = np.arange(len(next_cell)), [np.empty((0, 3), np.int16)]
    for target in objects:
        others = objects[objects != target] if two_objects else np.array([-1])
        passable = cells != others[:, None]  # [others, cells]
        reaches = passable & (cells == target)
        for _ in range(HORIZON):
            reaches |= reaches[:, next_cell].any(-1) & passable
        other, agent = np.nonzero(reaches[:, agents] & (agents != target))
        columns = [agents[agent], np.full(len(agent), target), others[other]]
        found.append(np.stack(columns, 1).astype(np.int16))
    return np.concatenate(found)
