import os
import random
import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import chess
import chess.engine
import numpy as np
import pytest
from helpers import MATE_IN_ONE, Tabiya, serving

from tabiya.core.errors import NotFoundError
from tabiya.core.policy import Decision, ReturnDistribution
from tabiya.core.programs import Program, from_debian
from tabiya.core.runs import open_checkpoint
from tabiya.domains.chess.positions import game_observation, observed_board
from tabiya.domains.chess.uci import UciEngine
from tabiya.learn.checkpoints import policy_of, read_weights

POLYGLOT = Program("polyglot", "TABIYA_POLYGLOT", from_debian("polyglot"), "polyglot", "polyglot")


class Liking:
    """Values the moves that it is given, and all others at a quarter."""

    def __init__(self, **values):
        self.values = values

    def act(self, observations, distributions=False):
        moves = [move.uci() for move in observed_board(observations[0]).legal_moves]
        values = {move: self.values.get(move, 0.25) for move in moves}
        return [Decision("", values, "", ReturnDistribution(np.zeros(1), np.zeros((1, 2))))]


def talk(*lines, **values):
    def open_policy(model, server):
        if model != "my model":
            raise NotFoundError(f"There is no {model}.")
        return nullcontext(Liking(**values))

    said = []
    engine = UciEngine(open_policy, "my model", None, said.append)
    engine.rng = np.random.default_rng(0)
    engine.run(lines)
    return said


def test_lines_have_the_scores_that_labels_would():
    said = talk("setoption name multipv value 2\r\n", "go wtime 5 btime 5", e2e4=0.591, d2d4=0.5)
    assert said == [
        "info depth 1 multipv 1 score cp 100 nodes 1 pv e2e4",
        "info depth 1 multipv 2 score cp 0 nodes 1 pv d2d4",
        "bestmove e2e4",
    ]
    assert "score mate 1" in talk(f"position fen {MATE_IN_ONE}", "go", a1a8=1)[0]


@pytest.mark.parametrize(
    ("lines", "ending"),
    [
        (["go infinite", "isready", "ponderhit", "isready", "stop"], ["readyok", "bestmove e2e4"]),
        (["go ponder", "isready", "ponderhit", "stop"], ["readyok", "bestmove e2e4"]),
        (["go searchmoves a2a3 d2d4 depth 3"], ["bestmove d2d4"]),
        (["nonsense go", "quit", "isready"], ["bestmove e2e4"]),
        (["position startpos moves f2f3 e7e5 g2g4 d8h4", "go"], ["bestmove 0000"]),
        (["position startpos moves e2e5", "go"], ["bestmove 0000"]),
        (["position fen 8/8 w", "position startpos", "go"], ["bestmove e2e4"]),
        (["position startpos moves" + " g1f3 g8f6 f3g1 f6g8" * 600, "go"], ["bestmove e2e4"]),
    ],
)
def test_every_go_ends_in_one_best_move(lines, ending):
    said = talk(*lines, e2e4=0.9, d2d4=0.8)
    assert said[-len(ending) :] == ending
    assert sum(line.startswith("bestmove") for line in said) == 1


def test_when_ahead_it_does_not_repeat():
    position = "position fen 6k1/8/8/8/8/8/8/R3K3 w - - 0 1 moves a1a2 g8h8 a2a1 h8g8"
    assert talk(position, "go", a1a2=0.9, a1a3=0.8)[-1] == "bestmove a1a3"


def test_a_temperature_draws_from_the_softmax():
    lines = ["setoption name Temperature value 0,1", *["go searchmoves e2e4 d2d4"] * 1000]
    moves = Counter(talk(*lines, e2e4=0.6, d2d4=0.5))
    assert moves["bestmove e2e4"] == pytest.approx(1000 / (1 + np.exp(-1)), abs=50)


def test_a_bad_option_or_model_is_named_and_can_be_mended():
    bad = ["setoption name MultiPV value many", "setoption name Model value other", "isready"]
    said = talk(*bad, "setoption name Model value my model", "go", e2e4=1)
    assert "not a number" in said[0]
    assert (said[1:3], said[-1]) == (["info string There is no other.", "readyok"], "bestmove e2e4")
    with pytest.raises(NotFoundError):
        talk(*bad, "go")


def test_python_chess_plays_whole_games_from_any_folder(trained, tmp_path):
    cli, file = Tabiya(trained.url), tmp_path / "my model.safetensors"
    cli.json("export", "tiny", file)
    program, games = Path(sys.executable).with_name("tabiya-uci"), []
    with (
        serving(cli, "tiny") as (address, _),
        chess.engine.SimpleEngine.popen_uci(str(program), timeout=60, cwd=tmp_path) as engine,
    ):
        engine.configure({"Move Overhead": 100, "Threads": 2, "Hash": 64, "UCI_ShowWDL": True})
        for options in ({"Model": str(file)}, {"Model": "tiny", "Server": address}):
            engine.configure(options)
            board, rng = chess.Board(), random.Random(0)
            while not board.is_game_over(claim_draw=True):
                own = board.turn and engine.play(board, chess.engine.Limit(white_clock=60)).move
                board.push(own or rng.choice(list(board.legal_moves)))
            games.append(board.move_stack)
        assert len(engine.analyse(chess.Board(), chess.engine.Limit(depth=5), multipv=3)) == 3
    assert games[0] == games[1]
    assert list(tmp_path.iterdir()) == [file]


def test_polyglot_plays_whole_games_with_the_models_own_moves(trained):
    policy = policy_of(read_weights(trained, open_checkpoint(trained, "tiny")))
    tabiya = Path(sys.executable).with_name("tabiya")
    command = [POLYGLOT.require(), "-noini", "-ec", f'"{tabiya}" uci tiny']
    environment, rng = os.environ | Tabiya(trained.url).environment, random.Random(0)
    clock = chess.engine.Limit(white_clock=60, black_clock=60)
    with chess.engine.SimpleEngine.popen_xboard(command, timeout=60, env=environment) as engine:
        for game, colour in enumerate(chess.COLORS):
            board = chess.Board()
            while not board.is_game_over(claim_draw=True):
                move = rng.choice(list(board.legal_moves))
                if board.turn == colour:
                    move = engine.play(board, clock, game=game).move
                    assert move.uci() == policy.act([game_observation(board)])[0].action
                board.push(move)
