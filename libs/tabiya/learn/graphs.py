"""Runs passes as CUDA graphs: a small model spends its time launching kernels."""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional

from tabiya.data.batches import Batch
from tabiya.learn.hardware import Hardware
from tabiya.learn.objectives.base import Objective, Prediction

_ACTIONS_STEP = 32
Metrics = dict[str, Tensor]


def can_replay(objective: Objective, hardware: Hardware) -> bool:
    """A network has fixed shapes if they follow from its input's, and it never waits for a GPU."""
    fixed = [getattr(network, "has_fixed_shapes", False) for network in objective.children()]
    return hardware.device.type == "cuda" and bool(fixed) and all(fixed)


# One for all: cuBLAS keeps a workspace for each stream that it has ever seen.
_capture_stream = cache(torch.cuda.Stream)


class _Graphs[Result]:
    """One for each shape of batch. They share memory, so a result lasts until the next call."""

    def __init__(self, function: Callable[[Batch], Result]) -> None:
        self._function, self._pool = function, torch.cuda.graph_pool_handle()
        self._stream = _capture_stream()
        self._graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Batch, Result]] = {}

    def __call__(self, batch: Batch) -> Result:
        if batch.actions.shape not in self._graphs:
            self._graphs[batch.actions.shape] = self._capture(batch)
        graph, inputs, result = self._graphs[batch.actions.shape]
        for held, part in zip(inputs, batch, strict=True):
            if held is not None:
                held.copy_(part)
        graph.replay()
        return result

    def _capture(self, inputs: Batch) -> tuple[torch.cuda.CUDAGraph, Batch, Result]:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._function(inputs)  # what libraries do on first use cannot be captured
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
            return graph, inputs, self._function(inputs)


class ReplayedPrediction:
    """Actions are padded to a few widths, since each capture holds up the callers."""

    def __init__(self, predict: Callable[[Batch], Prediction]) -> None:
        self._graphs = _Graphs(predict)

    def __call__(self, batch: Batch[Tensor]) -> Prediction:
        width = batch.actions.shape[1]
        actions, legal, returns = (
            functional.pad(part, (0, -width % _ACTIONS_STEP))
            for part in (batch.actions, batch.legal, batch.returns)
        )
        values, spread, edges, _ = self._graphs(Batch(batch.states, actions, legal, returns, None))
        return Prediction(values[:, :width], None if spread is None else spread[:, :width], edges)


class ReplayedBackward:
    """Adds `share` of a batch's gradient to the parameters', and gives its metrics."""

    def __init__(self, objective: Objective, hardware: Hardware) -> None:
        self._parameters = list(objective.parameters())
        self._graphs = _Graphs(partial(_gradients, objective, hardware))

    def __call__(self, batch: Batch[Tensor], share: float) -> Metrics:
        metrics, whole = self._graphs(batch)
        for weights, part in zip(self._parameters, torch._foreach_mul(whole, share), strict=True):
            weights.grad = part if weights.grad is None else weights.grad.add_(part)
        return metrics


def _gradients(
    objective: Objective, hardware: Hardware, batch: Batch
) -> tuple[Metrics, list[Tensor]]:
    with hardware.autocast():
        metrics = objective(batch)
    gradients = torch.autograd.grad(metrics["loss"], list(objective.parameters()))
    detached = {name: value.detach() for name, value in metrics.items()}
    return detached, [gradient.contiguous() for gradient in gradients]  # as fused AdamW needs
