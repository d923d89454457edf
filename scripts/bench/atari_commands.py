"""Atari's commands, whole, against the emulator alone and EnvPool."""

import gzip
from collections import deque
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

import ale_py
import numpy as np
from scripts.bench.commands import Turn, measure
from scripts.bench.inputs import Result, seconds, tabiya

from tabiya.core.processes import usable_cores
from tabiya.domains.atari.consoles import FRAME_SKIP, Consoles
from tabiya.domains.atari.games import load_emulator, minimal_actions

_GAMES = ("boxing", "seaquest")
_TIMED = ("boxing", "freeway")  # by a clock, so that no episode ends within 1,000 steps
_CONSOLES, _STEPS = 16, 300


def _emulate(game: str, steps: int) -> float:
    """Its seconds, with random actions and no screen."""
    emulator = load_emulator(game)
    actions = np.random.default_rng(0).choice(minimal_actions(game), steps).tolist()

    def play() -> None:
        for action in actions:
            for _ in range(FRAME_SKIP):
                emulator.act(action)
            if emulator.game_over():
                emulator.reset_game()

    return seconds(play)


def _emulator_alone(games: tuple[str, ...], steps: int) -> float:
    """Seconds for so many steps in all, with a process on each core."""
    cores = usable_cores()
    share = partial(_emulate, steps=steps // cores // len(games))
    with ProcessPoolExecutor(cores, get_context("spawn")) as pool:
        return sum(max(pool.map(share, [game] * cores)) for game in games)


def step(folder: Path) -> Result:
    """Frames from our consoles and from the peers' vectors, each on one thread, in turns."""
    envpool = import_module("envpool")  # of the bench extra

    everyone = np.arange(_CONSOLES)
    ours = Consoles("seaquest", _CONSOLES, np.random.default_rng(0))
    alike: Result = {"num_envs": _CONSOLES, "num_threads": 1, "stack_num": 1}
    pool = envpool.make_gymnasium("Seaquest-v5", **alike)
    vector = ale_py.AtariVectorEnv("seaquest", **alike)
    pool.reset()
    vector.reset()

    def our_step(actions: np.ndarray) -> None:
        for index in np.flatnonzero(ours.step(everyone, actions).over).tolist():
            ours.reset(index)
        ours.frames(everyone)

    steppers: dict[str, Callable] = {"ours": our_step, "envpool": pool.step, "ale_py": vector.step}
    spent = dict.fromkeys([*steppers, "emulator_alone"], 0.0)
    for actions in np.random.default_rng(0).integers(18, size=(5, _STEPS, _CONSOLES)):
        for name, stepper in steppers.items():
            spent[name] += seconds(partial(deque, map(stepper, actions), 0))
        spent["emulator_alone"] += _emulate("seaquest", actions.size)
    rates = {name: 5 * _STEPS * _CONSOLES / each for name, each in spent.items()}
    return rates | {"baseline": max(rates["envpool"], rates["ale_py"]), "unit": "steps/s"}


def _collecting(steps: int) -> list[str]:
    settings = [f"games={list(_GAMES)}", f"steps={steps // len(_GAMES)}", "expert_steps=0"]
    return ["collect", "atari-data", "--out=data", *(f"--set=collect.{each}" for each in settings)]


def collect(folder: Path, steps: int) -> Turn:
    """Through the queue. Ours also makes and stores the frames, and trains the specialists."""
    usage = measure(folder, *_collecting(steps))
    return Turn(usage.printed["steps"], usage, _emulator_alone(_GAMES, usage.printed["steps"]))


def evaluate(folder: Path, episodes: int) -> Turn:
    """`atari-small`'s network, hardly trained. Every episode lasts to the limit."""
    tabiya(folder, *_collecting(8000))
    tabiya(folder, "train", "atari-small", "--data=data", "--name=run", "--set=train.steps=2")
    options = [f"--games={','.join(_TIMED)}", "--episodes", episodes, "--max-episode-steps", 1000]
    usage = measure(folder, "evaluate", "run", *options)
    steps = 2 * len(_TIMED) * episodes * 1000  # a random player also plays
    return Turn(steps, usage, _emulator_alone(_TIMED, steps))


def import_replay(folder: Path, steps: int) -> Turn:
    """DQN Replay. The baseline only unpacks the frames."""
    consoles, first, played = Consoles("seaquest", 1, np.random.default_rng(0)), np.arange(1), []
    actions = np.random.default_rng(0).integers(18, size=997)
    for action in actions:
        played.append(consoles.frames(first)[0])
        consoles.step(first, action[None])
    episode = {  # after three rows of padding
        "observation": np.array(played),
        "action": actions.astype(np.int32),
        "reward": np.zeros(997, np.float32),
        "terminal": (np.arange(997) == 996).astype(np.uint8),
    }
    arrays = {"add_count": np.array(steps)} | {
        f"$store$_{name}": np.concatenate([np.zeros_like(part[:3]), part] * (steps // 1000))
        for name, part in episode.items()
    }
    (logs := folder / "Seaquest/1/replay_logs").mkdir(parents=True)
    for name, array in arrays.items():
        with gzip.open(logs / f"{name}_ckpt.0.gz", "wb", 6) as file:
            np.save(file, array)

    def unpack() -> None:
        with gzip.open(logs / "$store$_observation_ckpt.0.gz") as file:
            deque(iter(partial(file.read, 1 << 20), b""), 0)

    usage = measure(folder, "import", logs, "--out", "data")
    return Turn(usage.printed["steps"], usage, seconds(unpack))
