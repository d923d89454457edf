"""No held-out board is an image of a training board, or its neighbour in a list."""

import functools
import itertools
import random
import struct
import tracemalloc

import chess
import pytest
from helpers import random_board

from tabiya.data.datasets import SPLITS
from tabiya.labeller.importing import import_dataset
from tabiya.labeller.settings import LabelSettings
from tabiya.labeller.spool import Spool, scratch_database

ENDGAME = chess.Board("8/8/8/3k4/8/8/1R6/K7 w - - 0 1")


def list_images(board):
    images = [board, board.mirror()]
    if not board.castling_rights:
        images += [image.transform(chess.flip_horizontal) for image in images]
    return images


def format_position(board):
    return f"{board.epd()} 0 1"


@functools.cache
def play_games(game_count, ply_count):
    """Return the positions of each of `game_count` random games."""
    rng = random.Random(0)
    games = []
    for _ in range(game_count):
        board = chess.Board()
        games.append([])
        while board.ply() < ply_count and (moves := list(board.legal_moves)):
            games[-1].append(format_position(board))
            board.push(rng.choice(moves))
    return games


def make_unrelated_positions(count):
    """Return positions with two kings, and two pawns of each colour, on random squares."""
    rng = random.Random(0)
    positions = []
    while len(positions) < count:
        board = chess.Board(None)
        squares = rng.sample(range(chess.A2, chess.A8), 6)
        board.set_piece_map(dict(zip(squares, map(chess.Piece.from_symbol, "KkPPpp"), strict=True)))
        if board.is_valid() and any(board.legal_moves):
            positions.append(format_position(board))
    return positions


def import_files(store, tmp_path, files, **settings):
    for name, lines in files.items():
        (tmp_path / name).write_text("\n".join(lines))
    paths = [str(tmp_path / name) for name in files]
    return import_dataset(store, paths[0].rpartition("/")[2], paths, [], LabelSettings(**settings))


def read_fens(dataset, split):
    return [fen for table in dataset.tables(split) for fen in table["fen"].to_pylist()]


def assert_no_neighbours_across_splits(dataset, games):
    splits = {fen: split for split in SPLITS for fen in read_fens(dataset, split)}
    for game, distance in itertools.product(games, (1, 2)):
        for pair in zip(game, game[distance:], strict=False):
            assert len({splits[fen] for fen in pair if fen in splits}) <= 1, pair


@pytest.mark.parametrize("keep_repeats", [False, True])
@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_list_of_games_positions_is_split_by_game(
    store, tmp_path, stride, is_shuffled, keep_repeats
):
    games = play_games(20, 40)
    lines = [fen for game in games for fen in game[::stride]]
    if is_shuffled:
        random.Random(0).shuffle(lines)
    dataset = import_files(store, tmp_path, {"a.fen": lines}, keep_repeats=keep_repeats)
    assert_no_neighbours_across_splits(dataset, games)
    for split in ("validation", "test"):
        fens = set(read_fens(dataset, split))
        assert len(fens) >= 30 // stride
        assert any(fens <= set(game) for game in games)
    assert read_fens(dataset, "played") == read_fens(dataset, "test")
    read_count = len(lines) if keep_repeats else len(set(lines))
    assert dataset.summary["boards"] + dataset.summary["boards_near_other_split"] == read_count


def test_games_that_share_openings_are_held_out_in_the_usual_proportion(store, tmp_path):
    games = play_games(120, 16)
    lines = [fen for game in games for fen in game]
    random.Random(0).shuffle(lines)
    dataset = import_files(store, tmp_path, {"a.fen": lines}, hold_out_every=10)
    assert_no_neighbours_across_splits(dataset, games)
    assert 0.07 < dataset.rows("test") / len(set(lines)) < 0.11


def test_a_list_does_not_leak_into_the_games_that_it_was_taken_from(store, tmp_path):
    rng = random.Random(0)
    boards = [random_board(rng, 24) for _ in range(6)]
    games = [
        [format_position(board.copy(stack=n).root()) for n in range(1, 20)] for board in boards
    ]
    movetext = [f"{chess.Board().variation_san(board.move_stack)} *" for board in boards]
    files = {"a.fen": [fen for game in games for fen in game[::4]], "b.pgn": movetext}
    dataset = import_files(store, tmp_path, files, hold_out_every=3)
    assert_no_neighbours_across_splits(dataset, games)


def test_unrelated_positions_are_split_line_by_line(store, tmp_path):
    lines = make_unrelated_positions(500)
    dataset = import_files(store, tmp_path, {"a.fen": lines})
    assert read_fens(dataset, "test") == lines[1::50]
    assert read_fens(dataset, "validation") == lines[2::50]
    assert dataset.summary["boards"] == 500


def test_memory_is_linear_in_the_length_of_a_list(store, tmp_path):
    lines = make_unrelated_positions(1200)
    import_files(store, tmp_path, {"warm-up.fen": lines[:3]})
    peaks = []
    for count in (600, 1200):
        tracemalloc.start()
        import_files(store, tmp_path, {f"{count}.fen": lines[:count]})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 600 * 1000


@pytest.mark.parametrize("keep_repeats", [False, True])
def test_images_in_a_list_share_a_split(store, tmp_path, keep_repeats):
    boards = map(chess.Board, make_unrelated_positions(12))
    images = [list(map(format_position, list_images(board))) for board in boards]
    files = {"a.fen": list(itertools.chain(*images))}
    dataset = import_files(store, tmp_path, files, keep_repeats=keep_repeats)
    assert read_fens(dataset, "test") == images[1]
    assert read_fens(dataset, "validation") == images[2]


@pytest.mark.parametrize("keep_repeats", [False, True])
@pytest.mark.parametrize("image_index", [1, 2, 3])
def test_an_image_of_a_training_position_is_not_held_out(
    store, tmp_path, image_index, keep_repeats
):
    image = list_images(ENDGAME)[image_index]
    lines = []
    for start, piece_type in ((ENDGAME, chess.ROOK), (image, chess.KING)):
        board = start.copy()
        board.push(next(board.generate_legal_moves(board.pieces_mask(piece_type, board.turn))))
        second_position = format_position(board)
        board.push(next(iter(board.legal_moves)))
        lines.append(f'[FEN "{start.fen()}"]\n\n{start.variation_san(board.move_stack)} *\n')
    dataset = import_files(store, tmp_path, {"a.pgn": lines}, keep_repeats=keep_repeats)
    assert read_fens(dataset, "test") == [second_position]


def test_a_side_line_is_no_image_of_another_splits_position():
    game, side_line = (
        list(map(format_position, list_images(chess.Board(fen))))
        for fen in make_unrelated_positions(2)
    )
    with scratch_database() as database:
        spool = Spool(database, keep_repeats=False)
        spool.add(1, "test", game[:1])
        assert spool.claim("train", game) == [False] * 4
        assert spool.claim("train", side_line[:2]) == [True, True]
        assert spool.claim("test", side_line) == [False] * 4
        assert spool.claim("test", game) == [False, True, True, True]


def write_bag(path, boards):
    """Write ChessBench's state-value records."""
    fens = [board.fen().encode() for board in boards]
    records = [bytes([len(fen)]) + fen + struct.pack(">d", 0.5) for fen in fens]
    index = struct.pack(f"<{len(records)}q", *itertools.accumulate(map(len, records)))
    path.write_bytes(b"".join(records) + index)
    return str(path)


def test_chessbench_keeps_images_in_one_split(store, tmp_path):
    tested, *boards = map(chess.Board, make_unrelated_positions(31))
    images = [image for board in [tested, *boards] for image in list_images(board)]
    paths = [write_bag(tmp_path / "train.bag", images), write_bag(tmp_path / "test.bag", [tested])]
    dataset = import_dataset(store, "d", paths, [], LabelSettings(hold_out_every=3))
    splits = {fen: split for split in SPLITS for fen in read_fens(dataset, split)}
    for board in boards:
        assert len({splits[format_position(image)] for image in list_images(board)}) == 1
    assert dataset.rows("validation")
    assert dataset.summary["boards"] == 4 * len(boards) + 1
    assert dataset.summary["boards_also_in_test"] == 4
