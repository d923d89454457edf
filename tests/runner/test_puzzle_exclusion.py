"""A recipe's puzzles are not trained on when `data` names a dataset that has their positions."""

import chess
import pytest
from helpers import copy_trained_store

from tabiya import api
from tabiya.core.runs import open_run
from tabiya.data.datasets import open_dataset
from tabiya.runner.plans import plan_alone
from tabiya.runner.recipe import load_recipe


@pytest.fixture
def store(trained, tmp_path):
    return copy_trained_store(trained, tmp_path / "runs")


def read_fens(store, name, split="train"):
    return api.read_dataset(name, split, store.url)["fen"].to_pylist()


def write_puzzle(path, board):
    """Write a puzzle of two moves that starts from `board`."""
    fen = board.fen()
    for _ in range(2):
        board.push(min(board.legal_moves, key=chess.Move.uci))
    path.write_text(f"FEN,Moves\n{fen},{' '.join(move.uci() for move in board.move_stack)}\n")
    return path


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_train_uses_a_copy_of_the_data_without_the_puzzle(store, recipe, tmp_path, is_mirrored):
    fens = read_fens(store, "games")
    board = chess.Board(fens[20])
    move_count = board.legal_moves.count()
    puzzles = write_puzzle(tmp_path / "puzzles.csv", board.mirror() if is_mirrored else board)
    loaded = load_recipe(str(recipe), ["data=games", f"evaluate.puzzles={puzzles}"])
    [request] = plan_alone(store, "new", loaded)
    [name] = request.data
    assert read_fens(store, name) == fens[:20] + fens[21:]
    assert read_fens(store, name, "test") == read_fens(store, "games", "test")
    summary, original_summary = (open_dataset(store, data).summary for data in (name, "games"))
    assert summary["boards"] == original_summary["boards"] - 1
    assert summary["moves"] == original_summary["moves"] - move_count
    assert plan_alone(store, "other", loaded)[0].data == [name]


def test_run_does_not_train_on_the_puzzle(store, recipe, tmp_path):
    puzzles = write_puzzle(tmp_path / "puzzles.csv", chess.Board())
    settings = {"data": "games", "evaluate.puzzles": puzzles, "train.steps": 2}
    api.run(recipe, "new", settings, workers=1, store=store.url)
    name = open_run(store, "new").origin["data"]["name"]
    assert chess.STARTING_FEN in read_fens(store, "games")
    assert chess.STARTING_FEN not in read_fens(store, name)


def test_data_without_the_puzzle_or_of_a_started_run_is_not_copied(store, recipe, tmp_path):
    boards = {"new": chess.Board("7k/8/8/8/8/8/RR6/4K3 b - - 0 1"), "tiny": chess.Board()}
    for run, board in boards.items():
        puzzles = write_puzzle(tmp_path / "puzzles.csv", board)
        loaded = load_recipe(str(recipe), ["data=games", f"evaluate.puzzles={puzzles}"])
        assert plan_alone(store, run, loaded)[0].data == ["games"]


def test_a_started_run_resumes_without_the_puzzle_file(store, recipe):
    loaded = load_recipe(str(recipe), ["data=games", "evaluate.puzzles=missing.csv"])
    assert plan_alone(store, "tiny", loaded)[0].data == ["games"]
