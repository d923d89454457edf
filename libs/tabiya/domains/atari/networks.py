"""Atari's networks: a specialist's reads the console's RAM, and the generalists' read frames.

B windows, T steps, D width.
"""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from tabiya.domains.atari.consoles import RAM_BYTES
from tabiya.domains.atari.frames import SIDE
from tabiya.domains.atari.games import ACTIONS
from tabiya.domains.atari.layers import (
    CHANGE_SCALE,
    Projection,
    RectifiedConvolution,
    changes,
    tiles,
)
from tabiya.learn.networks.base import Network
from tabiya.learn.networks.decisions import ContextSettings, DecisionNetwork, Stem
from tabiya.learn.networks.transformer import normalise, zeros

_PATCH = 14
_CELLS, _CELL_WIDTH = 7 * 7, 32  # of the last convolution


class RamNetwork(nn.Module):
    """The RAM now and a step before, uint8 [B, 2, 128], to each action's value [B, A]."""

    moments: Tensor

    def __init__(self, actions: int, width: int) -> None:
        super().__init__()
        self.register_buffer("moments", torch.zeros(2, 2, RAM_BYTES))  # means, and mean squares
        self.observed = 0
        out = nn.Linear(width, actions)
        out.weight.data *= 0.01  # the best of random values would be taken for a real one
        nn.init.zeros_(out.bias)
        self.layers = nn.Sequential(
            *(nn.Linear(2 * RAM_BYTES, width), nn.LayerNorm(width), nn.ReLU()),
            *(nn.Linear(width, width), nn.LayerNorm(width), nn.ReLU()),
            out,
        )

    def observe(self, states: Tensor) -> None:
        """Over all play so far: a moving mean would follow the game's clock."""
        self.observed += 1
        values = _bytes_and_changes(states)
        seen = torch.stack([values.mean(0), values.square().mean(0)])
        self.moments.lerp_(seen, 1 / self.observed)

    def forward(self, states: Tensor) -> Tensor:
        mean, square = self.moments
        scaled = (_bytes_and_changes(states) - mean) * (square - mean**2 + 1).rsqrt()
        return self.layers(scaled.clamp(-5, 5).flatten(1))


def _bytes_and_changes(states: Tensor) -> Tensor:
    now, before = states.unbind(1)
    return torch.stack([now.float(), (now - before).view(torch.int8).float()], 1)  # bytes wrap


class PatchStem(Stem):
    """The paper's: a token for each of 6 × 6 patches."""

    tokens = (SIDE // _PATCH) ** 2

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(_PATCH**2, width)

    def forward(self, frames: Tensor) -> tuple[Tensor, None]:
        patches = frames[:, 1:].unfold(2, _PATCH, _PATCH).unfold(3, _PATCH, _PATCH)
        return self.project(patches.flatten(-2).flatten(2, 3) / 255), None


def _paper_network(settings: ContextSettings, buckets: int, _: Any) -> DecisionNetwork:
    network = DecisionNetwork(settings, buckets, PatchStem(settings.width), ACTIONS)
    for weights in network.parameters():
        if weights.ndim > 1:  # as in GPT-2. LAMB's steps are in proportion, so none may be zero
            nn.init.normal_(weights, std=0.02)
    return network


class ConvSettings(ContextSettings):
    channels: int = Field(default=32, ge=1, le=1024)  # of the first layer


class ConvStem(Stem):
    """DQN's three layers on the frame and its change, weighed by attention, as one token."""

    def __init__(self, settings: ConvSettings) -> None:
        super().__init__()
        channels = settings.channels
        self.layers = nn.Sequential(
            RectifiedConvolution(
                32, channels, 2
            ),  # over 4 × 4 tiles: far faster than 8 × 8 at stride 4
            RectifiedConvolution(channels, 2 * channels, 4, 2),
            RectifiedConvolution(2 * channels, _CELL_WIDTH, 3),
        )
        self.gaze = zeros(_CELL_WIDTH, 1)
        self.project = Projection(_CELLS * _CELL_WIDTH, settings.width)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        cells = self.layers(_tiles(frames)).flatten(1, 2)  # [B T, 49, 32]
        attention = self.gaze(cells)[..., 0].softmax(-1)
        weighed = cells * (_CELLS * attention[..., None])
        tokens = normalise(self.project(weighed.flatten(1))).unflatten(0, (len(frames), -1, 1))
        # A cell's say is its weight times its size: the weights alone mostly even out the sizes.
        say = weighed.detach().unflatten(0, (len(frames), -1))[:, -1].float().norm(dim=-1) + 1e-9
        return tokens, say / say.sum(1, keepdim=True)


def _tiles(frames: Tensor) -> Tensor:
    """[B, T + 1, 84, 84] -> [B T, 21, 21, 32]: each 4 × 4 tile's pixels, and their changes."""
    pairs = frames.unfold(1, 2, 1).movedim(-1, 2)
    return tiles(changes(pairs).flatten(0, 1), 4, CHANGE_SCALE)


def _conv_network(settings: ConvSettings, buckets: int, _: Any) -> DecisionNetwork:
    return DecisionNetwork(settings, buckets, ConvStem(settings), ACTIONS)


PATCHES = Network(ContextSettings, ("atari",), None, build_sequence_model=_paper_network)
CONV = Network(ConvSettings, ("atari",), None, build_sequence_model=_conv_network)
