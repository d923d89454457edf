"""The paper's Table 1: how a policy's decisions compare with the engine's labels."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from tabiya.core.policy import Decision, Observation, Policy
from tabiya.data.batches import action_starts
from tabiya.domains.chess.encoding import ACTIONS
from tabiya.domains.chess.labels import decode_shard
from tabiya.stats.intervals import Estimate, kendall_tau, ratio_of_sums

BOARDS_IN_FLIGHT = 1024
_TINY = 1e-30


def board_metrics(
    decision: Decision, moves: list[str], truth: np.ndarray, complete: bool = True
) -> dict[str, np.ndarray]:
    """Each metric's sum and count on one board. `truth` has the moves' win probabilities.

    With legal moves missing, the best is unknown, and only the errors of the values count.
    """
    place = {move: index for index, move in enumerate(decision.values)}
    order = [place[move] for move in moves]
    values = np.array(list(decision.values.values()))[order]
    best = truth == truth.max()
    terms: dict[str, np.ndarray | float] = {}
    if complete:
        terms["action_accuracy"] = best[moves.index(decision.action)]
        terms["kendall_tau"] = kendall_tau(values, truth)
        terms["kendall_tau_of_argsorts"] = kendall_tau(
            values.argsort(kind="stable"), truth.argsort(kind="stable")
        )
    if decision.distribution:
        buckets = np.searchsorted(decision.distribution.edges, truth)
        likelihoods = decision.distribution.probabilities[order, buckets]
        terms["return_log_loss"] = -np.log(np.maximum(likelihoods, _TINY))
        terms["value_rmse"] = np.square(values - truth)  # the root is taken at the end
        if decision.state_log_likelihoods is not None:
            terms["state_bits"] = _bits(decision.state_log_likelihoods[order, buckets].mean())
    elif complete:
        terms["action_log_loss"] = -math.log(max(values[best].sum(), _TINY))
    sums = {name: np.array([np.sum(term), np.size(term)]) for name, term in terms.items()}
    return {name: pair for name, pair in sums.items() if not math.isnan(pair[0])}


def score_boards(policy: Policy, tables: Iterable[pa.Table]) -> tuple[dict[str, Estimate], int]:
    """The estimates, and how many boards the accuracy rests on.

    Boards of one game are alike, so the intervals take games as the samples.
    """
    by_game: dict[str, dict[int, np.ndarray]] = {}
    for table in tables:
        games = table["game"].to_pylist()
        for game, metrics in zip(games, _table_metrics(policy, table), strict=True):
            for name, pair in metrics.items():
                sums = by_game.setdefault(name, {})
                sums[game] = sums.get(game, 0) + pair
    estimates = {name: _estimate(name, np.array([*s.values()])) for name, s in by_game.items()}
    return estimates, sum(int(count) for _, count in by_game.get("action_accuracy", {}).values())


def state_bits(policy: Policy, fens: list[str]) -> np.ndarray:
    """Of each board, under a plain state model."""
    decisions = policy.act([Observation(fen) for fen in fens], distributions=True)
    return _bits(np.array([decision.state_log_likelihoods for decision in decisions]).ravel())


def _bits(log_likelihood: np.ndarray) -> np.ndarray:
    return -log_likelihood / math.log(2)


def _table_metrics(policy: Policy, table: pa.Table) -> Iterator[dict[str, np.ndarray]]:
    rows = decode_shard(table)
    assert rows.best is not None
    observations = [Observation(fen) for fen in table["fen"].to_pylist()]
    decisions = policy.act(observations, distributions=True)
    for decision, start, count in zip(decisions, action_starts(rows), rows.counts, strict=True):
        own = slice(start, start + count)
        moves, best = [ACTIONS[action] for action in rows.actions[own].tolist()], rows.best[own]
        if rows.returns is None:  # only the best move is known
            yield {"action_accuracy": np.array([best[moves.index(decision.action)], 1])}
        else:
            yield board_metrics(decision, moves, rows.returns[own], complete=bool(best.any()))


def _estimate(name: str, sums: np.ndarray) -> Estimate:
    estimate = ratio_of_sums(sums[:, 0], sums[:, 1])
    lowest = -1 if name.startswith("kendall") else 0
    highest = math.inf if name.endswith(("loss", "bits")) else 1
    power = 0.5 if name == "value_rmse" else 1
    return Estimate._make(x and min(max(x, lowest), highest) ** power for x in estimate)
