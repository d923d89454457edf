"""Any registered environment, as the learner sees it."""

from typing import Any

from pydantic import Field

from tabiya.core.domain import Domain, Environment
from tabiya.core.environments import array_encoding, describe_environment
from tabiya.core.settings import Settings, parse


class GymSettings(Settings):
    id: str
    options: dict[str, Any] = Field(default_factory=dict)  # for its constructor


def _environment(section: dict[str, Any]) -> Environment:
    settings = parse(GymSettings, section, "environment")
    return describe_environment(settings.id, settings.id, settings.options)


GYM = Domain(array_encoding, environment=_environment)
