"""`tabiya train` in fp32 on the papers' networks, against the machine's best matrix rate."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from scripts.bench.commands import measure
from scripts.bench.inputs import Result, seconds, tabiya
from torch.nn import functional

from tabiya.core.runs import open_checkpoint
from tabiya.core.store import open_store
from tabiya.domains.atari.frames import SHAPE
from tabiya.learn.flops import model_cost
from tabiya.runner.recipe import load_recipe

_STEPS, _BATCH, _SIDE = 8, 256, 2048


def matrix_rates() -> dict[str, float]:
    """GFLOP/s in a large fp32 product, in each library's best of ten tries."""
    matrix = torch.randn(_SIDE, _SIDE)
    blocked = matrix.to_mkldnn()
    products = {
        "onednn": partial(functional.linear, blocked, blocked),
        "torch": partial(torch.mm, matrix, matrix),
        "numpy": partial(np.matmul, matrix.numpy(), matrix.numpy()),
    }
    return {
        name: 2 * _SIDE**3 / 1e9 / min(seconds(product) for _ in range(10))
        for name, product in products.items()
    }


def _share(folder: Path, recipe: str, state: np.ndarray) -> Result:
    """Ours is the whole command: its start, the data, the optimiser and a checkpoint."""
    changes = [f"train.steps={_STEPS}", f"train.batch_size={_BATCH}", "train.precision=fp32"]
    flops = model_cost(load_recipe(recipe, changes).run_settings().spec, state[None], 1)[1]
    options = ["--data=data", "--name=run", "--gpus=0", *(f"--set={each}" for each in changes)]
    before = matrix_rates()
    usage = measure(folder, "train", recipe, *options)
    rates = {name: max(rate, before[name]) for name, rate in matrix_rates().items()}
    logs = open_checkpoint(open_store(str(folder)), "run").manifest.details["logs"]
    work, best = _STEPS * _BATCH * flops / 1e9, max(rates.values())
    return {
        "ours": work / usage.seconds,
        "baseline": best,
        "unit": "GFLOP/s",
        "ratio_in_the_loop": work / sum(log["seconds"] for log in logs) / best,
        "samples_a_second": _STEPS * _BATCH / usage.seconds,
        "peak_mb": round(usage.peak_mb),
    } | {name: round(rate) for name, rate in rates.items()}


def chess_paper(folder: Path) -> Result:
    tabiya(folder, "label", "--boards", 3000, "--out", "data")
    return _share(folder, "chess-paper-discriminative", np.zeros(67, np.uint8))


def dt_10m(folder: Path) -> Result:
    collect = ["collect.games=krull", "collect.steps=10_000", "collect.expert_steps=0"]
    tabiya(folder, "collect", "atari-data", "--out", "data", *(f"--set={c}" for c in collect))
    return _share(folder, "atari-paper-10m", np.zeros(SHAPE, np.uint8))
