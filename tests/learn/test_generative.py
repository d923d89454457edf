import itertools
import math

import numpy as np
import pytest
import torch

from tabiya.data.batches import Batch
from tabiya.learn.networks.sequences import StateModel, Tokens
from tabiya.learn.networks.transformer import TransformerSettings
from tabiya.learn.objectives.generative import Generative, GenerativeSettings


def state_model(numeric=False):
    tokens = Tokens(3, 4, 2, lambda states: states, numeric)
    model = StateModel(TransformerSettings(layers=2, width=8, heads=2), 5, tokens)
    torch.manual_seed(0)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return model


class Fixed:
    """p(s | a, z) is 0.2 for z = 0 and 0.1 for z = 1, times a factor."""

    action_count = 2

    def __init__(self, log_factor=0):
        self.log_likelihoods = torch.tensor([0.2, 0.1]).log() + log_factor

    def __call__(self, states, actions, legal):
        return self.log_likelihoods.expand(*actions.shape, 2)


def generative(network=None, **settings):
    settings = GenerativeSettings(**{"buckets": 2, "labels": "nearest"} | settings)
    return Generative(settings, lambda buckets: network or Fixed())


def batch(actions, returns):
    actions = torch.tensor(actions)[:, None]
    return Batch(None, actions, actions >= 0, torch.tensor(returns).float()[:, None], None)


def after_seeing(objective, actions, returns):
    objective(batch(actions, returns))
    objective.after_step()
    return objective


@pytest.mark.parametrize("numeric", [False, True])
def test_the_state_model_sums_to_one_for_every_action_and_return(numeric):
    states = torch.tensor(list(itertools.product(range(3), repeat=4)))
    actions = torch.arange(2).expand(len(states), 2)
    probabilities = state_model(numeric)(states, actions, actions >= 0).exp()
    torch.testing.assert_close(probabilities.sum(0), torch.ones(2, 5))
    assert len(probabilities[0].unique()) == 10  # each action and return has its own say


def test_the_return_model_counts_and_halves():
    objective = after_seeing(generative(halve_every=2), [0, 0, 0, 1], [1, 1, 1, 0])
    expected = [[0.5 / 4, 3.5 / 4], [1.5 / 2, 0.5 / 2]]
    assert np.allclose(objective.log_return_model().exp(), expected)
    assert after_seeing(objective, [0], [1]).counts.tolist() == [[0, 2], [0.5, 0]]
    uniform = after_seeing(generative(return_model="uniform"), [0], [1])
    assert np.allclose(uniform.log_return_model().exp(), 0.5)


POSTERIOR = 0.1 * 0.875 / (0.1 * 0.875 + 0.2 * 0.125)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"loss": "states"}, -math.log(0.1)),
        ({}, -math.log(POSTERIOR)),
        ({"beta": 0.3}, -math.log(POSTERIOR) - 0.3 * math.log(0.1)),
    ],
    ids=["equation 3", "equation 4", "equation 5"],
)
def test_the_three_losses(settings, expected):
    objective = after_seeing(generative(**settings), [0, 0, 0], [1, 1, 1])
    assert objective(batch([0], [1]))["loss"].item() == pytest.approx(expected, rel=1e-5)


def test_bayes_rule_holds_where_the_likelihoods_would_underflow():
    objective = after_seeing(generative(Fixed(-500)), [0, 0, 0], [1, 1, 1])
    values = objective.predict(batch([0, 1], [0, 0])).values
    assert values.flatten().tolist() == pytest.approx([POSTERIOR, 1 / 3], rel=1e-3)


def test_two_hot_labels_keep_the_mean():
    targets = generative(buckets=3, labels="two-hot").targets(torch.tensor([[0.1, 0.5, 0.8, 7]]))
    assert np.allclose(targets[0].T, [[0.8, 0.2, 0], [0, 1, 0], [0, 0.4, 0.6], [0, 0, 1]])
