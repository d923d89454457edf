import gzip
from collections import Counter

import chess
import pytest
from helpers import MATE_IN_ONE, Tabiya, finish, random_pgn

from tabiya.data.datasets import SPLITS, open_dataset


def rows(store, name):
    dataset = open_dataset(store, name)
    return {s: [row for table in dataset.tables(s) for row in table.to_pylist()] for s in SPLITS}


def fens(store, name):
    return {split: [row["fen"] for row in part] for split, part in rows(store, name).items()}


@pytest.fixture
def pgn(tmp_path):
    (tmp_path / "games.pgn").write_text(random_pgn(60))
    return tmp_path / "games.pgn"


def test_every_legal_move_is_labelled_once_and_splits_share_no_game(trained):
    splits = rows(trained, "games")
    everything = [row for part in splits.values() for row in part]
    assert len({row["fen"] for row in everything}) == len(everything)
    assert {row["game"] for row in splits["test"]} == {1, 51}
    assert {row["game"] for row in splits["validation"]} == {2, 52}
    assert not {row["game"] for row in splits["train"]} & {1, 2, 51, 52}
    for row in everything:
        assert row["moves"] == sorted(move.uci() for move in chess.Board(row["fen"]).legal_moves)


def test_labels_do_not_depend_on_workers_or_on_where_the_games_came_from(cli, pgn, trained):
    result = cli.json("label", "-", "--out", "piped", "--workers", 3, stdin=pgn.read_text())
    assert result["content"] == open_dataset(trained, "games").content_id
    assert (result["games"], result["games_skipped"]) == (60, 0)


@pytest.mark.parametrize(("flags", "copies"), [([], 1), (["--keep-repeats"], 2)])
def test_a_position_from_a_training_game_is_never_held_out(cli, store, pgn, flags, copies):
    pgn.write_text("1. a3 *\n1. e4 e5 2. Nf3 *\n1. Ke2 *\n1. d4 d5 *\n1. e4 c5 *\n")
    result = cli.json("label", pgn, "--out", "d", *flags)
    found = fens(store, "d")
    after_e4 = "rnbqkbnr/pppppppp/8/8/4P3/8/PPPP1PPP/RNBQKBNR b KQkq - 0 1"
    assert Counter(found["train"]) == {chess.STARTING_FEN: copies, after_e4: 1}
    assert (len(found["test"]), len(found["validation"])) == (1, 1)
    assert (result["games"], result["games_skipped"], result["boards"]) == (4, 1, 3 + copies)
    assert "games.pgn, game 3" in result["skipped"][0]
    [played] = open_dataset(store, "d").tables("played")
    assert played["fen"].to_pylist() == [chess.STARTING_FEN, after_e4, *found["test"]]


def test_excluded_puzzles_stay_out_and_the_limit_is_exact(cli, store, pgn, tmp_path):
    pgn.write_text("1. e4 e5 2. Nf3 *\n" + pgn.read_text())
    (tmp_path / "p.csv").write_text(f"{chess.STARTING_FEN},e2e4 e7e5,900\n")
    result = cli.json("label", pgn, "--out", "d", "--exclude", tmp_path / "p.csv", "--boards", 99)
    found = [row for part in rows(store, "d").values() for row in part]
    assert result["boards"] == len(found) == 99
    assert result["moves"] == sum(len(row["moves"]) for row in found)
    assert min(row["game"] for row in found) == 1


def test_generated_games_are_varied_and_repeatable(cli, store):
    first = cli.json("label", "--boards", 2500, "--out", "a", "--workers", 1)
    assert cli.json("label", "--boards", 2500, "--out", "b")["content"] == first["content"]
    train = rows(store, "a")["train"]
    pieces = [len(chess.Board(row["fen"]).piece_map()) for row in train]
    assert min(pieces) <= 5
    assert max(pieces) == 32
    assert any(1 in row["mate"] for row in train)


def test_two_writers_of_one_dataset_leave_one_whole_result(cli, store, pgn, trained):
    writers = [cli.start("label", pgn, "--out", "d", "--json") for _ in range(2)]
    contents = {finish(writer)["content"] for writer in writers}
    assert contents == {open_dataset(trained, "games").content_id}
    assert rows(store, "d") == rows(trained, "games")


def test_a_name_is_not_reused_for_other_labels(trained, pgn):
    cli = Tabiya(trained.url)
    assert cli.json("label", pgn, "--out", "games")["games"] == 60
    assert "depth was 1, now 2" in cli.refusal("label", pgn, "--out", "games", "--depth", 2)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("cut.pgn.gz", gzip.compress(random_pgn(30).encode())[:-200], "cut off"),
        ("variant.pgn", b'[Variant "Atomic"]\n1. e4 *', "no usable game"),
        ("empty.pgn", b"", "no usable game"),
        ("bad.fen", f"{MATE_IN_ONE}\n8/8/8/8/8/8/8/8 w - - 0 1".encode(), "line 2"),
    ],
    ids=["cut", "variant", "empty", "fen"],
)
def test_bad_input_is_refused_and_nothing_is_written(cli, store, tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    refusal = cli.refusal("label", tmp_path / name, "--out", "d")
    assert name in refusal
    assert message in refusal
    assert {path.name for path in store.root.glob("*")} <= {"store-id"}


def test_side_lines_add_boards_that_no_split_shares_and_no_exclusion_names(
    cli, store, pgn, tmp_path
):
    command = ["label", pgn, "--max-games", 12, "--depth", 3, "--lines", 2]
    cli.json(*command, "--out", "plain")
    result = cli.json(*command, "--side-lines", "--out", "more")
    plain, more = fens(store, "plain"), fens(store, "more")
    everything = [fen for part in more.values() for fen in part]
    assert len(set(everything)) == len(everything) == result["boards"]
    assert result["moves"] == sum(chess.Board(fen).legal_moves.count() for fen in everything)
    assert all(set(plain[split]) < set(more[split]) for split in SPLITS)

    # The same positions with the colours changed, which the network cannot tell from them.
    unwanted = [*plain["train"][5:9], *sorted(set(more["train"]) - set(plain["train"]))[:20]]
    (tmp_path / "x.fen").write_text("\n".join(chess.Board(fen).mirror().fen() for fen in unwanted))
    cli.json(*command, "--side-lines", "--out", "less", "--exclude", tmp_path / "x.fen")
    assert not set(unwanted) & set(fens(store, "less")["train"])


def test_lines_need_a_depth(cli, pgn):
    assert "lines needs a depth" in cli.refusal("label", pgn, "--out", "d", "--lines", 2)
