"""Decompress .gz, .bz2 and .zst streams, and name the cause when that fails."""

import bz2
import gzip
import io
import zlib
from collections.abc import Buffer, Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from typing import Any, NamedTuple

from tabiya.core.errors import UserError

_BLOCK_BYTES = 1 << 16
_MAGIC_BYTES = 4
# pzstd, with which Lichess compresses its games, starts a file with a skippable frame.
_ZSTD_SKIPPABLE_MAGICS = tuple(bytes([0x50 + index]) + b"\x2a\x4d\x18" for index in range(16))
# Valid files that the decoder cannot read, by a part of its error message.
_ZSTD_LIMITS = {
    "too much memory": "has a window of over 128 MB. Unpack it with `zstd -d --long=31`",
    "Dictionary mismatch": "needs a dictionary. Unpack it with `zstd -d -D DICTIONARY`",
}


class _StrictBz2Reader(io.RawIOBase):
    """Read concatenated bzip2 streams. `bz2.open` silently stops at a damaged later stream."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self._decompressor = bz2.BZ2Decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        data = b""
        while not data:
            block = b""
            if self._decompressor.eof:
                if not (block := self._skip_padding(self._decompressor.unused_data)):
                    return 0
                self._decompressor = bz2.BZ2Decompressor()
            elif self._decompressor.needs_input and not (block := self._file.read(_BLOCK_BYTES)):
                raise EOFError
            data = self._decompressor.decompress(block, len(view))
        view[: len(data)] = data
        return len(data)

    def _skip_padding(self, block: bytes) -> bytes:
        """Return the start of the next stream, or b"" if only NUL bytes remain."""
        block = block or self._file.read(_BLOCK_BYTES)
        if not block.startswith(b"\0"):
            return block
        while block:
            if any(block):
                raise OSError("Invalid data stream")
            block = self._file.read(_BLOCK_BYTES)
        return b""


class _Format(NamedTuple):
    name: str
    magics: tuple[bytes, ...]
    open: Callable[[io.BufferedReader], Any]


FORMATS = {
    ".gz": _Format("gzip", (b"\x1f\x8b",), gzip.open),
    ".bz2": _Format("bzip2", (b"BZh",), lambda file: io.BufferedReader(_StrictBz2Reader(file))),
    ".zst": _Format("zstd", (b"\x28\xb5\x2f\xfd", *_ZSTD_SKIPPABLE_MAGICS), zstd.open),
}


@contextmanager
def open_decompressed(
    file: io.BufferedReader, suffix: str, name: str
) -> Iterator[io.BufferedReader]:
    """Yield `file`, decompressed if `suffix` is a key of FORMATS. `name` is for messages."""
    if suffix not in FORMATS:
        yield file
        return
    _validate_magic(file.peek(_MAGIC_BYTES)[:_MAGIC_BYTES], suffix, name)
    try:
        with FORMATS[suffix].open(file) as stream:
            yield stream
    except EOFError:
        raise UserError(f"{name} is cut off. Fetch it again.") from None
    except (OSError, zlib.error, zstd.ZstdError) as error:
        for symptom, cause in _ZSTD_LIMITS.items():
            if symptom in str(error):
                raise UserError(f"{name} {cause}, and read the result.") from None
        raise UserError(f"{name} is damaged ({error}). Fetch it again.") from None


def _validate_magic(head: bytes, suffix: str, name: str) -> None:
    """Raise UserError if a file that starts with `head` cannot have the format of `suffix`."""
    expected = FORMATS[suffix]
    if any(magic.startswith(head[: len(magic)]) for magic in expected.magics):
        return
    for actual_suffix, actual in FORMATS.items():
        if head.startswith(actual.magics):
            raise UserError(
                f"{name} is compressed with {actual.name}, not {expected.name}. "
                f"Change its suffix from {suffix} to {actual_suffix}."
            )
    raise UserError(
        f"{name} does not start with a {expected.name} header. "
        f"If it is already unpacked, remove the suffix {suffix}."
    )
