import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import random_boards

from tabiya.data.batches import pad
from tabiya.data.buckets import quantile_buckets, uniform_buckets
from tabiya.data.datasets import DatasetWriter
from tabiya.data.feed import DatasetFeed
from tabiya.domains.chess.encoding import ACTIONS, encode_states
from tabiya.domains.chess.labels import labels_table, win_probability

BOARDS = random_boards(50)


@pytest.fixture
def dataset(store):
    """Every move of board n scores n centipawns, so that a row tells which board it is."""
    scores = [{m.uci(): ("cp", n) for m in board.legal_moves} for n, board in enumerate(BOARDS)]
    table = labels_table(range(50), [board.fen() for board in BOARDS], scores)
    writer = DatasetWriter(store, "d", shard_rows=7)
    writer.add("train", table.slice(0, 20))
    writer.add("train", table.slice(20, 25))
    writer.add("test", table.slice(45))
    return writer.finish("chess", {}, {})


def board_numbers(rows):
    known = win_probability(np.arange(50))
    return np.abs(pad(rows).returns[:, :1] - known).argmin(1).tolist()


def test_each_epoch_has_every_training_board_once_in_a_new_order(dataset):
    feed = DatasetFeed(dataset, seed=1, window_shards=2)
    seen = [number for step in range(15) for number in board_numbers(feed.batch(step, 6))]
    assert sorted(seen[:45]) == sorted(seen[45:]) == list(range(45))
    assert seen[:45] != seen[45:]


def test_an_epoch_of_single_actions_has_every_move_once_with_boards_mixed(dataset):
    feed = DatasetFeed(dataset, seed=1, window_shards=2, sample="action")
    rows = feed.batch(0, feed.epoch_rows)
    seen = list(zip(board_numbers(rows), [ACTIONS[action] for action in rows.actions], strict=True))
    assert sorted(seen) == sorted((n, m.uci()) for n in range(45) for m in BOARDS[n].legal_moves)
    assert len({number for number, _ in seen[:10]}) > 3
    assert (rows.states == encode_states([BOARDS[number].epd() for number, _ in seen])).all()


@pytest.mark.parametrize("window", [2, 100])
def test_a_batch_depends_only_on_the_seed_and_the_step(dataset, window):
    feed = DatasetFeed(dataset, seed=1, window_shards=window, samples=12 * 8)  # it reads ahead
    in_order = [board_numbers(feed.batch(step, 8)) for step in range(12)]
    for step in (11, 3, 5, 0):
        assert board_numbers(DatasetFeed(dataset, 1, window).batch(step, 8)) == in_order[step]
    assert board_numbers(DatasetFeed(dataset, 2, window).batch(0, 8)) != in_order[0]


def test_each_board_keeps_its_own_moves_in_a_batch_larger_than_the_data(dataset):
    rows = DatasetFeed(dataset, 0, 3).batch(1, 100)
    assert pad(rows).legal.sum(1).tolist() == [
        BOARDS[number].legal_moves.count() for number in board_numbers(rows)
    ]


def test_buckets():
    assert uniform_buckets(3).edges.tolist() == [0.25, 0.75]
    edges, centres = quantile_buckets(2, np.array([0, 0.1, 0.2, 0.7]))
    assert edges == pytest.approx([0.15])
    assert centres == pytest.approx([0.05, 0.45])
    assert quantile_buckets(4, np.ones(9)).centres.tolist() == [1, 1, 1, 1]


def test_an_abandoned_try_leaves_no_shard_in_the_finished_dataset(store, dataset):
    table = next(dataset.tables("train"))
    DatasetWriter(store, "again", shard_rows=2).add("train", table)
    writer = DatasetWriter(store, "again")
    writer.add("train", table)
    writer.finish("chess", {}, {})
    assert pq.read_table(store.root / "datasets/again/train") == table
