"""Openings, so that players who always choose alike still play different games."""

import random
import re
from collections.abc import Iterator, Sequence
from itertools import cycle

import chess

from tabiya.core.errors import UserError
from tabiya.domains.chess.books import Opening, is_finished, opening_of
from tabiya.domains.chess.positions import position_of

_MOST_FAILURES = 1000  # in a row, to find a new position
_BOOK = """
e4 e5 Nf3 Nc6 Bb5 a6 | e4 e5 Nf3 Nc6 Bb5 Nf6 | e4 e5 Nf3 Nc6 Bc4 Bc5 | e4 e5 Nf3 Nc6 d4 exd4
e4 e5 Nf3 Nf6 Nxe5 d6 | e4 e5 Nf3 Nc6 Nc3 Nf6 | e4 e5 Nc3 Nf6 g3 d5 | e4 e5 Nf3 d6 d4 Nf6
e4 c5 Nf3 d6 d4 cxd4 | e4 c5 Nf3 Nc6 Bb5 g6 | e4 c5 Nf3 e6 d4 cxd4 | e4 c5 c3 Nf6 e5 Nd5
e4 c5 Nc3 Nc6 g3 g6 | e4 e6 d4 d5 Nc3 Bb4 | e4 e6 d4 d5 e5 c5 | e4 e6 d4 d5 Nd2 Nf6
e4 c6 d4 d5 e5 Bf5 | e4 c6 d4 d5 Nc3 dxe4 | e4 d5 exd5 Qxd5 Nc3 Qa5 | e4 d6 d4 Nf6 Nc3 g6
e4 Nf6 e5 Nd5 d4 d6 | d4 d5 c4 e6 Nc3 Nf6 | d4 d5 c4 c6 Nf3 Nf6 | d4 d5 c4 dxc4 Nf3 Nf6
d4 d5 Bf4 Nf6 e3 c5 | d4 Nf6 c4 e6 Nc3 Bb4 | d4 Nf6 c4 e6 Nf3 b6 | d4 Nf6 c4 e6 g3 d5
d4 Nf6 c4 g6 Nc3 Bg7 | d4 Nf6 c4 g6 Nc3 d5 | d4 Nf6 c4 c5 d5 e6 | d4 f5 g3 Nf6 Bg2 g6
d4 Nf6 Bg5 e6 e4 h6 | c4 e5 Nc3 Nf6 Nf3 Nc6 | c4 c5 Nf3 Nf6 Nc3 Nc6 | c4 Nf6 Nc3 e6 e4 d5
Nf3 d5 g3 Nf6 Bg2 c6 | Nf3 d5 c4 e6 b3 Nf6 | b3 e5 Bb2 Nc6 e3 Nf6 | f4 d5 Nf3 g6 g3 Bg7
"""


def openings(seed: int, book: Sequence[Opening] = ()) -> Iterator[Opening]:
    """Positions that never repeat: the book, then the book with quiet moves added."""
    rng, lines = random.Random(seed), list(book or _built_in())
    rng.shuffle(lines)
    used: set[str] = set()
    failures = 0
    for line in cycle(lines):
        board = line.board()
        while position_of(board) in used and not is_finished(board):
            board.push(rng.choice(_quiet_moves(board) or list(board.legal_moves)))
        if not is_finished(board):
            used.add(position_of(board))
            failures = 0
            yield opening_of(board)
        elif (failures := failures + 1) > _MOST_FAILURES:
            raise UserError(f"The book leads to only {len(used):,} openings. Play fewer games.")


def _built_in() -> Iterator[Opening]:
    for line in re.split(r"[|\n]", _BOOK.strip()):
        board = chess.Board()
        for san in line.split():
            board.push_san(san)
        yield opening_of(board)


def _quiet_moves(board: chess.Board) -> list[chess.Move]:
    return [
        move
        for move in board.legal_moves
        if board.piece_type_at(move.from_square) != chess.KING
        and not board.is_attacked_by(not board.turn, move.to_square)
        and not board.gives_check(move)
    ]
