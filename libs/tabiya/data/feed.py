"""The training loop's batches."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal, NamedTuple, Protocol

import numpy as np
import safetensors.numpy

from tabiya.core.domain import Rows
from tabiya.core.errors import UserError
from tabiya.core.registry import find
from tabiya.data.batches import Samples, action_starts, concatenate, one_action_each, take
from tabiya.data.datasets import Dataset, Shard
from tabiya.data.sharing import Sharing

Sample = Literal["state", "action"]


class Feed(Protocol):
    def batch(self, step: int, size: int) -> Samples:
        """The whole batch for a step, counted from 0. Each rank takes its share of it."""

    def stats(self) -> dict[str, float]:
        """What it adds to the log."""


class _Window(NamedTuple):
    first: int  # its place in the endless sequence of epochs
    rows: Rows
    starts: np.ndarray
    order: np.ndarray


class DatasetFeed:
    """Batch n depends only on the seed and n.

    Each epoch shuffles the shards, then the rows within each window of shards. One window is in
    use while a thread decodes the next, if that begins within the run's `samples`. A window that
    is the whole dataset is decoded once.
    """

    def __init__(
        self,
        dataset: Dataset,
        seed: int,
        window_shards: int,
        sample: Sample = "state",
        sharing: Sharing | None = None,
        samples: int = 0,
    ) -> None:
        self.dataset, self.seed, self.window_shards = dataset, seed, window_shards
        self.sample, self._sharing, self._shards = sample, sharing, dataset.shards("train")
        if sample == "action":
            counts = (sharing or map)(lambda s: b"%d" % len(self._read(s).counts), self._shards)
            pairs = zip(self._shards, counts, strict=True)
            self._shards = [shard._replace(rows=int(count)) for shard, count in pairs]
        self.epoch_rows = sum(shard.rows for shard in self._shards)
        self._window: _Window | None = None
        self._samples, self._thread = samples, ThreadPoolExecutor(1, "feed")
        self._next: dict[int, Future[_Window]] = {}
        self._kept: dict[Shard, Rows] = {}
        if not self.epoch_rows:
            cure = 'Set sample = "state".' if self._shards else "Give it more."
            raise UserError(f'The dataset "{dataset.name}" has no {sample} to train on. {cure}')

    def batch(self, step: int, size: int) -> Rows:
        parts = []
        position, end = step * size, (step + 1) * size
        while position < end:
            window = self._window_at(position)
            indices = window.order[position - window.first : end - window.first]
            parts.append(take(window.rows, indices, window.starts))
            position += len(indices)
            del window  # so that it is freed before the next one loads
        return concatenate(parts)

    def stats(self) -> dict[str, float]:
        return {}

    def _read(self, shard: Shard) -> Rows:
        rows = find("domain", self.dataset.domain).decode_shard(self.dataset.read(shard))
        return one_action_each(rows) if self.sample == "action" else rows

    def _read_all(self, shards: Sequence[Shard]) -> Iterator[Rows]:
        def packed(shard: Shard) -> bytes:
            fields = self._read(shard)._asdict().items()
            return safetensors.numpy.save(
                {k: np.ascontiguousarray(v) for k, v in fields if v is not None}
            )

        if not self._sharing:
            return map(self._read, shards)
        return (Rows(**safetensors.numpy.load(data)) for data in self._sharing(packed, shards))

    def _window_at(self, position: int) -> _Window:
        if not self._window or not 0 <= position - self._window.first < len(self._window.order):
            self._window = None
            loading = self._next.get(position) or self._thread.submit(self._load, position)
            self._window = loading.result()
            end = self._window.first + len(self._window.order)
            self._next = {end: self._thread.submit(self._load, end)} if end < self._samples else {}
        return self._window

    def _load(self, position: int) -> _Window:
        epoch, offset = divmod(position, self.epoch_rows)
        shuffled = np.random.default_rng([self.seed, epoch]).permutation(len(self._shards))
        shards = [self._shards[index] for index in shuffled]
        ends = np.cumsum([shard.rows for shard in shards])
        number = int(np.searchsorted(ends, offset, side="right")) // self.window_shards
        low = number * self.window_shards
        chosen = shards[low : low + self.window_shards]
        if len(chosen) == len(shards):  # then every epoch would decode the same ones again
            self._kept = self._kept or dict(zip(shards, self._read_all(shards), strict=True))
        rows = concatenate(
            list(map(self._kept.__getitem__, chosen) if self._kept else self._read_all(chosen))
        )
        order = np.random.default_rng([self.seed, epoch, number + 1]).permutation(len(rows.counts))
        first = position - offset + int(ends[low]) - chosen[0].rows
        return _Window(first, rows, action_starts(rows), order)
