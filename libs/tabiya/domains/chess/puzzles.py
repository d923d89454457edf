"""Reads Lichess puzzles, and scores a policy on them."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import chess

from tabiya.core.errors import UserError
from tabiya.core.inputs import display_name, read_lines
from tabiya.core.policy import Observation, Policy
from tabiya.domains.chess.positions import parse_fen, position_of
from tabiya.domains.chess.tables import (
    DELIMITERS,
    FEN_PATTERN,
    MAX_ROW_CHARACTERS,
    read_head,
    split_row,
)

_MOVES = re.compile(r"(?:[a-h][1-8][a-h][1-8][qrbn]?(?:\s+|$))+", re.IGNORECASE)
_THEME = re.compile(r"(?!null|none)[a-z]{4}", re.IGNORECASE)
_RATING_NAMES = ("rating", "elo", "puzzlerating")


class Puzzle(NamedTuple):
    fen: str
    moves: list[str]  # the opponent's move first, then ours and theirs in turn
    rating: int | None

    def positions(self) -> list[str]:
        """Every position on the way, first and last included. Raises UserError if one is bad."""
        board = parse_fen(self.fen)
        positions = [position_of(board)]
        for move in self.moves:
            try:
                board.push_uci(move)
            except ValueError:
                raise UserError(f'"{move}" is not legal in {board.fen()}.') from None
            positions.append(position_of(board))
        return positions


class _Layout(NamedTuple):
    delimiter: str
    first_line: int
    fen: int
    moves: int
    rating: int | None


def has_puzzles(head: list[str]) -> bool:
    """Return whether a row has a FEN and a move sequence. A single move is not a puzzle."""
    layout = find_layout(head)
    if layout is None:
        return False
    cells = (cell for line in head for cell in split_row(line, layout.delimiter))
    return any(len(cell.split()) > 1 and _MOVES.fullmatch(cell) for cell in cells)


def find_layout(head: list[str]) -> _Layout | None:
    """Columns are known by what they hold, because many files have no header, or their own."""
    for number, line in enumerate(head):
        for delimiter in DELIMITERS:
            row = split_row(line, delimiter)
            fens = [index for index, cell in enumerate(row) if FEN_PATTERN.match(cell)]
            moves = [index for index, cell in enumerate(row) if _MOVES.fullmatch(cell)]
            if not fens or not moves:
                continue
            column = max(moves, key=lambda index: len(row[index]))  # an id can look like a move
            above = (split_row(text, delimiter) for text in head[:number])
            names = [[re.sub(r"[\W_]", "", cell.lower()) for cell in cells] for cells in above]
            header = next((cells for cells in names if "fen" in cells), None)
            if header:
                rating = next((header.index(n) for n in _RATING_NAMES if n in header), None)
            else:
                is_rated = column + 1 < len(row) and not _THEME.match(row[column + 1])
                rating = column + 1 if is_rated else None
            # A damaged first puzzle must not pass for a title.
            first = next(i for i, text in enumerate(head) if i == number or text.count("/") > 5)
            return _Layout(delimiter, first, fens[0], column, rating)
    return None


def read_puzzles(source: str) -> Iterator[Puzzle]:
    return parse_puzzles(source, read_lines(source))


def parse_puzzles(source: str, lines: Iterator[str]) -> Iterator[Puzzle]:
    head = read_head(lines)
    layout = find_layout(head)
    if layout is None:
        raise UserError(
            f"{display_name(source)} has no puzzles. Each row needs a FEN and its moves in UCI, "
            "as in Lichess's puzzle CSV. For EPD, use `tabiya evaluate --suite`."
        )
    for number, line in enumerate(chain(head[layout.first_line :], lines), layout.first_line + 1):
        cells = split_row(line, layout.delimiter)  # one by one: a stray quote stays in its line
        is_comment = line.lstrip().startswith("#") and not FEN_PATTERN.search(line)
        if any(cells) and not is_comment and "fen" not in map(str.lower, cells):
            try:
                _check_row_length(line, cells, layout)
                yield _parse_row(cells, layout)
            except UserError as error:
                where = f"{display_name(source)}, line {number}"
                raise UserError(f"{where}: {error} Mend or remove that row.") from None


def _check_row_length(line: str, cells: list[str], layout: _Layout) -> None:
    """Raise UserError if `split_row` truncated `line` before the end of a required column."""
    last_column = max(layout.fen, layout.moves, layout.rating or 0)
    if len(line) > MAX_ROW_CHARACTERS and last_column >= len(cells) - 1:
        raise UserError(
            f"The FEN, moves and rating must be in the first {MAX_ROW_CHARACTERS:,} characters."
        )


def _parse_row(cells: list[str], layout: _Layout) -> Puzzle:
    if len(cells) <= max(layout.fen, layout.moves):
        raise UserError("The row has too few columns: each puzzle takes one whole line.")
    moves = cells[layout.moves].lower().split()
    if not moves or len(moves) % 2 or not _MOVES.fullmatch(cells[layout.moves]):
        raise UserError("A puzzle's moves come in UCI pairs: the opponent's, then the solver's.")
    text = cells[layout.rating] if layout.rating is not None and layout.rating < len(cells) else ""
    puzzle = Puzzle(cells[layout.fen], moves, _parse_rating(text))
    puzzle.positions()
    return puzzle


def _parse_rating(text: str) -> int | None:
    """A rating is whole and under 10,000, so "1,474", "1.474" and "1474.0" are all the same."""
    if text.lower() in ("", "-", "?", "na", "n/a", "nan", "null", "none"):
        return None
    if number := re.fullmatch(r"(\d\D\d{3}|\d{1,4})(?:[.,]0*)?", text):
        return int(re.sub(r"\D", "", number[1]))
    if re.fullmatch(r"\d\.\d+[eE]\+?0?[23]", text):  # a spreadsheet's scientific format
        return round(float(text))
    raise UserError(f'"{text[:20]}" is not a rating.')


def solve(policy: Policy, puzzles: Sequence[Puzzle]) -> list[bool]:
    """Solved means every move of ours matches, or the first that differs gives mate."""
    boards = [parse_fen(puzzle.fen) for puzzle in puzzles]
    solved = [False] * len(puzzles)
    open_puzzles, ply = list(range(len(puzzles))), 0
    while open_puzzles:
        for index in open_puzzles:
            boards[index].push_uci(puzzles[index].moves[ply])
        decisions = policy.act([Observation(boards[index].fen()) for index in open_puzzles])
        still_open = []
        for index, decision in zip(open_puzzles, decisions, strict=True):
            board, moves = boards[index], puzzles[index].moves
            matches = board.parse_uci(moves[ply + 1]) == chess.Move.from_uci(decision.action)
            board.push_uci(decision.action)
            if matches and ply + 2 < len(moves):
                still_open.append(index)
            else:
                solved[index] = matches or board.is_checkmate()
        open_puzzles, ply = still_open, ply + 2
    return solved
