"""The chess shard: a row for each board, with our engine's raw scores, imported labels or none."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabiya.core.domain import Rows
from tabiya.domains.chess.encoding import ACTIONS, encode_states
from tabiya.domains.chess.engine import Scores

MATE_CENTIPAWNS = 10_000  # the paper's score for any mate
_LICHESS_SLOPE = 0.00368208

UNLABELLED = pa.schema([("game", pa.int64()), ("fen", pa.string())])
_MOVES = ("moves", pa.list_(pa.string()))  # UCI, sorted
SCHEMA = pa.schema(
    [
        *UNLABELLED,
        _MOVES,
        ("centipawns", pa.list_(pa.int16())),  # for the mover; null where the move has a mate
        ("mate", pa.list_(pa.int16())),  # in moves, negative if the mover is mated; else null
    ]
)
# Imported labels. `complete` says that no legal move is missing from `moves`.
ACTION_VALUES = pa.schema(
    [*UNLABELLED, _MOVES, ("win_probabilities", pa.list_(pa.float64())), ("complete", pa.bool_())]
)
BEST_MOVES = pa.schema([*UNLABELLED, _MOVES, ("best", pa.list_(pa.bool_()))])
STATE_VALUES = pa.schema([*UNLABELLED, ("win_probability", pa.float64())])


def win_probability(centipawns: np.ndarray) -> np.ndarray:
    """Lichess's convention, which the paper uses: 0 gives 0.5, and 100 gives 0.591."""
    return 1 / (1 + np.exp(-_LICHESS_SLOPE * centipawns))


def centipawns_of(probability: float) -> int:
    """The inverse, for chances from 0.01% to 99.99%."""
    clipped = min(max(probability, 1e-4), 1 - 1e-4)
    return round(np.log(clipped / (1 - clipped)) / _LICHESS_SLOPE)


def labels_table(games: Sequence[int], fens: Sequence[str], boards: Sequence[Scores]) -> pa.Table:
    moves = [sorted(scores) for scores in boards]
    flat = [scores[move] for scores, names in zip(boards, moves, strict=True) for move in names]
    values = np.array([int(value) for _, value in flat], np.int16)
    is_mate = np.array([kind == "mate" for kind, _ in flat], bool)
    offsets = pa.array(np.cumsum([0, *map(len, boards)]), pa.int32())
    centipawns = pa.ListArray.from_arrays(offsets, pa.array(values, mask=is_mate))
    mate = pa.ListArray.from_arrays(offsets, pa.array(values, mask=~is_mate))
    return pa.table([games, fens, moves, centipawns, mate], schema=SCHEMA)


def unlabelled_table(boards: Sequence[tuple[int, str]]) -> pa.Table:
    """From pairs of game and FEN."""
    return pa.table(list(zip(*boards, strict=True)), schema=UNLABELLED)


def mover_centipawns(table: pa.Table) -> np.ndarray:
    """Of every move in a table of engine scores, with any mate as the paper counts it."""
    mate = _flat(table, "mate")
    return np.where(mate, np.sign(mate) * MATE_CENTIPAWNS, _flat(table, "centipawns"))


def decode_shard(table: pa.Table) -> Rows:
    """`best` is all False on a board with moves missing, since the best may be among those."""
    states = encode_states(table["fen"].to_pylist())
    if "moves" not in table.column_names:
        return Rows(states, np.zeros(len(table), np.int32), np.zeros(0, np.int16))
    counts = pc.list_value_length(table["moves"]).to_numpy()
    indices = pc.index_in(pc.list_flatten(table["moves"]), pa.array(ACTIONS))
    actions = indices.to_numpy().astype(np.int16)
    if "best" in table.column_names:
        return Rows(states, counts, actions, best=pc.list_flatten(table["best"]).to_numpy())
    if "win_probabilities" in table.column_names:
        returns = _flat(table, "win_probabilities")
        best = _highest(returns, counts) & np.repeat(table["complete"].to_numpy(), counts)
    else:
        scores, mate = mover_centipawns(table), _flat(table, "mate")
        returns = win_probability(scores)
        # Mates are worth the same, but the quickest is the best move, as is the slowest loss.
        best = _highest(np.where(mate, np.sign(mate) * 100_000.0 - mate, scores), counts)
    return Rows(states, counts, actions, returns.astype(np.float32), best)


def _flat(table: pa.Table, column: str) -> np.ndarray:
    return pc.list_flatten(table[column]).fill_null(0).to_numpy()


def _highest(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """[1, 3, 3, 2] on boards of 3 moves and 1 gives [False, True, True, True]."""
    return values == np.repeat(np.maximum.reduceat(values, np.cumsum(counts) - counts), counts)
