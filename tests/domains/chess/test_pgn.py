"""PGN outside the export format: each game is read whole, or skipped and reported."""

import random

import chess
import pytest

from tabiya.core.errors import UserError
from tabiya.domains.chess.pgn import read_games
from tabiya.domains.chess.ratings import check_anchor, parse_anchor, rate_games

MOVES = ["e4", "e5", "Nf3", "Nc6"]
ROOK_FEN = "4k3/8/8/8/8/8/8/R3K3 w - - 7 30"
QUOTED_TAGS = '[White "C"]\n[Black "D"]\n[Result "0-1"]'


def format_game(movetext="1. e4 e5 2. Nf3 Nc6 1-0", white="A", black="B", extra_line=""):
    return f'[Event "x"]\n[White "{white}"]\n{extra_line}\n[Black "{black}"]\n\n{movetext}\n\n'


def parse_games(text):
    return list(read_games(text.splitlines()))


def list_positions(moves):
    board = chess.Board()
    positions = []
    for move in moves:
        positions.append(f"{board.epd()} 0 1")
        board.push_san(move)
    return positions


def assert_two_clean_games(text, result="1-0"):
    games = parse_games(text * 2)
    assert [game.positions() for game in games] == [list_positions(MOVES)] * 2
    assert [(game.tags["white"], game.tags["black"]) for game in games] == [("A", "B")] * 2
    assert [game.result for game in games] == [result] * 2


@pytest.mark.parametrize(
    "movetext",
    [
        f"1. e4 e5 {{ as in\n{QUOTED_TAGS}\nlast year }} 2. Nf3 Nc6 1-0",
        f"1. e4 e5 {{\n{QUOTED_TAGS}\n\n1. d4 d5 0-1\n{QUOTED_TAGS} }} 2. Nf3 Nc6 1-0",
        '1. e4 e5 {\n[The "Open Game" follows.]\n} 2. Nf3 Nc6 1-0',
        f"{{\n{QUOTED_TAGS}\n}} 1. e4 e5 2. Nf3 Nc6 1-0",
        f"1. e4 e5 2. Nf3 Nc6 1-0 {{ compare\n{QUOTED_TAGS}\n1. d4 d5 0-1 }}",
        "1. e4 e5 2. Nf3 Nc6 1-0\nNotes { the move\n1. d4 is also good }",
        "1. e4 e5 {" + "\ntext" * 200 + f"\n{QUOTED_TAGS}" + "\ntext" * 200 + "} 2. Nf3 Nc6 1-0",
    ],
    ids=range(7),
)
def test_tags_and_moves_in_a_comment_do_not_start_a_game(movetext):
    assert_two_clean_games(format_game(movetext))


@pytest.mark.parametrize("later_movetext", ["1. d4 *", "1. d4 {good} *"])
def test_unclosed_comment_loses_only_its_own_game(later_movetext):
    games = parse_games(format_game("1. e4 { e5") * 2 + format_game(later_movetext) * 3)
    assert [bool(game.fault) for game in games] == [True, True, False, False, False]
    assert [game.line for game in games] == [1, 8, 15, 22, 29]


def test_unclosed_comment_between_games_loses_no_game():
    assert_two_clean_games(format_game("1. e4 e5 2. Nf3 Nc6 1-0 { resigns"))


def test_comment_lookahead_is_bounded():
    games = parse_games(format_game("1. e4 { e5") + format_game() * 5000 + "}")
    assert len(games) == 5001


def test_read_error_during_lookahead_is_raised_after_the_preceding_games():
    def generate_lines():
        yield from (format_game("1. e4 { e5") + format_game() + '[Event "y"]').splitlines()
        raise UserError("truncated")

    games = read_games(generate_lines())
    assert next(games).fault
    assert next(games).words == MOVES
    with pytest.raises(UserError, match="truncated"):
        next(games)


@pytest.mark.parametrize(
    "line", ['[Time Control "5+3"]', '[Opening/Variation "x"]', '[Rd. "1"]', "[Round 1]", "\\"]
)
def test_nonstandard_tag_does_not_split_its_game(line):
    assert_two_clean_games(format_game(extra_line=line))


def test_bracketed_title_with_quotes_is_not_a_tag():
    assert_two_clean_games('[My best "open" games]\n' + format_game())


@pytest.mark.parametrize("suffix", [";", " ;", ",", '; id \\"mate\\";', " bm Ra8+;"])
def test_fen_tag_may_end_like_an_epd_line(suffix):
    [game] = parse_games(f'[FEN "{ROOK_FEN}{suffix}"]\n1. Ra8+ Kd7 *')
    assert game.board(0).fen() == ROOK_FEN
    assert len(game.positions()) == 2


@pytest.mark.parametrize(
    "movetext",
    [
        "1. e4 {a} \\ 1... e5 2. Nf3 {b}\\ 2... Nc6 1-0",
        "1. e4\\ \\e5 \\2.Nf3 Nc6\\\n1-0\\",
        "1. e4 | e5 _ 2. Nf3 ^ & Nc6 : ' 1-0",
    ],
)
def test_stray_punctuation_is_ignored(movetext):
    assert_two_clean_games(format_game(movetext))


@pytest.mark.parametrize(
    "movetext", ["1. ♘ f3", "1. \\xa4", "1. e4 [ e5 ]", "1. e4 { a { b } e5 }", "²", "0" * 5000]
)
def test_token_that_may_change_the_moves_is_rejected(movetext):
    [game] = parse_games(format_game(movetext))
    with pytest.raises(UserError, match="is not legal"):
        game.positions()


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        *((text, "1-0") for text in ["1 - 0", "1 – 0", "1:0", "1 : 0"]),
        *((text, "0-1") for text in ["0 - 1", "0 -1", "0:1"]),
        *((text, "1/2-1/2") for text in ["1/2", "½", "1/2 - 1/2", "½:½", "0.5-0.5", "0,5 - 0,5"]),
    ],
)
def test_result_spellings(spelling, expected):
    assert_two_clean_games(format_game(f"1. e4 e5 2. Nf3 Nc6 {spelling}"), expected)
    tagged = format_game("1. e4 e5 2. Nf3 Nc6", extra_line=f'[Result "{spelling}"]')
    assert_two_clean_games(tagged, expected)


def test_assessment_before_a_move_number_is_not_a_result():
    [game] = parse_games("1. e4 +- 1 ... e5 2 Nf3 Nf6 3 Bc4 Bc5 4 0-0 - 0-0 *")
    assert len(game.positions()) == 8


@pytest.mark.parametrize("separator", ["\n", " ", ""])
@pytest.mark.parametrize("is_escaped", [True, False])
@pytest.mark.parametrize("name", ['a"]b', 'a"]', '"] 1-0', 'uci:x["y"]["z"]', "a\\", 'a"]{'])
def test_player_name_may_contain_a_tag_terminator(name, is_escaped, separator):
    value = name.replace("\\", "\\\\").replace('"', '\\"') if is_escaped else name
    text = separator.join([f'[White "{value}"]', '[Black "B"]', "1. e4 1-0 "] * 2)
    assert rate_games("x", text.splitlines())["crosstable"][name] == {"B": [2, 0, 0]}


def test_every_escaped_tag_value_round_trips():
    rng = random.Random(0)
    for _ in range(2000):
        name = "".join(rng.choices('a"][\\ {};1*', k=rng.randrange(12))).strip()
        value = name.replace("\\", "\\\\").replace('"', '\\"')
        line = rng.choice(["\n", " "]).join([f'[White "{value}"]', '[Black "B"]', "1. e4 *"])
        [game] = parse_games(line)
        assert game.tags == {"white": name, "black": "B"}


@pytest.mark.parametrize("anchor_name", ["R\u00e1pido–2", "Ra\u0301pido–2", "R\u00e1pido-2"])
def test_canonically_equivalent_names_are_one_player(anchor_name):
    text = format_game(white="R\u00e1pido–2") + format_game(white="Ra\u0301pido–2")
    anchor = parse_anchor(f"{anchor_name}=1500")
    check_anchor(anchor, ["Ra\u0301pido–2"])
    winner, _ = rate_games("x", text.splitlines(), anchor)["ratings"]
    assert (winner["name"], winner["games"]) == ("R\u00e1pido-2", 2)
    assert winner["elo"] == pytest.approx(1500)


def test_anchor_that_overflows_a_float_is_rejected():
    with pytest.raises(UserError, match="is not an anchor"):
        parse_anchor("a=" + "9" * 400)


def test_comment_between_games_on_one_line_loses_no_game():
    assert_two_clean_games(format_game("1. e4 e5 2. Nf3 Nc6 1-0 {resigns}").replace("\n", " "))


@pytest.mark.parametrize("spelling", ["½", "1:0", "0 - 1", "1/2", "0.5-0.5"])
@pytest.mark.parametrize("moves", ["Nc6", "2... Nc6", "{a} $1 (2. f4) Nc6"])
def test_nonstandard_result_before_a_move_invalidates_the_game(spelling, moves):
    [game] = parse_games(f"1. e4 e5 2. Nf3 {spelling} {moves} 3. Bb5 1-0")
    with pytest.raises(UserError, match="not legal"):
        game.positions()


@pytest.mark.parametrize("separator", [" ", ' [Event "x"] ', " (time)\n", " {Nf3}\n"])
def test_nonstandard_result_may_precede_the_next_game(separator):
    games = parse_games(f"1. e4 e5 ½{separator}1. d4 1:0")
    assert [game.words for game in games] == [["e4", "e5"], ["d4"]]
    assert [game.result for game in games] == ["1/2-1/2", "1-0"]
