"""Distinguish a truncated or corrupt file from an intact one in an unsupported format."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_GZIP_MAGIC = b"\x1f\x8b"
_MAX_DEFLATE_RATIO = 1032
_CHUNK_BYTES = 1 << 20


class CorruptFileError(ValueError):
    """The file is truncated or fails a checksum, so another copy of it may be readable."""


@contextmanager
def open_gzip(path: Path) -> Iterator[gzip.GzipFile]:
    """Open `path`, and raise CorruptFileError for any damage that gzip detects in the block."""
    with path.open("rb") as compressed:
        if not _GZIP_MAGIC.startswith(compressed.read(2)):
            raise ValueError("it is not compressed with gzip, as this format requires")
        compressed.seek(0)
        try:
            with gzip.GzipFile(fileobj=compressed) as file:
                yield file
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise CorruptFileError(str(error)) from None


def verify_gzip_checksum(file: gzip.GzipFile) -> None:
    """Read and discard the rest of `file`, because gzip verifies its checksum at the end."""
    while file.read(_CHUNK_BYTES):
        pass


def get_max_decompressed_bytes(path: Path) -> int:
    """Return the most that a gzip file of this size can hold, to check a declared length."""
    return _MAX_DEFLATE_RATIO * path.stat().st_size
