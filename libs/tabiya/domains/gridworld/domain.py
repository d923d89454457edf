"""Gridworlds, as the learner sees them."""

from itertools import islice
from typing import Any

import numpy as np

from tabiya.core.domain import Domain, Environment
from tabiya.core.environments import array_encoding, describe_environment
from tabiya.core.episodes import EpisodePlayer
from tabiya.core.errors import UserError
from tabiya.core.files import user_path
from tabiya.core.inputs import read_lines
from tabiya.core.policy import Observation, Policy
from tabiya.core.settings import Settings, parse, suggest
from tabiya.domains.gridworld import maps
from tabiya.domains.gridworld.envs import ANY_MAP, draw

_MOST_LINES = 10_000
_EPISODES_TO_CHOOSE_FROM = 8


class GridSettings(Settings):
    level: str  # a built-in name, or a text map's path


def _environment(section: dict[str, Any]) -> Environment:
    name = parse(GridSettings, section, "environment").level
    path = maps.BUILT_IN.get(name, user_path(name))
    if not path.is_file():
        raise UserError(f'There is no level or file "{name}". {suggest(name, maps.BUILT_IN)}')
    # The map itself goes into the settings, so that no worker needs the file.
    text = "".join(islice(read_lines(str(path)), _MOST_LINES))
    maps.check_blanks(text, name)
    maps.parse_level(text, name)
    return describe_environment(path.stem, ANY_MAP, {"text": text})


def illustrate(policy: Policy, environment: Environment) -> dict[str, Any]:
    """The longest of a few greedy episodes, and the greedy move from each cell of its grid."""
    level = maps.parse_level(environment.options["text"])
    with EpisodePlayer(environment, _EPISODES_TO_CHOOSE_FROM, np.random.default_rng(0)) as player:
        played = player.play(policy)
    longest = played.lengths.argmax()
    first = played.lengths[:longest].sum()
    start = played.states[first].ravel().tolist()
    path = [start.index(maps.AGENT)]
    for action in played.actions[first : first + played.lengths[longest]]:
        path.append(int(level.next_cell[path[-1], action]))
    second_pays = maps.CUE_FOR_SECOND in start
    target = start.index(maps.OBJECT + second_pays)
    other = -1 if level.cue is None else start.index(maps.SECOND_OBJECT - second_pays)
    places = [cell for cell, tile in enumerate(start) if tile in (maps.FLOOR, maps.AGENT, maps.ICE)]
    cells = np.array([(place, target, other) for place in places])
    grids = draw(level, cells, np.full(len(places), second_pays))
    decisions = policy.act([Observation(grid.tobytes()) for grid in grids])
    start[path[0]] = maps.FLOOR
    return {
        "columns": level.tiles.shape[1],
        "tiles": start,
        "moves": [(place, int(d.action)) for place, d in zip(places, decisions, strict=True)],
        "path": path,
    }


GRIDWORLD = Domain(array_encoding, environment=_environment, illustrate=illustrate)
