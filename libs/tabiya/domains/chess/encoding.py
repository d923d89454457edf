"""Positions and moves as integers.

A state is 67 bytes: the pieces on a1..h8, Black to move, the castling rights, and the en passant
square. An action is an index into ACTIONS. Each network makes its own tokens from these.
"""

from collections.abc import Sequence
from itertools import product

import chess
import numpy as np

PIECES = ".PNBRQKpnbrqk"
BLACK_TO_MOVE, CASTLING, EN_PASSANT = 64, 65, 66
CASTLING_ROOKS = {"K": chess.H1, "Q": chess.A1, "k": chess.H8, "q": chess.A8}  # bits 0 to 3
NO_SQUARE = 64


def _all_moves() -> list[chess.Move]:
    moves = []
    for source, target in product(chess.SQUARES, repeat=2):
        files = abs(chess.square_file(source) - chess.square_file(target))
        ranks = chess.square_rank(source), chess.square_rank(target)
        rise = abs(ranks[0] - ranks[1])
        if source != target and (files * rise in (0, 2) or files == rise):
            moves.append(chess.Move(source, target))
        if ranks in ((6, 7), (1, 0)) and files <= 1:
            moves += [chess.Move(source, target, piece) for piece in chess.PIECE_TYPES[1:5]]
    return sorted(moves, key=chess.Move.uci)


MOVES = _all_moves()  # the 1,968 that some position allows
ACTIONS = [move.uci() for move in MOVES]
_ACTION_OF = {
    (move.from_square, move.to_square, move.promotion): index for index, move in enumerate(MOVES)
}

_EXPAND = str.maketrans({str(n): "." * n for n in range(1, 9)} | {"/": ""})
_PIECE_CODES = bytes.maketrans(PIECES.encode(), bytes(range(len(PIECES))))
_CASTLING_BITS = {
    "".join(right for bit, right in enumerate(CASTLING_ROOKS) if bits >> bit & 1) or "-": bits
    for bits in range(16)
}
_SQUARE_OF = {name: square for square, name in enumerate(chess.SQUARE_NAMES)} | {"-": NO_SQUARE}


def encode_states(positions: Sequence[str]) -> np.ndarray:
    """[S, 67] from FENs or EPDs as python-chess writes them."""
    fields = [position.split(" ", 4) for position in positions]
    pieces = "".join(field[0] for field in fields).translate(_EXPAND).encode()
    squares = np.frombuffer(pieces.translate(_PIECE_CODES), np.uint8).reshape(-1, 8, 8)
    rights = [(field[1] == "b", _CASTLING_BITS[field[2]], _SQUARE_OF[field[3]]) for field in fields]
    return np.hstack([squares[:, ::-1].reshape(-1, 64), np.array(rights, np.uint8).reshape(-1, 3)])


def legal_actions(board: chess.Board) -> list[int]:
    return sorted(
        [_ACTION_OF[m.from_square, m.to_square, m.promotion] for m in board.generate_legal_moves()]
    )
