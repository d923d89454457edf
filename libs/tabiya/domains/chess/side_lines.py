"""Plays on from labelled positions, to reach what games have too few of: tactics, endgames, mates.

The labels choose each move, so no search is spent on a position that is not kept.
"""

import math
import random
from collections.abc import Iterator, Sequence

from tabiya.domains.chess.engine import Budget, Engine, Scores, merit
from tabiya.domains.chess.positions import parse_fen, position_of

_LONGEST = 40  # plies
# In centipawns:
_FORCING_GAP = 150  # between the best move and the next
_DECISIVE = 600
_CARELESSNESS = 120  # a move that is so much worse is played 1/e times as often
_ENDGAME_PIECES, _OPENING_PIECES = 10, 29

Labelled = tuple[int, str, Scores]  # game, FEN, scores


def side_lines(engine: Engine, budget: Budget, starts: Sequence[Labelled]) -> Iterator[Labelled]:
    """The positions that follow. They depend on the starts alone."""
    seen = {fen for _, fen, _ in starts}
    for _ in range(_LONGEST):
        games = {
            following: game
            for game, fen, scores in starts
            for move in moves_to_try(fen, scores)
            if (following := _after(fen, move)) and following not in seen
        }
        seen |= games.keys()
        starts = list(zip(games.values(), games, engine.score(list(games), budget), strict=True))
        yield from starts


def moves_to_try(fen: str, scores: Scores) -> Iterator[str]:
    """One that carries the line on, if it goes on; and one that falls into a trap, if any does."""
    rng = random.Random(fen)
    merits = {move: merit(score) for move, score in scores.items()}
    first, *others = sorted(merits, key=merits.__getitem__, reverse=True)
    best, second = merits[first], merits[others[0]] if others else -math.inf
    forcing = best - second >= _FORCING_GAP
    if forcing or scores[first][0] == "mate":
        yield first
    elif rng.random() < _chance_to_go_on(fen):
        weights = [math.exp((value - best) / _CARELESSNESS) for value in merits.values()]
        # A side that is winning shows how to finish.
        yield first if best >= _DECISIVE else rng.choices(list(merits), weights)[0]
    if scores[first][0] == "cp":
        traps = [move for move in others if scores[move][0] == "mate"]
        if forcing and best < _DECISIVE:
            # Under `lines`, moves that only the deeper search refutes tie just below the last line.
            traps += [move for move in others if merits[move] == second - 1]
        if traps:
            yield rng.choice(traps)


def _chance_to_go_on(fen: str) -> float:
    pieces = sum(map(str.isalpha, fen.partition(" ")[0]))
    return 0.75 if pieces <= _ENDGAME_PIECES else 0.45 if pieces < _OPENING_PIECES else 0.1


def _after(fen: str, move: str) -> str | None:
    board = parse_fen(fen)
    board.push_uci(move)
    return None if board.is_game_over() else position_of(board)
