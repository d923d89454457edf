"""Regroups ChessBench's shuffled records by position, on disk.

The records are sorted before any FEN is parsed, so the chess is done once for each position and
not once for each move.
"""

import functools
import itertools
import operator
import sqlite3
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from tabiya.core.errors import UserError
from tabiya.data.datasets import Labels, Split, from_parquet, to_parquet
from tabiya.domains.chess.chessbench import damaged, read_records
from tabiya.domains.chess.encoding import ACTIONS, legal_actions
from tabiya.domains.chess.labels import ACTION_VALUES, BEST_MOVES, STATE_VALUES
from tabiya.domains.chess.positions import parse_fen, position_of
from tabiya.domains.chess.twins import twins
from tabiya.labeller.spool import position_key

Role = Literal["excluded", "train", "test"]
Scores = dict[Any, Any]  # win probabilities by action; a kind of record may lack either
_Row = tuple[int, int, int, str, int | None, float | None]

_SCHEMAS = {"action-values": ACTION_VALUES, "best-moves": BEST_MOVES, "state-values": STATE_VALUES}
_ROWS_AT_ONCE = 4096
_INSERT = "INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)"


def _sort_key(fen: str) -> int:
    """Of the pieces alone, however else the position is written. A hash, to shuffle the boards."""
    return zlib.crc32("".join(fen.replace("~", "").split(None, 1)[:1]).encode())


@functools.lru_cache(maxsize=16)
def _inspect(fen: str) -> tuple[str, frozenset[int]]:
    """The position, as `position_of` writes it, and its legal actions."""
    board = parse_fen(fen)
    return position_of(board), frozenset(legal_actions(board))


def _compute_symmetry_key(position: str) -> int:
    """Return a hash that `position` shares with its colour and mirror images."""
    return position_key(min(twins(position)))


class Regrouper:
    """Call `exclude` and `add`, then `regroup`, which checks the chess, and then `tables`."""

    def __init__(self, database: sqlite3.Connection, labels: Labels, hold_out_every: int) -> None:
        self._database, self._labels, self._hold_out_every = database, labels, hold_out_every
        self._files: list[tuple[Path, Role]] = [(Path(), "excluded")]
        self.counts: Counter[str] = Counter()
        database.executescript("""
            CREATE TABLE records (key, file, number, fen, action, probability);
            CREATE TABLE test_keys (key INTEGER PRIMARY KEY);
            CREATE TABLE tables (split, parquet);
        """)

    def exclude(self, fens: list[str]) -> None:
        self._database.executemany(_INSERT, [(_sort_key(f), 0, 0, f, None, None) for f in fens])

    def add(self, path: Path, role: Role, advance: Callable[[int], None]) -> None:
        self._files.append((path, role))
        rows = self._rows(path, len(self._files) - 1)
        for chunk in itertools.batched(rows, _ROWS_AT_ONCE, strict=False):
            self._database.executemany(_INSERT, chunk)
            self.counts["records"] += len(chunk)
            advance(len(chunk))

    def regroup(self, advance: Callable[[int], None]) -> None:
        """The tables wait on disk too, since a later record may yet be refused."""
        self._index_test_positions()
        for chunk in itertools.batched(self._boards(), _ROWS_AT_ONCE, strict=False):
            for split in sorted({split for split, _ in chunk}):
                columns = zip(*(row for own, row in chunk if own == split), strict=True)
                data = to_parquet(pa.table(list(columns), schema=_SCHEMAS[self._labels]))
                self._database.execute("INSERT INTO tables VALUES (?, ?)", (split, data))
            advance(len(chunk))

    def tables(self) -> Iterator[tuple[Split, pa.Table]]:
        for split, data in self._database.execute("SELECT * FROM tables ORDER BY rowid"):
            yield split, from_parquet(data)

    def _index_test_positions(self) -> None:
        """Store the test positions' symmetry keys. Their images have other sort keys."""
        files = [str(index) for index, (_, role) in enumerate(self._files) if role == "test"]
        query = f"SELECT DISTINCT fen FROM records WHERE file IN ({', '.join(files)})"
        for (fen,) in self._database.execute(query):
            with suppress(UserError):  # `_gather` reports a bad FEN with its record's number
                key = _compute_symmetry_key(position_of(parse_fen(fen)))
                self._database.execute("INSERT OR IGNORE INTO test_keys VALUES (?)", (key,))

    def _rows(self, path: Path, file: int) -> Iterator[_Row]:
        for number, (labels, fen, action, probability) in enumerate(read_records(path), 1):
            if labels != self._labels:
                cause = f"it is a record of {labels}, after records of {self._labels}"
                raise damaged(path, number, cause)
            yield _sort_key(fen), file, number, fen, action, probability

    def _boards(self) -> Iterator[tuple[Split, tuple[Any, ...]]]:
        rows = self._database.execute("SELECT * FROM records ORDER BY key, file, number")
        for _, alike in itertools.groupby(rows, operator.itemgetter(0)):
            for (position, legal), by_role in self._gather(alike).items():
                if split := self._split_of(position, by_role):
                    scores = by_role["test" if split == "test" else "train"]
                    yield split, (self.counts["boards"], position, *self._columns(scores, legal))
                    self.counts["boards"] += 1
                    self.counts[split] += 1

    def _gather(self, rows: Iterable[_Row]) -> dict[tuple[str, frozenset[int]], dict[Role, Scores]]:
        found: dict[tuple[str, frozenset[int]], dict[Role, Scores]] = {}
        for _, file, number, fen, action, probability in rows:
            path, role = self._files[file]
            try:
                _, legal = board = _inspect(fen)
            except UserError as error:
                raise damaged(path, number, error) from None
            if action is not None and action not in legal:
                raise damaged(path, number, f'"{ACTIONS[action]}" is not a legal move in {fen}')
            scores = found.setdefault(board, {}).setdefault(role, {})
            if action not in scores:
                scores[action] = probability
            elif role != "excluded":
                self.counts["records_repeated"] += 1
        return found

    def _split_of(self, position: str, by_role: dict[Role, Scores]) -> Split | None:
        if "test" in by_role:
            self.counts["boards_also_in_test"] += "train" in by_role
            return "test"
        key = _compute_symmetry_key(position)
        if self._database.execute("SELECT 1 FROM test_keys WHERE key = ?", (key,)).fetchone():
            self.counts["boards_also_in_test"] += "train" in by_role
            return None
        if "excluded" in by_role:
            self.counts["boards_excluded"] += "train" in by_role
            return None
        return "train" if key % self._hold_out_every else "validation"

    def _columns(self, scores: Scores, legal: frozenset[int]) -> tuple[Any, ...]:
        if self._labels == "state-values":
            return (scores[None],)
        self.counts["moves"] += len(scores)
        if self._labels == "best-moves":
            actions = sorted(legal)
            return [ACTIONS[action] for action in actions], [action in scores for action in actions]
        actions, complete = sorted(scores), len(scores) == len(legal)
        self.counts["boards_incomplete"] += not complete
        return [ACTIONS[action] for action in actions], [scores[a] for a in actions], complete
