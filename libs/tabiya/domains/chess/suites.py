"""Reads EPD test suites: positions with best moves (bm), or moves to avoid (am)."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import chess

from tabiya.core.errors import UserError
from tabiya.core.inputs import display_name, read_lines
from tabiya.domains.chess.pgn import parse_move
from tabiya.domains.chess.positions import position_of
from tabiya.domains.chess.sources import listed_boards

# No branch scans past the next opening quote of its kind, which keeps substitution linear.
_QUOTED = r'(?:""(?=\s*+(?:;|$))|"++[^"”]*+["”]+|“++[^"“”]*+["”]+)'
# Any other operation, since its text may have the word "am".
_COMMENT = re.compile(
    rf"\b(?:id|c\d)\s+{_QUOTED}|(?<=;)\s*(?![ab]m\b)\w+\s+(?:{_QUOTED}|[^;]*)", re.IGNORECASE
)
_OPERATION = re.compile(r'\b(bm|am)\s+(.*?)(?=[;"\t]|\b[ab]m\s|$)', re.IGNORECASE)


class Problem(NamedTuple):
    fen: str
    solutions: list[str]  # in UCI


def read_suite(source: str) -> Iterator[Problem]:
    name = display_name(source)
    for number, board, rest in listed_boards(name, read_lines(source)):
        named: dict[str, set[chess.Move]] = {"bm": set(), "am": set()}
        try:
            for operation, words in _OPERATION.findall(_COMMENT.sub("", rest)):
                moves = (parse_move(board, word) for word in words.replace(",", " ").split())
                named[operation.lower()].update(moves)
            if not any(named.values()):
                raise UserError("it has no bm or am")
        except UserError as error:
            raise UserError(f"{name}, line {number}: {error}. Mend or remove it.") from None
        good = (named["bm"] or set(board.legal_moves)) - named["am"]
        yield Problem(position_of(board), sorted(move.uci() for move in good))
