"""DQN Replay: a dump of Dopamine's circular buffer, as five gzipped arrays.

The frames unpack to 7 GB, so they are streamed: once to find the episodes, and once to read them.
"""

import gzip
import logging
import math
import re
import tokenize
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from tabiya.data.frames import compress_frames
from tabiya.data.recordings import Episode
from tabiya.domains.atari.frames import SHAPE
from tabiya.domains.atari.importers.base import check_steps, ending, full_actions, game_of
from tabiya.domains.atari.importers.integrity import (
    CorruptFileError,
    get_max_decompressed_bytes,
    open_gzip,
    verify_gzip_checksum,
)

log = logging.getLogger(__name__)

NAME = re.compile(r"(?:\$store\$_\w+|add_count|invalid_range)_ckpt\.(\d+)\.gz")
_PADDING = 3  # rows of zeros before each episode
_FRAME_BYTES = math.prod(SHAPE)


def files_of(path: Path) -> list[Path]:
    """Given any file of a checkpoint: its frames, actions, rewards, flags and count."""
    stored = [f"$store$_{name}" for name in ("observation", "action", "reward", "terminal")]
    number = path.name.split(".")[-2]
    return [path.with_name(f"{name}_ckpt.{number}.gz") for name in (*stored, "add_count")]


def read_episodes(path: Path, game: str | None) -> Iterator[Episode]:
    game, (frames_path, *others) = game or game_of(path), files_of(path)
    folder = path.absolute().parent
    run = (folder.parent if folder.name == "replay_logs" else folder).name
    with open_gzip(frames_path) as file:
        frames = _Frames(file, get_max_decompressed_bytes(frames_path))
        *column_paths, count_path = others
        actions, rewards, flags = (_read_array(path, (frames.count,)) for path in column_paths)
        written = _read_array(count_path, ()).item()
        if not 0 <= written < 2**62 or written % 1:
            raise ValueError(f"{count_path.name} is {written}, which is not a number of steps")
        written = int(written)
        rows = np.arange(max(0, written - frames.count), written) % frames.count  # oldest first
        blank = frames.blank() & (actions == 0) & (rewards == 0)
        spans = list(_whole_episodes(blank[rows], flags[rows] != 0))
        if left := np.count_nonzero(~blank[rows]) - sum(len(span) for span in spans):
            log.info("%s: left out %s steps of episodes that it has only part of", path, left)
        for own in (rows[span.start : span.stop] for span in spans):
            check_steps(actions[own], rewards[own], len(own))
            played, end = full_actions(game, actions[own]), ending(flags[own[-1]], len(own))
            blocks = compress_frames(map(frames.read, own.tolist()))
            yield Episode(game, run, None, end, played, rewards[own], False, blocks)


def _whole_episodes(blank: np.ndarray, flags: np.ndarray) -> Iterator[range]:
    """Later versions flag no time-out. There, only the next episode's padding marks the end."""
    runs = np.flatnonzero(np.diff(blank, prepend=False, append=False)).reshape(-1, 2).tolist()
    padding = [(a, b) for a, b in runs if a == 0 or flags[a - 1] or b - a == _PADDING]
    starts = {stop for _, stop in padding}
    stops = {start for start, _ in padding} | set((np.flatnonzero(flags) + 1).tolist())
    start = None  # the buffer may begin in the middle of an episode
    for place in sorted(starts | stops):
        if place in stops and start is not None:
            yield range(start, place)
        start = place


def _read_array(path: Path, expected_shape: tuple[int, ...]) -> np.ndarray:
    """Read a numeric array. Its header is checked first, because it determines the allocation."""
    try:
        with open_gzip(path) as file:
            shape, _, dtype = _read_header(file)
            if dtype.kind not in "biuf":
                raise ValueError(f"it has dtype {dtype}, and must hold numbers")
            if shape != expected_shape:
                raise ValueError(f"it has shape {shape}, and the frames require {expected_shape}")
            byte_count = math.prod(shape) * dtype.itemsize
            data = file.read(byte_count)
            if len(data) < byte_count:
                raise CorruptFileError("it is cut off")
            verify_gzip_checksum(file)
            return np.frombuffer(data, dtype).reshape(shape)
    except ValueError as error:
        raise type(error)(f"{path.name}: {error}") from None


def _read_header(file: gzip.GzipFile) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape, Fortran order and dtype. `np.save` writes version 1 for such arrays."""
    if not file.peek(1):
        raise CorruptFileError("it is empty")
    try:
        if npy.read_magic(file) == (1, 0):
            with warnings.catch_warnings(action="ignore"):
                return npy.read_array_header_1_0(file)
    # NumPy parses the header as a Python literal.
    except ValueError, TypeError, SyntaxError, RecursionError, MemoryError, tokenize.TokenError:
        pass
    verify_gzip_checksum(file)
    raise ValueError("it does not have the header of a NumPy array of format 1.0")


class _Frames:
    def __init__(self, file: gzip.GzipFile, max_bytes: int) -> None:
        shape, fortran, dtype = _read_header(file)
        if shape[1:] != SHAPE or fortran or dtype != np.uint8:
            raise ValueError(f"its frames are {dtype} {shape[1:]}, and must be uint8 {SHAPE}")
        if shape[0] < 1:
            raise ValueError("it has no frames")
        if shape[0] * _FRAME_BYTES > max_bytes:
            raise CorruptFileError("its frames are cut off")
        self._file, self._start, self.count = file, file.tell(), shape[0]

    def read(self, row: int, count: int = 1) -> np.ndarray:
        if self._file.tell() != (place := self._start + row * _FRAME_BYTES):
            self._file.seek(place)
        if len(data := self._file.read(count * _FRAME_BYTES)) < count * _FRAME_BYTES:
            raise CorruptFileError("its frames are cut off")
        return np.frombuffer(data, np.uint8).reshape(count, -1)

    def blank(self) -> np.ndarray:
        chunks = (self.read(row, min(256, self.count - row)) for row in range(0, self.count, 256))
        lit = np.concatenate([chunk.any(1) for chunk in chunks])
        verify_gzip_checksum(self._file)
        return ~lit
