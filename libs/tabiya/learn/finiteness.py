"""Detects models whose training diverged."""

import numpy as np
from torch import nn

from tabiya.core.errors import UserError


class NonFiniteModelError(UserError):
    """The outputs of the model `version` contain NaN or infinity."""

    def __init__(self, version: str) -> None:
        super().__init__(version)

    def __str__(self) -> str:
        return (
            f"The model {self.args[0]} outputs NaN or infinity: its training diverged, or an "
            "observation is far out of range. Use an earlier checkpoint, or train again with a "
            "lower train.learning_rate."
        )


def validate_outputs(version: str, *outputs: np.ndarray | None) -> None:
    """Raise `NonFiniteModelError` unless every element of `outputs` is finite."""
    for output in outputs:
        if output is not None and not np.isfinite(output).all():
            raise NonFiniteModelError(version)


def has_diverged(objective: nn.Module) -> bool:
    """Return whether a parameter is NaN, or so large that its square overflows float32."""
    return not all(
        parameter.detach().float().square().sum().isfinite() for parameter in objective.parameters()
    )
