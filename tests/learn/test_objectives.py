import math

import numpy as np
import pytest
import torch
from scipy.stats import norm

from tabiya.data.batches import Batch
from tabiya.learn.networks.transformer import attend
from tabiya.learn.objectives.base import best_action_rate
from tabiya.learn.objectives.cloning import Cloning
from tabiya.learn.objectives.discriminative import Discriminative
from tabiya.learn.objectives.returns import ReturnSettings
from tabiya.learn.optimisers import orthogonalise, rate_factor
from tabiya.learn.settings import TrainSettings

# One state with two actions, and a third place that is padding.
BATCH = Batch(
    states=None,
    actions=None,
    legal=torch.tensor([[True, True, False]]),
    returns=torch.tensor([[0.9, 0.3, 0]]),
    best=torch.tensor([[True, False, False]]),
)
PROBABILITIES = np.array([[0.1, 0.2, 0.7], [0.5, 0.3, 0.2], [0.01, 0.01, 0.98]])


def fixed(probabilities):
    logits = torch.tensor(probabilities).log()[None]
    return lambda outputs: lambda states, actions, legal: logits


def discriminative(**settings):
    return Discriminative(ReturnSettings(buckets=3, **settings), fixed(PROBABILITIES))


def test_values_are_expected_returns():
    assert discriminative().predict(BATCH).values[0, :2].tolist() == pytest.approx([0.8, 0.35])


def test_the_papers_loss_is_the_log_loss_of_the_returns_bucket():
    loss = discriminative(labels="nearest", ranking_weight=0)(BATCH)["loss"]
    assert loss.item() == pytest.approx(-(math.log(0.7) + math.log(0.3)) / 2)


def test_smoothed_labels_are_a_gaussians_mass_in_each_bucket():
    targets = [np.diff(norm.cdf([-np.inf, 0.25, 0.75, np.inf], mean, 0.25)) for mean in (0.9, 0.3)]
    loss = discriminative(deviation=0.5, ranking_weight=0)(BATCH)["loss"]
    assert loss.item() == pytest.approx(-(targets * np.log(PROBABILITIES[:2])).sum() / 2, rel=1e-5)


def test_the_ranking_loss_ignores_padding():
    settings = {"ranking_temperature": 1, "best_share": 0.5}
    with_it, without = (discriminative(ranking_weight=w, **settings)(BATCH) for w in (1, 0))
    target, guess = 0.5 + 0.5 / (1 + math.exp(-0.6)), 1 / (1 + math.exp(-0.45))
    expected = -target * math.log(guess) - (1 - target) * math.log(1 - guess)
    assert (with_it["loss"] - without["loss"]).item() == pytest.approx(expected, rel=1e-5)
    assert with_it["accuracy"] == 1


def test_a_state_with_no_known_best_action_does_not_count_towards_accuracy():
    best = torch.tensor([[True, False], [False, True], [False, False]])
    batch = BATCH._replace(legal=torch.ones(3, 2, dtype=bool), best=best)
    assert best_action_rate(torch.tensor([[1.0, 0]] * 3), batch) == 0.5


def test_cloning_normalises_over_the_legal_actions():
    cloning = Cloning(None, fixed([[0.1], [0.3], [0.6]]))
    assert cloning(BATCH)["loss"].item() == pytest.approx(-math.log(0.25))
    assert cloning.predict(BATCH).values[0].tolist() == pytest.approx([0.25, 0.75, 0])


@pytest.mark.parametrize("biased", [False, True])
def test_attention_matches_torchs_own(biased):
    query, key, value = torch.randn(3, 2, 2, 5, 4, generator=torch.manual_seed(0))
    bias = torch.randn(1, 2, 5, 5) if biased else None
    fused = torch.nn.functional.scaled_dot_product_attention(query, key, value, bias, 0, not biased)
    torch.testing.assert_close(attend(query, key, value, bias), fused)


@pytest.mark.parametrize("shape", [(8, 32), (32, 8)])
def test_muons_update_is_near_the_polar_factor(shape):
    matrices = torch.randn(2, *shape, generator=torch.manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    in_their_basis = left.mT @ orthogonalise(matrices) @ right.mT
    assert (in_their_basis - torch.eye(8)).abs().max() < 0.35


def test_the_rate_rises_holds_and_falls():
    settings = TrainSettings(steps=100, warmup_steps=10, decay=0.5)
    assert [rate_factor(n, settings) for n in (0, 9, 50, 75, 99)] == [0.1, 1, 1, 0.5, 0.02]
