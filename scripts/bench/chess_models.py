"""The default chess networks against the paper's, at the same width, depth and precision."""

from functools import partial
from pathlib import Path
from statistics import median

from scripts.bench.inputs import Result, seconds, tabiya

from tabiya.core.policy import Observation
from tabiya.core.store import open_store
from tabiya.data.datasets import Dataset, open_dataset
from tabiya.data.feed import DatasetFeed
from tabiya.learn.build import build_objective
from tabiya.learn.hardware import choose_hardware
from tabiya.learn.loop import Log, fit, new_learner
from tabiya.learn.policy import NetworkPolicy
from tabiya.runner.recipe import load_recipe

_SAME_WIDENING = "model.widening=2"  # the paper's is 4


def _dataset(folder: Path) -> Dataset:
    tabiya(folder, "label", "--boards", 6000, "--seed", 7, "--out", "bench")
    return open_dataset(open_store(str(folder)), "bench")


def _result(unit: str, ours: float, baseline: float, narrower_baseline: float) -> Result:
    return {
        "ours": ours,
        "baseline": baseline,
        "unit": unit,
        "precision": str(choose_hardware().dtype),
        "ratio_at_the_same_widening": ours / narrower_baseline,
    }


def train(folder: Path) -> Result:
    dataset = _dataset(folder)

    def moves_a_second(recipe: str, *assignments: str) -> float:
        settings = load_recipe(recipe, ["train.steps=125", *assignments]).run_settings()
        learner = new_learner(build_objective(settings.spec), settings.train, choose_hardware())
        logs: list[Log] = []
        fit(learner, DatasetFeed(dataset, 0, settings.train.window_shards), logs.extend)
        return median(log["actions"] / log["seconds"] for log in logs[1:])  # after a warm-up

    sizes = [(8, 2), (8, 4), (8, 8)]
    tunings = [[f"train.batch_size={a}", f"train.micro_batch={b}"] for a, b in sizes]
    best, tuning = max((moves_a_second("chess-baseline", *each), each) for each in tunings)
    narrower = moves_a_second("chess-baseline", *tuning, _SAME_WIDENING)
    return _result("labelled moves/s", moves_a_second("chess-demo"), best, narrower)


def _positions(folder: Path, count: int) -> list[Observation]:
    fens = next(_dataset(folder).tables("train"))["fen"].to_pylist()
    return [Observation(fen) for fen in fens[:: len(fens) // count][:count]]


def _policy(recipe: str, *assignments: str) -> NetworkPolicy:
    spec = load_recipe(recipe, assignments).run_settings().spec
    return NetworkPolicy(build_objective(spec), spec, choose_hardware(), recipe)


def _rates(policies: list[NetworkPolicy], positions: list[Observation], rounds: int) -> list[float]:
    """From FENs to chosen moves. In turns, so that a slow spell falls on all alike."""
    times = [
        [seconds(partial(each.act, positions)) for each in policies] for _ in range(1 + rounds)
    ]
    return [len(positions) / median(own[1:]) for own in zip(*times, strict=True)]  # 1 to warm up


def play(folder: Path) -> Result:
    baselines = _policy("chess-baseline"), _policy("chess-baseline", _SAME_WIDENING)
    rates = _rates([_policy("chess-demo"), *baselines], _positions(folder, 1024), 7)
    return _result("positions/s", *rates)


def generative_play(folder: Path) -> Result:
    positions = _positions(folder, 256)

    def paper(*assignments: str) -> NetworkPolicy:
        """At its best number of moves a pass."""
        tunings = [
            _policy("chess-generative", "model.name=chess-paper", *assignments) for _ in range(4)
        ]
        for power, policy in enumerate(tunings, 1):
            policy.objective.get_submodule("network").pairs_a_pass = 2**power
        rates = _rates(tunings, positions[::32], 1)
        return tunings[rates.index(max(rates))]

    rates = _rates([_policy("chess-generative"), paper(), paper(_SAME_WIDENING)], positions, 3)
    return _result("positions/s", *rates)
