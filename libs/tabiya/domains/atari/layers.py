"""What Atari's convolutional networks share. N stacks of S frames; channels come last."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tabiya.learn.networks.transformer import Hidden, compute_dtype

CHANGE_SCALE = 1 / 24


class Convolution(nn.Linear, Hidden):
    """Over [N, rows, columns, channels]. Its weights are a matrix, for Muon."""

    def __init__(
        self, inputs: int, outputs: int, side: int, stride: int = 1, padding: int = 0
    ) -> None:
        super().__init__(side * side * inputs, outputs)
        self.side, self.stride, self.padding = side, stride, padding
        nn.init.kaiming_normal_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, cells: Tensor) -> Tensor:
        # Columns are folded into channels, because a stride along them slows the gradient.
        cells = cells.unflatten(2, (-1, self.stride)).flatten(3).permute(0, 3, 1, 2)
        kernel = self.weight.unflatten(1, (self.side, -1, cells.shape[1])).permute(0, 3, 1, 2)
        out = functional.conv2d(cells, kernel, self.bias, (self.stride, 1), self.padding)
        return out.permute(0, 2, 3, 1)


class RectifiedConvolution(Convolution):
    def forward(self, cells: Tensor) -> Tensor:
        return super().forward(cells).relu_()


class Projection(nn.Linear, Hidden):
    pass


def changes(frames: Tensor) -> Tensor:
    """uint8 [..., S, 84, 84] -> int8: the newest frame, then each change. Halved, to fit a byte."""
    halves = (frames >> 1).view(torch.int8)
    return torch.cat([halves[..., -1:, :, :] - 32, halves.diff(dim=-3)], -3)


def tiles(planes: Tensor, side: int, scale: float) -> Tensor:
    """Bytes [N, S, 84, 84] -> [N, 84 / side, 84 / side, S × side²]. The side is 1, 2 or 4."""
    count, depth, size = len(planes), planes.shape[1], planes.shape[2] // side
    # Moving four bytes at a time, as one integer, is three times as fast.
    words = planes.flatten().view({1: torch.int8, 2: torch.int16, 4: torch.int32}[side])
    rows = (
        words.view(count, depth, size, side, size).transpose(1, 2).reshape(count * size, -1, size)
    )
    cells = rows.mT.contiguous().view(planes.dtype).view(count, size, size, -1)
    return cells.to(compute_dtype(planes)).mul_(scale)
