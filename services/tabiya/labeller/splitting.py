"""Assign games to splits, and split lists of positions by the games that they came from.

A list does not say which positions share a game. They are linked into chains, in which each is
one or two plies after the last, and each chain is treated as a game. A held-out position that is
still within two plies of an earlier split, as where two games diverge, is dropped.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from tabiya.data.datasets import SPLITS, Split
from tabiya.domains.chess.neighbours import NeighbourIndex, hash_positions
from tabiya.labeller.spool import DROPPED, Spool

_BATCH_SIZE = 512  # positions; the arrays of their moves fit in the CPU's cache


def get_split(game: int, hold_out_every: int) -> Split:
    held_out: dict[int, Split] = {1: "test", 2: "validation"}
    return held_out.get(game % hold_out_every, "train")


def split_lists(spool: Spool, lists: Sequence[range], hold_out_every: int) -> int:
    """Reassign the positions whose game numbers are in `lists`. Return how many are dropped."""
    if not len(spool):
        return 0
    bounds = [bound for games in lists for bound in (games.start, games.stop)]

    def is_listed(game: int) -> bool:
        return bisect_right(bounds, game) % 2 == 1

    row_ids, old_games, old_splits, index = _index_spool(spool)
    nodes = index.nodes
    edges = _find_edges(spool, index)
    del index
    is_listed_row = np.fromiter(map(is_listed, old_games), bool)
    listed_rows = np.flatnonzero(is_listed_row)
    is_listed_node = np.zeros(len(nodes), bool)
    is_listed_node[nodes[listed_rows]] = True

    chains = _link_chains(edges[is_listed_node[edges].all(axis=1)], len(nodes))
    games, splits = old_games.copy(), old_splits.copy()
    games[listed_rows], splits[listed_rows] = _assign_chains(
        chains[nodes[listed_rows]], old_games[listed_rows], hold_out_every
    )
    # Games that were given as games may touch each other, where they diverge.
    edges = edges[is_listed_node[edges].any(axis=1)]
    is_dropped = splits > _find_earliest_splits(nodes, splits, edges, is_listed_node)
    splits[is_dropped] = DROPPED

    is_changed = (games != old_games) | (splits != old_splits)
    changes = np.stack([row_ids, games, splits], axis=1)[is_changed]
    spool.reassign(row.tolist() for row in changes)
    spool.rebuild_played(is_listed)
    return int(is_dropped.sum())


def _index_spool(spool: Spool) -> tuple[np.ndarray, np.ndarray, np.ndarray, NeighbourIndex]:
    """Return each row's id, game and split index, and an index of the rows' positions."""
    numbers = np.empty((3, len(spool)), np.int64)
    hashes = np.empty((len(spool), 2, 2), np.uint64)
    row_count = 0
    for rows in spool.read_rows(_BATCH_SIZE):
        *columns, fens = zip(*rows, strict=True)
        batch = slice(row_count, row_count + len(rows))
        numbers[:, batch] = columns
        hashes[batch] = hash_positions(fens)
        row_count += len(rows)
    row_ids, games, splits = numbers[:, :row_count]
    return row_ids, games, splits, NeighbourIndex(hashes[:row_count])


def _find_edges(spool: Spool, index: NeighbourIndex) -> np.ndarray:
    """Return [E, 2] pairs of a node and its successor: those one ply apart, then two plies."""
    edges: tuple[list[np.ndarray], ...] = ([], [])
    start = 0
    for rows in spool.read_rows(_BATCH_SIZE):
        indices = np.arange(start, start + len(rows))
        nodes = indices[index.nodes[indices] == indices]  # repeats have the same successors
        if fens := [rows[node - start][-1] for node in nodes]:
            for batches, pairs in zip(edges, index.find_successors(fens), strict=True):
                pairs[:, 0] = nodes[pairs[:, 0]]
                batches.append(pairs.astype(np.uint32))
        start += len(rows)
    return np.concatenate([*chain(*edges)])


class _DisjointSets:
    """A union-find forest over the numbers below `size`."""

    def __init__(self, size: int) -> None:
        self._parents = np.arange(size).data  # a memoryview is faster to index than an array

    def find_root(self, node: int) -> int:
        parents = self._parents
        while (parent := parents[node]) != node:
            parents[node] = parents[parent]
            node = parents[node]
        return node

    def merge(self, first: int, second: int) -> bool:
        """Join the sets of two nodes, and return whether they were separate."""
        first_root, second_root = self.find_root(first), self.find_root(second)
        self._parents[first_root] = second_root
        return first_root != second_root

    def list_roots(self) -> np.ndarray:
        return np.fromiter(map(self.find_root, range(len(self._parents))), np.uint32)


def _iterate_edges(edges: np.ndarray) -> Iterator[list[int]]:
    for start in range(0, len(edges), _BATCH_SIZE):
        yield from edges[start : start + _BATCH_SIZE].tolist()


def _select_reversible_paths(edges: np.ndarray, node_count: int) -> np.ndarray:
    """Return the edges whose reverse is also an edge, among nodes that have at most two such."""
    sources, targets = edges.T.astype(np.int64)
    reversible = edges[np.isin(sources * node_count + targets, targets * node_count + sources)]
    degrees = np.bincount(reversible[:, 0], minlength=node_count)
    return reversible[(degrees[reversible] <= 2).all(axis=1)]


def _link_chains(edges: np.ndarray, node_count: int) -> np.ndarray:
    """Return a representative node for each node's chain.

    Each node keeps at most one outgoing edge, so games that share an opening stay apart: 0→1, 0→2
    and 2→3 give [1, 1, 3, 3]. Edges to a node with no predecessor are taken first. The second pass
    rejoins the parts of a game that a repetition or a transposition has separated.
    """
    chains = _DisjointSets(node_count)
    # A run of reversible moves could have been played in either direction, so it is one node.
    for source, target in _iterate_edges(_select_reversible_paths(edges, node_count)):
        chains.merge(source, target)
    edges = chains.list_roots()[edges]
    has_successor = bytearray(node_count)
    has_predecessor = bytearray(node_count)
    for may_share_target in (False, True):
        for source, target in _iterate_edges(edges):
            is_target_free = may_share_target or not has_predecessor[target]
            if is_target_free and not has_successor[source] and chains.merge(source, target):
                has_successor[source] = has_predecessor[target] = True
    return chains.list_roots()


def _assign_chains(
    chains: np.ndarray, games: np.ndarray, hold_out_every: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the game and split index of each listed row, given its chain and its own number.

    A chain keeps the number of its first row. Chains take turns at the splits as games do.
    """
    _, first_rows, row_chains = np.unique(chains, return_index=True, return_inverse=True)
    turns = np.argsort(np.argsort(first_rows))
    split_names = (get_split(int(turn), hold_out_every) for turn in turns)
    splits = np.fromiter(map(SPLITS.index, split_names), np.int64)
    return games[first_rows][row_chains], splits[row_chains]


def _find_earliest_splits(
    nodes: np.ndarray, splits: np.ndarray, edges: np.ndarray, is_listed_node: np.ndarray
) -> np.ndarray:
    """Return the last split that each row may be in, given the splits of its neighbours."""
    node_splits = np.full(len(nodes), DROPPED, np.int8)
    np.minimum.at(node_splits, nodes, splits.astype(np.int8))
    earliest = np.where(is_listed_node, node_splits, np.int8(DROPPED))
    for column, other_column in ((0, 1), (1, 0)):
        np.minimum.at(earliest, edges[:, column], node_splits[edges[:, other_column]])
    return earliest[nodes]
