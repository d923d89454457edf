import random

import chess
import numpy as np
import pytest
import torch
from helpers import random_board, random_boards
from hypothesis import given
from hypothesis import strategies as st

from tabiya.core.errors import UserError
from tabiya.core.policy import Observation
from tabiya.domains.chess import encoding
from tabiya.domains.chess.domain import choose_action
from tabiya.domains.chess.labels import decode_shard, labels_table
from tabiya.learn.build import build_objective
from tabiya.learn.hardware import choose_hardware
from tabiya.learn.policy import NetworkPolicy
from tabiya.learn.settings import ModelSpec


def untrained(network="chess-squares", objective="discriminative", **settings):
    model = {"name": network, "layers": 2, "width": 16, "heads": 2, **settings}
    spec = ModelSpec(domain="chess", model=model, objective={"name": objective})
    built = build_objective(spec)
    torch.manual_seed(0)
    for parameter in built.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    return NetworkPolicy(built, spec, choose_hardware("fp32", use_gpu=False), "test")


def values(policy, fen):
    return policy.act([Observation(fen)])[0].values


def test_there_are_1968_actions():
    assert len(set(encoding.ACTIONS)) == 1968


@given(st.integers(0, 10**6), st.integers(0, 200))
def test_a_state_and_its_actions_say_what_the_board_does(seed, plies):
    board = random_board(random.Random(seed), plies)
    [state] = encoding.encode_states([board.epd()])
    symbols = [str(board.piece_at(square) or ".") for square in chess.SQUARES]
    assert [encoding.PIECES[code] for code in state[:64]] == symbols
    rights = [bool(board.castling_rights >> rook & 1) for rook in (7, 0, 63, 56)]
    assert [bool(state[65] >> bit & 1) for bit in range(4)] == rights
    assert state[64] == (board.turn == chess.BLACK)
    assert state[66] == (board.ep_square if board.has_legal_en_passant() else 64)
    actions = [encoding.ACTIONS[action] for action in encoding.legal_actions(board)]
    assert actions == sorted(move.uci() for move in board.legal_moves)


def test_labels_become_win_probabilities_and_the_quickest_mate_is_best():
    scores = {"a2a3": ("cp", 100), "a2a4": ("mate", 3), "b2b3": ("mate", 1), "b2b4": ("mate", -2)}
    losing = {"a2a3": ("mate", -1), "a2a4": ("mate", -4)}
    table = labels_table([0, 1], [chess.STARTING_FEN] * 2, [scores, losing])
    assert table["centipawns"][0].as_py() == [100, None, None, None]
    assert table["mate"][0].as_py() == [None, 3, 1, -2]
    rows = decode_shard(table)
    assert rows.returns == pytest.approx([0.591, 1, 1, 0, 0, 0], abs=1e-3)
    assert rows.best.tolist() == [False, False, True, False, False, True]


def test_the_default_network_plays_both_colours_alike():
    policy = untrained()
    for board in [*random_boards(20), chess.Board("r3k3/8/8/3pP3/8/8/1p6/4K2R w Kq d6 0 1")]:
        flip = str.maketrans("12345678", "87654321")
        mirrored = values(policy, board.mirror().fen())
        expected = {move.translate(flip): value for move, value in mirrored.items()}
        assert values(policy, board.fen()) == pytest.approx(expected, abs=1e-6)


def test_with_mirror_it_plays_both_wings_alike_and_still_sees_who_may_castle():
    policy, flip = untrained(mirror=True), str.maketrans("abcdefgh", "hgfedcba")
    for board in [*random_boards(20), chess.Board("4k3/8/8/3pP3/8/8/1p6/6KR w - d6 0 1")]:
        board.castling_rights = 0
        mirrored = values(policy, board.transform(chess.flip_horizontal).fen())
        expected = {move[:4].translate(flip) + move[4:]: value for move, value in mirrored.items()}
        assert values(policy, board.fen()) == pytest.approx(expected, abs=1e-6)
    seen = [values(policy, f"r3k2r/8/8/8/8/8/8/2K5 w {rights} -")["c1c2"] for rights in "kq-"]
    assert len(set(seen)) == 3


def test_the_default_network_is_told_the_true_attacks():
    policy, told = untrained(), []
    policy.objective.network.embed.register_forward_pre_hook(lambda _, args: told.append(args[0]))
    for board in [board for board in random_boards(20) if board.turn]:
        values(policy, board.fen())
        expected = np.zeros((64, 13))
        for source, piece in board.piece_map().items():
            expected[list(board.attacks(source)), encoding.PIECES.index(piece.symbol())] += 1
        assert told[-1][0, :, 13:26].tolist() == expected.tolist()


@pytest.mark.parametrize("rights", ["K d6", "Kq -", "q d6"])
def test_the_default_network_sees_castling_and_en_passant(rights):
    policy, board = untrained(), "r3k3/8/8/3pP3/8/8/8/4K2R w"
    assert values(policy, f"{board} Kq d6")["h1h2"] != values(policy, f"{board} {rights}")["h1h2"]


@pytest.mark.parametrize("network", ["chess-squares", "chess-paper"])
def test_the_four_promotions_differ(network):
    scores = values(untrained(network), "4k3/8/8/8/8/8/1p6/4K3 b - - 0 1")
    assert len({scores[f"b2b1{piece}"] for piece in "qrbn"}) == 4


@pytest.mark.parametrize(
    "parts", [("chess-squares",), ("chess-paper",), ("chess-paper-policy", "cloning")]
)
def test_a_decision_does_not_depend_on_its_batch(parts):
    policy, fens = untrained(*parts), [board.fen() for board in random_boards(70)]
    for fen, decision in zip(fens, policy.act(list(map(Observation, fens))), strict=True):
        assert decision.values == pytest.approx(values(policy, fen), abs=1e-5)
        assert decision.action == max(decision.values, key=decision.values.get)


def test_the_papers_model_reads_65_tokens_and_the_move_for_each_move():
    policy, shapes = untrained("chess-paper"), []
    trunk = policy.objective.network.trunk
    trunk.register_forward_pre_hook(lambda _, args: shapes.append(args[0].shape[:2]))
    values(policy, chess.STARTING_FEN)
    assert shapes == [(20, 66)]


def test_only_in_a_game_and_when_ahead_are_draws_avoided():
    fen, stalemating = "7k/8/5K2/6Q1/8/8/8/8 w - - 0 1", {"g5g6": 0.9, "g5g1": 0.8, "g5g7": 0.1}
    assert choose_action(Observation(fen), stalemating) == "g5g6"
    assert choose_action(Observation(fen, in_game=True), stalemating) == "g5g1"
    shuffle = ("g5g1", "h8h7", "g1g5", "h7h8")
    assert choose_action(Observation(fen, shuffle, True), {"g5g1": 0.9, "g5g2": 0.8}) == "g5g2"
    behind = Observation(fen, (*shuffle, "g5g1"), True)
    assert choose_action(behind, {"h8h7": 0.9, "other": 0}) == "h8h7"


def test_a_finished_game_and_an_illegal_history_are_refused():
    with pytest.raises(UserError, match="stalemate"):
        values(untrained(), "7k/8/5KQ1/8/8/8/8/8 b - - 0 1")
    with pytest.raises(UserError, match='"e2e5" is not a legal'):
        untrained().act([Observation(chess.STARTING_FEN, ("e2e5",))])
