"""A checkpoint whose outputs are not finite is never published."""

import pytest
import torch
from helpers import online_recipe

from tabiya.core.errors import UserError
from tabiya.core.runs import checkpoint_steps, open_checkpoint
from tabiya.learn.hardware import choose_hardware
from tabiya.learn.objectives.cloning import Cloning
from tabiya.runner.recipe import load_recipe
from tabiya.trainer.request import TrainRequest
from tabiya.trainer.run import train

DIVERGING_STEP = ["train.steps=1", "train.learning_rate=1e30", "train.warmup_steps=0"]
ERROR_PATTERN = r"An output of the model is not finite at step 1\. .* train\.learning_rate"


@pytest.mark.parametrize(
    "method",
    [
        ["objective.name=discriminative"],
        ["objective.name=cloning"],
        ["model.name=chess-causal", "objective.name=generative"],
        ["model.name=chess-causal", "objective.name=states"],
    ],
)
def test_finite_weights_with_nan_outputs_are_not_published(store, train_in_process, method):
    with pytest.raises(UserError, match=ERROR_PATTERN):
        train_in_process(*DIVERGING_STEP, *method)
    assert checkpoint_steps(store, "r") == []


def test_an_online_run_publishes_only_its_initial_weights_if_it_diverges(store):
    settings = load_recipe("gridworld-demo", online_recipe(*DIVERGING_STEP)).run_settings()
    with pytest.raises(UserError, match=ERROR_PATTERN):
        train(store, TrainRequest(run="r", settings=settings), choose_hardware("fp32", False))
    assert checkpoint_steps(store, "r") == [0]


def test_nan_predictions_are_detected_when_the_loss_is_finite(store, train_in_process, monkeypatch):
    original_predict = Cloning.predict

    def predict_nan(objective, batch):
        prediction = original_predict(objective, batch)
        return prediction._replace(values=prediction.values * torch.nan)

    monkeypatch.setattr(Cloning, "predict", predict_nan)
    with pytest.raises(UserError, match=ERROR_PATTERN):
        train_in_process("objective.name=cloning", "train.steps=1")
    assert checkpoint_steps(store, "r") == []


def test_the_check_changes_no_state_of_an_objective_with_side_effects(
    store, train_in_process, monkeypatch
):
    original_forward = Cloning.forward

    def forward_with_side_effects(objective, batch):
        objective.call_count = getattr(objective, "call_count", 0) + 1
        loss = original_forward(objective, batch)["loss"]
        return {"loss": loss * torch.rand(()) / objective.call_count}

    monkeypatch.setattr(Cloning, "forward", forward_with_side_effects)
    assignments = ["objective.name=cloning", "train.steps=6"]
    train_in_process(*assignments, "train.checkpoint_every=1", run="frequent")
    train_in_process(*assignments, "train.checkpoint_every=6", run="once")
    expected_hash = open_checkpoint(store, "once").weights_sha256
    assert open_checkpoint(store, "frequent").weights_sha256 == expected_hash
