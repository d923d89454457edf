import io
import itertools
from collections import Counter
from contextlib import closing

import chess
import chess.pgn
import pytest
from helpers import Tabiya, write_script

from tabiya.arena.clocks import Clock, parse_time_control
from tabiya.arena.games import Game, Judge, play_games
from tabiya.arena.openings import openings
from tabiya.arena.players import OracleOptions, OraclePlayer, RandomPlayer, options_of
from tabiya.arena.service import play_pairing
from tabiya.domains.chess.books import Opening
from tabiya.domains.chess.engine import Engine

ENGINE = """
import sys
for line in sys.stdin:
    if line.startswith("uci\\n"):
        print("id name Stockfish 15.1\\nuciok", flush=True)
    elif line.startswith("isready"):
        print("readyok", flush=True)
    elif line == "d\\n":
        print("Fen: 7k/8/8/8/8/8/8/K7 w - - 0 1\\nCheckers:", flush=True)
    elif line.startswith("go"):
        {}
"""
FAULTS = {
    "it crashed": "sys.exit(1)",
    "it stalled": "pass",
    "it played an illegal move": 'print("bestmove a1a8", flush=True)',
}


def read_pgn(text):
    file = io.StringIO(text)
    return list(iter(lambda: chess.pgn.read_game(file), None))


def test_a_round_robin(trained, tmp_path, stockfish):
    players = ["tiny", "random", "stockfish:depth=4", f"uci:{stockfish}"]
    options = ["--games", 4, "--move-ms", 2, "--anchor", "random=100", "--pgn", tmp_path / "a.pgn"]
    result = Tabiya(trained.url).json("arena", *players, *options)
    games = read_pgn((tmp_path / "a.pgn").read_text())
    assert not any(game.errors for game in games)
    for game in games:  # each was played to its end
        assert game.end().board().result(claim_draw=True) == game.headers["Result"]
    starts = Counter(
        (game.headers["White"], game.headers["Black"], *list(game.mainline_moves())[:6])
        for game in games
    )
    assert len(starts) == len(games) == 24
    assert all((black, white, *moves) in starts for white, black, *moves in starts)
    elo = {rating["name"]: rating["elo"] for rating in result["ratings"]}
    assert elo["random"] == 100
    assert result["crosstable"]["stockfish:depth=4"]["random"] == [4, 0, 0]
    assert result["forfeits"] == []
    again = Tabiya(trained.url).json("rate", tmp_path / "a.pgn", "--anchor", "random=100")
    assert again["ratings"] == result["ratings"]


@pytest.mark.parametrize("kind", ["uci", "stockfish"])
@pytest.mark.parametrize("cause", FAULTS)
def test_a_faulty_engine_forfeits(tmp_path, monkeypatch, kind, cause):
    path = write_script(tmp_path / "engine", ENGINE.format(FAULTS[cause]))
    monkeypatch.setenv("TABIYA_STOCKFISH", str(path))
    players = [{"name": f"uci:{path}", "kind": kind}, {"name": "random", "kind": "random"}]
    if cause == "it stalled":
        monkeypatch.setattr("tabiya.arena.players._START_S", 1)
    rules = {"move_ms": 1, "stall_s": 0.3 if cause == "it stalled" else 30}
    output = play_pairing(None, players, rules, 0, 0, [(chess.STARTING_FEN, ["e2e4", "e7e5"])])
    assert [game.headers["Result"] for game in read_pgn(output.file.decode())] == ["0-1", "1-0"]
    assert output.details["forfeits"] == [{"player": f"uci:{path}", "cause": cause}] * 2


@pytest.mark.parametrize(
    ("fen", "result"),
    [
        ("4k3/8/8/8/8/8/8/QQQQK3 b - - 0 1", "1-0"),
        ("qqqqk3/8/8/8/8/8/8/7K w - - 0 1", "0-1"),
        ("4k3/4p3/8/8/8/8/4P3/4K3 b - - 0 75", "1/2-1/2"),
    ],
)
def test_the_papers_adjudication(stockfish, fen, result):
    game = Game(chess.Board(fen), white=0)
    with Engine(stockfish) as engine:
        play_games([RandomPlayer("a"), RandomPlayer("b")], [game], Judge(engine, 150, 1500))
    assert (game.result, game.termination, len(game.board.move_stack)) == (
        result,
        "adjudication",
        1,
    )


@pytest.mark.parametrize("book", [[], [Opening("7k/8/6K1/8/8/8/8/R7 w - - 0 1", [])]])
def test_openings_never_repeat_or_end_the_game(book):
    boards = [opening.board() for opening in itertools.islice(openings(0, book), 200)]
    assert len({board.epd() for board in boards}) == 200
    assert not any(board.is_game_over() for board in boards)


def test_a_gauntlet_from_a_book_with_clocks(cli, tmp_path, stockfish):
    fens = ["7k/8/6K1/8/8/8/8/R7 w - -", "7k/8/6K1/8/8/8/8/1R6 w - -"]
    (book := tmp_path / "book.epd").write_text("\n".join(fens))
    players = [f"uci:{stockfish}", "stockfish:depth=3", "stockfish:depth=4"]
    options = ["--gauntlet", "--book", book, "--time-control", "5+0.1", "--pgn", tmp_path / "a.pgn"]
    result = cli.json("arena", *players, "--games", 4, *options)
    assert result["crosstable"][players[0]] == {name: [2, 0, 2] for name in players[1:]}
    games = read_pgn((tmp_path / "a.pgn").read_text())
    assert Counter(game.board().epd() for game in games) == dict.fromkeys(fens, 4)


@pytest.mark.parametrize(
    "answer", ["pass", '__import__("time").sleep(0.5); print("bestmove g1f3", flush=True)']
)
def test_an_engine_loses_on_time(tmp_path, answer):
    path = write_script(tmp_path / "engine", ENGINE.format(answer))
    players = [{"name": f"uci:{path}", "kind": "uci"}, {"name": "random", "kind": "random"}]
    output = play_pairing(None, players, {"time_control": "0.1"}, 0, 0, [(chess.STARTING_FEN, [])])
    assert output.details["points"] == [0, 0]
    assert read_pgn(output.file.decode())[0].headers["Termination"] == "time forfeit"


def test_a_clock_gains_its_increments_and_periods():
    clock, seen = Clock(parse_time_control("2/1:00+3")), []
    for _ in range(3):
        assert clock.spend(10)
        seen.append((clock.limit().white_clock, clock.limit().remaining_moves))
    assert seen == [(53, 1), (106, 2), (99, 1)]
    assert not clock.spend(100)


def test_an_sprt_stops_at_its_verdict(cli):
    for players, verdict in (
        (["stockfish:depth=1", "random"], "H1"),
        (["random", "stockfish:depth=1"], "H0"),
    ):
        result = cli.json("arena", *players, "--sprt", "0,100")
        assert result["sprt"]["verdict"] == verdict
        assert 2 * sum(result["sprt"]["pairs"]) <= result["ratings"][0]["games"] < 100


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["random"], "2 to 64 players"),
        (["random", "random"], "entered twice"),
        (["random", "nobody"], 'no run or model "nobody"'),
        (["random", "stockfish:dept=3"], 'Did you mean "depth"'),
        (["random", "uci:/no/engine"], "is no program"),
        (["random", "stockfish", "--games", 3], "even"),
        (["random", "stockfish", "--sprt", "5,0"], "the lower first"),
        (["random", "stockfish", "--time-control", "5min"], "like 10+0.1"),
    ],
)
def test_mistakes_are_refused(cli, arguments, message):
    assert message in cli.refusal("arena", *arguments)


@pytest.mark.parametrize("limits", ["depth=2", "nodes=300", "depth=3,move_ms=50"])
def test_the_oracle_scores_each_move_and_takes_the_quickest_mate(limits):
    options = options_of(OracleOptions, f"oracle:{limits}")
    with closing(OraclePlayer(options, stall_s=10)) as oracle:
        boards = ["7k/8/6K1/8/8/8/8/R7 w - - 0 1", "4k3/8/8/3q4/4P3/8/P7/4K3 w - - 0 1"]
        assert oracle.moves(list(map(chess.Board, boards))) == ["a1a8", "e4d5"]
    assert options.limit == limits.replace("move_ms", "movetime").replace("=", " ").replace(
        ",", " "
    )
