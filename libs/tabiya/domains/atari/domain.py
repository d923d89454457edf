"""Atari, as the learner sees it: all games have the same frames and actions."""

from typing import Any

from tabiya.core.domain import Domain, Environment
from tabiya.core.environments import array_encoding
from tabiya.core.settings import parse
from tabiya.domains.atari.envs import PlaySettings
from tabiya.domains.atari.frames import SHAPE
from tabiya.domains.atari.games import ACTIONS, minimal_actions
from tabiya.domains.atari.registration import GAMES

_SPACES = Environment(
    title="Atari",
    id=GAMES,
    options={},
    shape=list(SHAPE),
    dtype="uint8",
    kinds=256,
    actions=ACTIONS,
)


def describe_games(section: dict[str, Any]) -> Environment | None:
    if not section:
        return None
    settings = parse(PlaySettings, section, "environment")
    games = settings.games
    useful = {action for game in games for action in minimal_actions(game).tolist()}
    title = ", ".join(games) if len(games) <= 6 else f"{len(games)} Atari games"
    own = {"title": title, "options": settings.model_dump(), "useful_actions": sorted(useful)}
    return _SPACES.model_copy(update=own)


ATARI = Domain(lambda _: array_encoding(_SPACES), environment=describe_games, clips_rewards=True)
