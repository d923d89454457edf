"""The convolutional networks of the paper's baselines. Each maps four frames to features."""

import math
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from tabiya.core.domain import Environment
from tabiya.core.settings import Settings
from tabiya.domains.atari.frames import SIDE
from tabiya.domains.atari.games import ACTIONS
from tabiya.domains.atari.layers import (
    CHANGE_SCALE,
    Convolution,
    Projection,
    RectifiedConvolution,
    changes,
    tiles,
)
from tabiya.learn.networks.base import Encoder, Network

STACK = 4
Widths = Annotated[list[Annotated[int, Field(ge=1, le=4096)]], Field(min_length=1, max_length=32)]


class StackSettings(Settings):
    dense: Widths = Field(default_factory=lambda: [512])  # the layers after the convolutions
    # The frames as they are; or the newest and the changes, in which what moves stands out.
    inputs: Literal["frames", "changes"] = "changes"


class ImpalaSettings(StackSettings):
    channels: Widths = Field(default_factory=lambda: [64, 128, 128])  # of each block
    tile: Literal[1, 2, 4] = 1  # so many pixels squared make one cell; 4 costs a sixth as much


class _StackEncoder(Encoder):
    def __init__(
        self,
        settings: StackSettings,
        environment: Environment | None,
        tile: int,
        convolutions: list[nn.Module],
        features: int,
    ) -> None:
        super().__init__(STACK, settings.dense[-1], ACTIONS, environment)
        self.inputs, self.tile = settings.inputs, tile
        self.layers = nn.Sequential(*convolutions, nn.Flatten())
        for inputs, outputs in pairwise([features, *settings.dense]):
            self.layers.extend([Projection(inputs, outputs), nn.ReLU()])

    def forward(self, stacks: Tensor) -> Tensor:
        if self.inputs == "changes":
            return self.layers(tiles(changes(stacks), self.tile, CHANGE_SCALE))
        return self.layers(tiles(stacks, self.tile, 1 / 255))


def _nature(settings: StackSettings, _: int, environment: Environment | None) -> Encoder:
    layers: list[nn.Module] = [
        RectifiedConvolution(STACK * 16, 32, 2),  # over 4 × 4 tiles, this is 8 × 8 at stride 4
        RectifiedConvolution(32, 64, 4, 2),
        RectifiedConvolution(64, 64, 3),
    ]
    return _StackEncoder(settings, environment, 4, layers, 7 * 7 * 64)


class _ImpalaBlock(nn.Module):
    """A convolution, a pooling that halves the side, and two residual pairs."""

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.entry = Convolution(inputs, channels, 3, padding=1)
        nn.init.kaiming_normal_(self.entry.weight, nonlinearity="linear")
        self.pairs = nn.ModuleList()
        for _ in range(2):
            last = Convolution(channels, channels, 3, padding=1)
            nn.init.zeros_(last.weight)  # as the identity, so that ten blocks train as one does
            first = RectifiedConvolution(channels, channels, 3, padding=1)
            self.pairs.append(nn.Sequential(nn.ReLU(), first, last))

    def forward(self, cells: Tensor) -> Tensor:
        cells = functional.max_pool2d(self.entry(cells).permute(0, 3, 1, 2), 3, 2, 1)
        cells = cells.permute(0, 2, 3, 1)
        for pair in self.pairs:
            cells = cells + pair(cells)
        return cells


def _impala(settings: ImpalaSettings, _: int, environment: Environment | None) -> Encoder:
    channels = [STACK * settings.tile**2, *settings.channels]
    layers = [*(_ImpalaBlock(*pair) for pair in pairwise(channels)), nn.ReLU()]
    side = math.ceil(SIDE / settings.tile / 2 ** len(settings.channels))
    return _StackEncoder(settings, environment, settings.tile, layers, side**2 * channels[-1])


NATURE = Network(StackSettings, ("atari",), None, build_encoder=_nature, stack=STACK)
IMPALA = Network(ImpalaSettings, ("atari",), None, build_encoder=_impala, stack=STACK)
