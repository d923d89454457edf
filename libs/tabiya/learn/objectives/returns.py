"""What the two decompositions share: a distribution over returns, its labels and its mean.

B states, M actions, K return buckets.
"""

from typing import Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from tabiya.core.settings import Settings
from tabiya.data.batches import Batch
from tabiya.data.buckets import Buckets, quantile_buckets, uniform_buckets
from tabiya.data.feed import Feed
from tabiya.learn.objectives.base import (
    MASKED,
    Objective,
    Prediction,
    best_action_rate,
    best_actions_share,
    mean_over_actions,
)

_CALIBRATION_STATES = 65_536


class ReturnRange(Settings):
    low: float = 0
    high: float = 1

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be less than high")
        return self


class ReturnSettings(ReturnRange):
    buckets: int = Field(default=16, ge=2, le=1024)
    spacing: Literal["uniform", "quantile"] = "uniform"
    # A return's label: its own bucket; the two around it, keeping its mean; or HL-Gauss.
    labels: Literal["nearest", "two-hot", "gaussian"] = "gaussian"
    deviation: float = Field(default=0.75, gt=0)  # of the Gaussian, in uniform buckets
    # A loss on the order of a state's actions, where an oracle has labelled them all.
    ranking_weight: float = Field(default=1, ge=0)
    ranking_temperature: float = Field(default=0.03, gt=0)
    best_share: float = Field(default=0.25, ge=0, le=1)  # of its target, for the very best actions


class ReturnObjective(Objective):
    edges: Tensor
    centres: Tensor

    def __init__(self, settings: ReturnSettings) -> None:
        super().__init__()
        self.settings = settings
        self._use(uniform_buckets(settings.buckets, settings.low, settings.high))

    def calibrate(self, feed: Feed) -> None:
        if self.settings.spacing == "quantile":
            returns: Any = feed.batch(0, _CALIBRATION_STATES).returns
            self._use(quantile_buckets(self.settings.buckets, returns))

    def prediction(self, log_probabilities: Tensor) -> Prediction:
        """From log p(return | state, action), [B, K, M]: a short last axis makes kernels slow."""
        probabilities = log_probabilities.exp()
        return Prediction(self._expected(probabilities), probabilities.mT, self.edges)

    def targets(self, returns: Tensor) -> Tensor:
        """[B, M] -> [B, K, M]. The outer buckets take the tails."""
        settings, returns = self.settings, returns[:, None]
        if settings.labels == "two-hot":
            gaps = self.centres.diff().clamp(min=1e-9)[:, None]
            below = ((self.centres[1:, None] - returns) / gaps).clamp(0, 1)
        elif settings.labels == "gaussian":
            deviation = settings.deviation * (settings.high - settings.low) / (settings.buckets - 1)
            below = torch.special.ndtr((self.edges[:, None] - returns) / deviation)
        else:
            below = (self.edges[:, None] >= returns).float()
        ends = torch.zeros_like(returns)
        return below.diff(dim=1, prepend=ends, append=ends + 1)

    def return_losses(
        self, log_probabilities: Tensor, targets: Tensor, batch: Batch[Tensor]
    ) -> dict[str, Tensor]:
        loss = mean_over_actions(-(targets * log_probabilities).sum(1), batch.legal)
        if batch.best is None:
            return {"loss": loss}
        values = self._expected(log_probabilities.exp())
        if self.settings.ranking_weight:
            loss = loss + self.settings.ranking_weight * self._ranking_loss(values, batch)
        return {"loss": loss, "accuracy": best_action_rate(values, batch)}

    def _use(self, buckets: Buckets) -> None:
        self.register_buffer("edges", torch.from_numpy(buckets.edges))
        self.register_buffer("centres", torch.from_numpy(buckets.centres))

    def _expected(self, probabilities: Tensor) -> Tensor:
        return (probabilities * self.centres[:, None]).sum(1)  # as a product it would be bf16

    def _ranking_loss(self, values: Tensor, batch: Batch[Tensor]) -> Tensor:
        def logits(scores: Tensor) -> Tensor:
            return (scores / self.settings.ranking_temperature).masked_fill(~batch.legal, MASKED)

        # Among winning actions the returns are flat; the best ones, such as mates, still stand out.
        best = best_actions_share(batch)
        target = torch.lerp(logits(batch.returns).softmax(1), best, self.settings.best_share)
        return -(target * logits(values).log_softmax(1)).sum(1).mean()
