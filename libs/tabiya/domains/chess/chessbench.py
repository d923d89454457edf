"""Reads the files of DeepMind's ChessBench (Ruoss et al. 2024).

A file has its records back to back, and then an index: for each record, the offset where it ends,
as a little-endian int64. So the last 8 bytes also say where the index starts. In a .bagz file,
each record is a zstd frame. A record is a varint length and a FEN, followed by:

    action values    a varint length, a UCI move, and a win probability as a big-endian double
    best moves       a UCI move
    state values     a win probability
"""

import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import zstandard

from tabiya.core.errors import UserError
from tabiya.data.datasets import Labels
from tabiya.domains.chess.encoding import ACTIONS

BAG_SUFFIXES = (".bag", ".bagz")
Record = tuple[Labels, str, int | None, float | None]  # kind, FEN, action, win probability

_MOST_BYTES = 1024  # of a record; real ones have about 80
_MAX_LABEL_BYTES = 14  # after the FEN: a promotion with its length, and a double
_INDEX_BYTES_A_READ = 1 << 16
_ENTRY, _DOUBLE = struct.Struct("<q"), struct.Struct(">d")
_ACTION_OF = {move.encode(): action for action, move in enumerate(ACTIONS)}
_AFTER_FEN = re.compile(rb"\x04.{12}|\x05.{13}|[a-h]...[qrbn]?|[^\x04\x05a-h].{7}", re.DOTALL)
_PLAIN_RECORD_START = re.compile(rb"(?:[\x80-\xff].|.)[1-8pnbrqkPNBRQK/~]{3}", re.DOTALL)


def damaged(path: Path, number: int, cause: object) -> UserError:
    """Build the error for a complete record with invalid content, which a download cannot fix."""
    return _build_record_error(path, number, cause, "Correct that record, or leave the file out.")


def _build_corruption_error(path: Path, number: int, cause: object) -> UserError:
    """Build the error for a truncated file, an inconsistent index or a corrupt zstd frame."""
    return _build_record_error(path, number, cause, "Fetch the file again, or leave it out.")


def _build_record_error(path: Path, number: int, cause: object, hint: str) -> UserError:
    return UserError(f"{path}, record {number}: {str(cause).rstrip('.')}. {hint}")


def is_test_file(path: Path) -> bool:
    """By its name, or else by its own folder: one further up may be anyone's "test"."""
    words = re.findall("[a-z]+", path.name.lower())
    folder = Path(os.path.normpath(path.absolute())).parent.name.lower()
    return "test" in words or (folder == "test" and "train" not in words)


def read_records(path: Path) -> Iterator[Record]:
    """Checks all but the chess: whether the FEN is a position, and the move legal in it."""
    with path.open("rb") as file:
        magic = file.read(len(zstandard.FRAME_HEADER))
        if not magic:
            raise UserError(f"{path} is empty. Fetch the file again, or leave it out.")
        compressed = magic == zstandard.FRAME_HEADER or (
            path.suffix.lower() == ".bagz" and not _starts_with_plain_record(file)
        )
        decompressor, start = zstandard.ZstdDecompressor(), 0
        index_start = _find_index(path, file, compressed)
        file.seek(0)
        for number, end in enumerate(_index(path, index_start), 1):
            if not start < end <= index_start:
                cause = f"the index has it run from byte {start} to byte {end}"
                raise _build_corruption_error(path, number, cause)
            try:
                if end - start > _MOST_BYTES:
                    raise ValueError(_describe_excess_size(end - start))
                data, start = file.read(end - start), end
                yield _decode(_decompress(decompressor, data) if compressed else data)
            except zstandard.ZstdError as error:
                cause = f"it is not one whole zstd frame ({error})"
                raise _build_corruption_error(path, number, cause) from None
            except ValueError as error:
                raise damaged(path, number, error) from None


def _index(path: Path, start: int) -> Iterator[int]:
    with path.open("rb") as file:
        file.seek(start)
        while entries := file.read(_INDEX_BYTES_A_READ):
            yield from struct.unpack(f"<{len(entries) // _ENTRY.size}q", entries)


def _decompress(decompressor: zstandard.ZstdDecompressor, frame: bytes) -> bytes:
    if (size := zstandard.frame_content_size(frame)) > _MOST_BYTES:  # which would be allocated
        raise ValueError(_describe_excess_size(size))
    return decompressor.decompress(frame, _MOST_BYTES, allow_extra_data=False)


def _describe_excess_size(size: int) -> str:
    return f"it has {size:,} bytes, and a ChessBench record has at most {_MOST_BYTES:,}"


def _fen_span(data: bytes) -> tuple[int, int]:
    """No record is long enough for a varint of over two bytes."""
    if len(data) > 1 and data[0] >= 128:
        return 2, 2 + data[0] - 128 + (data[1] << 7)
    return 1, 1 + (data[0] if data else 0)


def _decode(data: bytes) -> Record:
    start, end = _fen_span(data)
    fen, left = data[start:end].decode("ascii", "backslashreplace"), len(data) - end
    if left in (13, 14) and data[end] == left - 9:
        return "action-values", fen, _action(data[end + 1 : -8]), _probability(data[-8:])
    if left in (4, 5):
        return "best-moves", fen, _action(data[end:]), None
    if left == 8:
        return "state-values", fen, None, _probability(data[-8:])
    raise ValueError(f"its varint lengths do not fit its {len(data)} bytes")


def _action(move: bytes) -> int:
    if (action := _ACTION_OF.get(move)) is None:
        raise ValueError(f'"{move.decode("ascii", "backslashreplace")}" is not a legal UCI move')
    return action


def _probability(data: bytes) -> float:
    [value] = _DOUBLE.unpack(data)
    if not 0 <= value <= 1:  # NaN too
        raise ValueError(f"the win probability is {value}, and must be from 0 to 1")
    return value


def _entry_at(file: BinaryIO, offset: int) -> int | None:
    file.seek(max(offset, 0))
    data = file.read(_ENTRY.size)
    return _ENTRY.unpack(data)[0] if len(data) == _ENTRY.size else None


def _find_index(path: Path, file: BinaryIO, compressed: bool) -> int:
    size = file.seek(0, os.SEEK_END)
    start = _entry_at(file, size - _ENTRY.size) or 0
    fits = 0 < start < size and (size - start) % _ENTRY.size == 0
    if fits and 0 < (_entry_at(file, start) or 0) <= start:
        return start
    _check_file_type(path, file)
    # The records must now say for themselves how far the file is sound.
    whole = end = 0
    while length := _length_at(file, end, compressed):
        whole, end = whole + 1, end + length
    if fits and start == end:
        return start  # only its first entry is wrong, as reading will say
    if whole and _entry_at(file, end) == _length_at(file, 0, compressed):
        number = min((size - end) // _ENTRY.size + 1, whole)
        raise _build_corruption_error(path, number, "its entry in the index is cut off or wrong")
    cause = f"from byte {end} on there is neither a whole record nor an index"
    raise _build_corruption_error(path, whole + 1, f"the file is cut off or damaged: {cause}")


def _starts_with_plain_record(file: BinaryIO) -> bool:
    file.seek(0)
    return bool(_PLAIN_RECORD_START.match(file.read(_MOST_BYTES)))


def _check_file_type(path: Path, file: BinaryIO) -> None:
    """Raise UserError if a file with no index has another format, so it is not a truncated bag."""
    file.seek(0)
    if file.read(len(zstandard.FRAME_HEADER)) != zstandard.FRAME_HEADER:
        if _starts_with_plain_record(file):
            return
        raise UserError(
            f"{path} is not a ChessBench file: it has neither a first record nor an index. "
            "Unpack it if it is an archive, correct its suffix, or leave it out."
        )
    file.seek(0)
    try:
        with zstandard.ZstdDecompressor().stream_reader(file, closefd=False) as reader:
            content = reader.read(_MOST_BYTES)
    except zstandard.ZstdError:
        return
    # The first frame of a .bagz file ends with its first record.
    if len(content) > _fen_span(content)[1] + _MAX_LABEL_BYTES:
        raise UserError(f"{path} is compressed as one zstd archive. Unpack it with `zstd -d`.")


def _length_at(file: BinaryIO, offset: int, compressed: bool) -> int:
    """Of the record that starts there, without the index's help. 0 if no whole one does."""
    file.seek(offset)
    data = file.read(_MOST_BYTES)
    if compressed:
        frame = zstandard.ZstdDecompressor().decompressobj()
        try:
            frame.decompress(data)
        except zstandard.ZstdError:
            return 0
        return len(data) - len(frame.unused_data) if frame.eof else 0
    start, end = _fen_span(data)
    rest = _AFTER_FEN.match(data, end)
    return rest.end() if rest and data.count(b"/", start, end) == 7 else 0
