"""The feed of recorded episodes: windows of a few steps, each from one episode."""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tabiya.core.domain import Rows
from tabiya.core.episodes import returns_to_go
from tabiya.data.batches import Windows
from tabiya.data.datasets import from_parquet
from tabiya.data.pools import Augmentation, Pool, WindowSpec
from tabiya.data.selection import Selection, rows_by_game, scores
from tabiya.data.sharing import Sharing

_NARROWING = 0.5  # of the run, in which the episodes narrow to the best


class FeedPlan(NamedTuple):
    """What training asks of them."""

    seed: int
    train_steps: int
    pool_shards: int
    discount: float = 1
    top_share: float = 1
    shift: int = 0
    rotate: bool = False
    rank: int = 0  # only its share of the frames is decoded
    world: int = 1
    sharing: Sharing | None = None


class _Held(NamedTuple):
    period: int
    pool: Pool  # the best of each game first
    ahead_of: np.ndarray


def _steps_ahead(index: pa.Table) -> np.ndarray:
    """For each episode, the share of its game's steps that come first, if the best go first."""
    lengths, shares = index["steps"].to_numpy(), np.zeros(len(index))
    for rows in rows_by_game(index).values():
        order = rows[np.argsort(-scores(index.take(rows))[0], kind="stable")]
        shares[order] = (np.cumsum(lengths[order]) - lengths[order]) / lengths[rows].sum()
    return shares


class WindowFeed:
    """Batch n depends only on the seed and n. Every step of a pool is as likely as any other.

    A pool is some shards, held compressed in memory for as long as one pass over them takes.
    """

    def __init__(self, selection: Selection, spec: WindowSpec, plan: FeedPlan) -> None:
        self.selection, self.spec, self.plan = selection, spec, plan
        index = selection.index
        self._files, self._file_of = np.unique(index["shard"].to_numpy(), return_inverse=True)
        self._ahead_of = _steps_ahead(index)
        self.epoch_rows = math.ceil(
            index["steps"].to_numpy().sum() / (1 if spec.from_a_step else spec.steps)
        )
        self._pools = math.ceil(len(self._files) / plan.pool_shards)
        self._held: _Held | None = None
        self._thread = ThreadPoolExecutor(1, "feed")
        self._next: dict[tuple[int, int], Future[Windows[np.ndarray]]] = {}

    def batch(self, step: int, size: int) -> Windows[np.ndarray]:
        """The next one is decoded meanwhile, in a thread."""
        drawing = self._next.get((step, size)) or self._thread.submit(self._draw, step, size)
        batch = drawing.result()  # first: after a failure, this rank is out of step with the others
        later = [step + 1] if step + 1 < self.plan.train_steps else []
        self._next = {(n, size): self._thread.submit(self._draw, n, size) for n in later}
        return batch

    def stats(self) -> dict[str, float]:
        return {}

    def _draw(self, step: int, size: int) -> Windows[np.ndarray]:
        (_, pool, ahead_of), plan = self._held_at(step * size), self.plan
        share = plan.top_share ** min(1, step / (_NARROWING * plan.train_steps))
        among = max(1, int(np.searchsorted(ahead_of, share)))
        rng, changes = (
            np.random.default_rng([plan.seed, step]),
            Augmentation(plan.shift, plan.rotate),
        )
        return pool.draw(self.spec, size, rng, changes, among, (plan.rank, plan.world))

    def _held_at(self, position: int) -> _Held:
        period = position * self._pools // self.epoch_rows if self._pools > 1 else 0
        if not self._held or self._held.period != period:
            self._held = None  # so that it is freed before the next one loads
            self._held = self._load(period)
        return self._held

    def _load(self, period: int) -> _Held:
        epoch, number = divmod(period, self._pools)
        shuffled = np.random.default_rng([self.plan.seed, epoch, 1]).permutation(len(self._files))
        index, held = self.selection.index, {}
        files, datasets = shuffled[number :: self._pools], self.selection.datasets
        shards = (self.plan.sharing or map)(
            lambda name: datasets[name].fetch(name), self._files[files].tolist()
        )
        for file, shard in zip(files, shards, strict=True):
            chosen = np.flatnonzero(self._file_of == file)
            table = from_parquet(shard, ["frames", "actions", "clipped_rewards"])
            rows = table.take(index["row"].take(chosen)).columns
            for episode, frames, *steps in zip(chosen, *rows, strict=True):
                held[episode] = (frames.as_py(), *(part.values.to_numpy().copy() for part in steps))
        order = np.array(sorted(held, key=self._ahead_of.__getitem__))
        blocks, actions, rewards = zip(*(held[episode] for episode in order), strict=True)
        lengths, clipped = index["steps"].to_numpy()[order], np.concatenate(rewards)
        returns = self._returns(order, lengths, clipped).astype(np.float32)
        discounts = np.full(len(clipped), self.plan.discount, np.float32)
        discounts[np.cumsum(lengths)[index["ending"].to_numpy()[order] == "terminal"] - 1] = 0
        steps = [np.concatenate(actions), clipped, returns, discounts]
        pool = Pool(self.selection.shape, "uint8", list(blocks), lengths, *steps)
        return _Held(period, pool, self._ahead_of[order])

    def _returns(
        self, episodes: np.ndarray, lengths: np.ndarray, rewards: np.ndarray
    ) -> np.ndarray:
        returns = returns_to_go(rewards, lengths, self.plan.discount)
        if self.spec.returns == "to-go":
            return returns
        totals = self.selection.index["clipped_return"].to_numpy()
        low, span = np.zeros((2, len(totals)))
        for rows in rows_by_game(self.selection.index).values():
            lowest = min(0, totals[rows].min())
            low[rows], span[rows] = lowest, max(0, totals[rows].max()) - lowest or 1
        return (returns - low[episodes].repeat(lengths)) / span[episodes].repeat(lengths)


class StepFeed:
    """Single steps with their returns, for the objectives that value an action in a state."""

    def __init__(self, windows: WindowFeed) -> None:
        self.windows, self.epoch_rows = windows, windows.epoch_rows

    def batch(self, step: int, size: int) -> Rows:
        drawn = self.windows.batch(step, size)
        return Rows(
            drawn.frames[:, -1], np.ones(size, int), drawn.actions[:, 0], drawn.returns[:, 0]
        )

    def stats(self) -> dict[str, float]:
        return {}
