"""Datasets of whole episodes: shards with a row for each, and an index that lists them all."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from tabiya.data.datasets import Dataset, DatasetWriter, Shard

SHARD_STEPS = 65_536  # a shard ends with the episode that reaches this
_ABOUT = [(name, pa.string()) for name in ("game", "run", "stage", "ending")]
SHARD_SCHEMA = pa.schema(
    [
        *_ABOUT,
        ("actions", pa.list_(pa.uint8())),
        ("rewards", pa.list_(pa.float32())),
        ("clipped_rewards", pa.list_(pa.float32())),
        ("frames", pa.list_(pa.binary())),
    ]
)
INDEX_SCHEMA = pa.schema(
    [
        *_ABOUT,
        ("steps", pa.int64()),
        ("return", pa.float64()),
        ("clipped_return", pa.float64()),
        ("shard", pa.string()),
        ("row", pa.int64()),
    ]
)


class Episode(NamedTuple):
    """Step t has the frame seen, the action then taken, and the reward for it."""

    game: str
    run: str  # the agent that played
    stage: Literal["learning", "expert"] | None  # of that agent, if it is known
    ending: Literal["terminal", "timeout"]
    actions: np.ndarray
    rewards: np.ndarray
    raw: bool  # else the rewards came clipped, and the score is lost
    frames: list[bytes]  # as `compress_frames` gives them


class EpisodeWriter:
    def __init__(self, writer: DatasetWriter) -> None:
        self.writer = writer
        self._rows: list[dict[str, Any]] = []
        self._steps = 0
        self._indexes = [INDEX_SCHEMA.empty_table()]

    def add(self, episode: Episode) -> None:
        self._rows.append(_shard_row(episode))
        self._steps += len(episode.actions)
        if self._steps >= SHARD_STEPS:
            self._write_shard()

    def finish(self) -> pa.Table:
        """The index of all that was added."""
        if self._rows:
            self._write_shard()
        return pa.concat_tables(self._indexes)

    def _write_shard(self) -> None:
        file = self.writer.add_shard("train", pa.Table.from_pylist(self._rows, SHARD_SCHEMA))
        index = [_index_row(row) | {"shard": file, "row": n} for n, row in enumerate(self._rows)]
        self._indexes.append(pa.Table.from_pylist(index, INDEX_SCHEMA))
        self._rows, self._steps = [], 0


def finish_recording(
    writer: DatasetWriter,
    index: pa.Table,
    domain: str,
    origin: dict[str, Any],
    about: dict[str, Any],
) -> Dataset:
    """The shards are those that `index` names, whoever stored them."""
    files = index["shard"].to_pylist()
    starts = np.flatnonzero(index["row"].to_numpy() == 0)
    sizes = np.diff(starts, append=len(index)).tolist()
    writer.shards = [Shard(files[start], size) for start, size in zip(starts, sizes, strict=True)]
    writer.add("index", index)
    rewards = "clipped" if index["return"].null_count else "raw"
    games = index.group_by("game", use_threads=False).aggregate(
        [("steps", "count"), ("steps", "sum"), (_returns_column(rewards), "mean")]
    )
    games = games.rename_columns(["game", "episodes", "steps", "mean_return"]).to_pylist()
    totals = {key: sum(game[key] for game in games) for key in ("episodes", "steps")}
    return writer.finish(domain, origin, totals | {"rewards": rewards, "games": games} | about)


def read_index(dataset: Dataset) -> pa.Table:
    return pa.concat_tables(dataset.tables("index"))


def episode_returns(dataset: Dataset) -> list[float]:
    """All raw or all clipped, as the summary's "rewards" says."""
    return read_index(dataset)[_returns_column(dataset.summary["rewards"])].to_pylist()


def _returns_column(rewards: str) -> str:
    return "return" if rewards == "raw" else "clipped_return"


def _shard_row(episode: Episode) -> dict[str, Any]:
    rewards = episode.rewards.astype(np.float32)
    return episode._asdict() | {
        "actions": episode.actions.astype(np.uint8),
        "rewards": rewards if episode.raw else None,
        "clipped_rewards": rewards.clip(-1, 1),
    }


def _index_row(row: dict[str, Any]) -> dict[str, Any]:
    return {name: row[name] for name, _ in _ABOUT} | {
        "steps": len(row["actions"]),
        "return": row["rewards"].sum(dtype=float) if row["raw"] else None,
        "clipped_return": row["clipped_rewards"].sum(dtype=float),
    }
