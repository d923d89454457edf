"""Identify a dataset's inputs by the content that is read from them.

A regular file is hashed before it is read, so a finished dataset is found without parsing. A URL
or a pipe is hashed while it is read, once, and its positions stay in the spool until they are used.
"""

import hashlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from tabiya.core.errors import UserError
from tabiya.core.inputs import (
    HASH_LENGTH,
    FileSnapshot,
    HashedSource,
    display_name,
    identify,
    is_regular_file,
)
from tabiya.core.store import Store
from tabiya.core.urls import is_url
from tabiya.data.datasets import find_dataset
from tabiya.domains.chess.sources import Tally, read_positions
from tabiya.labeller.reading import GameReader, excluded_positions, excluded_sources, fill_spool
from tabiya.labeller.settings import LabelSettings
from tabiya.labeller.spool import Spool, open_scratch_database, report_scratch_errors


def _hash_files(sources: Sequence[str]) -> list[str | None]:
    """Return the hash of each regular file, and None for each URL or pipe."""
    return [identify(source) if is_regular_file(source) else None for source in sources]


class Exclusions:
    """The sources of `settings.exclude`, which are read at most once."""

    def __init__(self, settings: LabelSettings) -> None:
        self.sources = list(map(HashedSource, excluded_sources(settings)))
        self._snapshot = FileSnapshot(self.sources)
        self._file_hashes = _hash_files(self.sources)
        self._is_loaded = False

    def load(self, exclude: Callable[[list[str]], None]) -> None:
        """Pass the excluded positions to `exclude`, unless that has been done."""
        if self._is_loaded:
            return
        for positions in excluded_positions(self.sources):
            exclude(positions)
        self._snapshot.validate_unchanged()
        self._is_loaded = True

    def compute_hashes(self, exclude: Callable[[list[str]], None]) -> list[str | None]:
        """Return each source's hash. If a URL or a pipe is among them, this calls `load`."""
        if all(self._file_hashes):
            return self._file_hashes
        self.load(exclude)
        return [source.content_hash for source in self.sources]


class _HashingReader:
    """Read the games of a source, and hash the part of it that is used."""

    def __init__(self, source: str, reject_labels: bool) -> None:
        self._source = HashedSource(source)
        self._reject_labels = reject_labels
        self._positions_digest = hashlib.sha256()
        self._is_exhausted = False

    def __call__(self, tally: Tally) -> Iterator[list[str]]:
        for positions in read_positions(self._source, tally, self._reject_labels):
            self._positions_digest.update(f"{','.join(positions)}\n".encode())
            yield positions
        self._is_exhausted = True

    @property
    def content_hash(self) -> str:
        """The hash of all the bytes, as for a file; or of the games read before a limit.

        How many bytes were read by then depends on buffering and on the number of cores.
        """
        if self._is_exhausted and self._source.content_hash:
            return self._source.content_hash
        return f"positions-{self._positions_digest.hexdigest()[:HASH_LENGTH]}"


class GameInputs:
    """The games and exclusions of one dataset, and the spool that holds their positions."""

    def __init__(
        self, settings: LabelSettings, sources: list[str], reject_labels: bool = False
    ) -> None:
        """With `reject_labels`, reading a table that has scores raises UserError."""
        self.sources = sources
        self._readers = [_HashingReader(source, reject_labels) for source in sources]
        self._settings = settings
        self._exclusions = Exclusions(settings)
        self.all_sources = [*sources, *self._exclusions.sources]
        self._snapshot = FileSnapshot(sources)
        self._file_hashes = _hash_files(sources)
        self._summary: dict[str, Any] | None = None
        database = open_scratch_database()
        self._spool = Spool(database, settings.keep_repeats)
        self.close = weakref.finalize(self, database.close)  # a plan may never be executed

    @cached_property
    def exclusion_hashes(self) -> list[str | None]:
        with report_scratch_errors():
            return self._exclusions.compute_hashes(self._spool.exclude)

    @cached_property
    def game_hashes(self) -> list[str]:
        """The hash of each source. If a URL or a pipe is among them, this reads the games."""
        if not all(self._file_hashes):
            with report_scratch_errors():
                self._read_games(self._readers)
        pairs = zip(self._file_hashes, self._readers, strict=True)
        return [file_hash or reader.content_hash for file_hash, reader in pairs]

    @contextmanager
    def open_spool(
        self, generate: GameReader | None = None
    ) -> Iterator[tuple[Spool, dict[str, Any]]]:
        """Yield the filled spool and its summary, then close. `generate` replaces empty sources."""
        readers = [generate] if generate and not self.sources else self._readers
        try:
            with report_scratch_errors():
                yield self._spool, self._read_games(readers)
        finally:
            self.close()

    def _read_games(self, readers: Sequence[GameReader]) -> dict[str, Any]:
        if self._summary is None:
            self._exclusions.load(self._spool.exclude)
            names = list(map(display_name, self.sources))
            self._summary = fill_spool(self._spool, self._settings, readers, names)
            self._snapshot.validate_unchanged()
        return self._summary


def reject_unhashed_urls(store: Store, name: str, sources: Sequence[str]) -> None:
    """Raise UserError if release 0.1.0 made the dataset `name` from a URL among `sources`.

    That release stored the hash of the URL's text, so the content cannot be compared.
    """
    urls = list(filter(is_url, sources))
    if not urls or not (dataset := find_dataset(store, name)):
        return
    origin, summary = dataset.manifest.origin, dataset.summary
    stored_hashes = str([origin.get("games"), origin.get("exclude")])
    # A renewed signature changes the text's hash, but not the name in the summary.
    is_old_summary = "boards_near_other_split" not in summary
    for url in urls:
        text_hash = hashlib.sha256(url.encode(errors="replace")).hexdigest()[:HASH_LENGTH]
        is_named = is_old_summary and display_name(url) in summary.get("sources", [])
        if text_hash in stored_hashes or is_named:
            raise UserError(
                f'The dataset "{name}" was made from {display_name(url)} by release 0.1.0, which '
                f"did not record the URL's content. To use it as it is, pass --set data={name} to "
                f"`run`, or --data {name} to `train`. To read the URL again, choose another name."
            )
