import random
from contextlib import suppress

import chess
import pytest
from helpers import MATE_IN_ONE, Tabiya

from tabiya.core.errors import UserError
from tabiya.domains.chess.books import read_book
from tabiya.domains.chess.suites import read_suite

START = chess.Board().epd()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", "eco\tname\tpgn\nC20\tA, 1. b\t1. e4 e5 2. Nf3\nD00\tB\t1. d4\nX\tC\t1. d4\n"),
        ("a.txt", 'Mine\r\n\r\nECO;Name;PGN\r\nC20;A;"1.e4 e5 2.Nf3"\r\n;;\r\nD00;B;1.d4\r\n'),
        ("a.pgn", "1. e4 e5\n2. Nf3\n1. d4\n"),
        ("a.txt", "e2e4 e7e5\nd4\n"),
        ("a.csv", "name,moves\nA,e4 e5 Nf3\nB,d4\n"),
        ("a.tsv", f"pgn\tuci\tepd\n1. e4 e5\te2e4 e7e5\t{START}\n1. d4\td2d4\t{START}\n"),
        ("a.pgn", '[Event "a"]\n\n1. e4 {x} e5 2. Nf3 *\n\n1. e5 *\n\n[Event "b"]\n1. d4 1-0\n'),
    ],
)
def test_a_book_of_moves_in_any_form(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    book = read_book(str(tmp_path / name), 2)
    assert [opening.moves for opening in book] == [["e2e4", "e7e5"], ["d2d4"]]


def test_a_suite_has_best_moves_and_moves_to_avoid(tmp_path):
    lines = [f'{START} bm e4 Nf3!; id "I am 1";', f'{START} 0 1 c0 "bm a3"; am f2f3, g4']
    (path := tmp_path / "a.epd").write_text("\n".join(lines))
    best, avoiding = read_suite(str(path))
    assert best.solutions == ["e2e4", "g1f3"]
    assert len({*avoiding.solutions, "f2f3", "g2g4"}) == 20 == len(avoiding.solutions) + 2
    for rest, message in (("bm e5;", 'line 1: "e5"'), ('id "a";', "no bm or am")):
        path.write_text(f"{START} {rest}")
        with pytest.raises(UserError, match=message):
            list(read_suite(str(path)))


@pytest.mark.parametrize(
    "rest", ["bm e4; id “I am 1”;", "bm e4; c0 I am here;", 'bm e4; by "I am";', "bm e4 am d4"]
)
def test_a_suites_notes_are_not_taken_for_moves(tmp_path, rest):
    (path := tmp_path / "a.epd").write_text(f"{START} {rest}", encoding="utf-8")
    assert [problem.solutions for problem in read_suite(str(path))] == [["e2e4"]]


def test_a_table_of_positions_is_not_read_by_its_best_moves(tmp_path):
    (path := tmp_path / "a.csv").write_text(f"id,fen,best\n1,{MATE_IN_ONE},a1a3\n")
    [opening] = read_book(str(path), 2)
    assert (opening.fen.split()[0], opening.moves) == (MATE_IN_ONE.split()[0], [])


ROOK_ENDING = "8/8/8/3k4/8/8/7R/4K3 w - -"


@pytest.mark.parametrize(
    ("template", "expected_counters"),
    [
        ("{} 98 70", "98 70"),
        ("{}\t98\t70", "98 70"),
        ("{} 98", "98 1"),
        ("{} 3 0", "3 1"),
        ("{} hmvc 98; fmvn 70;", "98 70"),
        ('{} id "a"; fmvn 70;hmvc 98', "98 70"),
        ('{} 12 34 c0 "hmvc 5; fmvn 6;";', "12 34"),
        ('1,"{} 98 70",35', "98 70"),
        ("{},35,12", "0 1"),
        ("{} 1-0", "0 1"),
        ("{} 1/2-1/2", "0 1"),
        ("{} 0.35", "0 1"),
    ],
)
def test_a_listed_position_keeps_its_move_counters(tmp_path, template, expected_counters):
    path = tmp_path / "book.epd"
    path.write_text(template.format(ROOK_ENDING))
    [opening] = read_book(str(path), 2)
    assert opening.fen == f"{ROOK_ENDING} {expected_counters}"


@pytest.mark.parametrize(
    ("counters", "message"),
    [("100 70", "the game is over"), ("0 " + "9" * 5000, "move number is over 9,999")],
    ids=["fifty-moves", "move-number"],
)
def test_a_position_with_counters_out_of_range_is_skipped(tmp_path, counters, message):
    path = tmp_path / "book.epd"
    path.write_text(f"{ROOK_ENDING} {counters}")
    with pytest.raises(UserError, match=message):
        read_book(str(path), 2)


def test_a_row_with_a_million_empty_cells_is_read(tmp_path):
    """A quadratic pattern would take over an hour."""
    path = tmp_path / "book.tsv"
    path.write_text("A" + "\t" * 1_000_000 + "B\t1. e4\n")
    assert [opening.moves for opening in read_book(str(path), 2)] == [["e2e4"]]


def test_random_text_gives_playable_openings_or_a_user_error(tmp_path):
    tokens = [ROOK_ENDING, START, "1.", "e4", "e5", "Nf3", "pgn", "hmvc", "fmvn", "99", "²", "*"]
    tokens += [*' \t\n,;"{}()', " ", " ", "\n", '[Event "a"]', f'[FEN "{ROOK_ENDING} 7 9"]']
    rng = random.Random(0)
    for _ in range(300):
        path = tmp_path / rng.choice(["a.epd", "a.pgn", "a.tsv", "a.txt"])
        path.write_text("".join(rng.choices(tokens, k=rng.randrange(15))))
        with suppress(UserError):
            for opening in read_book(str(path), 4):
                assert opening.board().is_valid()
                assert not opening.board().is_game_over()


def test_a_polyglot_book_is_refused_as_such():
    with pytest.raises(UserError, match="binary book"):
        read_book("performance.bin", 2)


def test_a_suite_is_scored_and_reported(trained, tmp_path):
    cli = Tabiya(trained.url)
    move = cli.json("act", "tiny", "--fen", MATE_IN_ONE)["action"]
    (path := tmp_path / "a.epd").write_text(
        "".join(f"{MATE_IN_ONE} {kind} {move};\n" for kind in ("bm", "bm", "bm", "am"))
    )
    result = cli.json("evaluate", "tiny", "--suite", path)
    assert (result["suite_accuracy"], result["positions_seen_in_training"]) == (0.75, 0)
    cli.json("report", "tiny", "--out", tmp_path / "a.html")
    assert "Suite positions solved</th><td>75.0%" in (tmp_path / "a.html").read_text()


def test_published_suites_and_books(real_data):
    for name, count in (("wac", 300), ("sts", 1500), ("bratko-kopec", 24)):
        path = real_data / f"chess/epd/{name}.epd"
        theirs = [chess.Board.from_epd(line)[1] for line in path.read_text().splitlines() if line]
        ours = [problem.solutions for problem in read_suite(str(path))]
        assert (ours, len(ours)) == ([sorted(m.uci() for m in ops["bm"]) for ops in theirs], count)
    path = real_data / "chess/openings/e.tsv"
    assert len(read_book(str(path), 200)) == len(path.read_text().splitlines()) - 1
