"""Chess, as the learner sees it."""

from collections.abc import Sequence

import chess
import numpy as np

from tabiya.core.domain import Domain, Encoding, Rows, best_action
from tabiya.core.errors import UserError
from tabiya.core.policy import Observation
from tabiya.domains.chess.encoding import ACTIONS, encode_states, legal_actions
from tabiya.domains.chess.labels import decode_shard
from tabiya.domains.chess.positions import epd_of, observed_board

_PAWNS = {chess.PAWN: 1, chess.KNIGHT: 3, chess.BISHOP: 3, chess.ROOK: 5, chess.QUEEN: 9}
_WINNING_LEAD = 2


def encode_observations(observations: Sequence[Observation]) -> Rows:
    positions, counts, actions = [], [], []
    for observation in observations:
        board = observed_board(observation)
        legal = legal_actions(board)
        if not legal:
            ending = "checkmate" if board.is_check() else "stalemate"
            raise UserError(f"There is no move to choose in {board.fen()}: it is {ending}.")
        positions.append(epd_of(board))
        counts.append(len(legal))
        actions += legal
    return Rows(encode_states(positions), np.array(counts), np.array(actions, np.int16))


def choose_action(observation: Observation, values: dict[str, float]) -> str:
    """The best move; in a game, when ahead, the best that neither repeats nor stalemates."""
    if (
        observation.in_game
        and _material_lead(board := observed_board(observation)) >= _WINNING_LEAD
    ):
        for move in sorted(values, key=values.__getitem__, reverse=True):
            board.push_uci(move)
            if not board.is_stalemate() and not board.is_repetition(2):
                return move
            board.pop()
    return best_action(observation, values)


def _material_lead(board: chess.Board) -> int:
    return sum(
        worth * (len(board.pieces(piece, board.turn)) - len(board.pieces(piece, not board.turn)))
        for piece, worth in _PAWNS.items()
    )


CHESS = Domain(lambda _: Encoding(ACTIONS, encode_observations, choose_action), decode_shard)
