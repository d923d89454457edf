"""The online loop through Redis and gRPC, against the same work in one process."""

import os
from pathlib import Path
from unittest.mock import patch

from scripts.bench.inputs import Result, tabiya

from tabiya.core.processes import usable_cores
from tabiya.core.runs import open_checkpoint, open_run
from tabiya.core.store import open_store

_STEPS = 1000


def online_loop(folder: Path) -> Result:
    """On the level where training costs most, and the one where acting does. The worse counts."""
    store = open_store(str(folder))

    def frames_a_second(command: str, name: str, level: str, *more: str) -> float:
        settings = [f"environment.level={level}", f"train.steps={_STEPS}", *more]
        options = [
            f"--set={each}" for each in [*settings, f"online.epsilon_steps={_STEPS * 2 // 5}"]
        ]
        tabiya(folder, command, "gridworld-demo", "--name", name, *options)
        last = open_checkpoint(store, name).manifest
        # From the trainer's start to its last checkpoint.
        return last.details["logs"][-1]["frames"] / (last.created - open_run(store, name).created)

    def in_one_process(level: str, threads: int) -> float:
        """It is spared the checkpoints and the evaluations, which only the services need."""
        spared = [f"train.checkpoint_every={_STEPS}", f"online.max_policy_lag={_STEPS}"]
        with patch.dict(os.environ, OMP_NUM_THREADS=str(threads)):
            return frames_a_second("train", f"{level}-{threads}", level, *spared)

    rates = {}
    for level in ("detour", "cue"):
        baseline = max(in_one_process(level, threads) for threads in {1, usable_cores()})
        rates[level] = frames_a_second("run", level, level), baseline
    ours, baseline = min(rates.values(), key=lambda pair: pair[0] / pair[1])
    each = {level: list(map(round, pair)) for level, pair in rates.items()}
    return {"ours": ours, "baseline": baseline, "unit": "frames/s", **each}
