"""The baselines through the services, at a size that only shows the parts to fit."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import episode, store_episodes

from tabiya.core.errors import UserError
from tabiya.core.objects import delete_object
from tabiya.core.runs import open_checkpoint
from tabiya.data.datasets import open_dataset
from tabiya.data.recordings import read_index
from tabiya.domains.atari.humans import human_normalised
from tabiya.learn.checkpoints import read_weights
from tabiya.learn.hardware import choose_hardware
from tabiya.runner.plans import plan_alone
from tabiya.runner.recipe import load_recipe
from tabiya.trainer.run import train

ONLINE = """
extends = "atari-c51-multi"
environment = {games = ["breakout", "pong"], max_episode_steps = 40}
model = {channels = [4], dense = [8]}
online = {episodes = 2, first_frames = 80, replay_ratio = 1}
train = {steps = 20, batch_size = 8, checkpoint_every = 10, precision = "fp32"}
evaluate = {episodes = 2, curve_episodes = 2, max_episode_steps = 20}
"""
STUDY = """
model = {channels = [4], dense = [8]}
train = {steps = 4, batch_size = 4, precision = "fp32"}
evaluate = {episodes = 4, max_episode_steps = 70}
finetune = {select = "stage=expert", train = {steps = 1, learning_rate = 1e-9, muon_rate = 1e-9}}
sweep.game = ["breakout", "pong"]
sweep.case = [{name = "ACL", extends = "atari-acl"}]

[collect]
games = ["breakout", "pong"]
steps = 160
expert_steps = 1
max_episode_steps = 40
specialist = "ONLINE"
"""


@pytest.fixture
def online(tmp_path):
    (path := tmp_path / "online.toml").write_text(ONLINE)
    return path


def test_c51_learns_from_actors_that_play_two_games(cli, store, online):
    result = cli.json("run", online, "--workers", 1)
    log = open_checkpoint(store, "online").manifest.details["logs"][-1]
    assert (log["frames"], log["frames_stale"], log["loss"] < np.log(51)) == (240, 0, True)
    assert list(result["metrics"]["games"]) == ["breakout", "pong"]
    assert list(result["metrics"]["players"]) == ["model", "random"]
    assert "Greedy return: breakout, pong" in Path(result["report"]).read_text()


def test_c51_records_the_data_of_a_study_that_fine_tunes_one_start_for_each_game(
    cli, store, online, tmp_path
):
    (study := tmp_path / "s.toml").write_text(STUDY.replace("ONLINE", str(online)))
    result = cli.json("run", study, "--workers", 1)
    [data] = store.children("datasets")
    index = read_index(open_dataset(store, data)).select(["game", "stage", "steps", "ending"])
    assert [tuple(row.values()) for row in index.to_pylist()] == [
        (game, stage, 40, "timeout")
        for game in ("breakout", "pong")
        for stage in ["learning"] * 4 + ["expert"] * 2
    ]
    tuned = [read_weights(store, open_checkpoint(store, run["model"])) for run in result["runs"]]
    assert [each.origin["data"]["games"] for each in tuned] == [["breakout"], ["pong"]]
    [start] = {each.origin["from"] for each in tuned}
    for name, weights in read_weights(store, open_checkpoint(store, start)).tensors.items():
        if name.startswith("encoder."):
            torch.testing.assert_close(tuned[1].tensors[name], weights)
    [row] = result["rows"]
    games = row["metrics"]["games"]
    scores = np.sort([human_normalised(g, np.array(games[g]["returns"])) for g in games], None)
    assert row["metrics"]["iqm"] == pytest.approx(scores[2:6].mean())
    assert "<th>ACL</th>" in Path(result["report"]).read_text()


@pytest.mark.parametrize("name", ["atari-cql", "atari-acl"])
def test_a_resumed_run_ends_with_the_same_weights(store, name):
    frames = np.random.default_rng(0).integers(256, size=(30, 84, 84), dtype=np.uint8)
    store_episodes(store, "d", [episode(frames, np.arange(30) % 5, np.arange(30) % 2)])
    changes = ["data=d", "finetune=false", "model.channels=[4]", "model.dense=[8]", "train.steps=8"]
    changes += ["train.batch_size=2", "train.checkpoint_every=4", "train.precision=fp32"]
    changes += ["objective.target_every=3"] * (name == "atari-cql")
    [request], hashes = plan_alone(store, "r", load_recipe(name, changes)), set()
    for _ in range(2):
        train(store, request, choose_hardware("fp32", use_gpu=False))
        last = open_checkpoint(store, "r@8")
        hashes.add(last.weights_sha256)
        delete_object(store, last.prefix)
    assert len(hashes) == 1
    halved = load_recipe(name, [*changes, "train.micro_batch=1"])
    # A contrastive loss depends on it.
    with pytest.raises(UserError, match="micro_batch") if name == "atari-acl" else nullcontext():
        plan_alone(store, "r", halved)


def test_a_fine_tuned_run_resumes_without_its_first_stage_but_not_after_another(store):
    store_episodes(store, "d", [episode(np.zeros((9, 84, 84), np.uint8), [0] * 9, [0] * 9)])
    changes = ["data=d", "model.channels=[4]", "model.dense=[8]", "train.steps=1"]
    for request in plan_alone(store, "r", load_recipe("atari-cpc", changes)):
        train(store, request, choose_hardware("fp32", use_gpu=False))
    store.delete("runs/r-pretrained")
    [request] = plan_alone(
        store, "r", load_recipe("atari-cpc", [*changes, "finetune.train.steps=2"])
    )
    train(store, request, choose_hardware("fp32", use_gpu=False))
    assert open_checkpoint(store, "r@2").manifest.origin["from"] == "r-pretrained@1"
    with pytest.raises(UserError, match=r"first_stage\.objective\.window was 2, now 3"):
        plan_alone(store, "r", load_recipe("atari-cpc", [*changes, "objective.window=3"]))
