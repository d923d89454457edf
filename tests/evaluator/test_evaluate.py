import math

import numpy as np
import pytest
from helpers import Tabiya

from tabiya.core.policy import Decision, ReturnDistribution
from tabiya.data.datasets import open_dataset
from tabiya.domains.chess.metrics import board_metrics
from tabiya.domains.chess.puzzles import Puzzle
from tabiya.evaluator.evaluate import evaluate_boards, evaluate_puzzles


class Oracle:
    def __init__(self, dataset, sign=1):
        rows = [row for table in dataset.tables("test") for row in table.to_pylist()]
        self.rows, self.sign = {row["fen"]: row for row in rows}, sign

    def act(self, observations, distributions=False):
        decisions = []
        for row in (self.rows[observation.state] for observation in observations):
            pairs = zip(row["centipawns"], row["mate"], strict=True)
            scores = [math.copysign(10_000, mate) if mate else cp for cp, mate in pairs]
            wins = [1 / (1 + math.exp(-0.00368208 * self.sign * score)) for score in scores]
            values = dict(zip(row["moves"], wins, strict=True))
            spread = ReturnDistribution(np.array([0.5]), np.full((len(wins), 2), 0.5))
            decisions.append(Decision(max(values, key=values.get), values, "", spread))
        return decisions


def test_the_oracle_is_perfect_and_its_opposite_is_not(trained):
    dataset = open_dataset(trained, "games")
    result = evaluate_boards(Oracle(dataset), dataset, "test", None, [dataset])
    assert (result["action_accuracy"], result["boards_seen_in_training"]) == (1, 0)
    assert result["boards"] == dataset.rows("test")
    assert result["kendall_tau"] == pytest.approx(1, abs=1e-3)
    assert result["value_rmse"] == pytest.approx(0, abs=1e-6)
    assert result["return_log_loss"] == pytest.approx(math.log(2))
    opposite = evaluate_boards(Oracle(dataset, -1), dataset, "test", 30, None)
    assert opposite["kendall_tau"] == pytest.approx(-1, abs=1e-3)
    assert (opposite["boards"], opposite["boards_seen_in_training"]) == (30, None)


def test_one_board_by_hand():
    truth, values = np.array([0.6, 0.6, 0.1]), {"c": 0.3, "b": 0.5, "a": 0.2}
    cloned = board_metrics(Decision("b", values), list("abc"), truth)
    assert cloned["action_accuracy"].tolist() == [1, 1]  # a tie for best counts
    assert cloned["action_log_loss"][0] == pytest.approx(-math.log(0.7))
    assert cloned["kendall_tau"][0] == 0
    assert cloned["kendall_tau_of_argsorts"][0] == -1  # [0, 2, 1] against [2, 0, 1]
    spread = ReturnDistribution(np.array([0.5]), np.array([[0.9, 0.1], [0.2, 0.8], [0.7, 0.3]]))
    valued = board_metrics(Decision("b", values, "", spread), list("abc"), truth)
    assert valued["return_log_loss"] == pytest.approx([-math.log(0.3 * 0.8 * 0.9), 3])
    assert valued["value_rmse"] == pytest.approx([0.16 + 0.01 + 0.04, 3])


def test_puzzles_are_counted_by_band_and_overlap_is_reported(trained):
    class AlwaysE4:
        def act(self, observations):
            return [Decision("e2e4")] * len(observations)

    into_start = "rnbqkb1r/pppppppp/5n2/8/8/8/PPPPPPPP/RNBQKBNR b KQkq - 0 1"
    cases = [("f6g8 e2e4", 799), ("f6h5 e2e4", 800), ("f6h5 d2d4", 1199), ("f6h5 d2d4", None)]
    puzzles = [Puzzle(into_start, moves.split(), rating) for moves, rating in cases]
    result = evaluate_puzzles(AlwaysE4(), puzzles, [open_dataset(trained, "games")])
    assert (result["puzzle_accuracy"], result["puzzles_seen_in_training"]) == (0.5, 1)
    bands = [(band["from"], band["puzzles"], band["value"]) for band in result["puzzle_bands"]]
    assert bands == [(400, 1, 1), (800, 2, 0.5)]


def test_the_command_reports_boards_that_were_trained_on(trained):
    options = ["--data", "games", "--split", "train", "--limit", 300]
    result = Tabiya(trained.url).json("evaluate", "tiny", *options)
    assert result["boards"] == result["boards_seen_in_training"] == 300
    low, high = result["intervals"]["action_accuracy"]
    assert low < result["action_accuracy"] < high
