"""Holds the positions to label on disk, so that memory does not grow with the input."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from tabiya.core.errors import UserError
from tabiya.data.datasets import SPLITS, Split
from tabiya.domains.chess.twins import twins

# The split index of a position that is in no split. Its row stays, so no side line restores it.
DROPPED = len(SPLITS)
_TEST = SPLITS.index("test")

# A position that turns up in several splits belongs to the first of them in SPLITS.
_ADD_ONCE = """
    INSERT INTO positions SELECT ?1, ?2, ?3, ?4 WHERE ?1 NOT IN excluded_keys
    ON CONFLICT (key) DO UPDATE SET split = ?2, game = ?3 WHERE ?2 < split
"""
_ADD_AGAIN = "INSERT INTO positions SELECT ?1, ?2, ?3, ?4 WHERE ?1 NOT IN excluded_keys"
_ADD_PLAYED = "INSERT INTO played SELECT ?3, ?4 WHERE ?1 NOT IN excluded_keys"
_CLAIM = """
    INSERT OR IGNORE INTO claimed_keys SELECT ?1, ?5
    WHERE ?1 NOT IN excluded_keys AND NOT EXISTS (SELECT 1 FROM positions WHERE key = ?1)
    AND NOT EXISTS (SELECT 1 FROM positions WHERE key IN (?2, ?3, ?4) AND split < ?5)
    AND NOT EXISTS (SELECT 1 FROM positions WHERE key IN (?2, ?3, ?4) AND split > ?5)
    AND NOT EXISTS (SELECT 1 FROM claimed_keys WHERE key IN (?2, ?3, ?4) AND split != ?5)
"""
_FIND_EARLIER = (
    "SELECT split, game FROM positions WHERE key = ? AND split < ? ORDER BY split LIMIT 1"
)
_SELECT = """
    SELECT game, fen FROM positions AS this WHERE split = ?1 AND rowid <= ?2 AND NOT EXISTS
    (SELECT 1 FROM positions WHERE key = this.key AND split < ?1) ORDER BY rowid
"""


def position_key(fen: str) -> int:
    return int.from_bytes(hashlib.blake2b(fen.encode(), digest_size=8).digest(), signed=True)


def _compute_image_keys(fen: str) -> list[int | None]:
    """Return four keys: of `fen`, then of its symmetric images, padded with None."""
    keys = list(map(position_key, twins(fen)))
    return [*keys, None, None][:4]


@contextmanager
def scratch_database() -> Iterator[sqlite3.Connection]:
    """In a temporary file, which no crash leaves behind."""
    with closing(open_scratch_database()) as database, report_scratch_errors():
        yield database


def open_scratch_database() -> sqlite3.Connection:
    """Open a database in an unlinked temporary file. Any thread may close it."""
    database = sqlite3.connect("", check_same_thread=False)
    database.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -8192;")
    return database


@contextmanager
def report_scratch_errors() -> Iterator[None]:
    """Convert SQLite's I/O errors, such as a full disk, to UserError."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise UserError(
            f"Cannot hold the input in a temporary file: {error}. "
            "Set TMPDIR to a folder with more room."
        ) from None


class Spool:
    def __init__(self, database: sqlite3.Connection, keep_repeats: bool) -> None:
        self._keeps_repeats = keep_repeats
        self._add = _ADD_AGAIN if keep_repeats else _ADD_ONCE
        index = "INDEX keys ON positions (key, split)"
        if not keep_repeats:
            index = "UNIQUE INDEX keys ON positions (key)"
        self._database = database
        self._database.executescript(f"""
            CREATE TABLE excluded_keys (key INTEGER PRIMARY KEY);
            CREATE TABLE claimed_keys (key INTEGER PRIMARY KEY, split INTEGER);
            CREATE TABLE positions (key INTEGER, split INTEGER, game INTEGER, fen TEXT);
            CREATE TABLE played (game INTEGER, fen TEXT);
            CREATE {index};
        """)

    def __len__(self) -> int:
        return self._database.execute("SELECT max(rowid) FROM positions").fetchone()[0] or 0

    def exclude(self, fens: list[str]) -> None:
        keys = [(position_key(fen),) for fen in fens]
        self._database.executemany("INSERT OR IGNORE INTO excluded_keys VALUES (?)", keys)

    def add(self, game: int, split: Split, fens: list[str]) -> None:
        rank = SPLITS.index(split)
        rows = [(position_key(fen), rank, game, fen) for fen in fens]
        self._database.executemany(self._add, rows)
        if split == "test":
            self._database.executemany(_ADD_PLAYED, rows)

    def read_rows(self, size: int) -> Iterator[list[tuple[int, int, int, str]]]:
        """Yield every position in the input's order, as row id, game, split index and FEN."""
        return self._fetch(size, "SELECT rowid, game, split, fen FROM positions ORDER BY rowid")

    def reassign(self, rows: Iterable[tuple[int, int, int]]) -> None:
        """Give each row id a new game and split index."""
        update = "UPDATE positions SET game = ?2, split = ?3 WHERE rowid = ?1"
        self._database.executemany(update, rows)

    def rebuild_played(self, is_listed: Callable[[int], bool]) -> None:
        """Replace the played positions of the reassigned games with their test positions."""
        self._database.create_function("is_listed", 1, is_listed)
        self._database.executescript(f"""
            DELETE FROM played WHERE is_listed(game);
            INSERT INTO played SELECT game, fen FROM positions
            WHERE split = {_TEST} AND is_listed(game) ORDER BY game, rowid;
        """)

    def merge_images(self) -> None:
        """Treat a position whose colour or mirror image is in an earlier split as a repeat."""
        query = f"SELECT rowid, split, fen FROM positions WHERE split BETWEEN 1 AND {_TEST}"
        for row_id, split, fen in self._database.execute(f"{query} ORDER BY rowid"):
            for key in map(position_key, twins(fen)[1:]):
                if match := self._database.execute(_FIND_EARLIER, (key, split)).fetchone():
                    split, game = match
                    # With keep_repeats, the earlier split keeps only its own copies.
                    self.reassign([(row_id, game, DROPPED if self._keeps_repeats else split)])

    def claim(self, split: Split, fens: list[str]) -> list[bool]:
        """Return whether `split` may add each FEN, and reserve those that it may.

        It may not if the position is excluded or already present, or another split has its image.
        """
        rows = ([*_compute_image_keys(fen), SPLITS.index(split)] for fen in fens)
        return [self._database.execute(_CLAIM, row).rowcount > 0 for row in rows]

    def chunks(self, split: Split, size: int, limit: int) -> Iterator[list[tuple[int, str]]]:
        """The split's games and FENs among the first `limit` positions, in the input's order."""
        return self._fetch(size, _SELECT, SPLITS.index(split), limit)

    def played(self, size: int) -> Iterator[list[tuple[int, str]]]:
        """The test games whole, but for excluded positions."""
        return self._fetch(size, "SELECT game, fen FROM played ORDER BY rowid")

    def _fetch(self, size: int, query: str, *values: int) -> Iterator[list[Any]]:
        cursor = self._database.execute(query, values)
        while chunk := cursor.fetchmany(size):
            yield chunk
