"""C51 (Bellemare et al. 2017) with multi-step returns, and CQL (Kumar et al. 2020) on top of it.

B windows, n steps to look ahead, A actions, K atoms.
"""

import copy
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from tabiya.data.batches import Windows
from tabiya.data.pools import WindowSpec
from tabiya.learn.networks.transformer import zeros
from tabiya.learn.objectives.base import MakeNetwork, Prediction
from tabiya.learn.objectives.encoded import ChoiceSettings, EncodedObjective
from tabiya.learn.objectives.returns import ReturnRange


class C51Settings(ChoiceSettings, ReturnRange):
    buckets: int = Field(default=51, ge=2, le=1024)  # atoms, evenly from low to high
    low: float = -10
    high: float = 10
    lookahead: int = Field(default=4, ge=1, le=64)  # rewards that are summed, before a value
    target_every: int = Field(default=2000, ge=1)  # steps between copies to the target network
    temperature: float = Field(default=0, ge=0, le=100)


class CqlSettings(C51Settings):
    cloning_weight: float = Field(default=1, ge=0)


class C51(EncodedObjective):
    Settings: type[C51Settings] = C51Settings
    bootstraps = True
    atoms: Tensor

    def __init__(self, settings: C51Settings, make_network: MakeNetwork) -> None:
        super().__init__(settings, make_network)
        self.register_buffer("atoms", torch.linspace(settings.low, settings.high, settings.buckets))
        self.head = zeros(self.encoder.width, self.encoder.actions * settings.buckets)
        self.target = copy.deepcopy(nn.Sequential(self.encoder, self.head)).requires_grad_(False)
        self._steps = 0

    @staticmethod
    def window_spec(settings: dict[str, Any]) -> WindowSpec:
        return WindowSpec(settings["lookahead"] + 1, from_a_step=True)

    def forward(self, batch: Windows[Tensor]) -> dict[str, Tensor]:
        stacks, rows = (
            self.stacks(batch.frames),
            torch.arange(len(batch.frames), device=self.atoms.device),
        )
        rewards, discounts, ahead = look_ahead(batch.rewards, batch.discounts, batch.present)
        with torch.no_grad():
            later = self._log_probabilities(self.target(stacks[rows, ahead])).exp()
            best = self.among_useful(self._expected(later)).argmax(1)
            targets = project(rewards, discounts, later[rows, best], self.atoms)
        log_probabilities = self._log_probabilities(self.head(self.encoder(stacks[:, 0])))
        losses = -(targets * log_probabilities[rows, batch.actions[:, 0]]).sum(1)
        values = self.among_useful(self._expected(log_probabilities.exp()))
        metrics = {"loss": (losses * (ahead > 0)).mean(), "value": values.amax(1).mean()}
        return self.with_penalty(metrics, values, batch.actions[:, 0])

    def with_penalty(
        self, metrics: dict[str, Tensor], values: Tensor, actions: Tensor
    ) -> dict[str, Tensor]:
        return metrics

    def after_step(self) -> None:
        self._steps += 1
        if self._steps % self.settings.target_every == 0:
            self.target.load_state_dict(nn.Sequential(self.encoder, self.head).state_dict())

    def get_extra_state(self) -> Tensor:
        """The count is no buffer, since reading one would wait for the GPU at each step."""
        return torch.tensor(self._steps)

    def set_extra_state(self, state: Tensor) -> None:
        self._steps = int(state)

    def start_from(self, tensors: dict[str, Tensor]) -> None:
        if "atoms" in tensors and not torch.equal(tensors["atoms"], self.atoms):
            raise RuntimeError("objective.buckets, low and high must be as they were")
        super().start_from(tensors)
        self._steps = -1
        self.after_step()

    def judge(self, stacks: Tensor) -> tuple[Tensor, Prediction]:
        probabilities = self._log_probabilities(self.head(self.encoder(stacks))).exp()
        values, edges = self._expected(probabilities), (self.atoms[1:] + self.atoms[:-1]) / 2
        return self.among_useful(values), Prediction(values, probabilities, edges)

    def _log_probabilities(self, logits: Tensor) -> Tensor:
        return logits.float().unflatten(1, (-1, len(self.atoms))).log_softmax(-1)  # [B, A, K]

    def _expected(self, probabilities: Tensor) -> Tensor:
        return (probabilities * self.atoms).sum(-1)  # as a product it would be bf16


class Cql(C51):
    """Also clones with softmax(Q), which lowers the values of actions that the data lacks."""

    Settings = CqlSettings

    def with_penalty(
        self, metrics: dict[str, Tensor], values: Tensor, actions: Tensor
    ) -> dict[str, Tensor]:
        cloning = functional.cross_entropy(values, actions)
        loss = metrics["loss"] + self.settings.cloning_weight * cloning
        return metrics | {"loss": loss, "action_loss": cloning}


def look_ahead(
    rewards: Tensor, discounts: Tensor, present: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """From [B, n + 1]: the discounted rewards, the discount of what follows, and its step.

    The state after a time-out was not kept, so there it looks less far: from the last step, 0.
    """
    counted = present[:, :-1] & (present[:, 1:] | (discounts[:, :-1] == 0))
    reach = torch.where(counted, discounts[:, :-1], 1).cumprod(1)
    weights = functional.pad(reach[:, :-1], (1, 0), value=1) * counted
    return (weights * rewards[:, :-1]).sum(1), reach[:, -1], counted.sum(1)


def project(rewards: Tensor, discounts: Tensor, probabilities: Tensor, atoms: Tensor) -> Tensor:
    """The distribution of reward + discount × return, [B, K], shared among the nearest atoms.

    On atoms 0, 1 and 2, a sure 0.25 gives [0.75, 0.25, 0], 1 gives [0, 1, 0], and 9 [0, 0, 1].
    """
    returns = (rewards[:, None] + discounts[:, None] * atoms).clamp(atoms[0], atoms[-1])
    distances = (returns[:, None] - atoms[:, None]).abs() / (atoms[1] - atoms[0])
    return ((1 - distances).clamp(min=0) * probabilities[:, None]).sum(-1)
