"""A recipe's [collect]: the games to record, and how their specialists learn."""

from typing import Self

from pydantic import Field, model_validator

from tabiya.core.settings import Settings
from tabiya.domains.atari.envs import GameSettings, RuleSettings
from tabiya.learn.settings import RunSettings


class RecordSettings(RuleSettings):
    steps: int = Field(default=500_000, ge=1, le=10**9)  # played while it learns
    expert_steps: int = Field(default=80_000, ge=0, le=10**9)  # played afterwards, at least
    expert_epsilon: float = Field(default=0.03, ge=0, le=1)


class SpecialistSettings(RecordSettings):
    consoles: int = Field(default=16, ge=1, le=1024)
    rollout_steps: int = Field(default=32, ge=1, le=1024)  # of each console, between lessons
    epochs: int = Field(default=2, ge=1, le=100)  # over each rollout
    batches: int = Field(default=4, ge=1, le=1024)  # in an epoch
    width: int = Field(default=256, ge=1, le=8192)
    learning_rate: float = Field(default=0.0005, gt=0)  # it falls to 0
    discount: float = Field(default=0.99, ge=0, le=1)
    trace_decay: float = Field(default=0.65, ge=0, le=1)  # λ
    epsilon: float = Field(default=0.02, ge=0, le=1)
    epsilon_share: float = Field(default=0.15, gt=0, le=1)  # of the steps, to fall to it from 1


class CollectSettings(SpecialistSettings, GameSettings):
    runs: int = Field(default=1, ge=1, le=100)  # specialists for each game
    # An online recipe, as the runner has resolved it. It learns from pixels, in PQN's place.
    specialist: RunSettings | None = Field(default=None, exclude_if=lambda value: value is None)

    @model_validator(mode="after")
    def _has_one_learner(self) -> Self:
        idle = self.model_fields_set - RecordSettings.model_fields.keys()
        if self.specialist and (idle := idle - {"games", "runs", "specialist"}):
            raise ValueError(f'"{min(idle)}" is for the specialist on RAM. Remove it')
        return self


class TabularSettings(Settings):
    """For a gridworld."""

    episodes: int = Field(default=20_000, ge=1, le=10**7)
    epsilon: float = Field(default=0.2, ge=0, le=1)  # to which exploration falls from 1
    discount: float = Field(default=0.9, ge=0, le=1)
