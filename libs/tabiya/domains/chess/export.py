"""Writes a dataset as one flat table, with a row for each move."""

from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tabiya.core.files import open_whole
from tabiya.data.datasets import SPLITS, Dataset
from tabiya.domains.chess.labels import mover_centipawns, win_probability

SCHEMA = pa.schema(
    [
        ("fen", pa.string()),
        ("move", pa.string()),
        ("score", pa.float64()),  # the mover's win probability; or 1 for a best move, and else 0
        ("centipawns", pa.int16()),
        ("mate", pa.int16()),
        ("split", pa.string()),
        ("game", pa.int64()),
    ]
)
_BOARDS_A_WRITE = 4096
_EXPORTED_AS = {
    "moves": "move",
    "win_probabilities": "score",
    "win_probability": "score",
    "best": "score",
}


def export_dataset(
    dataset: Dataset, path: Path, advance: Callable[[int], None] = lambda boards: None
) -> int:
    """As CSV if the name ends so, and else as Parquet. Gives the number of rows."""
    as_csv, rows = path.suffix.lower() == ".csv", 0
    with (
        open_whole(path) as file,
        pa.csv.CSVWriter(file, SCHEMA)
        if as_csv
        else pq.ParquetWriter(file, SCHEMA, compression="zstd") as writer,
    ):
        for split in SPLITS:
            for shard in dataset.tables(split):
                for start in range(0, len(shard), _BOARDS_A_WRITE):
                    boards = shard.slice(start, _BOARDS_A_WRITE)
                    writer.write_table(flat := _flatten(boards, split))
                    rows += len(flat)
                    advance(len(boards))
    return rows


def _flatten(boards: pa.Table, split: str) -> pa.Table:
    """A board with no labelled move gets one row. What its labels do not say is null."""
    has_moves = "moves" in boards.column_names
    owners = pc.list_parent_indices(boards["moves"]) if has_moves else pa.array(range(len(boards)))
    columns = {
        _EXPORTED_AS.get(name, name): (
            pc.list_flatten(column) if pa.types.is_list(column.type) else column.take(owners)
        )
        for name, column in zip(boards.column_names, boards.columns, strict=True)
    }
    columns["split"] = pa.repeat(split, len(owners))
    if "centipawns" in columns:
        columns["score"] = win_probability(mover_centipawns(boards))
    missing = pa.nulls(len(owners))
    return pa.table({name: columns.get(name, missing) for name in SCHEMA.names}).cast(SCHEMA)
