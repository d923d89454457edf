"""Recording Atari play, against stepping and rendering alone."""

from functools import partial
from pathlib import Path

import numpy as np
from scripts.bench.inputs import Result, seconds

from tabiya.actor.recorder import Recorder
from tabiya.core.store import open_store
from tabiya.data.datasets import DatasetWriter
from tabiya.data.recordings import EpisodeWriter
from tabiya.domains.atari.consoles import Consoles
from tabiya.domains.atari.frames import SIDE
from tabiya.domains.atari.games import ACTIONS

_GAMES = ("assault", "boxing", "breakout", "crazy_climber", "krull", "road_runner")
_CONSOLES, _STEPS = 4, 2000


def record(folder: Path) -> Result:
    """The worst game counts."""
    results = [_record(folder / game, game) for game in _GAMES]
    worst = min(results, key=lambda result: result["ours"] / result["baseline"])
    return worst | {"least_compression": min(result["least_compression"] for result in results)}


def _record(folder: Path, game: str) -> Result:
    """Both play the same actions, a step at a time in turns."""
    plain, recorded = (Consoles(game, _CONSOLES, np.random.default_rng(0)) for _ in range(2))
    writer = EpisodeWriter(DatasetWriter(open_store(str(folder)), "bench"))
    recorder = Recorder(recorded, game, "bench", _STEPS, writer.add)
    everyone, ours, baseline = np.arange(_CONSOLES), 0.0, 0.0

    def step_and_render(actions: np.ndarray) -> None:
        plain.frames(everyone)
        for index in np.flatnonzero(plain.step(everyone, actions).over).tolist():
            plain.reset(index)

    for actions in np.random.default_rng(1).integers(ACTIONS, size=(_STEPS, _CONSOLES)):
        baseline += seconds(partial(step_and_render, actions))
        ours += seconds(partial(recorder.step, actions))
    indexes = []
    ours += seconds(lambda: indexes.append(writer.finish()))
    raw = indexes[0]["steps"].to_numpy().sum() * SIDE**2
    stored = sum(file.stat().st_size for file in folder.rglob("*.parquet"))
    return {
        "ours": recorder.steps / ours,
        "baseline": recorder.steps / baseline,
        "unit": "steps/s",
        "game": game,
        "least_compression": float(raw / stored),
    }
