"""Counts a model's parameters, and the arithmetic of training it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch._subclasses import fake_tensor
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

from tabiya.core.domain import Rows
from tabiya.core.errors import UserError
from tabiya.data.batches import Windows, pad
from tabiya.learn.build import build_objective, window_of
from tabiya.learn.hardware import choose_hardware
from tabiya.learn.objectives.base import Objective
from tabiya.learn.settings import ModelSpec

_PASSES = 3  # the backward pass costs twice the forward
MAX_ALLOCATED_PARAMETERS = 100_000_000


def count_parameters(spec: ModelSpec) -> int:
    with torch.device("meta"):
        return _trained(build_objective(spec))


def _trained(objective: torch.nn.Module) -> int:
    return sum(each.numel() for each in objective.parameters() if each.requires_grad)


def model_cost(spec: ModelSpec, states: np.ndarray, actions: float) -> tuple[int, float]:
    """Parameters, and the FLOPs in matrix products for one state with so many actions.

    If the objective learns from windows, they are for one window. No weights are allocated, unless
    a plug-in's control flow depends on their values.
    """
    # A fake tensor is on the meta device but selects the CPU's kernels, so the count is the same as
    # with real weights. The inputs stay real, since masks and indices are computed from them.
    try:
        with _silence_fake_tensor_log(), _BooleanShiftMode():
            with fake_tensor.FakeTensorMode(allow_non_fake_inputs=True):
                objective = build_objective(spec)
            return _trained(objective), _count_flops(objective, spec, states, actions)
    except (RuntimeError, AssertionError) as error:
        if (parameter_count := count_parameters(spec)) > MAX_ALLOCATED_PARAMETERS:
            raise UserError(
                f'model.name="{spec.model["name"]}" cannot run without its weights '
                f"({type(error).__name__}), and has {parameter_count:,} parameters. --dry-run "
                f"allocates at most {MAX_ALLOCATED_PARAMETERS:,}. Estimate a smaller model."
            ) from error
    objective = build_objective(spec)
    return _trained(objective), _count_flops(objective, spec, states, actions)


class _BooleanShiftMode(TorchFunctionMode):
    """Promote a boolean operand of `<<`, as the CPU's kernel does and the meta kernel does not."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.Tensor.__lshift__ and args[0].dtype == torch.bool:
            args = (args[0].to(torch.result_type(*args)), *args[1:])
        return function(*args, **kwargs or {})


@contextmanager
def _silence_fake_tensor_log() -> Iterator[None]:
    """Suppress the traceback that torch logs before it raises for an unsupported operation."""
    logger = logging.getLogger(fake_tensor.__name__)
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def _count_flops(
    objective: Objective, spec: ModelSpec, states: np.ndarray, actions: float
) -> float:
    """Return the FLOPs of one training sample, as `model_cost` defines them."""
    hardware = choose_hardware(use_gpu=False)
    if window := window_of(spec):
        frames = states[None, [0] * (window.frames_before + window.steps)]
        blank = np.zeros((1, window.steps), int)
        draws = np.zeros((*blank.shape, 2))
        batch = hardware.load(
            Windows(frames, blank, blank, blank, blank == 0, blank * np.float32(0), draws)
        )
        with FlopCounterMode(display=False) as counter:  # a target network has no backward pass
            objective(batch)["loss"].backward()
        return counter.get_total_flops()

    def flops(count: int) -> int:
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            objective.predict(hardware.load(pad(Rows(states, np.array([count]), np.arange(count)))))
        return counter.get_total_flops()

    one = flops(1)
    each_more = flops(2) - one if actions > 1 else 0
    return _PASSES * (one + (actions - 1) * each_more)
