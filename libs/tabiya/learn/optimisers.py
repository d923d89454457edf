"""AdamW, with Muon for hidden matrices; or LAMB. And a schedule counted in steps.

None is a torch.optim.Optimizer, whose first use imports the compiler: a third of a trainer's start.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from tabiya.learn.networks.transformer import Hidden
from tabiya.learn.settings import TrainSettings


def rate_factor(step: int, settings: TrainSettings) -> float:
    """Rises over the warm-up, holds at 1, and falls in a line over the last `decay` of the run."""
    rising = (step + 1) / max(settings.warmup_steps, 1)
    falling = (settings.steps - step) / max(settings.decay * settings.steps, 1)
    return min(rising, 1, falling)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Brings the singular values of [N, rows, columns] near 1, by Keller Jordan's iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices


class _Method:
    def __init__(self, parameters: list[nn.Parameter], rate: float, decay: float) -> None:
        self.parameters: list[Any] = parameters
        self.rate, self.decay = rate, decay
        self.state: dict[int, dict[str, Tensor]] = defaultdict(dict)  # by the parameter's place

    def step(self, rate: float) -> None:
        raise NotImplementedError


class AdamW(_Method):
    def step(self, rate: float) -> None:
        used = {n: weights for n, weights in enumerate(self.parameters) if weights.grad is not None}
        for place, weights in used.items():
            if not (state := self.state[place]):
                state.update(exp_avg=torch.zeros_like(weights), step=weights.new_zeros(()))
                state.update(exp_avg_sq=torch.zeros_like(weights))
        means, squares, steps = (
            [self.state[place][key] for place in used] for key in ("exp_avg", "exp_avg_sq", "step")
        )
        gradients = [weights.grad for weights in used.values()]
        adamw(
            *(list(used.values()), gradients, means, squares, [], steps),
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.98,
            lr=rate,
            weight_decay=self.decay,
            eps=1e-8,
            maximize=False,
        )


class Muon(_Method):
    """Unlike torch's, it batches matrices of one shape, and does not force bf16 on any CPU."""

    def __init__(self, matrices: list[nn.Parameter], rate: float, decay: float, dtype: Any) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        self._groups: list[list[Any]] = list(by_shape.values())
        super().__init__([matrix for group in self._groups for matrix in group], rate, decay)
        self.dtype = dtype

    def step(self, rate: float) -> None:
        place = 0
        for matrices in self._groups:
            gradients = torch.stack([matrix.grad for matrix in matrices])
            if not (state := self.state[place]):
                state["momentum"] = torch.zeros_like(gradients)
            momentum = state["momentum"].lerp_(gradients, 0.05)
            updates = orthogonalise(gradients.lerp_(momentum, 0.95).to(self.dtype))
            scale = max(1, updates.shape[1] / updates.shape[2]) ** 0.5
            torch._foreach_mul_(matrices, 1 - rate * self.decay)
            torch._foreach_add_(
                matrices, updates.to(momentum).contiguous().unbind(), alpha=-rate * scale
            )
            place += len(matrices)


class Lamb(_Method):
    """Adam's update, scaled to the size of each matrix (You et al. 2020).

    Vectors are not scaled: a bias that starts at zero could hardly grow.
    """

    def step(self, rate: float) -> None:
        for place, weights in enumerate(self.parameters):
            if not (state := self.state[place]):
                state.update(moments=weights.new_zeros(2, *weights.shape), step=torch.zeros(()))
            state["step"] = state["step"].cpu() + 1  # on a GPU, reading it would wait
            step, (mean, square) = int(state["step"]), state["moments"]
            mean.lerp_(weights.grad, 0.1)
            square.lerp_(weights.grad.square(), 0.001)
            update = mean / (1 - 0.9**step) / ((square / (1 - 0.999**step)).sqrt() + 1e-6)
            update.add_(weights, alpha=self.decay)
            if weights.ndim > 1:
                size, stride = weights.norm(), update.norm()
                update *= torch.where(size * stride > 0, size / stride, 1)
            weights.add_(update, alpha=-rate)


class Optimiser:
    def __init__(self, module: nn.Module, settings: TrainSettings, dtype: torch.dtype) -> None:
        self.settings = settings
        self.parameters = [p for p in module.parameters() if p.requires_grad]
        self.weight_count = sum(weights.numel() for weights in self.parameters)
        blocks = [block for block in module.modules() if isinstance(block, Hidden)]
        matrices = [
            p for block in blocks for p in block.parameters() if p.ndim == 2 and p.requires_grad
        ]
        if settings.optimiser != "muon":
            matrices = []
        rest = [p for p in self.parameters if not any(p is matrix for matrix in matrices)]
        name, method = ("lamb", Lamb) if settings.optimiser == "lamb" else ("adamw", AdamW)
        self._parts: dict[str, _Method] = {}
        self._parts[name] = method(rest, settings.learning_rate, settings.weight_decay)
        if matrices:
            self._parts["muon"] = Muon(matrices, settings.muon_rate, settings.weight_decay, dtype)

    @torch.no_grad()
    def step(self, step: int) -> None:
        nn.utils.clip_grad_norm_(self.parameters, self.settings.clip_norm, foreach=True)
        for part in self._parts.values():
            part.step(part.rate * rate_factor(step, self.settings))
        for weights in self.parameters:
            weights.grad = None

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{name}.{place}.{key}": tensor
            for name, part in self._parts.items()
            for place, state in part.state.items()
            for key, tensor in state.items()
        }

    def load(self, tensors: dict[str, Tensor]) -> None:
        for path, tensor in tensors.items():
            name, place, key = path.split(".")
            self._parts[name].state[int(place)][key] = tensor.to(
                self.parameters[0].device, copy=True
            )
