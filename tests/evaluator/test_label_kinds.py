import math

import chess
import numpy as np
import pyarrow as pa
import pytest

from tabiya.core.errors import UserError
from tabiya.core.policy import Decision, ReturnDistribution
from tabiya.data.datasets import DatasetWriter
from tabiya.domains.chess import labels
from tabiya.domains.chess.encoding import ACTIONS
from tabiya.evaluator.evaluate import evaluate_boards

WHITE, BLACK = "7k/8/8/8/8/8/8/K7 w - - 0 1", "7k/8/8/8/8/8/8/K7 b - - 0 1"
WHITE_MOVES, BLACK_MOVES = ["a1a2", "a1b1", "a1b2"], ["h8g7", "h8g8", "h8h7"]
WHOLE = (0, WHITE, WHITE_MOVES, [0.5, 0.25, 0.25], True)
PARTIAL = (1, BLACK, BLACK_MOVES[1:], [0.75, 0.25], False)


class FirstMove:
    """Values the legal moves, in order, at 0.5, 0.25 and 0.25."""

    def __init__(self, valued=True):
        halves = ReturnDistribution(np.array([0.5]), np.full((3, 2), 0.5))
        self.spread = halves if valued else None

    def act(self, observations, distributions=False):
        boards = [chess.Board(observation.state) for observation in observations]
        return [
            Decision(moves[0], dict(zip(moves, [0.5, 0.25, 0.25], strict=True)), "", self.spread)
            for moves in (sorted(move.uci() for move in board.legal_moves) for board in boards)
        ]


def table(schema, *rows):
    return pa.table(list(zip(*rows, strict=True)), schema=schema)


def evaluate(store, kind, boards, valued=True):
    writer = DatasetWriter(store, "d")
    writer.add("test", boards)
    dataset = writer.finish("chess", {}, {"labels": kind})
    return evaluate_boards(FirstMove(valued), dataset, "test", None, None)


def test_a_board_with_moves_missing_has_no_best_move():
    rows = labels.decode_shard(table(labels.ACTION_VALUES, WHOLE, PARTIAL))
    assert [ACTIONS[action] for action in rows.actions] == [*WHITE_MOVES, "h8g8", "h8h7"]
    assert rows.returns.tolist() == [0.5, 0.25, 0.25, 0.75, 0.25]
    assert rows.best.tolist() == [True, False, False, False, False]


def test_a_board_with_moves_missing_counts_for_value_errors_alone(store):
    result = evaluate(store, "action-values", table(labels.ACTION_VALUES, WHOLE, PARTIAL))
    assert (result["action_accuracy"], result["accuracy_boards"], result["boards"]) == (1, 1, 2)
    assert result["kendall_tau"] == 1
    assert result["value_rmse"] == pytest.approx(math.sqrt(0.5**2 / 5))
    assert [example["fen"] for example in result["examples"]] == [WHITE]


def test_a_board_with_moves_missing_stays_out_of_the_action_log_loss(store):
    boards = table(labels.ACTION_VALUES, WHOLE, PARTIAL)
    result = evaluate(store, "action-values", boards, valued=False)
    assert result["action_log_loss"] == pytest.approx(math.log(2))


def test_with_no_whole_board_there_is_no_accuracy(store):
    result = evaluate(store, "action-values", table(labels.ACTION_VALUES, PARTIAL))
    assert (result.get("action_accuracy"), result["accuracy_boards"]) == (None, 0)


def test_best_moves_give_accuracy_only(store):
    hit = (0, WHITE, WHITE_MOVES, [True, False, True])
    miss = (1, BLACK, BLACK_MOVES, [False, True, False])
    result = evaluate(store, "best-moves", table(labels.BEST_MOVES, hit, miss))
    assert (result["action_accuracy"], result["accuracy_boards"]) == (0.5, 2)
    assert list(result["intervals"]) == ["action_accuracy"]


@pytest.mark.parametrize(
    ("kind", "boards"),
    [
        ("none", labels.unlabelled_table([(0, WHITE)])),
        ("state-values", table(labels.STATE_VALUES, (0, WHITE, 0.5))),
    ],
)
def test_data_with_no_move_labels_has_only_states_and_is_refused(store, kind, boards):
    states, counts, actions, returns, best = labels.decode_shard(boards)
    assert (states.shape, counts.tolist(), actions.size) == ((1, 67), [0], 0)
    assert returns is best is None
    with pytest.raises(UserError, match="no labels on its moves"):
        evaluate(store, kind, boards)
