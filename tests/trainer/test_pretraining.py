"""Starting from a plain state model, or from a language model."""

import json
import math
import sys

import pytest
import torch
from helpers import MATE_IN_ONE, Tabiya, random_pgn

from tabiya.core.errors import UserError
from tabiya.core.policy import Observation
from tabiya.core.runs import list_checkpoints, open_checkpoint
from tabiya.data.datasets import open_dataset
from tabiya.labeller.importing import import_dataset
from tabiya.labeller.settings import LabelSettings
from tabiya.learn.checkpoints import policy_of, read_weights
from tabiya.learn.hardware import choose_hardware
from tabiya.runner.deletion import delete
from tabiya.runner.evaluation import evaluate_model
from tabiya.runner.recipe import load_recipe
from tabiya.trainer.request import TrainRequest, plan_training
from tabiya.trainer.run import train

CAUSAL = ["model.name=chess-causal", "objective.name=generative"]
STILL = ["train.steps=1", "train.learning_rate=1e-9", "train.muon_rate=1e-9"]
GPT2 = ["pretrain=false", "train.steps=2", "train.batch_size=2", "train.checkpoint_every=2"]


def run(store, recipe, name, *assignments, data="games", start_from=None):
    loaded = load_recipe(str(recipe), assignments)
    settings = loaded.run_settings()
    request = TrainRequest(run=name, settings=settings, data=data, start_from=start_from)
    for each in plan_training(store, request, loaded.pretraining(settings)):
        train(store, each, choose_hardware("fp32", False))
    return read_weights(store, open_checkpoint(store, name))


@pytest.fixture(scope="module")
def positions(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("positions") / "games.pgn"
    path.write_text(random_pgn(60, seed=5))
    return import_dataset(trained, "positions", [str(path)], [], LabelSettings()).name


@pytest.mark.parametrize("network", ["chess-causal", "chess-paper"])
def test_a_model_pretrained_with_no_labels_starts_the_conditioned_one(
    trained, recipe, positions, network
):
    model, plain = f"model.name={network}", f"{network}-plain"
    parent = run(trained, recipe, plain, model, "objective.name=states", data=positions)
    method = [
        model,
        "objective.name=generative",
        "objective.spacing=quantile",
        "train.batch_size=2",
    ]
    child = run(trained, recipe, f"{network}-child", *method, *STILL, start_from=plain)
    fresh = run(trained, recipe, f"{network}-fresh", *method, *STILL)
    torch.testing.assert_close(
        {name: child.tensors[name] for name in parent.tensors}, parent.tensors
    )
    assert child.tensors["edges"].equal(fresh.tensors["edges"])  # from the labelled data
    bits = [
        evaluate_model(trained, name, None, "games", "test", None, 4, None, 0)["state_bits"]
        for name in (plain, f"{network}-child", f"{network}-fresh")
    ]
    assert bits[0] < 150 < 230 < bits[2]  # knowing nothing takes 64 × log2(13) = 237
    assert bits[1] == pytest.approx(bits[0], abs=8)


def test_a_plain_models_bits_are_given_with_and_without_repeats(trained, recipe):
    weights = run(trained, recipe, "bits", "model.name=chess-causal", "objective.name=states")
    result = evaluate_model(trained, "bits", None, "games", "test", None, None, None, 0)
    policy = policy_of(weights)
    for part, key in (("test", "state_bits"), ("played", "state_bits_with_repeats")):
        [table] = open_dataset(trained, "games").tables(part)
        decisions = policy.act([Observation(fen) for fen in table["fen"].to_pylist()], True)
        nats = -sum(decision.state_log_likelihoods.item() for decision in decisions)
        assert result[key] == pytest.approx(nats / math.log(2) / len(table), rel=1e-4)
    assert result["played_boards"] == 2 * 40  # two test games, whose openings training has too
    [training] = open_dataset(trained, "games").tables("train")
    seen = [fen for fen in table["fen"].to_pylist() if fen in training["fen"].to_pylist()]
    assert result["played_boards_seen_in_training"] == len(seen) >= 2
    assert result["boards_seen_in_training"] == 0
    with pytest.raises(UserError, match="plain state model, which chooses no action"):
        policy.act([Observation(MATE_IN_ONE)])


def test_data_with_no_labels_is_refused_for_values(trained, recipe, positions):
    with pytest.raises(UserError, match=r"learns from action-values.*chess-states"):
        run(trained, recipe, "no-labels", data=positions)


def test_runs_share_their_pretraining_and_refuse_another(trained, recipe):
    method = [*CAUSAL, "pretrain.steps=3", "train.steps=2"]
    first = run(trained, recipe, "first", *method)
    second = run(trained, recipe, "second", *method, "objective.beta=1")
    assert first.origin["from"] == second.origin["from"] == "first-states@3"
    with pytest.raises(UserError, match=r"pretrain.steps was 3, now 4.*delete second"):
        run(trained, recipe, "second", *method, "objective.beta=1", "pretrain.steps=4")
    assert "second-states" not in trained.children("runs")


def test_a_run_stored_before_a_setting_existed_resumes(trained, recipe):
    method = [*CAUSAL, "pretrain.steps=1", "seed=31"]
    run(trained, recipe, "older", *method, "train.steps=1")
    for path in (trained.root / "runs/older").rglob("manifest.json"):
        manifest = json.loads(path.read_text())
        for section in ("train", "pretrain"):
            del manifest["origin"][section]["discount"]
        path.write_text(json.dumps(manifest))
    assert run(trained, recipe, "older", *method, "train.steps=2").version == "older@2"


def test_a_run_resumes_whatever_became_of_its_pretraining(trained, recipe):
    method = [*CAUSAL, "pretrain.steps=2", "seed=21"]
    run(trained, recipe, "lender", *method, "train.steps=1")
    run(trained, recipe, "borrower", *method, "objective.beta=1", "train.steps=1")
    plain = [CAUSAL[0], "objective.name=states", "seed=21", "train.steps=3"]
    for steps, change in enumerate(
        [
            lambda: run(trained, recipe, "lender-states", *plain),
            lambda: delete(trained, "lender-states"),
        ],
        2,
    ):
        change()
        resumed = run(
            trained, recipe, "borrower", *method, "objective.beta=1", f"train.steps={steps}"
        )
        assert (resumed.version, resumed.origin["from"]) == (f"borrower@{steps}", "lender-states@2")
    assert "borrower-states" not in trained.children("runs")


def test_a_change_of_pretraining_never_keeps_the_old_weights(trained, recipe):
    method = [*CAUSAL, "pretrain.steps=2", "train.steps=1", "seed=22"]
    old = run(trained, recipe, "redo", *method)
    changed = [*method, "pretrain.learning_rate=0.5"]
    with pytest.raises(UserError, match=r"pretrain.learning_rate was .*delete redo`"):
        run(trained, recipe, "redo", *changed)
    delete(trained, "redo")
    new = run(trained, recipe, "redo", *changed)
    parent = open_checkpoint(trained, new.origin["from"])
    assert parent.manifest.origin["train"]["learning_rate"] == 0.5
    assert not new.tensors["network.out.weight"].equal(old.tensors["network.out.weight"])
    delete(trained, parent.run)
    with pytest.raises(UserError, match=r"pretrain.learning_rate was 0.5"):
        run(trained, recipe, "redo", *method)


def test_two_ranks_pretrain_and_train_as_one_does(trained, recipe):
    method = [*CAUSAL, "pretrain.steps=4", "train.steps=4", "seed=11"]
    options = [word for each in method for word in ("--set", each)]
    command = ["train", recipe, "--data", "games", "--name", "ranked", "--cpu-ranks", 2, *options]
    assert Tabiya(trained.url).json(*command)["model"] == "ranked@4"
    alone = run(trained, recipe, "alone", *method)
    ranked = read_weights(trained, open_checkpoint(trained, "ranked"))
    assert alone.origin["from"] == "ranked-states@4"
    torch.testing.assert_close(alone.tensors, ranked.tensors, atol=1e-3, rtol=0)


def test_one_epoch_of_single_moves_sees_each_once(trained, recipe):
    moves = sum(
        len(board)
        for table in open_dataset(trained, "games").tables("train")
        for board in table["moves"].to_pylist()
    )
    method = ["train.epochs=0.1", "train.sample=action", "train.batch_size=1000"]
    run(trained, recipe, "epoch", *method)
    [checkpoint] = list_checkpoints(trained, "epoch")
    assert checkpoint.step == math.ceil(moves / 10_000)
    assert checkpoint.manifest.details["logs"][0]["actions"] == checkpoint.step * 1000


@pytest.mark.parametrize("method", ["generative", "discriminative", "bc"])
def test_the_full_size_recipes_take_steps(trained, method):
    name = f"chess-paper-{method}"
    weights = run(trained, name, name, "train.steps=2", "train.batch_size=1")
    assert 32e6 < sum(tensor.numel() for tensor in weights.tensors.values()) < 37e6
    assert weights.tensors["network.trunk.blocks.9.merge.weight"].any()  # it starts at 0
    assert weights.origin["from"] == (f"{name}-states@2" if method == "generative" else None)
    for each in (name, f"{name}-states"):
        trained.delete(f"runs/{each}")


def test_a_language_model_becomes_the_trunk(trained, monkeypatch):
    from transformers import AutoModel, AutoTokenizer

    weights = run(trained, "chess-generative-gpt2", "gpt2", *GPT2, "train.learning_rate=1e-9")
    trained.delete("runs/gpt2")
    source = AutoModel.from_pretrained("distilbert/distilgpt2").state_dict()
    words = source.pop("wte.weight")
    ours = {name: weights.tensors[f"network.trunk.model.{name}"] for name in source}
    torch.testing.assert_close(ours, source)
    knight = AutoTokenizer.from_pretrained("distilbert/distilgpt2").convert_tokens_to_ids("N")
    torch.testing.assert_close(weights.tensors["network.trunk.embed.weight"][:, 2], words[knight])

    weights.spec.model["language_model"] = "/no/such/folder"  # a checkpoint needs no source
    [decision] = policy_of(weights).act([Observation(MATE_IN_ONE)])
    assert "a1a8" in decision.values


def test_a_language_model_that_sees_ahead_is_refused(trained, tmp_path):
    from transformers import AutoTokenizer, BertConfig, BertModel

    sizes = {"hidden_size": 8, "num_attention_heads": 1, "intermediate_size": 8}
    config = BertConfig(num_hidden_layers=1, vocab_size=100, **sizes)
    BertModel(config).save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained("distilbert/distilgpt2").save_pretrained(tmp_path)
    with pytest.raises(UserError, match="its tokens see later ones"):
        run(trained, "chess-generative-gpt2", "bert", *GPT2, f"model.language_model={tmp_path}")


def test_a_missing_language_model_or_library_is_named(tmp_path, monkeypatch):
    recipe = load_recipe("chess-generative", [f"model.language_model={tmp_path}"])
    with pytest.raises(UserError, match="Cannot load the language model"):
        recipe.run_settings()
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UserError, match=r"\[hf\]"):
        recipe.run_settings()
