import itertools
import random

import chess
import pytest
from helpers import random_board

from tabiya.domains.chess.neighbours import NeighbourIndex, hash_positions

SPECIAL_POSITIONS = {
    "castling": "r3k2r/pp3ppp/8/8/8/8/PP3PPP/R3K2R w KQkq - 0 1",
    "en passant": "4k3/2p5/8/3PpP2/6p1/8/7P/4K3 w - e6 0 1",
    "en passant by black": "4k3/2p5/8/3P4/6pP/8/8/4K3 b - h3 0 1",
    "promotion": "1r2k3/P7/8/8/8/8/6p1/4K2N w - - 0 1",
}


def list_successors(board):
    successors = []
    for move in board.legal_moves:
        successors.append(board.copy(stack=False))
        successors[-1].push(move)
    return successors


def count_plies(first, second):
    """Return the distances at which an index of the two boards finds `second` after `first`."""
    index = NeighbourIndex(hash_positions([first.fen(), second.fen()]))
    pairs = index.find_successors([first.fen()])
    return [plies for plies in (1, 2) if index.nodes[1] in pairs[plies - 1][:, 1]]


@pytest.mark.parametrize("name", SPECIAL_POSITIONS)
def test_every_legal_continuation_is_found(name):
    board = chess.Board(SPECIAL_POSITIONS[name])
    for child in list_successors(board):
        assert count_plies(board, child) == [1], child.fen()
    grandchildren = itertools.chain.from_iterable(map(list_successors, list_successors(board)))
    for grandchild in grandchildren:
        assert count_plies(board, grandchild) == [2], grandchild.fen()


@pytest.mark.parametrize("seed", range(4))
def test_positions_of_a_game_and_their_images_are_found(seed):
    game = random_board(random.Random(seed), 150)
    boards = [game.copy(stack=False)]
    while game.move_stack:
        game.pop()
        boards.insert(0, game.copy(stack=False))
    for first, second, third in zip(boards, boards[1:], boards[2:], strict=False):
        assert 1 in count_plies(first, second.mirror())
        assert 2 in count_plies(first, third.transform(chess.flip_horizontal))


@pytest.mark.parametrize("moves", ["e2e4 e7e5 g1f3", "e2e4 e7e5 g1f3 b8c6"])
def test_a_position_three_or_four_plies_later_is_no_neighbour(moves):
    board = chess.Board()
    for move in moves.split():
        board.push_uci(move)
    assert count_plies(chess.Board(), board) == []


def test_a_blocked_move_gives_no_neighbour():
    jumped = chess.Board("rnbqkbnr/pppppppp/8/8/R7/8/PPPPPPPP/1NBQKBNR b Kkq - 0 1")
    assert count_plies(chess.Board(), jumped) == []
