"""Makes varied games with the engine, for those who bring none."""

import math
import random

import chess

from tabiya.domains.chess.engine import Engine

_MAX_PLIES = 160
_ENDGAME_SHARE = 0.2
_ENDGAME_PLIES = 50
_ENDGAME_PIECES = "PPPPPNBRRQ"


def play_game(engine: Engine, rng: random.Random) -> str:
    """One game as PGN. Each side has its own depth and its own rate of careless moves."""
    endgame = rng.random() < _ENDGAME_SHARE
    board = _random_endgame(rng) if endgame else chess.Board()
    start = board.fen()
    sides = [(rng.randint(1, 4), rng.choice([0, 0.03, 0.08, 0.2])) for _ in chess.COLORS]
    moves: list[str] = []
    while len(moves) < (_ENDGAME_PLIES if endgame else _MAX_PLIES) and not _is_over(board):
        depth, carelessness = sides[board.turn]
        if rng.random() < carelessness:
            move = rng.choice(list(board.legal_moves)).uci()
        else:
            in_opening = not endgame and len(moves) < 10
            scores = engine.best_moves(board.fen(), depth, 5 if in_opening else 2)
            values = [_centipawns(kind, int(value)) for kind, value in scores.values()]
            weights = [math.exp((value - max(values)) / 30) for value in values]
            move = rng.choices(list(scores), weights)[0]
        moves.append(move)
        board.push_uci(move)
    return f'[FEN "{start}"]\n\n{" ".join(moves)} *\n\n'


def _centipawns(kind: str, value: int) -> float:
    return value if kind == "cp" else math.copysign(100_000, value) - 1000 * value


def _is_over(board: chess.Board) -> bool:
    return board.is_game_over() or board.is_repetition(3)


def _random_endgame(rng: random.Random) -> chess.Board:
    while True:
        white = "K" + "".join(rng.choices(_ENDGAME_PIECES, k=rng.randint(0, 4)))
        black = "k" + "".join(rng.choices(_ENDGAME_PIECES, k=rng.randint(0, 4))).lower()
        squares = rng.sample(chess.SQUARES, len(white + black))
        board = chess.Board(None)
        board.set_piece_map(
            dict(zip(squares, map(chess.Piece.from_symbol, white + black), strict=True))
        )
        board.turn = rng.random() < 0.5
        if board.is_valid() and not _is_over(board):
            return board
