import csv
import gzip
import itertools
import math
import random
import struct

import chess
import pyarrow.parquet as pq
import pytest
import zstandard
from helpers import MATE_IN_ONE, random_boards

from tabiya.core.errors import UserError
from tabiya.data.datasets import PARTS, SPLITS, DatasetWriter
from tabiya.domains.chess.chessbench import read_records
from tabiya.domains.chess.labels import labels_table
from tabiya.labeller.importing import import_dataset
from tabiya.labeller.settings import LabelSettings
from tabiya.runner.catalogue import list_store
from tabiya.runner.exporting import export
from tabiya.runner.recipe import load_recipe
from tabiya.trainer.request import TrainRequest, check_data

WHITE, BLACK = "7k/8/8/8/8/8/8/K7 w - - 0 1", "7k/8/8/8/8/8/8/K7 b - - 0 1"
START = chess.STARTING_FEN
AFTER_E4 = "rnbqkbnr/pppppppp/8/8/4P3/8/PPPP1PPP/RNBQKBNR b KQkq - 0 1"


def sized(text):
    return bytes([len(text)]) + text.encode()


def action(fen, move, probability):
    return sized(fen) + sized(move) + struct.pack(">d", probability)


def state(fen, probability):
    return sized(fen) + struct.pack(">d", probability)


def cloning(fen, move):
    return sized(fen) + move.encode()


def bag_bytes(records):
    ends = itertools.accumulate(map(len, records))
    return b"".join(records) + struct.pack(f"<{len(records)}q", *ends)


def bag(path, *records):
    if path.suffix == ".bagz":
        records = list(map(zstandard.compress, records))
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_bytes(bag_bytes(records))
    return path


def load(store, *paths, test=(), name="d", **settings):
    paths, test = list(map(str, paths)), list(map(str, test))
    return import_dataset(store, name, paths, test, LabelSettings(**settings))


def boards(dataset, *parts):
    tables = (table for part in parts or SPLITS for table in dataset.tables(part))
    return [row for table in tables for row in table.to_pylist()]


def fens(dataset, *parts):
    return [row["fen"] for row in boards(dataset, *parts)]


def refusal(store, *paths, **options):
    with pytest.raises(UserError) as error:
        load(store, *paths, **options)
    assert not store.root.exists()
    return str(error.value)


def test_a_file_written_byte_by_byte(store, tmp_path):
    record = b"\x1b7k/8/8/8/8/8/8/K7 w - - 3 9\x04a1b2\x3f\xb9\x99\x99\x99\x99\x99\x9a"
    (tmp_path / "a.bag").write_bytes(record + b"\x29\0\0\0\0\0\0\0")
    assert boards(load(store, tmp_path / "a.bag")) == [
        {"game": 0, "fen": WHITE, "moves": ["a1b2"], "win_probabilities": [0.1], "complete": False}
    ]


@pytest.mark.parametrize("seed", range(2))
def test_shuffled_moves_are_regrouped_without_loss(store, tmp_path, seed):
    rng, expected, records = random.Random(seed), {}, []
    for board in {board.epd(): board for board in random_boards(60, seed)}.values():
        legal = sorted(move.uci() for move in board.legal_moves)
        moves = sorted(rng.sample(legal, rng.choice([1, len(legal)])))
        values = [rng.random() for _ in moves]
        expected[board.epd() + " 0 1"] = (moves, values, moves == legal)
        for move, value in zip(moves, values, strict=True):
            board.halfmove_clock = rng.randrange(99)
            records.append(action(board.fen(en_passant=rng.choice(["fen", "legal"])), move, value))
    rng.shuffle(records)
    bag(tmp_path / "in/a.bag", *records[::2])
    bag(tmp_path / "in/b.bagz", *records[1::2])
    dataset = load(store, tmp_path / "in", hold_out_every=4)
    rows = boards(dataset)
    found = {r["fen"]: (r["moves"], r["win_probabilities"], r["complete"]) for r in rows}
    assert found == expected
    assert sorted(row["game"] for row in rows) == list(range(len(expected)))
    assert dataset.summary["moves"] == len(records)
    assert dataset.summary["boards_incomplete"] == sum(not row[2] for row in expected.values())
    # A position's split does not depend on what else is imported.
    fewer = load(store, tmp_path / "in/a.bag", name="fewer", hold_out_every=4)
    assert fewer.rows("validation")
    assert set(fens(fewer, "validation")) == set(fens(dataset, "validation")) & set(fens(fewer))


def test_cloning_refuses_boards_whose_best_move_is_unknown(store, tmp_path):
    load(store, bag(tmp_path / "a.bag", action(WHITE, "a1a2", 0.5), action(BLACK, "h8h7", 0.5)))

    def check(recipe):
        settings = load_recipe(recipe).run_settings()
        return check_data(store, TrainRequest(run="r", settings=settings, data="d"))

    assert check("chess-demo")["name"] == "d"
    with pytest.raises(UserError, match=r"unknown on the 2 boards.*behavioral_cloning"):
        check("chess-bc")


def test_one_position_written_in_many_ways_keeps_its_first_value(store, tmp_path):
    stale = "7k/8/8/8/8/8/8/K~7 w KQ e6 7 30"
    padded = b"\x82\x01" + WHITE.ljust(130).encode() + sized("a1b1") + bytes(8)
    records = [action(stale, "a1a2", 0.25), action(WHITE, "a1a2", 0.75), padded]
    dataset = load(store, bag(tmp_path / "a.bag", *records))
    assert [(r["fen"], r["win_probabilities"]) for r in boards(dataset)] == [(WHITE, [0.25, 0])]
    assert dataset.summary["records_repeated"] == 1


def test_best_moves_and_state_values_are_told_by_their_content(store, tmp_path):
    promoting = "7k/P7/8/8/8/8/8/K7 w - - 0 1"
    moves = [cloning(WHITE, "a1b2"), cloning(promoting, "a7a8n"), cloning(WHITE, "a1a2")]
    best = load(store, bag(tmp_path / "a.bagz", *moves))
    assert best.labels == "best-moves"
    assert {r["fen"]: dict(zip(r["moves"], r["best"], strict=True)) for r in boards(best)} == {
        WHITE: {"a1a2": True, "a1b1": False, "a1b2": True},
        promoting: dict.fromkeys(["a1a2", "a1b1", "a1b2", "a7a8b", "a7a8q", "a7a8r"], False)
        | {"a7a8n": True},
    }
    values = load(store, bag(tmp_path / "b.bag", state(BLACK, 0.3)), name="values")
    assert values.labels == "state-values"
    assert boards(values) == [{"game": 0, "fen": BLACK, "win_probability": 0.3}]
    export(store, "values", tmp_path / "values.csv")
    assert (tmp_path / "values.csv").read_text().splitlines()[1].startswith(f'"{BLACK}",,0.3,')
    export(store, "d", tmp_path / "best.parquet")
    flat = pq.read_table(tmp_path / "best.parquet").to_pylist()
    assert sorted(row["move"] for row in flat if row["score"]) == ["a1a2", "a1b2", "a7a8n"]


@pytest.mark.parametrize(
    ("name", "said"), [("test/x.bag", False), ("x_Test-1.bag", False), ("latest.bag", True)]
)
def test_their_test_split_stays_whole_and_out_of_training(store, tmp_path, name, said):
    folder = tmp_path / "test/data"
    unrelated = "7k/8/8/8/8/8/8/1K6 b - - 0 1"  # BLACK is an image of WHITE
    trained = [action(WHITE, "a1b1", 1), action(unrelated, "h8g8", 1), action(AFTER_E4, "e7e5", 1)]
    bag(folder / "contest.bag", *trained)
    test = bag(folder / name, action(WHITE[:-3] + "5 9", "a1a2", 0.5), action(START, "e2e4", 0.5))
    (folder / "openings.pgn").write_text("1. e4 *")
    (tmp_path / "p.csv").write_text(f"{START},e2e4 e7e5,900\n")
    dataset = load(store, folder, test=[test] * said, exclude=[str(tmp_path / "p.csv")])
    tested = {row["fen"]: row["moves"] for row in boards(dataset, "test")}
    assert tested == {WHITE: ["a1a2"], START: ["e2e4"]}
    assert fens(dataset, "train", "validation") == [unrelated]
    assert (dataset.summary["boards_also_in_test"], dataset.summary["boards_excluded"]) == (1, 1)


def test_the_same_files_again_change_nothing_and_others_are_refused(store, tmp_path):
    files = [bag(tmp_path / "a.bag", state(WHITE, 1)), bag(tmp_path / "b.bag", state(BLACK, 0))]
    first = load(store, *files)
    assert load(store, *reversed(files)).manifest == first.manifest
    bag(files[1], state(BLACK, 0.5))
    with pytest.raises(UserError, match='"d" exists'):
        load(store, *files)


def test_mixtures_and_misplaced_options_are_refused(store, tmp_path):
    values, games = bag(tmp_path / "a.bag", state(WHITE, 1)), tmp_path / "g.pgn"
    games.write_text("1. e4 *")
    moves = bag(tmp_path / "b.bag", cloning(WHITE, "a1a2"))
    assert f"{values} has state-values; {moves} has best-moves" in refusal(store, values, moves)
    assert "two datasets" in refusal(store, values, games)
    assert "are for games" in refusal(store, values, boards=1)
    assert "--test is for" in refusal(store, test=[games])
    assert "unpack it first" in refusal(store, values.rename(tmp_path / "a.bag.gz"))
    assert "is empty" in refusal(store, bag(tmp_path / "empty.bag"))


GOOD = action(WHITE, "a1a2", 0.5)
BAD_RECORDS = {
    "varint": b"\xff" * 41,
    "is not a FEN": action("7k/8/8 w", "a1a2", 0.5),
    "impossible position": action("8/8/8/8/8/8/8/K7 w - - 0 1", "a1a2", 0.5),
    '"a1a3" is not a legal move': action(WHITE, "a1a3", 0.5),
    '"e1a1" is not a legal move': action(MATE_IN_ONE, "e1a1", 0.5),
    '"0000" is not a legal': action(WHITE, "0000", 0.5),
    "is nan": action(WHITE, "a1b1", math.nan),
    "is 1.5": action(WHITE, "a1b1", 1.5),
    "is -0.1": action(WHITE, "a1b1", -0.1),
    "a record of state-values": state(WHITE, 0.5),
}


@pytest.mark.parametrize("cause", BAD_RECORDS)
def test_a_bad_record_is_refused_by_its_number(store, tmp_path, cause):
    path = bag(tmp_path / "a.bag", GOOD, GOOD, BAD_RECORDS[cause], GOOD)
    message = refusal(store, bag(tmp_path / "0.bag", GOOD), path)
    assert message.startswith(f"{path}, record 3: ")
    assert cause in message
    assert "Fetch" not in message


FRAME = zstandard.compress(GOOD)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.bag", b"#ROSBAG V2.0\n" + bytes(99), "is not a ChessBench file"),
        ("a.bagz", b"version https://git-lfs.github.com/spec/v1\n", "is not a ChessBench file"),
        ("a.bag", gzip.compress(bag_bytes([GOOD])), "is not a ChessBench file"),
        ("a.bagz", zstandard.compress(bag_bytes([GOOD] * 2)), "zstd -d"),
        ("a.bag", zstandard.compress(bag_bytes([GOOD] * 99)), "zstd -d"),
        ("a.bag", bag_bytes([b"another program's record"]), "varint"),
        ("a.bag", bag_bytes([b"x" * 2000]), "it has 2,000 bytes"),
        ("a.bagz", bag_bytes([FRAME, zstandard.compress(bytes(9999))]), "2: it has 9,999 bytes"),
    ],
    ids=range(8),
)
def test_an_intact_file_of_another_format_is_not_called_damaged(
    store, tmp_path, name, content, cause
):
    (tmp_path / name).write_bytes(content)
    message = refusal(store, tmp_path / name)
    assert cause in message
    assert "Fetch" not in message


def test_uncompressed_records_are_read_whatever_the_suffix(tmp_path):
    (tmp_path / "a.bagz").write_bytes(bag_bytes([state(WHITE, 0.5)]))
    assert list(read_records(tmp_path / "a.bagz")) == [("state-values", WHITE, None, 0.5)]


@pytest.mark.parametrize("frame", [FRAME[:-1], FRAME + b"x", GOOD], ids=len)
def test_bad_zstd_is_refused_by_its_number(store, tmp_path, frame):
    (tmp_path / "a.bagz").write_bytes(bag_bytes([FRAME, frame, FRAME]))
    assert "record 2: it is not one whole zstd frame" in refusal(store, tmp_path / "a.bagz")


@pytest.mark.parametrize(("number", "end"), list(itertools.product([1, 2, 4], [-1, 0, 1 << 40])))
def test_a_bad_index_is_refused_by_its_record(store, tmp_path, number, end):
    data = bytearray(bag_bytes([GOOD] * 4))
    struct.pack_into("<q", data, 4 * len(GOOD) + 8 * (number - 1), end)
    (tmp_path / "a.bag").write_bytes(data)
    assert f"record {number}: " in refusal(store, tmp_path / "a.bag")


@pytest.mark.parametrize("record", [GOOD, FRAME, state(WHITE, 0), cloning(WHITE, "a1a2")], ids=len)
def test_a_file_cut_anywhere_names_the_first_record_that_is_lost(tmp_path, record):
    data, path = bag_bytes([record] * 5), tmp_path / "a.bag"
    for size in range(4, len(data)):
        path.write_bytes(data[:size])
        in_index = size - 5 * len(record)
        number = 1 + (size // len(record) if in_index < 8 else in_index // 8)
        with pytest.raises(UserError, match=f"a.bag, record {number}: .* Fetch the file again"):
            list(read_records(path))


def test_no_changed_byte_gives_anything_but_records_or_a_refusal(tmp_path):
    rng, path = random.Random(0), tmp_path / "a.bag"
    for record in [GOOD, FRAME] * 300:
        data = bytearray(bag_bytes([record] * 3))
        data[rng.randrange(len(data))] = rng.randrange(256)
        path.write_bytes(data)
        try:
            assert len(list(read_records(path))) == 3
        except UserError as error:
            assert "a.bag, record " in str(error)


def test_games_give_unlabelled_splits_and_the_test_games_as_played(store, tmp_path):
    shuffle = "Nf3 Nf6 Ng1 Ng8 e4 e5"
    (tmp_path / "g.pgn").write_text(f"1. a3 *\n{shuffle} *\n1. d4 d5 *\n")
    board, played = chess.Board(), []
    for move in shuffle.split():
        played.append(board.epd() + " 0 1")
        board.push_san(move)
    (tmp_path / "x.fen").write_text(played[1])
    dataset = load(store, tmp_path / "g.pgn", exclude=[str(tmp_path / "x.fen")])
    assert dataset.labels == "none"
    assert fens(dataset, "played") == [START, played[2], played[3], START, AFTER_E4]
    assert fens(dataset, "test") == [played[2], played[3], AFTER_E4]
    assert dataset.summary["splits"] == {"train": 1, "validation": 1, "test": 3}
    assert all(list(row) == ["game", "fen"] for row in boards(dataset, *PARTS))
    assert list_store(store)["datasets"][0]["rows"] == dataset.summary["boards"] == 5
    assert export(store, "d", tmp_path / "d.parquet")["boards"] == 5
    assert pq.read_table(tmp_path / "d.parquet")["fen"].to_pylist() == fens(dataset)
    repeated = load(store, tmp_path / "g.pgn", name="r", keep_repeats=True, boards=3)
    assert fens(repeated) == [START, played[1]]  # the test game's own start is a training position


@pytest.fixture
def labelled(store):
    """As stored before there were kinds of label, or a part named "played"."""
    writer = DatasetWriter(store, "old", shard_rows=1)
    scores = [{"a1a2": ("cp", -100), "a1b1": ("mate", 2)}, {"h8g8": ("cp", 0)}]
    writer.add("train", labels_table([0, 3], [WHITE, BLACK], scores))
    return writer.finish("chess", {}, {})


def test_engine_scores_are_exported_raw_and_as_probabilities(store, tmp_path, labelled):
    assert (labelled.labels, labelled.rows("played")) == ("action-values", 0)
    result = export(store, "datasets/old", tmp_path / "out.CSV")
    assert (result["boards"], result["rows"]) == (2, 3)
    with (tmp_path / "out.CSV").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [float(row.pop("score")) for row in rows] == pytest.approx([0.409, 1, 0.5], abs=1e-3)
    assert [tuple(row.values()) for row in rows] == [
        (WHITE, "a1a2", "-100", "", "train", "0"),
        (WHITE, "a1b1", "", "2", "train", "0"),
        (BLACK, "h8g8", "0", "", "train", "3"),
    ]


@pytest.mark.parametrize(
    "labels", ["engine", "action-values", "best-moves", "state-values", "none"]
)
def test_an_exported_csv_excludes_its_positions(store, tmp_path, labelled, labels):
    records = {
        "action-values": [action(WHITE, "a1a2", 0.5), action(BLACK, "h8h7", 0.5)],
        "best-moves": [cloning(WHITE, "a1a2"), cloning(BLACK, "h8h7")],
        "state-values": [state(WHITE, 0.5), state(BLACK, 0.5)],
    }
    if labels in records:
        load(store, bag(tmp_path / "a.bag", *records[labels]), name=labels)
    elif labels == "none":
        (tmp_path / "a.fen").write_text(f"{WHITE}\n{BLACK}\n")
        load(store, tmp_path / "a.fen", name=labels)
    export(store, "old" if labels == "engine" else labels, tmp_path / "held_out.csv")
    (tmp_path / "all.fen").write_text(f"{START}\n{WHITE}\n{BLACK}\n")
    dataset = load(store, tmp_path / "all.fen", exclude=[str(tmp_path / "held_out.csv")])
    assert fens(dataset) == [START]


def test_a_pgn_of_positions_excludes_them(store, tmp_path):
    (tmp_path / "games.pgn").write_text("1. e4 e5 *")
    (tmp_path / "held_out.pgn").write_text(f'[FEN "{AFTER_E4}"]\n\n*\n')
    dataset = load(store, tmp_path / "games.pgn", exclude=[str(tmp_path / "held_out.pgn")])
    assert fens(dataset) == [START]


def test_a_failed_export_leaves_the_file_as_it_was(store, tmp_path, labelled):
    with pytest.raises(UserError, match=r"must end in \.csv or \.parquet"):
        export(store, "old", tmp_path / "out.xlsx")
    export(store, "old", tmp_path / "out.csv")
    first_export = (tmp_path / "out.csv").read_text()
    (store.root / "datasets/old" / labelled.shards("train")[1].file).write_bytes(b"damaged")
    with pytest.raises(UserError, match="checksum"):
        export(store, "old", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == first_export
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.csv", "store"]


def test_the_suffix_chooses_between_a_run_and_a_dataset_of_one_name(store, tmp_path, labelled):
    store.create("runs/old/manifest.json", b"{}")
    store.create("runs/model/manifest.json", b"{}")
    assert export(store, "old", tmp_path / "out.parquet")["boards"] == 2
    with pytest.raises(UserError, match="runs/old"):  # so the run was meant
        export(store, "old", tmp_path / "out.safetensors")
    with pytest.raises(UserError, match="is a model"):
        export(store, "model", tmp_path / "out.csv")


def test_the_commands_round_trip_a_probability_exactly(cli, tmp_path):
    path = bag(tmp_path / "a.bag", action(WHITE, "a1a2", 1 / 3))
    result = cli.json("import", "--test", path, "--out", "d")
    assert (result["boards"], result["moves"], result["splits"]["test"]) == (1, 1, 1)
    assert cli.json("export", "d", tmp_path / "d.csv")["boards"] == 1
    [row] = csv.DictReader((tmp_path / "d.csv").read_text().splitlines())
    assert (row["fen"], row["move"], float(row["score"])) == (WHITE, "a1a2", 1 / 3)
