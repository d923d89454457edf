import pytest

from tabiya.core.errors import UserError
from tabiya.core.policy import Decision
from tabiya.domains.chess.puzzles import Puzzle, read_puzzles, solve

FEN = "7k/8/8/8/8/8/RR6/4K3 b - - 0 1"
LADDER = Puzzle(FEN, ["h8g8", "a2a7", "g8h8", "b2b8"], 1474)
MOVES = " ".join(LADDER.moves)


class Scripted:
    def __init__(self, *moves):
        self.moves = iter(moves)

    def act(self, observations):
        return [Decision(next(self.moves)) for _ in observations]


def read(tmp_path, text):
    (tmp_path / "p.csv").write_text(text)
    return list(read_puzzles(str(tmp_path / "p.csv")))


def test_a_puzzle_needs_every_move():
    assert solve(Scripted("a2a7", "b2b7", "a2a7", "b2b8", "b2b3"), [LADDER] * 3) == [
        True,
        False,
        False,
    ]


def test_another_mate_also_solves_it():
    puzzle = Puzzle("6k1/R7/8/8/8/8/1RR5/4K3 b - - 0 1", ["g8h8", "b2b8"], None)
    assert solve(Scripted("c2c8", "c2h2"), [puzzle] * 2) == [True, False]


@pytest.mark.parametrize(
    "text",
    [
        f"PuzzleId,FEN,Moves,Rating,RatingDeviation\na1b2,{FEN},{MOVES},1474,80\n",
        f"{FEN},{MOVES},1474",
        f"{FEN},{MOVES},1.474E+03",
        f'"FEN,Moves,Rating"\n"{FEN},{MOVES},1474"\n',
        f'My puzzles, 2024\n\nelo; moves ;Fen\n;;\n"1,474";{MOVES.upper()}; {FEN}\n\n',
        f"FEN\tMoves\tPlays\tRating\n{FEN}\t{MOVES}\t9\t1474.0\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == [LADDER]


def test_real_files(real_data):
    ratings = {"11": 588, "extra": 1493, "no-header-3": 1479, "no-header-9": 1553, "renamed": 1442}
    for start, rating in ratings.items():
        [path] = (real_data / "chess/puzzles/shapes").glob(f"{start}*")
        puzzles = list(read_puzzles(str(path)))
        assert (len(puzzles), puzzles[0].rating) == (20, rating)


@pytest.mark.parametrize(
    "row",
    [f"{FEN},h8h6 a2a7,1", f"{FEN},h8g8,1", f"{FEN},{MOVES},hard", FEN, f"x{FEN[2:]},{MOVES},1"],
)
@pytest.mark.parametrize("line", [2, 3])
def test_a_bad_row_is_refused_with_its_line(tmp_path, row, line):
    rows = ["FEN,Moves,Rating", f"{FEN},{MOVES},1"]
    rows.insert(line - 1, row)
    with pytest.raises(UserError, match=f"line {line}"):
        read(tmp_path, "\n".join(rows))


def test_an_id_with_a_hash_and_a_stray_quote_lose_no_row(tmp_path):
    rows = f'# mine\n#0001,{FEN},{MOVES},1474,"fork\n#0002,{FEN},{MOVES},1474,pin\n# the end\n'
    assert read(tmp_path, rows) == [LADDER] * 2


def test_with_no_header_a_theme_is_not_taken_for_a_rating(tmp_path):
    assert read(tmp_path, f"{FEN},{MOVES},fork") == [LADDER._replace(rating=None)]
