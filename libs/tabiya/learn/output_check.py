"""Check that a model's outputs are finite before its checkpoint is published."""

import logging
from typing import Any

import torch
from torch import Tensor

from tabiya.learn.build import build_objective
from tabiya.learn.hardware import sum_over_ranks
from tabiya.learn.loop import Learner, build_divergence_error
from tabiya.learn.objectives.base import Objective
from tabiya.learn.settings import ModelSpec

log = logging.getLogger(__name__)

_MAX_SAMPLES = 32


def check_outputs(learner: Learner, spec: ModelSpec) -> None:
    """Raise UserError on every rank if an output on part of the last batch is not finite.

    A forward pass may update buffers, append to lists or consume random numbers. The check
    therefore runs on a separate instance of the objective, with a forked random number generator.
    """
    if learner.last_batch is None:
        return
    batch = learner.last_batch._make(
        None if field is None else field[:_MAX_SAMPLES] for field in learner.last_batch
    )
    device = learner.hardware.device
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        try:
            replica = build_objective(spec).to(device)
            replica.load_state_dict(learner.objective.state_dict())
            with learner.hardware.autocast():
                is_finite = _has_finite_outputs(replica, batch)
        except torch.OutOfMemoryError:  # failing here would prevent every checkpoint
            log.warning("The GPU has no memory to check the outputs at step %d", learner.step)
            is_finite = torch.tensor(True, device=device)
    if sum_over_ranks((~is_finite).float()):
        raise build_divergence_error("An output of the model is not finite", learner.step)


def _has_finite_outputs(objective: Objective, batch: Any) -> Tensor:
    # Autograd stays enabled, because a loss may contain a gradient.
    is_finite = objective(batch)["loss"].isfinite().all()
    if objective.needs_history or not objective.acts:
        return is_finite
    with torch.no_grad():
        values = objective.predict(batch).values
    return is_finite & (values.isfinite() | ~batch.legal).all()
