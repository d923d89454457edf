"""The online loop, with each service as its own process."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import Tabiya, finish, online_recipe, overrides, processes_of, wait_for

from tabiya.client import Client, ServerError
from tabiya.core.objects import Manifest, publish, put_file
from tabiya.core.runs import checkpoint_prefix, checkpoint_steps, open_checkpoint, step_of

GRID = np.array([[2, 0, 0, 3], *[[0] * 4] * 3], np.uint8)


def options(*assignments):
    return overrides(*online_recipe(*assignments))


def newest_step(store):
    return max(checkpoint_steps(store, "r"), default=0)


def children_of(process):
    ids = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return {int(id): Path(f"/proc/{id}/cmdline").read_text().replace("\0", " ") for id in ids}


@pytest.mark.parametrize(
    ("recipe", "steps", "victims"),
    [
        ("gridworld-demo", 1250, ["worker actor", "cli serve", "cli rank", "redis-server"]),
        ("gridworld-generative", 750, ["cli rank"]),  # whose counts must resume too
    ],
)
def test_the_run_finishes_though_services_are_killed_in_turn(cli, store, recipe, steps, victims):
    settings = options(f"train.steps={steps}", "evaluate.curve_points=5")
    process = cli.start("run", recipe, "--name", "r", "--workers", 2, *settings, "--json")
    try:
        for victim in victims:
            later = newest_step(store) + 200  # more than the stream and the actors can hold
            wait_for(lambda later=later: newest_step(store) >= later, f"progress before {victim}")
            os.kill(
                next(i for i, line in children_of(process).items() if victim in line),
                signal.SIGKILL,
            )
        assert newest_step(store) < steps - 100
        result = finish(process)
    finally:
        process.kill()
    metrics = result["metrics"]
    assert (result["model"], metrics["episodes"]) == (f"r@{steps}", 1000)
    assert metrics["mean_return"] >= 0.9  # a random player gets 0.32
    assert metrics["training"]["replay_ratio"] == pytest.approx(2, rel=0.05)
    assert checkpoint_steps(store, "r") == list(range(steps - 175, steps + 1, 25))
    assert len([name for name in store.children("runs/r/results") if "curve" in name]) == 6
    assert Path(result["report"]).read_text().count("<img") == 3
    assert not processes_of(store.url)
    assert cli.json("evaluate", "r", "--episodes", 200)["mean_return"] >= 0.9


def test_the_server_swaps_checkpoints_under_load_and_keeps_the_old_one_if_a_new_one_is_corrupt(
    store, redis_url
):
    cli = Tabiya(store.url, TABIYA_REDIS_URL=redis_url)
    train = ["train", "gridworld-demo", "--name", "r"]
    cli.json(*train, *options("train.steps=25"))
    with cli.start("serve", "r", "--port", 0, "--json") as server, ThreadPoolExecutor(3) as pool:
        try:
            client = Client(json.loads(server.stdout.readline())["address"])

            def ask_until_the_end():
                steps = [0]
                while steps[-1] < 300:
                    steps.append(step_of(client.act("r", GRID).model_version))
                return steps

            callers = [pool.submit(ask_until_the_end) for _ in range(3)]
            cli.json(*train, *options("train.steps=300"))
            for steps in (caller.result(timeout=60) for caller in callers):
                assert steps == sorted(steps)
                assert len(set(steps)) > 4

            before, prefix = client.act("r", GRID), checkpoint_prefix("r", 325)
            files = [put_file(store, prefix, b"no tensors", ".safetensors")]
            origin = open_checkpoint(store, "r").manifest.origin
            publish(
                store,
                prefix,
                Manifest(
                    kind="checkpoint", files=files, origin=origin, details={"step": 325, "logs": []}
                ),
            )
            with ThreadPoolExecutor(1) as reader:
                warning = reader.submit(next, (line for line in server.stderr if "Keeping" in line))
                wait_for(lambda: client.act("r", GRID) != before or warning.done(), "the warning")
            assert client.act("r", GRID) == before

            assert client.act("r", GRID.astype(float)) == before
            for wrong in (GRID.tobytes()[1:], GRID + 9, "8/8/8/8/8/8/8/8 w - -"):
                with pytest.raises(ServerError, match="open") as caught:
                    client.act("r", wrong)
                assert caught.value.code == "INVALID_ARGUMENT"
        finally:
            server.terminate()
