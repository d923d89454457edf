"""What a network is given: rows padded to rectangles, or windows of episodes."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from tabiya.core.domain import Rows


class Batch[Array](NamedTuple):
    """B states, each with up to M actions. `Array` is numpy's or torch's."""

    states: Array  # [B, ...]
    actions: Array  # [B, M]
    legal: Array  # [B, M] False in the padding
    returns: Array  # [B, M]
    best: Array | None  # [B, M], if an oracle has labelled every action


class Windows[Array](NamedTuple):
    """B stretches of T steps, each from one episode."""

    frames: Array  # [B, before + T, ...] with some before; or the episode's first again
    actions: Array  # [B, T]
    rewards: Array  # [B, T] clipped, if they are recorded or Atari's
    returns: Array  # [B, T]
    present: Array  # [B, T] False before the episode's start and after its end
    discounts: Array  # [B, T] of the next step's value; 0 if nothing follows, but not at a time-out
    draws: Array  # [B, T, 2] uniform, for an objective that chooses at random
    changes: Array | None = None  # [B, 3] still to make to the frames: down, right, quarter turns

    @property
    def counts(self) -> Any:
        """The actions in each."""
        return cast(Any, self.present).sum(1)


Samples = Rows | Windows[np.ndarray]


def rank_share(counts: np.ndarray, rank: int, world: int) -> np.ndarray:
    """A rank's samples. Sorted by their number of actions, micro-batches need little padding."""
    return np.argsort(counts, kind="stable")[rank::world]


def micro_batch(samples: Samples, indices: np.ndarray) -> Batch[np.ndarray] | Windows[np.ndarray]:
    if isinstance(samples, Rows):
        return pad(take(samples, indices))
    return Windows._make(None if part is None else part[indices] for part in samples)


def pad(rows: Rows) -> Batch[np.ndarray]:
    # Few distinct shapes, because the matrix kernels are compiled for each one.
    widest = int(rows.counts.max())
    legal = np.arange(widest if widest <= 8 else -(-widest // 8) * 8) < rows.counts[:, None]

    def spread(values: np.ndarray | None, kind: type) -> np.ndarray:
        padded: np.ndarray = np.zeros(legal.shape, kind)
        if values is not None:
            padded[legal] = values
        return padded

    actions, returns = spread(rows.actions, np.int64), spread(rows.returns, np.float32)
    best = None if rows.best is None else spread(rows.best, np.bool_)
    return Batch(rows.states, actions, legal, returns, best)


def concatenate(parts: Sequence[Rows]) -> Rows:
    return Rows._make(
        None if field[0] is None else np.concatenate(field) for field in zip(*parts, strict=True)
    )


def take(rows: Rows, indices: np.ndarray, starts: np.ndarray | None = None) -> Rows:
    """The chosen states with their actions. Pass `action_starts(rows)` to save its cost."""
    starts = action_starts(rows) if starts is None else starts
    counts = rows.counts[indices]
    flat = np.repeat(starts[indices] - (np.cumsum(counts) - counts), counts)
    flat += np.arange(len(flat))
    by_action = (None if field is None else field[flat] for field in rows[2:])
    return Rows._make([rows.states[indices], counts, *by_action])


def one_action_each(rows: Rows) -> Rows:
    """A row for each action. Alone, none is known to be the best."""
    counts = np.ones(len(rows.actions), np.int8)
    return Rows(rows.states.repeat(rows.counts, 0), counts, rows.actions, rows.returns)


def action_starts(rows: Rows) -> np.ndarray:
    """Counts of [2, 3, 1] give [0, 2, 5]."""
    return np.cumsum(rows.counts) - rows.counts
