"""Keep a recipe's puzzles out of training when the recipe names an existing dataset."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tabiya.core.objects import read_manifest
from tabiya.core.runs import run_prefix
from tabiya.core.settings import fingerprint
from tabiya.core.store import Store
from tabiya.data.datasets import PARTS, Dataset, DatasetWriter, find_made_from
from tabiya.domains.chess.puzzles import Puzzle
from tabiya.evaluator.evaluate import find_trained_images
from tabiya.trainer.request import pretraining_name

log = logging.getLogger(__name__)


def exclude_puzzles(
    store: Store, run: str, dataset: Dataset, get_puzzles: Callable[[], Sequence[Puzzle]]
) -> Dataset:
    """Return `dataset`, or a stored copy of it whose training split has no puzzle's position.

    A run that has already started keeps its data, and its evaluation counts the overlap.
    """
    run_manifest = read_manifest(store, run_prefix(run))
    pretraining_manifest = read_manifest(store, run_prefix(pretraining_name(run)))
    if run_manifest := run_manifest or pretraining_manifest:
        data = run_manifest.origin["data"]
        if not data or data["content"] == dataset.content_id:
            return dataset
        stored_origin = run_manifest.origin.get("data_origin") or {}
        is_copy = stored_origin.get("dataset") == dataset.content_id
        if is_copy and (copy := find_made_from(store, data["name"], stored_origin, "data")):
            return copy
    fens = [fen for puzzle in get_puzzles() for fen in puzzle.positions()]
    overlap = find_trained_images(fens, [dataset])
    if not overlap:
        return dataset
    origin = {"dataset": dataset.content_id, "excluded_positions": fingerprint(sorted(overlap))}
    name = f"{dataset.name[:100]}-no-puzzles-{fingerprint(origin)[:8]}"
    log.info(
        'Training on "%s", a copy of "%s" without %d positions of evaluate.puzzles',
        name,
        dataset.name,
        len(overlap),
    )
    return find_made_from(store, name, origin, "data") or _copy_without(
        dataset, overlap, name, origin
    )


def _copy_without(dataset: Dataset, fens: set[str], name: str, origin: dict[str, str]) -> Dataset:
    """Store `dataset` as `name`, without the training boards in `fens`."""
    writer = DatasetWriter(dataset.store, name)
    removed_counts: Counter[str] = Counter()
    for part in PARTS:
        for table in dataset.tables(part):
            if part == "train":
                is_excluded = pa.array([fen in fens for fen in table["fen"].to_pylist()])
                removed_counts += _count_boards(table.filter(is_excluded))
                table = table.filter(pc.invert(is_excluded))
            writer.add(part, table)
    summary = dataset.summary
    counts = {key: summary[key] - count for key, count in removed_counts.items() if key in summary}
    counts["boards_excluded"] = summary.get("boards_excluded", 0) + removed_counts["boards"]
    counts["splits"] = summary["splits"] | {
        "train": summary["splits"]["train"] - removed_counts["boards"]
    }
    return writer.finish(dataset.domain, origin, summary | counts)


def _count_boards(table: pa.Table) -> Counter[str]:
    """Return the contribution of `table` to the counts of a dataset's summary."""
    counts = Counter(boards=len(table))
    if "moves" in table.column_names:
        counts["moves"] = len(pc.list_flatten(table["moves"]))
    if "complete" in table.column_names:
        counts["boards_incomplete"] = table["complete"].to_pylist().count(False)
    return counts
