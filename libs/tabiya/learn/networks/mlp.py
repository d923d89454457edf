"""A plain network, for environments whose observations are numbers and not tokens."""

import math

from pydantic import Field
from torch import Tensor, nn

from tabiya.core.domain import Environment
from tabiya.core.settings import Settings
from tabiya.learn.networks.base import Encoder, Network


class MlpSettings(Settings):
    layers: int = Field(default=2, ge=1, le=64)
    width: int = Field(default=128, ge=1, le=16_384)


def _hidden_layers(settings: MlpSettings, environment: Environment) -> nn.Sequential:
    layers, width = nn.Sequential(), settings.width
    for inputs in [math.prod(environment.shape)] + [width] * (settings.layers - 1):
        layers.extend([nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU()])
    return layers


class Mlp(nn.Module):
    def __init__(self, settings: MlpSettings, outputs: int, environment: Environment) -> None:
        super().__init__()
        self.outputs, self.layers = outputs, _hidden_layers(settings, environment)
        self.layers.append(nn.Linear(settings.width, environment.actions * outputs))

    def forward(self, states: Tensor, actions: Tensor, legal: Tensor) -> Tensor:
        logits = self.layers(states.reshape(len(states), -1).float()).unflatten(
            1, (-1, self.outputs)
        )
        return logits.gather(1, actions[..., None].expand(-1, -1, self.outputs))


class MlpEncoder(Encoder):
    def __init__(self, settings: MlpSettings, _: int, environment: Environment) -> None:
        super().__init__(1, settings.width, environment.actions, environment)
        self.layers = _hidden_layers(settings, environment)

    def forward(self, stacks: Tensor) -> Tensor:
        return self.layers(stacks.flatten(1).float())


MLP = Network(MlpSettings, None, Mlp, build_encoder=MlpEncoder)
