import json
import os
import signal
import subprocess
import sys

import pytest
import torch
from helpers import Tabiya, processes_of, wait_for

from tabiya.core.errors import UserError
from tabiya.core.processes import free_port
from tabiya.core.runs import list_checkpoints, open_checkpoint, run_stream
from tabiya.core.streams import Broker, Consumer
from tabiya.data.datasets import DatasetWriter, open_dataset
from tabiya.learn.checkpoints import read_weights
from tabiya.learn.hardware import choose_hardware
from tabiya.runner.recipe import load_recipe
from tabiya.trainer.request import TrainRequest
from tabiya.trainer.run import train


@pytest.fixture
def run(trained, recipe, request):
    """Trains in this process, under the test's name, and gives the newest checkpoint."""

    def run(*assignments, suffix="", data="games", start_from=None, **callbacks):
        name = "".join(filter(str.isalnum, request.node.name))[-60:] + suffix
        settings = load_recipe(str(recipe), assignments).run_settings()
        asked = TrainRequest(run=name, settings=settings, data=data, start_from=start_from)
        train(trained, asked, choose_hardware(settings.train.precision, False), **callbacks)
        return open_checkpoint(trained, name)

    return run


def assert_same_weights(store, first, second):
    tensors = [
        read_weights(store, open_checkpoint(store, name)).tensors for name in (first, second)
    ]
    torch.testing.assert_close(*tensors, atol=2e-4, rtol=0)


def interrupt(checkpoint):
    raise InterruptedError


@pytest.mark.parametrize(
    "method",
    [
        ["train.precision=auto"],
        ["objective.name=cloning"],
        ["model.name=chess-causal", "objective.name=generative", "train.precision=auto"],
        ["model.name=chess-paper", "objective.spacing=quantile", "train.batch_size=4"],
        ["model.name=chess-paper-policy", "objective.name=cloning", "train.optimiser=adamw"],
    ],
)
def test_each_method_resumes_to_the_same_bits(run, method, request):
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(2)  # with which sums could come in any order
    with pytest.raises(InterruptedError):
        run(*method, on_checkpoint=interrupt)
    assert run(*method).weights_sha256 == run(*method, suffix="-whole").weights_sha256


@pytest.mark.parametrize("objective", ["discriminative", "cloning"])
def test_each_objective_learns(run, objective):
    logs = []
    run(
        f"objective.name={objective}",
        "train.steps=200",
        "train.checkpoint_every=200",
        on_log=logs.append,
    )
    assert logs[-1]["accuracy"] > 0.35  # a random choice gets about 0.05


def test_accumulating_gradients_changes_nothing(run, trained):
    assert_same_weights(trained, run("train.micro_batch=3").name, "tiny")


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_on_parts_of_the_batch_match_one_rank(trained, recipe, ranks):
    name = f"ranks-{ranks}"
    options = ["--gpus", 0, "--cpu-ranks", ranks, "--set", "train.micro_batch=5"]
    cli, command = Tabiya(trained.url), ["train", recipe, "--data", "games", "--name", name]
    whole = cli.json(*command, *options)
    cli.json("delete", f"{name}@30")
    assert cli.json(*command, *options) == whole  # resumed, bit for bit
    assert open_checkpoint(trained, name).manifest.origin["ranks"] == ranks
    assert_same_weights(trained, name, "tiny")
    losses = [
        open_checkpoint(trained, n).manifest.details["logs"][-1]["loss"] for n in (name, "tiny")
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_it_joins_the_ranks_that_torchrun_started(trained, recipe):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "-m", "tabiya.cli"]
    command = ["train", str(recipe), "--data", "games", "--name", "joined", "--gpus", "0", "--json"]
    environment = os.environ | {"TABIYA_STORE": trained.url, "GLOO_SOCKET_IFNAME": "lo"}
    printed = subprocess.check_output(torchrun + command, env=environment, text=True, timeout=120)
    assert printed.count("weights_sha256") == 1
    assert open_checkpoint(trained, "joined").manifest.origin["ranks"] == 2
    assert_same_weights(trained, "joined", "tiny")


def test_of_two_writers_of_one_run_the_loser_stops(run, trained):
    winners = []
    with pytest.raises(UserError, match="Another trainer wrote step 20"):
        run(on_checkpoint=lambda checkpoint: winners.append(run("train.micro_batch=4")))
    checkpoints = list_checkpoints(trained, winners[0].run)
    assert [c.manifest.origin["train"]["micro_batch"] for c in checkpoints] == [256, 4, 4]
    assert len(trained.children(checkpoints[1].prefix)) == 3  # the loser's files are gone
    assert_same_weights(trained, winners[0].name, "tiny")


def test_a_run_resumes_with_more_steps_but_no_other_change(run, trained):
    run()
    assert run("train.steps=35").step == 35
    for change, message in [
        ("model.width=32", "model.width was 16, now 32"),
        ("seed=1", "seed was 0, now 1"),
        ("train.steps=30", "train.steps was 35"),
    ]:
        with pytest.raises(UserError, match=message):
            run("train.steps=35", change)
    writer = DatasetWriter(trained, "other")
    writer.add("train", next(open_dataset(trained, "games").tables("test")))
    writer.finish("chess", {}, {})
    with pytest.raises(UserError, match="data was"):
        run("train.steps=35", data="other")


def test_a_run_stored_before_a_setting_existed_resumes_and_is_fine_tuned(run, trained):
    older = run()
    for path in (trained.root / "runs" / older.run).rglob("manifest.json"):
        manifest = json.loads(path.read_text())
        del manifest["origin"]["spec"]["model"]["mirror"]
        path.write_text(json.dumps(manifest))
    assert run("train.steps=1", suffix="-tuned", start_from=older.name).step == 1
    assert run("train.steps=35").step == 35


def test_fine_tuning_starts_from_the_parents_weights(run, trained):
    still = ["train.steps=1", "train.learning_rate=1e-9", "train.muon_rate=1e-9"]
    tuned = run(*still, start_from="tiny@20")
    assert tuned.manifest.origin["parent"] == "tiny@20"
    assert_same_weights(trained, tuned.name, "tiny@20")
    with pytest.raises(UserError, match="heads was 2, now 4"):
        run("model.heads=4", suffix="-other", start_from="tiny")


def test_a_loss_that_is_not_finite_stops_the_run(run):
    with pytest.raises(UserError, match="The loss is nan"):
        run("train.learning_rate=1e30")


def test_checkpoints_are_announced(trained, recipe, redis_url):
    cli = Tabiya(trained.url, TABIYA_REDIS_URL=redis_url)
    cli.json("train", recipe, "--data", "games", "--name", "loud")
    news = Consumer(Broker(redis_url, trained), run_stream("loud"), "test").messages(0)
    assert [n["checkpoint"] for n in news if "checkpoint" in n] == ["loud@10", "loud@20", "loud@30"]


def test_a_rank_that_dies_ends_the_run_with_its_name(trained, recipe):
    options = ["--gpus", 0, "--cpu-ranks", 2, "--set", "train.steps=100000"]
    process = Tabiya(trained.url).start(
        "train", recipe, "--data", "games", "--name", "cut", *options
    )
    others = wait_for(
        lambda: [i for i, line in processes_of(trained.url).items() if "cli rank" in line], "a rank"
    )
    os.kill(others[0], signal.SIGKILL)
    assert "The rank-1 ended with status -9" in process.communicate(timeout=60)[1]
    assert process.returncode == 1
