"""Export a model or a dataset to one file."""

import mimetypes
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from tabiya.core.errors import UserError
from tabiya.core.files import check_output_path, open_whole
from tabiya.core.progress import Progress
from tabiya.core.runs import (
    built_in_model,
    open_model,
)
from tabiya.core.store import Store
from tabiya.data.datasets import (
    SPLITS,
    Dataset,
    open_dataset,
    to_parquet,
)
from tabiya.data.recordings import INDEX_SCHEMA, read_index
from tabiya.domains.chess.export import SCHEMA, export_dataset

# Formats of models, data and archives that the standard library's table of MIME types lacks.
_OTHER_FORMAT_SUFFIXES = {
    *(".onnx", ".ort", ".pt", ".pt2", ".pth", ".ckpt", ".torchscript", ".gguf", ".ggml", ".pb"),
    *(".tflite", ".keras", ".mlmodel", ".mlpackage", ".engine", ".trt", ".nnue", ".msgpack"),
    *(".pkl", ".pickle", ".joblib", ".npy", ".npz", ".hdf5", ".arrow", ".feather", ".tfrecord"),
    *(".pgn", ".epd", ".fen", ".bag", ".bagz", ".jsonl", ".toml", ".sqlite", ".db", ".pq"),
    *(".gz", ".tgz", ".bz2", ".xz", ".zst", ".lz4"),
}


def export(store: Store, name: str, file: Path, half: bool = False) -> dict[str, Any]:
    """The file's suffix says which is meant, since a run and a dataset may share a name."""
    as_table, bare = file.suffix.lower() in (".csv", ".parquet"), name.removeprefix("datasets/")
    is_dataset = bare in store.children("datasets")
    is_model = name.partition("@")[0] in store.children("runs") or Path(name).is_file()
    is_model |= bool(built_in_model(store, name))
    if as_table and is_model and not is_dataset:
        raise UserError(f'"{name}" is a model, and {file} is a table. Name a .safetensors file.')
    if not as_table and is_dataset and not is_model:
        raise UserError(f'"{name}" is a dataset, so {file} must end in .csv or .parquet.')
    if as_table and half:
        raise UserError("--half is for models. Leave it out.")
    return _export_table(store, bare, file) if as_table else _export_model(store, name, file, half)


def _export_table(store: Store, name: str, file: Path) -> dict[str, Any]:
    dataset = open_dataset(store, name)
    check_output_path(file, partial(_is_exported_table, store))
    if dataset.rows("index"):
        return _export_episodes(dataset, file)
    with Progress("export", "boards", sum(map(dataset.rows, SPLITS))) as progress:
        rows = export_dataset(dataset, file, progress.advance)
    return {"data": name, "file": str(file.resolve()), "boards": progress.done, "rows": rows}


def _export_episodes(dataset: Dataset, file: Path) -> dict[str, Any]:
    """A row for each. Frames would fit no table: the shards that the rows name have them."""
    index = read_index(dataset)
    with open_whole(file) as opened:
        if file.suffix.lower() == ".csv":
            pyarrow.csv.write_csv(index, opened)
        else:
            opened.write(to_parquet(index))
    counts = {key: dataset.summary[key] for key in ("episodes", "steps")}
    return {"data": dataset.name, "file": str(file.resolve()), **counts, "rows": len(index)}


def _export_model(store: Store, name: str, file: Path, half: bool) -> dict[str, Any]:
    model = open_model(store, name)
    _check_model_suffix(file)
    # torch is slow to load.
    from tabiya.learn.checkpoints import export_weights, read_weights
    from tabiya.learn.model_files import is_model_file

    check_output_path(file, is_model_file, [model] if isinstance(model, Path) else [])
    weights = read_weights(store, model)
    return {"model": weights.version, "file": str(export_weights(weights, file, half))}


def _check_model_suffix(file: Path) -> None:
    """Raise UserError if the suffix of `file` names a format other than safetensors."""
    suffix = file.suffix.lower()
    # A new instance has only the built-in table, so the result is the same on every machine.
    mime_type, _ = mimetypes.MimeTypes().guess_file_type(f"model{suffix}")
    if suffix in _OTHER_FORMAT_SUFFIXES or mime_type not in (None, "application/octet-stream"):
        raise UserError(
            f'FILE is {file}, whose suffix "{file.suffix}" names another format: a model is '
            f"exported only as safetensors. Use {file.with_suffix('.safetensors')}."
        )


def _is_exported_table(store: Store, path: Path) -> bool:
    """Return whether `path` has exactly the CSV header or Parquet schema that `export` writes."""
    if path.resolve().is_relative_to(Path(store.url, "datasets")):
        return False  # a dataset's index shard has the schema of its export
    schemas = (SCHEMA, INDEX_SCHEMA)
    if path.suffix.lower() == ".csv":
        headers = tuple(map(_format_csv_header, schemas))
        with path.open("rb") as file:
            return file.read(max(map(len, headers))).startswith(headers)
    try:
        file_schema = pq.read_schema(path)
    except pa.ArrowException, OSError:
        return False
    # pandas and other writers add metadata to the schema.
    return file_schema in schemas and not file_schema.metadata


def _format_csv_header(schema: pa.Schema) -> bytes:
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(schema.empty_table(), sink)
    return sink.getvalue().to_pybytes()
