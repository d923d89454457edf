"""Derive the game, actions, frame skip and rewards of a Minari dataset from its metadata."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tabiya.domains.atari.consoles import FRAME_SKIP
from tabiya.domains.atari.games import ACTIONS, find_game, get_legal_actions, minimal_actions
from tabiya.domains.atari.importers.base import game_of
from tabiya.domains.atari.importers.integrity import CorruptFileError

# The wrappers of Gymnasium and Stable-Baselines3 that repeat an action, and their parameters.
_SKIPPING_WRAPPER = re.compile("Skip|RepeatAction|ActionRepeat|AtariPreprocessing|AtariWrapper")
_SKIP_PARAMETERS = ("frame_skip", "frameskip", "skip", "num_repeats")
_REWARD_WRAPPER = re.compile("Reward|AtariWrapper")


class Metadata(NamedTuple):
    game: str
    dataset_id: str
    episode_count: int
    action_set: np.ndarray  # the ALE action for each index of the recorded action space
    has_raw_rewards: bool
    is_full_action_space: bool
    is_frame_skip_known: bool


def read_metadata(path: Path, game: str | None) -> Metadata:
    """Parse the file at `path`. Raise ValueError unless it describes play of `game`, if given."""
    try:
        values = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise CorruptFileError(f"its {path.name} is not valid JSON: {error}") from None
    action_count = _get_action_count(values.get("action_space"))
    if values.get("env_spec"):
        spec = json.loads(values["env_spec"])
        game = _get_recorded_game(spec, game)
        options, wrappers = spec["kwargs"], spec["additional_wrappers"]
        is_frame_skip_known = _check_frame_skip(options.get("frameskip", FRAME_SKIP), wrappers)
        is_full_action_space = bool(options.get("full_action_space"))
    elif action_count is None:
        raise ValueError(f"its {path.name} has neither env_spec nor action_space")
    else:
        game = game or game_of(path)
        wrappers = []
        is_frame_skip_known = False
        is_full_action_space = action_count != len(minimal_actions(game))
    return Metadata(
        game=game,
        dataset_id=str(values["dataset_id"]),
        episode_count=values["total_episodes"],
        action_set=_get_action_set(game, action_count, is_full_action_space),
        has_raw_rewards=not any(_REWARD_WRAPPER.search(wrapper["name"]) for wrapper in wrappers),
        is_full_action_space=is_full_action_space,
        is_frame_skip_known=is_frame_skip_known,
    )


def _get_recorded_game(spec: dict[str, Any], expected_game: str | None) -> str:
    game = find_game(spec["kwargs"].get("game", ""))
    if not game or expected_game not in (None, game):
        expected = expected_game or "an Atari game"
        raise ValueError(f"it was recorded on {spec['id']}, which is not {expected}")
    return game


def _get_action_count(space_json: str | None) -> int | None:
    if space_json is None:  # Minari then takes the space from `env_spec`
        return None
    space = json.loads(space_json)
    if space["type"] != "Discrete" or space.get("start"):
        raise ValueError(f"its action space is a {space['type']}, and must be Discrete from 0")
    return space["n"]


def _get_action_set(game: str, action_count: int | None, is_full_action_space: bool) -> np.ndarray:
    if is_full_action_space and action_count == ACTIONS:
        return np.arange(ACTIONS)
    action_set = get_legal_actions(game) if is_full_action_space else minimal_actions(game)
    if action_count not in (None, len(action_set)):
        raise ValueError(
            f"its action space has {action_count} actions, but {game} has "
            f"{len(minimal_actions(game))} in its minimal set and "
            f"{len(get_legal_actions(game))} with full_action_space"
        )
    return action_set


def _check_frame_skip(emulator_skip: Any, wrappers: list[dict[str, Any]]) -> bool:
    """Raise ValueError if a step is not four frames. Return False if that is not recorded.

    The skips multiply: frameskip=1 inside AtariPreprocessing(frame_skip=4) gives 4.
    """
    if not isinstance(emulator_skip, int):
        raise ValueError(f"its frame skip is {emulator_skip}, and must be {FRAME_SKIP}")
    frame_skip, is_known = emulator_skip, True
    for wrapper in wrappers:
        if not _SKIPPING_WRAPPER.search(wrapper["name"]):
            continue
        options = wrapper.get("kwargs") or {}
        recorded_skips = [options[key] for key in _SKIP_PARAMETERS if key in options]
        is_known &= bool(recorded_skips)
        frame_skip *= int(recorded_skips[0]) if recorded_skips else FRAME_SKIP
    if frame_skip != FRAME_SKIP:
        assumption = "" if is_known else f" if a wrapper that records none skips {FRAME_SKIP}"
        raise ValueError(f"its frame skip is {frame_skip}{assumption}, and must be {FRAME_SKIP}")
    return is_known
