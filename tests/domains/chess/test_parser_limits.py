"""Seeded fuzzing of the text parsers, and bounds on their memory and work."""

import contextlib
import gzip
import itertools
import logging
import random
import tracemalloc

import pytest

from tabiya.core.errors import UserError
from tabiya.domains.chess import sources
from tabiya.domains.chess.pgn import read_games
from tabiya.domains.chess.positions import parse_fen, position_of, typed_fen
from tabiya.domains.chess.puzzles import read_puzzles
from tabiya.domains.chess.ratings import rate_games
from tabiya.domains.chess.sources import Tally, game_positions, read_held_out, read_positions
from tabiya.domains.chess.suites import read_suite
from tabiya.domains.gridworld.maps import check_blanks, parse_level

MEGABYTE = 1 << 20
FEN = "r3k2r/8/8/3pP3/8/8/8/R3K2R w KQkq d6 0 1"
PUZZLE_ROW = f"a,{FEN},a1a2 a8a7,1500\n"
GAME = f'[White "a"]\n[Black "b"]\n[FEN "{FEN}"]\n\n1. exd6 {{c}} (1. Ra2 $1) O-O ; d\n2. d7 1-0\n'
FRAGMENTS = [
    *'[]{}()"\\;%$*/-.,:#|~=\t\n 019aKkO²½“♘٣\ufeff\u2028',
    *['[Event "', '"]', "1/2", "--", " bm ", "9" * 5000, FEN, "HAha"],
]


def read_import(source):
    return list(read_positions(source, Tally(), reject_labels=True))


def parse_map(text):
    check_blanks(text, "map")
    return parse_level(text)


def mutate_text(text, rng):
    for _ in range(rng.randint(1, 4)):
        index = rng.randrange(len(text) + 1)
        text = text[:index] + rng.choice(["", *FRAGMENTS]) + text[index + rng.randrange(3) :]
    return text


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("parse", "sample"),
    [
        (lambda text: list(game_positions("x", text.split("\n"), Tally())), GAME * 2),
        (lambda text: rate_games("x", text.split("\n")), GAME * 2),
        (lambda text: position_of(parse_fen(typed_fen(text))), FEN),
        (parse_map, "Title\nC..~\nA#OO\n"),
    ],
    ids=["pgn", "ratings", "fen", "map"],
)
def test_mutated_text_raises_only_user_errors(parse, sample, caplog):
    caplog.set_level(logging.ERROR)
    rng = random.Random(0)
    for _ in range(500):
        with contextlib.suppress(UserError):
            parse(mutate_text(sample, rng))


@pytest.mark.parametrize(
    ("read", "sample"),
    [
        (read_puzzles, f"id,FEN,Moves,Rating\n{PUZZLE_ROW * 2}"),
        (read_suite, f'{FEN} bm exd6; am O-O; id "x";\n' * 2),
        (read_import, f"Title\nfen,note,score\n{FEN},a,\n{FEN},b,\n"),
        (read_held_out, f"1. e4 e5\n1. d4\n{GAME}"),
    ],
    ids=["puzzles", "suite", "list", "held-out"],
)
def test_mutated_file_raises_only_user_errors(tmp_path, read, sample, caplog):
    caplog.set_level(logging.ERROR)
    rng = random.Random(0)
    path = tmp_path / "input.txt"
    for _ in range(300):
        path.write_text(mutate_text(sample, rng), encoding="utf-8")
        with contextlib.suppress(UserError):
            list(read(str(path)))


def test_format_detection_holds_a_bounded_number_of_long_lines(tmp_path):
    path = tmp_path / "games.pgn.gz"
    path.write_bytes(gzip.compress(b"%" * (3 * MEGABYTE) + b"\n") * 50)
    peak_bytes = measure_peak_bytes(lambda: read_positions(str(path), Tally()))
    assert peak_bytes < 40 * MEGABYTE


@pytest.mark.parametrize("template", ["{text}", '[Tag{index} "{text}"]'])
def test_oversized_game_is_skipped_in_bounded_memory(template):
    long_lines = (template.format(index=index, text="x" * 200_000) for index in range(60))
    lines = itertools.chain(['[Event "a"]'], long_lines, ['[Event "b"]', "1. e4 *"])
    games = []
    peak_bytes = measure_peak_bytes(lambda: games.extend(read_games(lines)))
    assert peak_bytes < 4 * MEGABYTE
    assert "over 1,000,000 characters" in games[0].fault
    assert games[1].words == ["e4"]


def test_batches_for_other_processes_are_bounded_in_size(monkeypatch):
    batch_sizes = []

    def map_in_process(function, batches, max_processes):
        for batch in batches:
            batch_sizes.append(len(batch))
            yield function(batch)

    monkeypatch.setattr(sources, "in_processes", map_in_process)
    lines = ["1. e4 *"] * 500 + [f'[Event "{"x" * 200_000}"] 1. e4 *'] * 3
    assert len(list(game_positions("x", lines, Tally()))) == 503
    assert batch_sizes == [1, 1, 1]


def test_games_on_one_line_are_read_without_copying_the_line():
    line = ('[White "a"] [Black "b"] 1. e4 {' + "x" * 1000 + "} 1-0 ") * 1000
    lines = [line.strip()]
    result = {}
    rate_games("x", [line[:1100]])  # loads lazy imports before the measurement
    peak_bytes = measure_peak_bytes(lambda: result.update(rate_games("x", lines)))
    assert result["games"] == 1000
    assert peak_bytes < len(line) // 4


# With quadratic scanning, the next two tests exceed the test timeout.
def test_long_comment_in_a_puzzle_file_is_skipped(tmp_path):
    path = tmp_path / "puzzles.csv"
    path.write_text(f"{PUZZLE_ROW}#{'a' * 3 * MEGABYTE}\n{PUZZLE_ROW}")
    assert [puzzle.rating for puzzle in read_puzzles(str(path))] == [1500, 1500]


def test_unclosed_quotes_in_a_suite_are_skipped(tmp_path):
    path = tmp_path / "suite.epd"
    path.write_text(f"{FEN} bm exd6; id {'“' * MEGABYTE}", encoding="utf-8")
    assert [problem.solutions for problem in read_suite(str(path))] == [["e5d6"]]


def test_empty_string_in_a_suite_does_not_hide_the_next_operation(tmp_path):
    path = tmp_path / "suite.epd"
    path.write_text(f'{FEN} id ""; bm exd6; c0 "x";')
    assert [problem.solutions for problem in read_suite(str(path))] == [["e5d6"]]


def test_puzzle_rating_after_a_long_cell_is_not_truncated(tmp_path):
    path = tmp_path / "puzzles.csv"
    row_start = f"{FEN},a1a2 a8a7,"
    path.write_text(f"FEN,Moves,Note,Rating\n{row_start.ljust(4093, 'x')},1500\n")
    assert [puzzle.rating for puzzle in read_puzzles(str(path))] == [1500]
    path.write_text(f"FEN,Moves,Note,Rating\n{row_start.ljust(16_381, 'x')},1500\n")
    with pytest.raises(UserError, match=r"line 2: .* first 16,384 characters"):
        list(read_puzzles(str(path)))
