"""Moves and turns the frames of windows, on the device that trains on them."""

import torch
from torch import Tensor

from tabiya.data.batches import Windows


def augmented(batch: Windows[Tensor]) -> Windows[Tensor]:
    """All of a window's frames are moved alike, with black behind them, and then turned.

    Each pixel is fetched from where it came from, so the shapes do not depend on the draws.
    """
    if batch.changes is None:
        return batch
    frames, side = batch.frames, batch.frames.shape[-1]  # they are square
    down, right, turns = batch.changes.T[..., None, None]
    row = torch.arange(side, device=frames.device)[:, None]
    column = row.T
    row, column = row.where(turns % 2 == 0, column), column.where(turns % 2 == 0, side - 1 - row)
    row = row.where(turns < 2, side - 1 - row) - down
    column = column.where(turns < 2, side - 1 - column) - right
    inside = (row.minimum(column) >= 0) & (row.maximum(column) < side)
    sources = ((row * side + column) * inside).flatten(1)[:, None].expand(-1, frames.shape[1], -1)
    moved = frames.flatten(2).gather(2, sources).view(frames.shape)
    return batch._replace(frames=moved * inside[:, None], changes=None)
