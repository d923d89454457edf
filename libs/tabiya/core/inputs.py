"""Reads users' text from files, folders, URLs and stdin, compressed or not, as a stream."""

import hashlib
import http.client
import io
import sys
import uuid
from collections.abc import Buffer, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath
from typing import Any

from tabiya.core.decompression import FORMATS, open_decompressed
from tabiya.core.errors import UserError
from tabiya.core.files import user_path
from tabiya.core.redaction import redact_secrets
from tabiya.core.urls import format_url, is_url, open_url

STDIN = "-"
MAX_LINE_CHARACTERS = 1 << 22
HASH_LENGTH = 24  # hexadecimal digits of a SHA-256


class HashedSource(str):
    """A source that `read_lines` hashes as it reads, because a second read may give other bytes."""

    content_hash: str | None = None  # as `identify` gives it for a file; set at the source's end


def display_name(source: str) -> str:
    """Return the source's name for messages and manifests, with no credentials or query."""
    if is_url(source):
        return format_url(source)
    if source == STDIN:
        return "stdin"
    return redact_secrets(source) if "://" in source else source


def content_suffix(source: str) -> str:
    """ "Games.PGN.zst" gives ".pgn"."""
    path = PurePosixPath(display_name(source).lower())
    return path.with_suffix("").suffix if path.suffix in FORMATS else path.suffix


def expand_sources(sources: Sequence[str], suffixes: Collection[str]) -> list[str]:
    """Puts the files with these suffixes in each folder's place, and checks that all exist."""
    expanded: list[str] = []
    for source in sources:
        path = user_path(source)
        if source == STDIN or is_url(source):
            expanded.append(source)
        elif path.is_dir():
            files = [
                str(file)
                for file in sorted(path.rglob("[!.]*"))
                if file.is_file() and content_suffix(file.name) in suffixes
            ]
            if not files:
                raise UserError(f"The folder {source} has no {' or '.join(suffixes)} file.")
            expanded += files
        elif path.exists():
            expanded.append(str(path))
        else:
            raise UserError(f"There is no file {display_name(source)}. Check the path.")
    return expanded


def is_regular_file(source: str) -> bool:
    """Return False for a URL, stdin or a pipe, which cannot be expected to repeat its bytes."""
    return source != STDIN and not is_url(source) and user_path(source).is_file()


def identify(source: str) -> str:
    """Return the hash of a file's bytes, or of a URL's, which are all downloaded for it.

    Hashing would consume a pipe, so its result never matches an earlier one. To hash a URL or a
    pipe that is also read, use `HashedSource`.
    """
    if not is_url(source) and not is_regular_file(source):
        return f"pipe-{uuid.uuid4().hex}"
    with _open_source(source) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:HASH_LENGTH]


class FileSnapshot:
    """Detect a file that is written between being hashed and being read. Create it before both."""

    def __init__(self, sources: Iterable[str]) -> None:
        self._versions = {source: self._read_version(source) for source in sources}

    def validate_unchanged(self) -> None:
        for source, version in self._versions.items():
            if self._read_version(source) != version:
                raise UserError(
                    f"{source} changed while it was being read. "
                    "Run the command again when nothing writes to it."
                )

    @staticmethod
    def _read_version(source: str) -> tuple[int, int] | None:
        if not is_regular_file(source):
            return None
        status = user_path(source).stat()
        return status.st_size, status.st_mtime_ns


def read_lines(source: str) -> Iterator[str]:
    """Yield the lines of a source, decompressed according to its suffix."""
    name = display_name(source)
    suffix = PurePosixPath(name.lower()).suffix
    with (
        _open_source(source) as file,
        open_decompressed(file, suffix, name) as stream,
        # Escaping keeps apart the names that differ only in a byte that is not UTF-8.
        io.TextIOWrapper(stream, encoding="utf-8-sig", errors="backslashreplace") as text,
    ):
        while line := text.readline(MAX_LINE_CHARACTERS):
            if len(line) == MAX_LINE_CHARACTERS:
                raise UserError(f"{name} has a line of over 4 MB. Break it up.")
            if "\0" in line:
                raise UserError(
                    f"{name} is not UTF-8 text. Save it as UTF-8: a spreadsheet as CSV, and "
                    "a chess database as PGN. Unpack an archive, unless it is .zst, .gz or "
                    ".bz2 and is named so."
                )
            yield line


class _SourceReader(io.RawIOBase):
    """Hash a source's bytes, and report its I/O errors before a decompressor sees them."""

    def __init__(self, source: str, file: Any) -> None:
        self._source = source
        self._file = file
        self._digest = hashlib.sha256()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        try:
            byte_count = self._file.readinto1(buffer)
            if not byte_count and getattr(self._file, "length", None):
                raise http.client.IncompleteRead(b"")  # fewer bytes than the Content-Length
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise _build_read_error(self._source, error) from None
        if isinstance(self._source, HashedSource):
            self._digest.update(memoryview(buffer)[:byte_count])
            if not byte_count:
                self._source.content_hash = self._digest.hexdigest()[:HASH_LENGTH]
        return byte_count


@contextmanager
def _open_source(source: str) -> Iterator[io.BufferedReader]:
    with ExitStack() as stack:
        if source == STDIN:
            if sys.stdin is None:
                raise UserError('stdin is closed. Pipe the input in, or name a file for "-".')
            file = sys.stdin.buffer
        elif is_url(source):
            file = stack.enter_context(open_url(source))
        else:
            try:
                file = stack.enter_context(user_path(source).open("rb"))
            except (OSError, ValueError) as error:
                raise _build_read_error(source, error) from None
        yield io.BufferedReader(_SourceReader(source, file))


def _build_read_error(source: str, error: Exception) -> UserError:
    name = display_name(source)
    if is_url(source):
        cause = "timed out" if isinstance(error, TimeoutError) else "ended early"
        return UserError(f"The download of {name} {cause}. Run the command again.")
    match error:
        case FileNotFoundError() | NotADirectoryError():
            return UserError(f"There is no file {name}. Check the path.")
        case IsADirectoryError():
            return UserError(f"{name} is a folder. Name a file in it.")
        case PermissionError():
            return UserError(f"You may not read {name}. Check its permissions.")
    cause = getattr(error, "strerror", None) or str(error)
    return UserError(f"Cannot read {name}: {cause}. Check the path and its file system.")
