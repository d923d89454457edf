"""Chooses recorded episodes, by texts such as "atari:games=pong,boxing:top=0.1"."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from tabiya.core.errors import UserError
from tabiya.core.settings import Settings, fingerprint, parse, suggest
from tabiya.core.store import Store
from tabiya.data.datasets import Dataset, from_parquet, open_dataset
from tabiya.data.frames import read_frames
from tabiya.data.recordings import read_index


class Filter(Settings):
    """Applied in this order. The shares are of each game's episodes, rounded up."""

    games: str | None = None  # with commas between them
    runs: str | None = None
    stage: Literal["learning", "expert"] | None = None
    top: float = Field(default=1, gt=0, le=1)  # by return
    fraction: float = Field(default=1, gt=0, le=1)  # at random
    seed: int = Field(default=0, ge=0)


@dataclass(frozen=True)
class Selection:
    sources: Sequence[str]
    datasets: dict[str, Dataset]  # by the files of their shards
    index: pa.Table

    @property
    def content_id(self) -> str:
        return fingerprint([self.index[column].to_pylist() for column in ("shard", "row")])

    @property
    def shape(self) -> list[int]:
        return next(iter(self.datasets.values())).summary["shape"]

    def episodes(self) -> Iterator[dict[str, Any]]:
        """Each one's columns, with its lists as arrays and its frames decoded."""
        for file, own in groupby(self.index.to_pylist(), itemgetter("shard")):
            table = from_parquet(self.datasets[file].fetch(file))
            for listed in own:
                [row] = table.slice(listed["row"], 1).to_pylist()
                steps = {
                    k: np.array(v) for k, v in row.items() if k != "frames" and type(v) is list
                }
                yield row | steps | {"frames": read_frames(row["frames"], self.shape)}

    def describe(self) -> dict[str, Any]:
        """For a run's origin."""
        return {
            "name": " + ".join(self.sources),
            "content": self.content_id,
            "sources": list(self.sources),
            "games": list(rows_by_game(self.index)),
            "episodes": len(self.index),
            "steps": int(self.index["steps"].to_numpy().sum()),
        }


def select_episodes(store: Store, sources: Sequence[str], domain: str | None = None) -> Selection:
    """An episode that several sources choose is taken once."""
    datasets: dict[str, Dataset] = {}
    indexes = []
    for source in sources:
        name, *options = (part.strip() for part in source.split(":"))
        dataset = open_dataset(store, name, domain)
        if not dataset.shards("index"):
            raise UserError(f'"{name}" holds {dataset.domain}, and no recorded episodes.')
        datasets |= {shard.file: dataset for shard in dataset.shards("train")}
        indexes.append(_filtered(read_index(dataset), _parse_filter(options, source), source))
    index = pa.concat_tables(indexes)
    places = zip(index["shard"].to_pylist(), index["row"].to_pylist(), strict=True)
    unique = {place: number for number, place in enumerate(places)}
    return Selection(sources, datasets, index.take([unique[place] for place in sorted(unique)]))


def check_selection(options: str, games: Sequence[str] | None) -> None:
    """Refuses what would fail on data that is not made yet, and will have these games."""
    wanted = _parse_filter(list(filter(None, options.split(":"))), options)
    if wanted.games and games:
        _named(pa.table({"game": games}), "game", wanted.games.split(","), options)


def rows_by_game(index: pa.Table) -> dict[str, np.ndarray]:
    games = index["game"].to_numpy()
    return {game: np.flatnonzero(games == game) for game in sorted(set(games))}


def scores(index: pa.Table) -> tuple[np.ndarray, Literal["raw", "clipped"]]:
    """Raw returns if all the episodes have them."""
    if index["return"].null_count:
        return index["clipped_return"].to_numpy(), "clipped"
    return index["return"].to_numpy(), "raw"


def _parse_filter(options: Sequence[str], source: str) -> Filter:
    pairs = [[part.strip() for part in option.split("=")] for option in options]
    if any(len(pair) != 2 for pair in pairs) or len({pair[0] for pair in pairs}) < len(pairs):
        raise UserError(f'Cannot read "{source}". Write it like DATA:games=pong,boxing:top=0.1.')
    return parse(Filter, {key.lower(): value for key, value in pairs}, "data")


def _filtered(index: pa.Table, wanted: Filter, source: str) -> pa.Table:
    for column, names in (("game", wanted.games), ("run", wanted.runs), ("stage", wanted.stage)):
        if names is not None:
            index = _named(index, column, names.split(","), source)
    index = _share(index, wanted.top, lambda game: np.argsort(-scores(game)[0], kind="stable"))
    rng = np.random.default_rng(wanted.seed)
    return _share(index, wanted.fraction, lambda game: rng.permutation(len(game)))


def _named(index: pa.Table, column: str, names: Sequence[str], source: str) -> pa.Table:
    """Case and punctuation do not matter: "CrazyClimber" finds "crazy_climber"."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name.lower())

    held, chosen = set(filter(None, index[column].to_pylist())), set()
    for name in names:
        if not (alike := {each for each in held if letters(each) == letters(name)}):
            raise UserError(f'"{source}" finds no {column} "{name}". {suggest(name, held)}')
        chosen |= alike
    return index.filter([each in chosen for each in index[column].to_pylist()])


def _share(index: pa.Table, share: float, order: Callable[[pa.Table], np.ndarray]) -> pa.Table:
    kept = [
        rows[order(index.take(rows))[: max(1, math.ceil(round(share * len(rows), 9)))]]
        for rows in rows_by_game(index).values()
    ]
    return index.take(np.sort(np.concatenate(kept)))
