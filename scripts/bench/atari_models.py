"""Acting with a decision transformer, against two full passes a step; and training's wait."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from scripts.bench import atari
from scripts.bench.inputs import Result, seconds, tabiya

from tabiya.core.episodes import SessionPlayer
from tabiya.core.runs import open_checkpoint
from tabiya.core.store import open_store
from tabiya.domains.atari.frames import SHAPE
from tabiya.learn.build import build_objective
from tabiya.learn.decision_policy import DecisionPolicy
from tabiya.learn.hardware import choose_hardware
from tabiya.learn.networks.decisions import Steps
from tabiya.runner.recipe import load_recipe

_ROUNDS = 5
_RELATIVE = ["model.positions=relative", "objective.window=13"]


def act(folder: Path) -> Result:
    """DT-10M counts, with its cache kept as the default model's is. The rest are ratios."""
    result = _act("atari-paper-10m", _RELATIVE, episodes=16, steps=4)
    others = {
        "ratio_absolute_positions": _act("atari-paper-10m", [], episodes=16, steps=2),
        "ratio_default_16": _act("atari-small", [], episodes=16, steps=50),
        "ratio_default_96": _act("atari-small", [], episodes=96, steps=20),
        "ratio_default_96_same_answer": _act("atari-small", [], episodes=96, steps=20, exact=True),
        "ratio_recording": (recording := atari.record(folder / "record")),
    }
    result |= {name: each["ours"] / each["baseline"] for name, each in others.items()}
    result["default_96"] = others["ratio_default_96"]["ours"]
    return result | {"least_compression": recording["least_compression"]} | _waiting(folder)


def _act(recipe: str, changes: list[str], episodes: int, steps: int, exact: bool = False) -> Result:
    """In turns, on the same weights. The baseline is spared sampling and keeping its window.

    Its passes are over the paper's four steps; or if `exact`, over all that the cache draws on.
    """
    spec, hardware = load_recipe(recipe, changes).run_settings().spec, choose_hardware()
    objective: Any = build_objective(spec)
    rng, network = np.random.default_rng(0), objective.network
    player = SessionPlayer(DecisionPolicy(objective, spec, hardware, "bench"), episodes, rng, {})
    size = network.history if exact else network.settings.context
    frames = rng.integers(256, size=(episodes, size + 1, *SHAPE), dtype=np.uint8)
    blank = torch.zeros(episodes, size, dtype=torch.long, device=hardware.device)

    def full() -> None:
        for _ in range(steps):
            with torch.inference_mode(), hardware.autocast():
                seen = torch.from_numpy(frames).to(hardware.device)
                window = Steps(seen, blank, blank, blank, blank == 0)
                aimed = network(window).returns.argmax(-1)
                network(window._replace(buckets=aimed)).actions[:, -1].cpu()

    def cached() -> None:
        for _ in range(steps):
            player.decide(np.arange(episodes), frames[:, -1], np.zeros(episodes))

    times = np.array([(seconds(cached), seconds(full)) for _ in range(1 + _ROUNDS)])
    ours, baseline = (episodes * steps / times[1:].mean(0)).tolist()
    return {"ours": ours, "baseline": baseline, "unit": "actions/s", "dtype": str(hardware.dtype)}


def _waiting(folder: Path) -> Result:
    """On Krull, whose frames are the slowest to decode."""
    collect = ["collect.games=krull", "collect.steps=20_000", "collect.expert_steps=0"]
    tabiya(folder, "collect", "atari-data", "--out", "data", *(f"--set={c}" for c in collect))
    tabiya(folder, "train", "atari-small", "--data=data", "--name=run", "--set=train.steps=300")
    logs = open_checkpoint(open_store(str(folder)), "run").manifest.details["logs"]
    waited, spent = (sum(log[key] for log in logs) for key in ("waited_s", "seconds"))
    return {"percent_waiting_for_data": 100 * waited / spent}
