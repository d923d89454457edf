"""Measures a policy on a dataset's held-out boards and on puzzles."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from typing import Any

import pyarrow as pa

from tabiya.core.errors import UserError
from tabiya.core.policy import Observation, Policy
from tabiya.data.datasets import Dataset, Part, Split
from tabiya.domains.chess.labels import decode_shard
from tabiya.domains.chess.metrics import BOARDS_IN_FLIGHT, score_boards
from tabiya.domains.chess.puzzles import Puzzle, solve
from tabiya.domains.chess.suites import Problem
from tabiya.domains.chess.twins import twins
from tabiya.stats.intervals import proportion

RATING_BAND = 400
_EXAMPLES = 6
Advance = Callable[[int], None]  # told how many more boards or puzzles are done


def board_tables(dataset: Dataset, part: Part, limit: int | None) -> Iterator[pa.Table]:
    """The first `limit` boards, a few at a time."""
    if not dataset.rows(part):
        raise UserError(f'"{dataset.name}" has no {part} boards. Label more games, or use --split.')
    left = limit or dataset.rows(part)
    for shard in dataset.tables(part):
        for batch in shard.slice(0, left).to_batches(BOARDS_IN_FLIGHT):
            yield pa.Table.from_batches([batch])
        if (left := left - len(shard)) <= 0:
            return


def evaluate_boards(
    policy: Policy,
    dataset: Dataset,
    split: Split,
    limit: int | None,
    trained_on: Sequence[Dataset] | None,
    advance: Advance = lambda count: None,
) -> dict[str, Any]:
    """`trained_on` is None if the model's data is not at hand; then so is the overlap."""
    if dataset.labels in ("state-values", "none"):
        raise UserError(
            f'"{dataset.name}" has no labels on its moves, so a choice of move cannot be judged. '
            "Evaluate on data from `tabiya label`, or on imported action values or best moves."
        )
    fens: list[str] = []
    examples: list[dict[str, Any]] = []

    def tables() -> Iterator[pa.Table]:
        for table in board_tables(dataset, split, limit):
            if not fens:
                examples.extend(_examples(policy, table))
            fens.extend(table["fen"].to_pylist())
            yield table
            advance(len(table))

    estimates, accuracy_boards = score_boards(policy, tables())
    seen = seen_in_training(fens, trained_on)
    return {
        **{name: estimate.value for name, estimate in estimates.items()},
        "intervals": {name: estimate[1:] for name, estimate in estimates.items()},
        "data": dataset.name,
        "split": split,
        "boards": len(fens),
        "accuracy_boards": accuracy_boards,  # those with no move missing
        "boards_seen_in_training": None if seen is None else sum(fen in seen for fen in fens),
        "examples": examples,
    }


def evaluate_puzzles(
    policy: Policy,
    puzzles: Sequence[Puzzle],
    trained_on: Sequence[Dataset] | None,
    advance: Advance = lambda count: None,
) -> dict[str, Any]:
    solved: list[bool] = []
    for part in batched(puzzles, BOARDS_IN_FLIGHT, strict=False):
        solved += solve(policy, part)
        advance(len(part))
    bands = [None if p.rating is None else p.rating // RATING_BAND * RATING_BAND for p in puzzles]
    tried = Counter(band for band in bands if band is not None)
    won = Counter(band for band, success in zip(bands, solved, strict=True) if success)
    asked = [puzzle.positions()[1::2] for puzzle in puzzles]
    seen = seen_in_training([fen for fens in asked for fen in fens], trained_on)
    overall = proportion(sum(solved), len(solved))
    return {
        "puzzles": len(puzzles),
        "puzzle_accuracy": overall.value,
        "intervals": {"puzzle_accuracy": overall[1:]},
        "puzzle_bands": [
            {"from": band, "to": band + RATING_BAND - 1, "puzzles": count}
            | proportion(won[band], count)._asdict()
            for band, count in sorted(tried.items())
        ],
        "puzzles_seen_in_training": (
            None if seen is None else sum(not seen.isdisjoint(fens) for fens in asked)
        ),
    }


def evaluate_suite(
    policy: Policy,
    problems: Sequence[Problem],
    trained_on: Sequence[Dataset] | None,
    advance: Advance = lambda count: None,
) -> dict[str, Any]:
    solved = 0
    for part in batched(problems, BOARDS_IN_FLIGHT, strict=False):
        decisions = policy.act([Observation(problem.fen) for problem in part])
        solved += sum(d.action in p.solutions for d, p in zip(decisions, part, strict=True))
        advance(len(part))
    fens, share = [problem.fen for problem in problems], proportion(solved, len(problems))
    seen = seen_in_training(fens, trained_on)
    return {
        "positions": len(problems),
        "suite_accuracy": share.value,
        "intervals": {"suite_accuracy": share[1:]},
        "positions_seen_in_training": None if seen is None else sum(fen in seen for fen in fens),
    }


def seen_in_training(fens: list[str], datasets: Sequence[Dataset] | None) -> set[str] | None:
    """Return those of `fens` that a training split has, as they are or as a symmetric image."""
    if datasets is None:
        return None
    trained_images = find_trained_images(fens, datasets)
    return {image for fen in trained_images for image in twins(fen)}.intersection(fens)


def find_trained_images(fens: Sequence[str], datasets: Sequence[Dataset]) -> set[str]:
    """Return the training boards of `datasets` that equal one of `fens` or a symmetric image."""
    if not fens or not datasets:
        return set()
    images = {image for fen in fens for image in twins(fen)}
    tables = (table for dataset in datasets for table in dataset.tables("train", ["fen"]))
    return {fen for table in tables for fen in images.intersection(table["fen"].to_pylist())}


def _examples(policy: Policy, table: pa.Table) -> Iterator[dict[str, Any]]:
    """Boards spread evenly over the table, whatever the agent makes of them."""
    for row in sorted({(2 * n + 1) * len(table) // (2 * _EXAMPLES) for n in range(_EXAMPLES)}):
        board = table.slice(row, 1)
        fen, moves = board["fen"][0].as_py(), board["moves"][0].as_py()
        best = decode_shard(board).best
        if best is None or not best.any():
            continue
        values = policy.act([Observation(fen)])[0].values
        top = sorted(values.items(), key=lambda item: -item[1])[:3]
        yield {"fen": fen, "top": top, "engine": moves[best.argmax()]}
