"""The fast state model and the paper's are real models of the board."""

import itertools
import math

import chess
import numpy as np
import pytest
import torch
from helpers import random_boards

from tabiya.core.policy import Observation
from tabiya.data.batches import pad
from tabiya.domains.chess import encoding
from tabiya.domains.chess.domain import encode_observations
from tabiya.domains.chess.networks.causal import CausalModel, CausalSettings, PlainCausalModel
from tabiya.domains.chess.networks.geometry import Geometry
from tabiya.domains.chess.networks.paper import PAPER
from tabiya.learn.networks.transformer import TransformerSettings
from tabiya.learn.objectives.generative import Generative, GenerativeSettings

SMALL = CausalSettings(layers=2, width=8, heads=2, head_width=8)
BUCKETS = 3
TINY_BOARDS = [(2, 2), (1, 4)]  # one has promotions, and the other lines that can be blocked


def randomised(model, std=0.4):
    torch.manual_seed(0)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=std)
    return model.requires_grad_(False)


def every_state(squares):
    return torch.tensor(list(itertools.product(*[range(13)] * squares, range(2))))


def batch_of(boards):
    rows = encode_observations([Observation(board.fen()) for board in boards])
    returns = np.random.default_rng(0).random(len(rows.actions), np.float32)
    batch = pad(rows._replace(returns=returns))
    return batch._make(None if part is None else torch.from_numpy(part) for part in batch)


@pytest.mark.parametrize("shape", TINY_BOARDS)
def test_it_sums_to_one_over_all_boards_for_every_move_and_return(shape):
    model = randomised(CausalModel(SMALL, BUCKETS, Geometry(*shape)))
    sums, moves = 0, torch.arange(model.action_count)
    for states in every_state(4).split(1024):
        probabilities = model(states, moves.expand(len(states), -1)).double().exp()
        sums += probabilities.sum(0)
    assert sums.shape == (12 + 16 * (shape == (2, 2)), BUCKETS)
    torch.testing.assert_close(sums, torch.ones_like(sums), atol=1e-5, rtol=0)
    assert len(probabilities[-1].unique()) == sums.numel()  # each pair has its own say


@pytest.mark.parametrize("shape", TINY_BOARDS)
def test_the_plain_model_sums_to_one(shape):
    model = randomised(PlainCausalModel(SMALL, Geometry(*shape)))
    assert model(every_state(4)).double().exp().sum().item() == pytest.approx(1, abs=1e-5)


def term_at(terms, place, square):
    if place < 2:
        return terms.move_squares[place][:, 0]
    return terms.rank_ends[:, square // 8, 0] if square % 8 == 7 else terms.squares[:, square]


@pytest.mark.parametrize("board", random_boards(4, seed=3), ids=chess.Board.epd)
def test_no_square_of_a_full_board_sees_a_later_one(board):
    """Each term is also normalised by itself, so the 13^64 boards sum to 1 as well."""
    model = randomised(CausalModel(SMALL, BUCKETS, Geometry()))
    [state] = torch.from_numpy(encoding.encode_states([board.epd()]))
    rng = torch.Generator().manual_seed(0)
    for move in list(board.legal_moves)[::13]:
        flip = 0 if board.turn else 56
        order = [move.from_square, move.to_square]
        order += [square ^ flip for square in range(64) if square ^ flip not in order]
        action = torch.tensor([[encoding.ACTIONS.index(move.uci())]]).expand(14, 1)
        for place, square in enumerate(order):
            states = state.repeat(14, 1)
            states[:13, square] = torch.arange(13, dtype=torch.uint8)
            later = torch.tensor(order[place + 1 :], dtype=torch.long)
            states[:13, later] = torch.randint(13, (13, len(later)), generator=rng).byte()
            terms = term_at(model.terms(states, action), place, square ^ flip)
            torch.testing.assert_close(terms[int(state[square])], terms[13])
            torch.testing.assert_close(terms[:13].exp().sum(0), torch.ones(BUCKETS))
        terms = model.terms(states, action)
        total = sum(term_at(terms, place, square ^ flip) for place, square in enumerate(order))
        torch.testing.assert_close(
            model(states, action)[:, 0], total + terms.side, rtol=1e-5, atol=0
        )


def test_no_token_of_the_papers_model_sees_a_later_one():
    model = randomised(PAPER.build_state_model(TransformerSettings(layers=2, width=8), 2, None))
    logits = []
    model.out.register_forward_hook(lambda layer, inputs, output: logits.append(output[0]))
    tokens = model.tokenise(batch_of([chess.Board()]).states)
    model.score(tokens, torch.tensor([7]))
    for place in range(65):
        changed = tokens.clone()
        changed[0, place] = (tokens[0, place] + 1) % 13
        model.score(changed, torch.tensor([7]))
        moved = (logits[-1] != logits[0]).any(0).any(-1)
        assert moved.tolist() == [later > place for later in range(65)]


def test_the_trunk_runs_once_for_each_board():
    model, shapes = CausalModel(SMALL, 16, Geometry()), []
    model.trunk.register_forward_hook(lambda trunk, inputs, output: shapes.append(output.shape))
    batch = batch_of(random_boards(5))
    assert model(batch.states, batch.actions).shape == (5, batch.actions.shape[1], 16)
    assert shapes == [(5, 64, 8)]


@pytest.mark.parametrize(("loss", "beta"), [("states", 0), ("returns", 0), ("returns", 0.3)])
def test_the_three_losses_on_chess_boards(loss, beta):
    network = randomised(CausalModel(SMALL, BUCKETS, Geometry()), std=0.2)
    settings = {"buckets": BUCKETS, "labels": "nearest", "loss": loss, "beta": beta}
    objective = Generative(GenerativeSettings(**settings), lambda buckets: network)
    counts = objective.counts.random_(9).tolist()
    batch, boards = batch_of(random_boards(3)), []
    for state, actions, legal, returns in zip(*batch[:4], strict=True):
        losses = []
        for action, value in zip(actions[legal].tolist(), returns[legal].tolist(), strict=True):
            likelihoods = network(state[None], torch.tensor([[action]])).double().exp()[0, 0]
            prior = [(count + 0.5) / (sum(counts[action]) + 1.5) for count in counts[action]]
            joint, bucket = likelihoods.numpy() * prior, round(2 * value)
            equation_3 = -math.log(likelihoods[bucket])
            equation_4 = -math.log(joint[bucket] / joint.sum())
            losses.append(equation_3 if loss == "states" else equation_4 + beta * equation_3)
        boards.append(np.mean(losses))
    assert objective(batch)["loss"].item() == pytest.approx(np.mean(boards), rel=1e-4)
