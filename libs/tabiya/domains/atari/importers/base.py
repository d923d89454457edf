"""What the readers share."""

import io
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from tabiya.core.errors import UserError
from tabiya.domains.atari.games import MAX_EPISODE_STEPS, find_game, minimal_actions

MOST_STEPS = 4 * MAX_EPISODE_STEPS  # of one episode
MAX_FRAME_PIXELS = 1 << 20


def folder_game(path: Path) -> str | None:
    """The nearest folder that is named after one."""
    return next(filter(None, map(find_game, reversed(path.absolute().parent.parts))), None)


def game_of(path: Path) -> str:
    if game := folder_game(path):
        return game
    raise UserError(f"No folder above {path} is named after a game. Say which with --game.")


def full_actions(game: str, indices: np.ndarray) -> np.ndarray:
    """From places in the game's minimal set to actions among the 18."""
    return checked_actions(indices, minimal_actions(game), game)


def checked_actions(indices: np.ndarray, choices: np.ndarray, game: str) -> np.ndarray:
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise ValueError("its actions are not a list of whole numbers")
    if len(strays := indices[(indices < 0) | (indices >= len(choices))]):
        raise ValueError(f"it has action {strays[0]}, and {game} has 0 to {len(choices) - 1}")
    return choices[indices]


def check_step_counts(action_count: int, reward_count: int, frames: int) -> None:
    if not action_count == reward_count == frames:
        counts = f"{action_count:,} actions, {reward_count:,} rewards and {frames:,} frames"
        raise ValueError(f"an episode has {counts}")
    if not 0 < frames <= MOST_STEPS:
        raise ValueError(f"an episode has {frames:,} steps, and may have 1 to {MOST_STEPS:,}")


def check_steps(actions: np.ndarray, rewards: np.ndarray, frames: int) -> None:
    check_step_counts(len(actions), len(rewards), frames)
    if not (np.abs(rewards) <= np.finfo(np.float32).max).all():  # as which it is stored
        raise ValueError("a reward is not a number that float32 can hold")


def decode_image(data: bytes, image_format: str) -> np.ndarray:
    """Decode a grey or RGB frame. Its declared size is checked before any allocation."""
    try:
        image = Image.open(io.BytesIO(data), formats=[image_format])
        if image.width * image.height <= MAX_FRAME_PIXELS and image.mode in ("L", "RGB"):
            return np.asarray(image)
    except OSError, SyntaxError, Image.DecompressionBombError:
        raise ValueError(f"a frame is not a valid {image_format} image") from None
    raise ValueError(f"a frame has size {image.size} and mode {image.mode}, and is not one screen")


def ending(flagged: bool, steps: int) -> Literal["terminal", "timeout"]:
    """DQN's recordings flag the time limit as they do a game's end."""
    return "terminal" if flagged and steps < MAX_EPISODE_STEPS else "timeout"
