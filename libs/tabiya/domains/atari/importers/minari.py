"""Minari: an HDF5 file with a group for each episode, and a JSON file beside it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image

from tabiya.data.frames import compress_frames
from tabiya.data.recordings import Episode
from tabiya.domains.atari.consoles import FRAME_SKIP
from tabiya.domains.atari.frames import SIDE, shrink
from tabiya.domains.atari.games import ACTIONS
from tabiya.domains.atari.importers.base import (
    MAX_FRAME_PIXELS,
    check_step_counts,
    check_steps,
    checked_actions,
    decode_image,
)
from tabiya.domains.atari.importers.integrity import CorruptFileError
from tabiya.domains.atari.importers.minari_metadata import Metadata, read_metadata

log = logging.getLogger(__name__)

METADATA, DATA = "metadata.json", "main_data.hdf5"
_JPEG_START = b"\xff\xd8"
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def is_metadata(path: Path) -> bool:
    """Other programs use the file's name too."""
    return b'"total_episodes"' in path.read_bytes()


def files_of(path: Path) -> list[Path]:
    return [path.with_name(DATA), path.with_name(METADATA)]


def get_import_key(path: Path, game: str | None) -> list[Any]:
    """Validate the metadata, and return the actions of a full action space of fewer than 18.

    Release 0.1.0 stored other actions for such a space, so its dataset must not be reused.
    """
    with _translate_errors():
        metadata = read_metadata(path.with_name(METADATA), game)
    is_reduced = metadata.is_full_action_space and len(metadata.action_set) < ACTIONS
    return [metadata.action_set.tolist()] if is_reduced else []


def read_episodes(path: Path, game: str | None) -> Iterator[Episode]:
    with _translate_errors():
        metadata = read_metadata(path.with_name(METADATA), game)
        if not metadata.is_frame_skip_known:
            log.warning("%s does not record its frame skip. Assuming %d", path, FRAME_SKIP)
        with _open_hdf5(path) as file:
            if len(file) != metadata.episode_count:
                raise ValueError(
                    f"it has {len(file):,} episodes, and its {METADATA} says "
                    f"{metadata.episode_count!r}"
                )
            for number in range(len(file)):
                yield _read_episode(file[f"episode_{number}"], metadata)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"it is not laid out as Minari's Atari data is ({error})") from None


@contextmanager
def _open_hdf5(path: Path) -> Iterator[h5py.File]:
    with path.open("rb") as raw_file:
        start = raw_file.read(len(_HDF5_SIGNATURE))
    if not _HDF5_SIGNATURE.startswith(start) and not h5py.is_hdf5(path):
        raise ValueError("it is not an HDF5 file")
    try:
        with h5py.File(path) as file:
            yield file
    except (OSError, RuntimeError) as error:
        if getattr(error, "errno", None):  # a failure of the system, such as a writer's lock
            raise
        raise CorruptFileError(str(error)) from None


def _read_episode(group: h5py.Group, metadata: Metadata) -> Episode:
    # HDF5 stores no unwritten chunk, so a small file can declare any shape. Check before reading.
    screens = group["observations"]
    columns = [group[name] for name in ("actions", "rewards", "terminations")]
    for column in columns:
        if column.ndim != 1 or column.dtype.kind not in "biuf":
            raise ValueError(f"its {column.name} is not a list of numbers")
    step_count = len(screens) - 1  # no action follows the last observation
    check_step_counts(len(columns[0]), len(columns[1]), step_count)
    if screens.size // len(screens) * screens.dtype.itemsize > 3 * MAX_FRAME_PIXELS:
        raise ValueError(f"an observation is {screens.shape[1:]}, and not one screen")
    actions = checked_actions(columns[0][()], metadata.action_set, metadata.game)
    rewards = columns[1][()]
    check_steps(actions, rewards, step_count)
    frames = compress_frames(_frame(screens[step]) for step in range(step_count))
    end: Any = "terminal" if columns[2][-1] else "timeout"
    game, run = metadata.game, metadata.dataset_id
    return Episode(game, run, None, end, actions, rewards, metadata.has_raw_rewards, frames)


def _frame(stored: np.ndarray) -> np.ndarray:
    if stored.ndim == 1 and stored[:2].tobytes() == _JPEG_START:
        try:
            stored = decode_image(stored.tobytes(), "JPEG")
        except ValueError as error:  # HDF5 has no checksum that would have detected the damage
            raise CorruptFileError(str(error)) from None
    if stored.shape[2:] == (1,):
        stored = stored[..., 0]
    if stored.dtype != np.uint8 or not _is_screen(stored.shape):
        raise ValueError(f"an observation is {stored.dtype} {stored.shape}, and not one screen")
    return shrink(np.asarray(Image.fromarray(stored).convert("L")))


def _is_screen(shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and min(shape[:2]) >= SIDE and shape[2:] in ((), (3,))
