"""The paper's Figures 5 and 6: how a dataset's scores and moves are distributed."""

from typing import Any

import numpy as np

from tabiya.data.datasets import SPLITS, Dataset
from tabiya.domains.chess.encoding import ACTIONS
from tabiya.domains.chess.labels import MATE_CENTIPAWNS, decode_shard, mover_centipawns

_BINS = 50
_MOST_SHARDS = 64  # about a million boards
_RANGES = {"centipawns": (-MATE_CENTIPAWNS, MATE_CENTIPAWNS), "win_probabilities": (0, 1)}


def survey_labels(dataset: Dataset) -> dict[str, Any]:
    """Of shards spread evenly over a large dataset. What its labels lack is left out."""
    shards = [shard for split in SPLITS for shard in dataset.shards(split)]
    shards = shards[:: len(shards) // _MOST_SHARDS + 1]
    counts = {name: np.zeros(_BINS, int) for name in _RANGES}
    actions = np.zeros(len(ACTIONS), int)
    for table in map(dataset.read, shards):
        rows = decode_shard(table)
        actions += np.bincount(rows.actions, minlength=len(ACTIONS))
        columns = table.column_names
        scores = {
            "centipawns": mover_centipawns(table) if "centipawns" in columns else None,
            "win_probabilities": table["win_probability"].to_numpy()
            if "win_probability" in columns
            else rows.returns,
        }
        for name, values in scores.items():
            if values is not None:
                counts[name] += np.histogram(values.clip(*_RANGES[name]), _BINS, _RANGES[name])[0]
    ranked = np.argsort(-actions, kind="stable")[: np.count_nonzero(actions)]
    histograms = {
        name: {"counts": each.tolist(), "edges": np.linspace(*_RANGES[name], _BINS + 1).tolist()}
        for name, each in counts.items()
        if each.any()
    }
    return histograms | {
        "boards": sum(shard.rows for shard in shards),
        "actions": {ACTIONS[action]: int(actions[action]) for action in ranked},
    }
