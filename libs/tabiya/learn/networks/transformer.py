"""The pre-norm transformer that every network is built on.

B sequences, T tokens, D width, H heads.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from tabiya.core.settings import Settings
from tabiya.learn.networks.linear import Linear

BIAS_GAIN = 8  # lets an attention bias grow within a short run, at the other weights' rate
Attend = Callable[[Tensor, Tensor, Tensor, Any], Tensor]


class TransformerSettings(Settings):
    layers: int = Field(default=3, ge=1, le=256)
    width: int = Field(default=96, ge=4, le=16_384)
    heads: int = Field(default=4, ge=1)
    widening: int = Field(default=4, ge=1, le=16)  # of the feed-forward layers

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """[B, H, T, D / H] each. Causal if there is no bias."""
    if query.is_cuda:
        mask = None if bias is None else bias.to(query.dtype)
        return functional.scaled_dot_product_attention(
            query, key, value, mask, is_causal=bias is None
        )
    # On a CPU, with sequences this short, the fused kernel is slower than these products.
    if bias is None:
        bias = torch.full((key.shape[2],) * 2, -torch.inf).triu(1)
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    return scores.add_(bias.to(scores.dtype)).softmax(-1) @ value


class Hidden(nn.Module):
    """Its matrices join hidden layers, and so Muon may train them."""


class Block(Hidden):
    def __init__(self, settings: TransformerSettings, head_width: int | None = None) -> None:
        super().__init__()
        width, inner = settings.width, settings.width * settings.widening
        self.heads, mixed = settings.heads, settings.heads * head_width if head_width else width
        self.query, self.key, self.value = (Linear(width, mixed, bias=False) for _ in range(3))
        self.merge = Linear(mixed, width, bias=False)
        self.widen = Linear(width, inner)
        self.narrow = Linear(inner, width, bias=False)
        for layer in (self.merge, self.narrow):
            nn.init.zeros_(layer.weight)  # each block starts as the identity

    def forward(self, hidden: Tensor, bias: Tensor | None, mix: Attend = attend) -> Tensor:
        normal = normalise(hidden)
        query, key, value = (
            project(normal).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        hidden = hidden + self.merge(mix(query, key, value, bias).transpose(1, 2).flatten(2))
        return hidden + self.narrow(self.widen(normalise(hidden), rectify=True))


class Transformer(nn.Module):
    def __init__(self, settings: TransformerSettings, head_width: int | None = None) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(settings, head_width) for _ in range(settings.layers))

    def forward(
        self, hidden: Tensor, biases: Tensor | None = None, mixers: Sequence[Attend] = ()
    ) -> Tensor:
        """[B, T, D] -> [B, T, D]. With biases [layers, 1, H, T, T] all tokens see each other."""
        hidden = hidden.to(compute_dtype(hidden))
        for index, block in enumerate(self.blocks):
            bias = None if biases is None else biases[index]
            hidden = block(hidden, bias, mixers[index] if mixers else attend)
        return normalise(hidden)


def compile_blocks(model: nn.Module) -> None:
    """Blocks share their compiled code, so this takes far less time than compiling the model.

    Narrow ones are left: the GPU already waits for Python to launch their kernels.
    """
    for block in model.modules():
        if isinstance(block, Block) and block.merge.in_features >= 128:
            block.compile()


class GridBias(nn.Module):
    """A learned attention bias for each layer, head and offset between two cells of a grid."""

    offsets: Tensor

    def __init__(self, settings: TransformerSettings, rows: int, columns: int) -> None:
        super().__init__()
        row, column = (
            torch.arange(rows * columns) // columns,
            torch.arange(rows * columns) % columns,
        )
        rise, run = row[:, None] - row + rows - 1, column[:, None] - column + columns - 1
        self.register_buffer("offsets", rise * (2 * columns - 1) + run, persistent=False)
        kinds = (2 * rows - 1) * (2 * columns - 1)
        self.table = nn.Parameter(torch.zeros(settings.layers, 1, settings.heads, kinds))

    def forward(self) -> Tensor:
        table = BIAS_GAIN * self.table
        return table.index_select(-1, self.offsets.flatten()).unflatten(-1, self.offsets.shape)


def zeros(inputs: int, outputs: int) -> nn.Linear:
    """A layer that starts with no say."""
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def normalise(hidden: Tensor) -> Tensor:
    """With no gain or shift: the layer that follows can learn those, and their gradient is slow."""
    return functional.layer_norm(hidden, hidden.shape[-1:])


def compute_dtype(beside: Tensor) -> torch.dtype:
    device = beside.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
