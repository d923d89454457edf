"""A dataset: Parquet shards in three splits, listed by one manifest."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tabiya.core.errors import NotFoundError, UserError
from tabiya.core.objects import Manifest, get_file, list_objects, publish, put_file, read_manifest
from tabiya.core.settings import differences, fingerprint, suggest
from tabiya.core.store import Store, check_name, is_valid_name

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
# "played" has the test games' positions as played, repeats and all, with no labels. It overlaps
# the splits, so it is never trained on or counted among the dataset's rows.
# "index" has a row for each recorded episode, without its steps.
Part = Split | Literal["played", "index"]
PARTS: tuple[Part, ...] = (*SPLITS, "played", "index")
Labels = Literal["action-values", "best-moves", "state-values", "none"]
SHARD_ROWS = 16_384


class Shard(NamedTuple):
    file: str
    rows: int


def dataset_prefix(name: str) -> str:
    return f"datasets/{check_name(name)}"


def to_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def from_parquet(data: bytes, columns: list[str] | None = None) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data)).read(columns, use_threads=False)


@dataclass(frozen=True)
class Dataset:
    store: Store
    name: str
    manifest: Manifest

    @property
    def domain(self) -> str:
        return self.manifest.details["domain"]

    @property
    def summary(self) -> dict[str, Any]:
        return self.manifest.details["summary"]

    @property
    def labels(self) -> Labels:
        return self.summary.get("labels", "action-values")  # older datasets have no other kind

    @property
    def content_id(self) -> str:
        """Of the splits alone, so that a run resumes on its data with or without "played"."""
        return fingerprint([file for file in self.manifest.files if not file.startswith("played/")])

    def shards(self, split: Part) -> list[Shard]:
        shards = map(Shard, self.manifest.files, self.manifest.details["rows"], strict=True)
        return [shard for shard in shards if shard.file.startswith(f"{split}/")]

    def rows(self, split: Part) -> int:
        return sum(shard.rows for shard in self.shards(split))

    def fetch(self, file: str) -> bytes:
        return get_file(self.store, dataset_prefix(self.name), file)

    def read(self, shard: Shard, columns: list[str] | None = None) -> pa.Table:
        return from_parquet(self.fetch(shard.file), columns)

    def tables(self, split: Part, columns: list[str] | None = None) -> Iterator[pa.Table]:
        return (self.read(shard, columns) for shard in self.shards(split))


def find_dataset(store: Store, name: str) -> Dataset | None:
    manifest = read_manifest(store, dataset_prefix(name))
    return Dataset(store, name, manifest) if manifest else None


def find_made_from(store: Store, name: str, origin: dict[str, Any], command: str) -> Dataset | None:
    """The dataset, if it is already there. Refuses a name that other data has taken."""
    dataset = find_dataset(store, name)
    if dataset and (changes := list(differences(dataset.manifest.origin, origin, command))):
        raise UserError(
            f'The dataset "{name}" exists, and was made otherwise: {"; ".join(changes)}. '
            f"Choose another name, or run `tabiya delete {name}`."
        )
    return dataset


def open_dataset(store: Store, name: str, domain: str | None = None) -> Dataset:
    if dataset := find_dataset(store, name):
        if domain not in (None, dataset.domain):
            raise UserError(f'"{name}" holds {dataset.domain}, and this needs {domain} data.')
        return dataset
    known = [dataset.name for dataset in list_datasets(store)]
    raise NotFoundError(f'There is no dataset "{name}" in {store.url}. {suggest(name, known)}')


def list_datasets(store: Store) -> list[Dataset]:
    return [Dataset(store, *entry) for entry in list_objects(store, "datasets").items()]


class DatasetWriter:
    """Cuts the rows that it is given into shards. The same rows always give the same files."""

    def __init__(self, store: Store, name: str, shard_rows: int = SHARD_ROWS) -> None:
        self.store, self.name, self.shard_rows = store, name, shard_rows
        self.shards: list[Shard] = []
        self._waiting: dict[Part, list[pa.Table]] = {part: [] for part in PARTS}

    def add(self, split: Part, table: pa.Table) -> None:
        self._waiting[split].append(table)
        while sum(map(len, self._waiting[split])) >= self.shard_rows:
            self._write_shard(split)

    def add_shard(self, split: Part, table: pa.Table) -> str:
        """Stores the rows uncut, and gives the file's name."""
        file = put_file(self.store, dataset_prefix(self.name), to_parquet(table), ".parquet", split)
        self.shards.append(Shard(file, len(table)))
        return file

    def finish(self, domain: str, origin: dict[str, Any], summary: dict[str, Any]) -> Dataset:
        """The dataset that now has this name: ours, unless another writer finished first."""
        for split in PARTS:
            if sum(map(len, self._waiting[split])):
                self._write_shard(split)
        rows = [shard.rows for shard in self.shards]
        manifest = Manifest(
            kind="dataset",
            files=[shard.file for shard in self.shards],
            origin=origin,
            details={"domain": domain, "summary": summary, "rows": rows},
        )
        prefix = dataset_prefix(self.name)
        if publish(self.store, prefix, manifest):
            # An abandoned try may have left shards, which a reader of the folder would take too.
            held = {
                f"{part}/{file}"
                for part in PARTS
                for file in filter(is_valid_name, self.store.children(f"{prefix}/{part}"))
            }
            for stray in held - set(manifest.files):
                self.store.delete(f"{prefix}/{stray}")
        return open_dataset(self.store, self.name)

    def _write_shard(self, split: Part) -> None:
        waiting = pa.concat_tables(self._waiting[split])
        shard = waiting.slice(0, self.shard_rows).combine_chunks()
        self._waiting[split] = [waiting.slice(self.shard_rows)]
        self.add_shard(split, shard)
