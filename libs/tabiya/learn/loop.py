"""The one training loop. It knows no broker, domain or method."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from tabiya.core.errors import UserError
from tabiya.data.batches import Samples, Windows, micro_batch, rank_share
from tabiya.data.feed import Feed
from tabiya.learn.augmentation import augmented
from tabiya.learn.graphs import Metrics, ReplayedBackward, can_replay
from tabiya.learn.hardware import Hardware, rank_and_world, sum_over_ranks
from tabiya.learn.networks.transformer import compile_blocks
from tabiya.learn.objectives.base import Objective
from tabiya.learn.optimisers import Optimiser
from tabiya.learn.settings import TrainSettings

LOG_EVERY = 25
_SAMPLES_TO_COMPILE = 2_000_000  # on a GPU; a shorter run would not win the time back
_CPU_WEIGHTS_BY_SAMPLES = 1_100_000_000  # 32 samples a pass for the chess paper's network
Log = dict[str, float]  # the step, and each metric's mean since the log before
Backward = Callable[[Any, float], Metrics]  # adds a share of a batch's gradient to the parameters'


class LoopAction(Enum):
    """What `fit` does at a step boundary, in addition to its scheduled checkpoints."""

    CONTINUE = auto()
    CHECKPOINT = auto()
    STOP = auto()  # checkpoint, then return


class FeedInterrupt(BaseException):
    """Raised inside a feed that is waiting for data, to make `fit` checkpoint and return."""


@dataclass
class Learner:
    """What training changes, and what it runs on."""

    objective: Objective
    optimiser: Optimiser
    settings: TrainSettings
    hardware: Hardware
    step: int = 0
    last_batch: Any = None  # the last micro-batch, on the device


def new_learner(objective: Objective, settings: TrainSettings, hardware: Hardware) -> Learner:
    objective.to(hardware.device)
    return Learner(objective, Optimiser(objective, settings, hardware.dtype), settings, hardware)


def fit(
    learner: Learner,
    feed: Feed,
    on_checkpoint: Callable[[list[Log]], None],
    on_log: Callable[[Log], None] = lambda log: None,
    poll_action: Callable[[], LoopAction] = lambda: LoopAction.CONTINUE,
) -> None:
    """Train up to `settings.steps`. `on_checkpoint` gets the logs since the previous checkpoint.

    `poll_action` is called after every step, and must return the same value on all ranks.
    """
    settings = learner.settings
    model: nn.Module = learner.objective
    if rank_and_world()[1] > 1:
        model = DistributedDataParallel(model)
        if learner.hardware.device.type == "cpu":
            model.register_comm_hook(None, _mean_in_rank_order)
    if learner.hardware.device.type == "cpu":  # so that a resumed run ends with the same bits
        torch._C._set_deterministic_algorithms(True)  # the public functions import the compiler
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    elif (settings.steps - learner.step) * settings.batch_size >= _SAMPLES_TO_COMPILE:
        compile_blocks(learner.objective)
    backward: Backward = partial(_backward, model, learner.hardware)
    if model is learner.objective and can_replay(learner.objective, learner.hardware):
        backward = ReplayedBackward(learner.objective, learner.hardware)
    logs: list[Log] = []
    meter = _Meter()

    def record_log() -> None:
        nonlocal meter
        if meter.states:
            logs.append(meter.log(learner.step) | feed.stats())
            meter = _Meter()
            on_log(logs[-1])

    def write_checkpoint() -> None:
        nonlocal logs
        record_log()
        if logs:  # otherwise no step has run since the previous checkpoint
            _check_weights(learner)
            on_checkpoint(logs)
            logs = []

    action = LoopAction.CONTINUE
    while learner.step < settings.steps and action is not LoopAction.STOP:
        asked = time.perf_counter()
        try:
            rows = feed.batch(learner.step, settings.batch_size)
        except FeedInterrupt:
            break
        meter.count(rows, waited_s=time.perf_counter() - asked)
        _accumulate_gradients(learner, model, backward, rows, meter)
        learner.optimiser.step(learner.step)
        learner.objective.after_step()
        learner.step += 1
        action = poll_action()
        if action is LoopAction.CHECKPOINT or learner.step % settings.checkpoint_every == 0:
            write_checkpoint()
        elif learner.step % LOG_EVERY == 0:
            record_log()
    write_checkpoint()


def _check_weights(learner: Learner) -> None:
    # The loss is from before the last update, and would show this only in the next step.
    if not torch.stack([p.isfinite().all() for p in learner.objective.parameters()]).all():
        raise build_divergence_error("A weight is not finite", learner.step)


def build_divergence_error(symptom: str, step: int) -> UserError:
    """Return the error that stops a run whose loss, weights or outputs are not finite."""
    return UserError(
        f"{symptom} at step {step}. Earlier checkpoints are whole. "
        "Train under a new name with a lower train.learning_rate or train.muon_rate."
    )


def _mean_in_rank_order(state: None, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """DDP's own order of sums changes after a process's first step, which a resume would show."""
    parts = [torch.empty_like(bucket.buffer()) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, bucket.buffer())
    mean: torch.futures.Future[Tensor] = torch.futures.Future()
    mean.set_result(sum(parts[1:], parts[0]) / len(parts))
    return mean


class _Meter:
    """Sums stay on the device until they are logged, so that a step does not wait for it."""

    def __init__(self) -> None:
        self.started = time.perf_counter()
        self.sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros(()))
        self.states = self.actions = 0
        self.waited_s = 0.0

    def count(self, rows: Samples, waited_s: float) -> None:
        self.states += len(rows.counts)
        self.actions += int(rows.counts.sum())
        self.waited_s += waited_s

    def log(self, step: int) -> Log:
        means = sum_over_ranks(torch.stack(list(self.sums.values()))) / self.states
        metrics = dict(zip(self.sums, means.tolist(), strict=True))
        if not math.isfinite(metrics["loss"]):
            raise build_divergence_error(f"The loss is {metrics['loss']}", step)
        seconds = time.perf_counter() - self.started
        counts = {"states": self.states, "actions": self.actions}
        return {"step": step, **metrics, **counts, "seconds": seconds, "waited_s": self.waited_s}


def _backward(model: nn.Module, hardware: Hardware, batch: Any, share: float) -> Metrics:
    with hardware.autocast():
        metrics = model(batch)
    (metrics["loss"] * share).backward()
    return metrics


def _most_in_a_pass(learner: Learner) -> int:
    """A large network's large pass only fills a CPU's memory, and waits for new pages."""
    most = learner.settings.micro_batch
    if learner.hardware.device.type != "cpu" or learner.objective.compares_samples:
        return most
    return max(1, min(most, _CPU_WEIGHTS_BY_SAMPLES // learner.optimiser.weight_count))


def _accumulate_gradients(
    learner: Learner, model: nn.Module, backward: Backward, rows: Samples, meter: _Meter
) -> None:
    rank, world = rank_and_world()
    share = rank_share(rows.counts, rank, world)
    parts = np.array_split(share, math.ceil(len(share) / _most_in_a_pass(learner)))
    for part in parts:
        waits = isinstance(model, DistributedDataParallel) and part is not parts[-1]
        with model.no_sync() if waits else nullcontext():  # type: ignore[operator]
            batch = learner.hardware.load(micro_batch(rows, part))
            batch = augmented(batch) if isinstance(batch, Windows) else batch
            # DDP averages over the ranks, whose shares may differ in size.
            metrics = backward(batch, world * len(part) / len(rows.counts))
        learner.last_batch = batch
        for name, value in metrics.items():
            meter.sums[name] = meter.sums[name] + value.detach() * len(part)
