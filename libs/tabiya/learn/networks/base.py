"""What a recipe's `model.name` stands for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from tabiya.core.domain import Environment
from tabiya.core.settings import Settings

# Given its settings, a number of outputs K, and the model's Environment or None. The module maps
# (states [B, ...], actions [B, M], legal [B, M]) to [B, M, K].
Build = Callable[[Any, int, Any], nn.Module]


class Encoder(nn.Module):
    """Maps the latest S states, oldest first, to features: [N, S, ...] -> [N, width]."""

    useful: Tensor  # [actions] those that may be chosen

    def __init__(
        self, stack: int, width: int, actions: int, environment: Environment | None
    ) -> None:
        super().__init__()
        self.stack, self.width, self.actions = stack, width, actions
        useful = (environment and environment.useful_actions) or range(actions)
        flags = torch.tensor([action in useful for action in range(actions)])
        self.register_buffer("useful", flags, persistent=False)


@dataclass(frozen=True)
class Network:
    Settings: type[Settings]
    domains: tuple[str, ...] | None  # None for any domain that has an environment
    build: Build | None  # gives logits
    build_state_model: Build | None = None  # gives log p(state | action, return bucket)
    # Maps states to log p(state), [B]. Its weights start the state model, under the same names.
    build_plain_state_model: Build | None = None
    complete: Callable[[Any], Any] = lambda settings: settings  # adds what must be looked up
    build_sequence_model: Build | None = None  # a DecisionNetwork with K return buckets
    build_encoder: Build | None = None  # an Encoder; K means nothing to it
    stack: int = 1  # the states that its Encoder takes
