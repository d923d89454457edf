"""RL Unplugged: a gzipped TFRecord file, with one episode in each record."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tabiya.data.frames import compress_frames
from tabiya.data.recordings import Episode
from tabiya.domains.atari.frames import SHAPE
from tabiya.domains.atari.importers.base import (
    MOST_STEPS,
    check_steps,
    decode_image,
    ending,
    full_actions,
    game_of,
)
from tabiya.domains.atari.importers.tfrecord import Example, read_records

NAME = re.compile(r"(run_\d+)-\d{5}-of-\d{5}(\.gz)?")
_KEYS = ("observations", "actions", "clipped_rewards", "discounts")


def read_episodes(path: Path, game: str | None) -> Iterator[Episode]:
    game, named = game or game_of(path), NAME.fullmatch(path.name)
    for number, record in enumerate(read_records(path), 1):
        try:
            episode = _episode(game, named[1] if named else path.name, Example(record, MOST_STEPS))
        except ValueError as error:
            raise ValueError(f"record {number:,}: {error}") from None
        yield episode


def _episode(game: str, run: str, example: Example) -> Episode:
    if "o_t" in example:
        raise ValueError("it holds a transition, and only atari_episodes_ordered has episodes")
    if missing := [key for key in _KEYS if key not in example]:
        raise ValueError(f'it has no "{missing[0]}"')
    images = example.read_bytes("observations")
    actions = example.read_ints("actions")
    rewards = example.read_floats("clipped_rewards")
    check_steps(actions, rewards, len(images))
    rewards = np.append(0, rewards[:-1])  # the files have each a step before the emulator pays it
    ended = example.read_floats("discounts")[-1:].tolist() == [0]
    actions, frames = full_actions(game, actions), compress_frames(map(_frame, images))
    return Episode(game, run, None, ending(ended, len(actions)), actions, rewards, False, frames)


def _frame(png: memoryview) -> np.ndarray:
    frame = decode_image(bytes(png), "PNG")
    if frame.shape != SHAPE or frame.dtype != np.uint8:
        raise ValueError("a frame is not 84 × 84 and grey")
    return frame
