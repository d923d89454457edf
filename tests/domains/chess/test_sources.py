import csv
import io
import itertools
import random

import chess
import chess.pgn
import pytest
from helpers import MATE_IN_ONE, random_board
from hypothesis import given
from hypothesis import strategies as st

from tabiya.core.errors import UserError
from tabiya.domains.chess.positions import parse_fen, position_of, typed_fen
from tabiya.domains.chess.sources import Tally, game_positions, read_positions

RUY_LOPEZ = "r1bqkbnr/pppp1ppp/2n5/1B2p3/4P3/5N2/PPPP1PPP/RNBQK2R b KQkq - 0 1"


def read(text):
    tally = Tally()
    return list(game_positions("a.pgn", io.StringIO(text), tally)), tally


def read_file(path, text):
    path.write_text(text)
    return list(read_positions(str(path), Tally()))


def test_real_files_give_the_expected_counts(real_data):
    folder = real_data / "chess/pgn-shapes"
    rows = list(csv.reader((folder / "expected.tsv").read_text().splitlines(), delimiter="\t"))[1:]
    assert rows
    for name, *expected in rows:
        tally = Tally()
        positions = sum(map(len, read_positions(str(folder / name), tally)))
        found = [tally.games + tally.games_skipped, tally.games, positions]
        assert found == list(map(int, expected)), name


@given(st.integers(0, 10**6), st.integers(20, 200))
def test_what_python_chess_writes_is_read_back(seed, columns):
    rng = random.Random(seed)
    game = chess.pgn.Game.from_board(random_board(rng, 60))
    expected = [node.parent.board().epd() + " 0 1" for node in game.mainline()]
    for node in rng.sample(list(game.mainline()), 3):
        node.comments = ["1-0 (really; e4\n\n[%clk 0:01:00]"]
        node.nags.add(3)
        node.parent.add_variation(rng.choice(list(node.parent.board().legal_moves)))
    text = game.accept(chess.pgn.StringExporter(columns=columns))
    assert read(f"{text}\n{text}")[0] == [expected, expected]


@pytest.mark.parametrize(
    "text",
    [
        "1.e4 e5 2.Nf3 Nc6 3.Bb5 a6",
        "{ intro } 1.e4 e5 2.♘f3 D ( 2.f4 ) 2…♞c6 ~~ 3.Bb5 a6 *",
        "My best games\n\n1. e4 e5\n\n2. Nf3!? Nc6 ± 3. Bb5 3... a6 ½–½\nThe end",
        '[event "a"] [Site "b"] 1. e2-e4 e7e5 2 Ng1-f3 Nc6 ; or d6\n3. Bb5 a6 1-0 {resigns}',
        '[Event "a"]\n\n\n[White "O\'Neil, "Bob""]\n1. e4 (1.d4 (1.c4 *)) e5 2. Nf3 Nc6 3. Bb5 a6',
    ],
)
def test_games_as_people_type_them(text):
    [positions], tally = read(text)
    assert (len(positions), positions[-1], tally.games_skipped) == (6, RUY_LOPEZ, 0)


def test_a_long_file_keeps_its_order_and_its_lines():
    games, tally = read("1. e4 e5 *\n1. d4 *\n" * 400 + "1. Ke2 *\n1. c4 c5 2. d3 *")
    assert list(map(len, games)) == [2, 1] * 400 + [3]
    assert tally.causes == ['a.pgn, game 801 (line 801): "Ke2" at move 1 is not legal']


def test_a_cut_off_file_gives_all_its_whole_games_before_the_error():
    def lines():
        yield from ['[Event "a"]', "1. e4 *"] * 530 + ['[Event "a"]']
        raise UserError("cut off")

    games = game_positions("a.pgn", lines(), Tally())
    assert len(list(itertools.islice(games, 530))) == 530
    with pytest.raises(UserError, match="cut off"):
        next(games)


@pytest.mark.parametrize(
    ("text", "plies"),
    [
        ("e2e4 e7e5 g1f3 b8c6\nf1b5 a7a6 1-0\n", [6]),
        ("1. e4 e5\n" * 60 + '[Variant "Atomic"]\n\n1. d4 *\n[Event "a"]\n1. c4 *', [2] * 60 + [1]),
    ],
)
def test_a_game_with_a_result_or_tags_is_not_cut_at_a_lines_end(tmp_path, text, plies):
    assert list(map(len, read_file(tmp_path / "games.txt", text))) == plies


def test_files_that_were_joined_with_no_line_break_keep_their_games():
    games, tally = read('[Event "a"]\n1. e4 ; or *\n1-0[Event "b"]\n1. d4 d5 {-1/2} 1/2-1/2')
    assert (list(map(len, games)), tally.games_skipped) == ([1, 2], 0)


@pytest.mark.parametrize(
    ("game", "cause"),
    [
        ("1. e4 e5 2. Ke3", '"Ke3" at move 2 is not legal'),
        ("1. Sf3 e5", '"Sf3" at move 1 is not legal (the pieces must be K, Q'),
        ("1. e4 -- 2. d4", "null move"),
        ("1. e4 Z0", "null move"),
        ("1. e4 { e5", "not closed"),
        ("1. e4 ( e5", "not closed"),
        ('[Variant "Atomic"]\n[Annotator "a"]\n[Annotator "b"]\n1. e4', "Atomic"),
        ('[FEN "8/8/8/8/8/8/8/K7 w - - 0 1"]\n1. Ka2', "impossible"),
        ('[FEN "bbqnnrkr/pppppppp/8/8/8/8/PPPPPPPP/BBQNNRKR w HFhf - 0 1"]\n1. e4', "Chess960"),
        ('[FEN "bbqnnrkr/pppppppp/8/8/8/8/PPPPPPPP/BBQNNRKR w KQkq - 0 1"]\n1. e4', "Chess960"),
    ],
)
def test_a_bad_game_is_skipped_whole_and_reported(game, cause):
    games, tally = read(f'1. d4 *\n[Event "b"]\n{game}\n\n[Event "c"]\n1. c4 c5 *')
    assert (list(map(len, games)), tally.games, tally.games_skipped) == ([1, 2], 2, 1)
    assert tally.causes[0].startswith("a.pgn, game 2 (line 2)")
    assert cause in tally.causes[0]


def test_lists_of_fen_and_epd_in_any_dress(tmp_path):
    epd = MATE_IN_ONE.removesuffix(" 0 1")
    text = f'fen,note\n\n{epd} 12 40\n# more\n  {epd} bm Ra8#; id "x";\n"{epd} 0 1",mate\n'
    assert read_file(tmp_path / "list.txt", text) == [[MATE_IN_ONE]] * 3


@pytest.mark.parametrize(
    "fen",
    [
        "nonsense",
        "8/8/8/8/8/8/8/8 w - -",
        "k7/8/8/8/8/8/8/K6P w - -",
        "kR6/8/8/8/8/8/8/K7 w - -",
        "k7/8/8/8/8/8/K7 w - -",
        "k7/8/8/8/8/8/8/K7",
    ],
)
def test_a_bad_fen_is_refused_with_its_line(tmp_path, fen):
    with pytest.raises(UserError, match=r"list\.fen, line 2"):
        read_file(tmp_path / "list.fen", f"{MATE_IN_ONE}\n{fen}\n")


def test_rights_that_the_board_rules_out_are_dropped():
    assert parse_fen("4k3/8/8/8/8/8/8/4K2R w KQkq e6 0 1").fen() == "4k3/8/8/8/8/8/8/4K2R w K - 0 1"


@given(st.integers(0, 10**6), st.integers(0, 200))
def test_a_fen_gives_the_board_that_python_chess_has(seed, plies):
    board = random_board(random.Random(seed), plies)
    parsed = parse_fen(board.fen())
    assert (parsed.fen(), parsed.occupied) == (board.fen(), board.occupied)
    assert set(parsed.legal_moves) == set(board.legal_moves)
    assert position_of(board) == f"{board.epd()} 0 1"


ROOK = "4k3/8/8/8/8/8/8/4K2R w - - 0 1"


@pytest.mark.parametrize(
    "text", [f",fen,eval\n0,{ROOK},5.2\n", f"1. {ROOK}\n", f'name;fen\nA 1/2;"{ROOK}"\n']
)
def test_a_fen_need_not_begin_its_line(tmp_path, text):
    (path := tmp_path / "a.csv").write_text(text)
    assert list(read_positions(str(path), Tally())) == [[ROOK]]


@pytest.mark.parametrize("text", ["1. e4 e5\n2. Nf3\n1. d4 d5\n", "e4 e5 Nf3\nd4 d5\n"])
def test_games_with_neither_tags_nor_results_stay_apart(tmp_path, text):
    (path := tmp_path / "a.txt").write_text(text)
    assert list(map(len, read_positions(str(path), Tally()))) == [3, 2]


@pytest.mark.parametrize(
    "text",
    [
        f'"{ROOK}"',
        f'[FEN "{ROOK}"]',
        f"position fen {ROOK}",
        f'{ROOK[:-4]} bm Rh8+; id "a";',
        ROOK.replace("-", "–"),
        f"https://lichess.org/analysis/standard/{ROOK.replace(' ', '_')}?color=white",
    ],
)
def test_a_fen_as_people_paste_it(text):
    assert parse_fen(typed_fen(text)).fen() == ROOK


@pytest.mark.parametrize("text", [f"{ROOK} moves h1h2", f"8/{ROOK}"])
def test_no_part_of_a_pasted_position_is_dropped(text):
    with pytest.raises(UserError, match="is not a FEN"):
        parse_fen(typed_fen(text))
