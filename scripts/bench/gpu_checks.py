"""CUDA against the CPU in fp32: each network's gradient, and the values that are served."""

import copy
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scripts.bench.gpu_inputs import RandomFeed, positions, random_objective

from tabiya.core.episodes import SessionPlayer
from tabiya.domains.atari.frames import SHAPE
from tabiya.learn.decision_policy import DecisionPolicy
from tabiya.learn.hardware import Hardware, choose_hardware
from tabiya.learn.loop import fit, new_learner
from tabiya.learn.networks.transformer import compile_blocks
from tabiya.learn.policy import NetworkPolicy
from tabiya.runner.recipe import load_recipe

_SMALL = ["model.layers=2", "model.width=64", "model.heads=2"]
_RECIPES = {
    "chess-mini": [],
    "chess-generative": [],
    "chess-paper-bc": _SMALL,
    "chess-paper-discriminative": _SMALL,
    "chess-paper-generative": _SMALL,
    "atari-small": [],
    "atari-paper-10m": _SMALL,
}
_FEW_STEPS = ["train.steps=3", "train.batch_size=16", "train.micro_batch=8"]
# Convolutions use TF32 even in fp32. In bf16, rounding also moves some ReLUs across zero.
_MOST_ERROR = {"fp32": 0.01, "bf16": 0.2}


def check() -> dict[str, float]:
    """The largest relative error in each precision. Exits if one is too large."""
    errors = {name: _gradient_errors(name, changes) for name, changes in _RECIPES.items()}
    errors |= {"chess-mini, served": _served_errors(), "atari-small, served": _session_errors()}
    for name, each in errors.items():
        print(name, each, file=sys.stderr)
        if not all(each[precision] < most for precision, most in _MOST_ERROR.items()):
            sys.exit(f"CUDA and the CPU disagree on {name}.")
    return {f"error_{p}": max(each[p] for each in errors.values()) for p in _MOST_ERROR}


def _errors(result_on: Callable[[Hardware], np.ndarray]) -> dict[str, float]:
    truth = result_on(choose_hardware("fp32", use_gpu=False))
    results = {p: result_on(choose_hardware(p)) for p in ("fp32", "bf16")}
    return {p: float(np.linalg.norm(r - truth) / np.linalg.norm(truth)) for p, r in results.items()}


def _gradient_errors(recipe: str, changes: list[str]) -> dict[str, float]:
    settings = load_recipe(recipe, changes + _FEW_STEPS).run_settings()
    objective = random_objective(settings)

    def gradient(hardware: Hardware) -> np.ndarray:
        """As the loop gives it to the optimiser, in each of a few steps."""
        learner = new_learner(copy.deepcopy(objective), settings.train, hardware)
        parts = list[torch.Tensor]()

        def record(step: int) -> None:
            parts.extend(weights.grad.flatten() for weights in learner.optimiser.parameters)  # type: ignore
            learner.objective.zero_grad()

        learner.optimiser.step = record  # type: ignore[method-assign]
        if hardware.dtype == torch.bfloat16:
            compile_blocks(learner.objective)
        fit(learner, RandomFeed(settings), lambda logs: None)
        torch.use_deterministic_algorithms(False)  # which the loop turns on for a CPU
        return torch.cat(parts).cpu().numpy()

    return _errors(gradient)


def _served_errors() -> dict[str, float]:
    settings = load_recipe("chess-mini", []).run_settings()

    def values(hardware: Hardware) -> np.ndarray:
        policy = NetworkPolicy(random_objective(settings), settings.spec, hardware, "bench")
        # Sizes that share a graph, and that do not.
        batches = [positions()[size : 2 * size] for size in (1, 100, 7, 5, 70, 1)]
        flat = np.array([v for b in batches for d in policy.act(b) for v in d.values.values()])
        return flat - flat.mean()

    return _errors(values)


def _session_errors() -> dict[str, float]:
    settings = load_recipe("atari-small", ["objective.kappa=1000"]).run_settings()
    frames = np.random.default_rng(0).integers(256, size=(10, 4, *SHAPE), dtype=np.uint8)

    def chances(hardware: Hardware) -> np.ndarray:
        objective: Any = random_objective(settings)
        policy = DecisionPolicy(objective, settings.spec, hardware, "bench")
        player = SessionPlayer(policy, 4, np.random.default_rng(0), {})
        steps = [player.decide(np.arange(4), each, np.zeros(4)) for each in frames]
        return np.array([list(d.values.values()) for decisions in steps for d in decisions])

    return _errors(chances)
