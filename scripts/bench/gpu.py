"""Checks CUDA against the CPU, and times training and acting on it."""

import json
import sys
from contextlib import suppress
from functools import partial
from statistics import median

import numpy as np
import torch
from scripts.bench.gpu_checks import check
from scripts.bench.gpu_inputs import RandomFeed, positions, random_objective
from scripts.bench.inputs import Result, seconds

from tabiya.core.domain import Rows
from tabiya.learn.flops import model_cost
from tabiya.learn.hardware import choose_hardware
from tabiya.learn.loop import Log, fit, new_learner
from tabiya.learn.policy import NetworkPolicy
from tabiya.runner.recipe import load_recipe

_PAPER_SIZE = ["model.layers=10", "model.width=512", "model.heads=8", "model.widening=4"]
_TRAINED = {
    "chess-mini": ("chess-mini", []),
    "chess-demo": ("chess-demo", []),
    "chess-squares-32m": ("chess-mini", _PAPER_SIZE),
    "chess-paper": (
        "chess-paper-discriminative",
        ["train.batch_size=1024", "train.micro_batch=1024"],
    ),
    "dt-200m": ("atari-paper-200m", ["train.batch_size=256", "train.micro_batch=256"]),
}
_LOGS = 4  # the first has the compiler's time


class _EnoughError(Exception):
    pass


def matrix_rate() -> float:
    """FLOPs a second in a large bf16 product: the ceiling."""
    matrix = torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda")

    def multiply() -> None:
        for _ in range(50):
            matrix @ matrix
        torch.cuda.synchronize()

    return 50 * 2 * 8192**3 / min(seconds(multiply) for _ in range(3))


def training(recipe: str, changes: list[str], ceiling: float) -> Result:
    """The first steps of a long run, through the one training loop."""
    settings = load_recipe(recipe, [*changes, "train.steps=1_000_000"]).run_settings()
    learner = new_learner(random_objective(settings), settings.train, choose_hardware())
    feed, logs = RandomFeed(settings), list[Log]()

    def on_log(log: Log) -> None:
        logs.append(log)
        if len(logs) == _LOGS:
            raise _EnoughError

    with suppress(_EnoughError):
        fit(learner, feed, logs.extend, on_log)
    batch, middle = feed.batch(0, 1), sorted(logs[1:], key=lambda log: log["seconds"])[1]  # median
    states = batch.states if isinstance(batch, Rows) else np.asarray(batch.frames[0, :1])
    actions = middle["actions"] / middle["states"] if isinstance(batch, Rows) else 1
    rate, flops = (
        middle["states"] / middle["seconds"],
        model_cost(settings.spec, states, actions)[1],
    )
    return {
        "samples_a_second": round(rate),
        "tflops": round(rate * flops / 1e12, 1),
        "of_matrix_rate": round(rate * flops / ceiling, 3),
        "first_steps_s": round(logs[0]["seconds"]),
    }


def acting() -> Result:
    """Positions a second, from FENs to chosen moves, by the size of the batch."""
    settings = load_recipe("chess-mini", []).run_settings()
    rates: Result = {}
    for name in ("graphs", "eager"):
        objective = random_objective(settings)
        objective.get_submodule("network").has_fixed_shapes = name == "graphs"  # type: ignore
        policy = NetworkPolicy(objective, settings.spec, choose_hardware(), "bench")
        for size in (1, 16, 256, 4096):
            act = partial(policy.act, positions()[-size:])
            rates[f"{name}_{size}"] = round(size / median(seconds(act) for _ in range(11)))
    return rates


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU, and a CUDA build of torch.")
    ceiling = matrix_rate()
    result: Result = {"gpu": torch.cuda.get_device_name(), "matrix_tflops": round(ceiling / 1e12)}
    for name, (recipe, changes) in _TRAINED.items():
        torch.compiler.reset()  # else a new size would be compiled as if sizes varied
        result[name] = training(recipe, changes, ceiling)
        print(name, result[name], file=sys.stderr, flush=True)
    torch.compiler.reset()
    result["acting"] = acting()
    print("acting", result["acting"], file=sys.stderr, flush=True)
    print(json.dumps(result | check()))


if __name__ == "__main__":
    main()
