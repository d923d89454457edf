"""The generative decomposition: p(z | s, a) ∝ p(s | a, z) p(z | a), by Bayes' rule.

B states, M actions, A actions in all, K return buckets.
"""

import math
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from tabiya.data.batches import Batch
from tabiya.learn.hardware import sum_over_ranks
from tabiya.learn.objectives.base import MakeNetwork, Prediction, mean_over_actions
from tabiya.learn.objectives.returns import ReturnObjective, ReturnSettings


class GenerativeSettings(ReturnSettings):
    # "returns" is the paper's equation 4, or 5 with a beta. "states" is its equation 3.
    loss: Literal["returns", "states"] = "returns"
    beta: float = Field(default=0, ge=0)
    return_model: Literal["counted", "uniform"] = "counted"
    alpha: float = Field(default=0.5, gt=0)
    halve_every: int = Field(default=1000, ge=0)  # batches; 0 for never


class Generative(ReturnObjective):
    Settings = GenerativeSettings
    needs_state_model = True
    settings: GenerativeSettings
    counts: Tensor
    batches: Tensor

    def __init__(self, settings: GenerativeSettings, make_network: MakeNetwork) -> None:
        super().__init__(settings)
        self.network = make_network(settings.buckets)
        counts = torch.zeros(self.network.action_count, settings.buckets, dtype=torch.float64)
        self.register_buffer("counts", counts)  # [A, K]
        self.register_buffer("batches", torch.tensor(0))
        self._new_counts: list[Tensor] = []  # not a buffer, which DDP would copy from one rank

    def forward(self, batch: Batch[Tensor]) -> dict[str, Tensor]:
        targets, log_likelihoods = self.targets(batch.returns), self._log_likelihoods(batch)
        metrics = self.return_losses(self._posterior(log_likelihoods, batch), targets, batch)
        state_loss = mean_over_actions(-(targets * log_likelihoods).sum(1), batch.legal)
        if self.settings.loss == "states":
            metrics["loss"] = state_loss
        elif self.settings.beta:
            metrics["loss"] = metrics["loss"] + self.settings.beta * state_loss
        if self.settings.return_model == "counted":
            seen = (targets.mT * batch.legal[..., None]).flatten(0, 1).double()
            empty = torch.zeros_like(self.counts)
            self._new_counts.append(empty.index_add_(0, batch.actions.flatten(), seen))
        return metrics | {"state_bits": state_loss / math.log(2)}

    def after_step(self) -> None:
        if self._new_counts:
            self.counts += sum_over_ranks(torch.stack(self._new_counts).sum(0))
            self._new_counts.clear()
        self.batches += 1
        if self.settings.halve_every:
            self.counts /= 1 + (self.batches % self.settings.halve_every == 0)

    def start_from_plain(self, tensors: dict[str, Tensor]) -> None:
        self.load_state_dict(self.state_dict() | tensors)
        self.network.begin_unconditioned()

    def predict(self, batch: Batch[Tensor]) -> Prediction:
        log_likelihoods = self._log_likelihoods(batch)
        prediction = self.prediction(self._posterior(log_likelihoods, batch))
        return prediction._replace(state_log_likelihoods=log_likelihoods.mT)

    def log_return_model(self) -> Tensor:
        """[A, K], Dirichlet-multinomial: counts of [3, 0] give 3.5 / 4 and 0.5 / 4."""
        return (self.counts + self.settings.alpha).log().log_softmax(1).float()

    def _log_likelihoods(self, batch: Batch[Tensor]) -> Tensor:
        return self.network(batch.states, batch.actions, batch.legal).mT  # [B, K, M]

    def _posterior(self, log_likelihoods: Tensor, batch: Batch[Tensor]) -> Tensor:
        return (log_likelihoods + self.log_return_model()[batch.actions].mT).log_softmax(1)
