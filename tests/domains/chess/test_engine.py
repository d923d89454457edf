import chess
import chess.engine
import pytest
from helpers import MATE_IN_ONE, random_boards, write_script

from tabiya.domains.chess.engine import Budget, Engine, EngineError

FENS = [board.fen() for board in random_boards(80)]

# Stockfish, but the nth search that it is sent makes it die or hang, for as long as FLAG exists.
FAULTY = """
import os, subprocess, sys
engine = subprocess.Popen([{stockfish!r}], stdin=subprocess.PIPE, text=True, bufsize=1)
for line in sys.stdin:
    if {fen!r} in line and os.path.exists({flag!r}):
        if {once}:
            os.remove({flag!r})
        engine.communicate("ucinewgame\\n")
        sys.exit() if {dies} else sys.stdin.read()
    engine.stdin.write(line)
"""


@pytest.fixture
def engine(stockfish):
    with Engine(stockfish) as engine:
        yield engine


def as_scores(scores):
    kinds = {"cp": chess.engine.Cp, "mate": chess.engine.Mate}
    return {move: kinds[kind](int(n)) for move, (kind, n) in scores.items()}


def faulty(tmp_path, stockfish, **fault):
    (tmp_path / "flag").touch()
    body = FAULTY.format(stockfish=stockfish, fen=FENS[30], flag=str(tmp_path / "flag"), **fault)
    return Engine(str(write_script(tmp_path / "engine", body)), patience_s=3)


@pytest.mark.parametrize("depth", [1, 4])
def test_scores_match_python_chess(engine, stockfish, depth):
    with chess.engine.SimpleEngine.popen_uci(stockfish) as peer:
        peer.configure({"Hash": 1})
        for fen, scores in zip(FENS, engine.score(FENS, Budget(depth=depth)), strict=True):
            limit = chess.engine.Limit(depth=depth)
            lines = peer.analyse(chess.Board(fen), limit, multipv=256, game=object())
            expected = {line["pv"][0].uci(): line["score"].relative for line in lines}
            assert as_scores(scores) == expected


@pytest.mark.parametrize("budget", [Budget(nodes=1), Budget(nodes=500), Budget(move_ms=1)])
def test_every_legal_move_is_scored(engine, budget):
    fens = [MATE_IN_ONE, *FENS[:6]]
    boards = engine.score(fens, budget)
    assert [set(b) for b in boards] == [{m.uci() for m in chess.Board(f).legal_moves} for f in fens]
    assert boards[0]["a1a8"] == ("mate", "1")


def test_a_node_budget_searches_deeper_and_does_not_depend_on_order(engine):
    forwards = engine.score(FENS[:4], Budget(nodes=500))
    assert engine.score(FENS[3::-1], Budget(nodes=500))[::-1] == forwards
    assert forwards != engine.score(FENS[:4], Budget(depth=1))


@pytest.mark.parametrize("dies", [True, False])
def test_an_engine_that_dies_or_hangs_is_restarted_and_loses_no_board(
    engine, tmp_path, stockfish, dies
):
    with faulty(tmp_path, stockfish, once=True, dies=dies) as shaky:
        assert shaky.score(FENS, Budget()) == engine.score(FENS, Budget())
    assert not (tmp_path / "flag").exists()


def test_a_position_that_always_kills_the_engine_is_named(tmp_path, stockfish):
    shaky = faulty(tmp_path, stockfish, once=False, dies=True)
    with shaky, pytest.raises(EngineError, match=FENS[30]):
        shaky.score(FENS, Budget())


def test_the_best_lines_are_searched_deeply_and_the_rest_stay_below_them(engine, stockfish):
    shallow, found = (engine.score(FENS, b) for b in (Budget(), Budget(depth=5, lines=2)))
    with chess.engine.SimpleEngine.popen_uci(stockfish) as peer:
        peer.configure({"Hash": 1})
        for fen, first_look, scores in zip(FENS, shallow, found, strict=True):
            limit = chess.engine.Limit(depth=5)
            lines = peer.analyse(chess.Board(fen), limit, multipv=2, game=object())
            deep = {line["pv"][0].uci(): line["score"].relative for line in lines}
            last = min(deep.values())
            ceiling = last if last.is_mate() else chess.engine.Cp(last.score() - 1)
            rest = {move: min(score, ceiling) for move, score in as_scores(first_look).items()}
            assert as_scores(scores) == rest | deep
