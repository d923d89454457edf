"""Measures a plain state model: its bits a board, and the boards that it finds (un)likely."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tabiya.core.policy import Policy
from tabiya.data.datasets import Dataset, Part, Split
from tabiya.domains.chess.metrics import state_bits
from tabiya.evaluator.evaluate import Advance, board_tables, seen_in_training
from tabiya.stats.intervals import ratio_of_sums

_BINS = 50
_EXTREMES = 4
_KEYS = (("state_bits", "boards"), ("state_bits_with_repeats", "played_boards"))


def scored_parts(dataset: Dataset, split: Split) -> list[Part]:
    """The test split is also measured as the paper does: on games as played, with repeats."""
    return [split, "played"] if split == "test" and dataset.rows("played") else [split]


def evaluate_states(
    policy: Policy,
    dataset: Dataset,
    split: Split,
    limit: int | None,
    trained_on: Sequence[Dataset] | None,
    advance: Advance = lambda count: None,
) -> dict[str, Any]:
    result: dict[str, Any] = {"data": dataset.name, "split": split, "intervals": {}}
    for part, (metric, sample) in zip(scored_parts(dataset, split), _KEYS, strict=False):
        fens, games, bits = [], [], []
        for table in board_tables(dataset, part, limit):
            fens += table["fen"].to_pylist()
            games += table["game"].to_pylist()
            bits += state_bits(policy, fens[-len(table) :]).tolist()
            advance(len(table))
        game = np.unique(games, return_inverse=True)[1]
        result[metric], *result["intervals"][metric] = ratio_of_sums(
            np.bincount(game, bits), np.bincount(game)
        )
        seen = seen_in_training(fens, trained_on)
        result[sample] = len(fens)
        result[f"{sample}_seen_in_training"] = (
            None if seen is None else sum(f in seen for f in fens)
        )
        result["likelihoods"] = _likelihoods(fens, bits) | {"part": part}
    return result


def _likelihoods(fens: list[str], bits: list[float]) -> dict[str, Any]:
    counts, edges = np.histogram(bits, _BINS)
    ranked = sorted(dict(zip(fens, bits, strict=True)).items(), key=lambda board: board[1])
    return {
        "counts": counts.tolist(),
        "edges": edges.tolist(),
        "likeliest": ranked[:_EXTREMES],
        "least_likely": ranked[::-1][:_EXTREMES],
    }
