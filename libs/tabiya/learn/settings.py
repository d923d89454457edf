"""The settings of a training run. Reading them needs no torch."""

import math
from typing import Any, Literal, Self

from pydantic import Field

from tabiya.core.domain import Environment
from tabiya.core.settings import Settings
from tabiya.data.feed import Sample
from tabiya.data.replay import OnlineSettings


class TrainSettings(Settings):
    steps: int = Field(default=1000, ge=1)
    epochs: float | None = Field(default=None, gt=0, le=1e6)  # if given, the data sets `steps`
    # One sample: a state with all its actions, or with one of them, as the paper has it.
    sample: Sample = "state"
    batch_size: int = Field(default=128, ge=1, le=1 << 20)  # samples a step, over all ranks
    micro_batch: int = Field(default=256, ge=1)  # the most samples in a pass; gradients accumulate
    optimiser: Literal["muon", "adamw", "lamb"] = "muon"
    learning_rate: float = Field(default=0.008, gt=0)  # AdamW's, or LAMB's
    muon_rate: float = Field(default=0.02, gt=0)
    weight_decay: float = Field(default=0.01, ge=0)
    clip_norm: float = Field(default=1, gt=0)
    warmup_steps: int = Field(default=50, ge=0)
    decay: float = Field(default=0.7, ge=0, le=1)  # the run's share in which the rates fall to 0
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    checkpoint_every: int = Field(default=500, ge=1)
    window_shards: int = Field(default=8, ge=1, le=1024)  # how many are shuffled together in memory
    # With recorded episodes:
    discount: float = Field(default=1, ge=0, le=1)
    top_share: float = Field(default=1, gt=0, le=1)  # by half-time, only this much of each game
    shift: int = Field(default=0, ge=0, le=42)  # frames are moved by up to so many pixels
    rotate: bool = False  # and turned by quarters

    def is_checkpoint_step(self, step: int) -> bool:
        """Return whether these settings schedule a checkpoint at `step`."""
        return step % self.checkpoint_every == 0 or step == self.steps

    def for_samples(self, count: int) -> Self:
        """With `epochs` turned into steps: one epoch of 10 samples in batches of 4 takes 3."""
        if not self.epochs:
            return self
        steps = max(1, math.ceil(self.epochs * count / self.batch_size))
        return self.model_copy(update={"steps": steps, "epochs": None})


class ModelSpec(Settings):
    """All it takes to build an objective. Each part is a `name` with that part's own settings."""

    domain: str
    environment: Environment | None = None
    model: dict[str, Any]
    objective: dict[str, Any]


class RunSettings(Settings):
    seed: int
    spec: ModelSpec
    train: TrainSettings
    online: OnlineSettings | None = None  # with an environment
