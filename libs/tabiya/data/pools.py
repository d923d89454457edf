"""Episodes in memory, with their frames compressed, and the windows that are drawn from them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from tabiya.data.batches import Windows, rank_share
from tabiya.data.frames import read_frames

Returns = Literal["to-go", "scaled"]


class WindowSpec(NamedTuple):
    """What an objective asks of its samples."""

    steps: int = 1
    returns: Returns = "to-go"
    frames_before: int = 1
    from_a_step: bool = False  # its first step is a real one; else each step is in equally many


class Augmentation(NamedTuple):
    shift: int = 0
    rotate: bool = False


class Pool(NamedTuple):
    """The steps of its episodes are end to end."""

    shape: Sequence[int]
    dtype: str
    frames: list[list[bytes]]
    lengths: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    returns: np.ndarray
    discounts: np.ndarray

    def draw(
        self,
        spec: WindowSpec,
        size: int,
        rng: np.random.Generator,
        augmentation: Augmentation,
        among: int | None = None,
        rank_and_world: tuple[int, int] = (0, 1),
    ) -> Windows[np.ndarray]:
        """From the first `among` episodes. Only a rank's own share of the frames is decoded."""
        lengths, overhang = self.lengths[:among], 0 if spec.from_a_step else spec.steps - 1
        ends = np.cumsum(lengths + overhang)
        drawn = rng.integers(ends[-1], size=size)
        episodes = np.searchsorted(ends, drawn, side="right")
        last = drawn - (ends - lengths)[episodes] + spec.steps - 1
        steps, present = window_steps(last, lengths[episodes], spec.steps, spec.frames_before)
        moves = rng.integers(-augmentation.shift, augmentation.shift + 1, (size, 2))
        turns = rng.integers(4 if augmentation.rotate else 1, size=size)
        frames = np.zeros((*steps.shape, *self.shape), self.dtype)
        for n in rank_share(present.sum(1), *rank_and_world):
            first, end = steps[n, 0], steps[n, -1] + 1
            read = read_frames(self.frames[episodes[n]], self.shape, first, end, self.dtype)
            frames[n] = read[steps[n] - first]
        flat = (np.cumsum(lengths) - lengths)[episodes, None] + steps[:, spec.frames_before :]
        return Windows(
            frames,
            self.actions[flat].astype(np.int64),
            self.rewards[flat],
            self.returns[flat],
            present,
            self.discounts[flat],
            rng.random((*flat.shape, 2), np.float32),
            np.column_stack([moves, turns]) if any(augmentation) else None,
        )


def window_steps(
    last: np.ndarray, lengths: np.ndarray, size: int, frames_before: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """The steps of windows that end at `last`, after some for their frames; and which are real.

    A window of 3 that ends at step 1 gives [0, 0, 0, 1] and [False, True, True].
    """
    wanted = last[:, None] + np.arange(1 - size - frames_before, 1)
    steps = wanted.clip(0, lengths[:, None] - 1)
    return steps, (steps == wanted)[:, frames_before:]
