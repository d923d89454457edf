import random

import chess
import pytest
from helpers import random_board, random_boards
from hypothesis import given
from hypothesis import strategies as st

from tabiya.domains.chess.engine import Budget, Engine
from tabiya.domains.chess.positions import position_of
from tabiya.domains.chess.side_lines import moves_to_try, side_lines
from tabiya.domains.chess.twins import twins

BUDGET = Budget(depth=6, lines=2)


def lines_from(stockfish, *fens):
    with Engine(stockfish) as engine:
        starts = list(zip(range(len(fens)), fens, engine.score(fens, BUDGET), strict=True))
        return list(side_lines(engine, BUDGET, starts))


def test_a_mate_is_played_out(stockfish):
    found = lines_from(stockfish, "r5k1/5ppp/8/8/8/8/4RPPP/4R1K1 w - - 0 1")
    assert [fen for _, fen, _ in found] == [
        "r3R1k1/5ppp/8/8/8/8/5PPP/4R1K1 b - - 0 1",
        "4r1k1/5ppp/8/8/8/8/5PPP/4R1K1 w - - 0 1",
    ]
    assert found[-1][2]["e1e8"] == ("mate", "1")


def test_lines_are_new_legal_and_repeatable(stockfish):
    fens = [position_of(board) for board in random_boards(20)]
    found = lines_from(stockfish, *fens)
    assert found == lines_from(stockfish, *fens)
    assert len({fen for _, fen, _ in found} - set(fens)) == len(found) > 20
    for _, fen, scores in found:
        assert set(scores) == {move.uci() for move in chess.Board(fen).legal_moves}


@pytest.mark.parametrize("trap", [("mate", "-1"), ("cp", "-301")])
def test_the_only_defence_and_a_move_that_misses_the_threat_are_both_tried(trap):
    scores = {"defend": ("cp", "0"), "next": ("cp", "-300"), "trap": trap, "hang": ("cp", "-900")}
    assert list(moves_to_try(chess.STARTING_FEN, scores)) == ["defend", "trap"]


@given(st.integers(0, 10**6), st.integers(0, 120))
def test_twins_are_those_of_python_chess(seed, plies):
    board = random_board(random.Random(seed), plies)
    images = [board, board.mirror()]
    if not board.castling_rights:
        images += [image.transform(chess.flip_horizontal) for image in images]
    assert twins(position_of(board)) == list(map(position_of, images))


def test_twins_keep_en_passant():
    assert twins("4k3/8/8/1pP5/8/8/8/4K3 w - b6 0 1")[3] == "3k4/8/8/8/5pP1/8/8/3K4 b - g3 0 1"
