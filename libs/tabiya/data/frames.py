"""Stores an episode's frames as compressed blocks, so that a few can be read without the rest."""

import math
import threading
from collections.abc import Iterable, Sequence

import numpy as np
import zstandard

BLOCK_FRAMES = 32  # neighbours are alike, so a block shrinks far more than a single frame


class _Decoders(threading.local):
    """Making one costs a quarter of a block's decoding, and threads cannot share one."""

    def __init__(self) -> None:
        self.own = zstandard.ZstdDecompressor()


_decoders = _Decoders()


class FrameWriter:
    def __init__(self) -> None:
        self._blocks: list[bytes] = []
        self._waiting: list[bytes] = []

    def add(self, frame: np.ndarray) -> None:
        self._waiting.append(frame.tobytes())
        if len(self._waiting) == BLOCK_FRAMES:
            self._compress()

    def finish(self) -> list[bytes]:
        if self._waiting:
            self._compress()
        return self._blocks

    def _compress(self) -> None:
        # Copied, since zstandard's result keeps all the memory that the frames would take.
        self._blocks.append(bytes(memoryview(zstandard.compress(b"".join(self._waiting)))))
        self._waiting.clear()


def compress_frames(frames: Iterable[np.ndarray]) -> list[bytes]:
    writer = FrameWriter()
    for frame in frames:
        writer.add(frame)
    return writer.finish()


def read_frames(
    blocks: Sequence[bytes],
    shape: Sequence[int],
    start: int = 0,
    stop: int | None = None,
    dtype: str = "uint8",
) -> np.ndarray:
    """Frames `start` to `stop` of an episode, as [N, *shape]."""
    stop = len(blocks) * BLOCK_FRAMES if stop is None else stop
    first, skipped = divmod(start, BLOCK_FRAMES)
    frame_bytes, parts = math.prod(shape) * np.dtype(dtype).itemsize, []
    for number, block in enumerate(blocks[first : -(-stop // BLOCK_FRAMES)], first):
        wanted = min(BLOCK_FRAMES, stop - number * BLOCK_FRAMES)  # the rest is not decoded
        parts.append(_decoders.own.stream_reader(block).read(wanted * frame_bytes))
    return np.frombuffer(b"".join(parts), dtype).reshape(-1, *shape)[skipped:]
