"""Pretrains an Encoder to pick a state out of its batch: CPC, BERT and ACL (Yang and Nachum 2021).

B windows, T steps, D features.
"""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from tabiya.core.settings import Settings
from tabiya.data.batches import Windows
from tabiya.data.pools import WindowSpec
from tabiya.learn.networks.transformer import Transformer, TransformerSettings, normalise, zeros
from tabiya.learn.objectives.base import MASKED, MakeNetwork
from tabiya.learn.objectives.encoded import EncodedObjective


class CpcSettings(Settings):
    window: int = Field(default=2, ge=2, le=256)  # steps in a sample; each predicts the next


class MaskedSettings(TransformerSettings):
    window: int = Field(default=16, ge=2, le=256)
    layers: int = Field(default=2, ge=1, le=256)
    width: int = Field(default=256, ge=4, le=16_384)
    head_width: int = Field(default=256, ge=1, le=4096)
    widening: int = Field(default=2, ge=1, le=16)
    masked_share: float = Field(default=0.3, gt=0, lt=1)


class _Contrastive(EncodedObjective):
    acts, compares_samples = False, True

    @staticmethod
    def window_spec(settings: dict[str, Any]) -> WindowSpec:
        return WindowSpec(settings["window"])


class Cpc(_Contrastive):
    """φ(s)ᵀ W φ(next) must be higher for the true next state than for the batch's others."""

    Settings = CpcSettings

    def __init__(self, settings: CpcSettings, make_network: MakeNetwork) -> None:
        super().__init__(settings, make_network)
        self.bilinear = nn.Linear(self.encoder.width, self.encoder.width, bias=False)

    def forward(self, batch: Windows[Tensor]) -> dict[str, Tensor]:
        features, followed = normalise(self.features(batch.frames)), batch.present[:, 1:]
        guesses = self.bilinear(features[:, :-1])
        return _pick_out(guesses, features[:, 1:], followed, followed & batch.present[:, :-1])


class Bert(_Contrastive):
    """A transformer over a window's features must tell which state each masked one was."""

    Settings = MaskedSettings

    def __init__(self, settings: MaskedSettings, make_network: MakeNetwork) -> None:
        super().__init__(settings, make_network)
        self.embed_state = nn.Linear(self.encoder.width, settings.width)
        self.place = nn.Parameter(0.5 * torch.randn(settings.window, settings.width))
        self.trunk = Transformer(settings, settings.head_width)
        self.bilinear = nn.Linear(settings.width, self.encoder.width, bias=False)

    def forward(self, batch: Windows[Tensor]) -> dict[str, Tensor]:
        return self.restore_states(batch, self.place)[0]

    def restore_states(
        self, batch: Windows[Tensor], context: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        """The metrics, and the transformer's output. `context` is added to every step's token."""
        features, masked = normalise(self.features(batch.frames)), self.masked(batch, 0)
        tokens = self.embed_state(features * ~masked[..., None]) + context
        absent = torch.where(batch.present, 0, MASKED)[:, None, None]
        hidden = self.trunk(tokens, absent.expand(self.settings.layers, -1, -1, -1, -1))
        return _pick_out(self.bilinear(hidden), features, batch.present, masked), hidden

    def masked(self, batch: Windows[Tensor], draw: int) -> Tensor:
        return (batch.draws[..., draw] < self.settings.masked_share) & batch.present


class Acl(Bert):
    """Also sees the actions, and must predict those that are masked."""

    def __init__(self, settings: MaskedSettings, make_network: MakeNetwork) -> None:
        super().__init__(settings, make_network)
        self.embed_action = nn.Parameter(0.2 * torch.randn(self.encoder.actions, settings.width))
        self.masked_action_head = zeros(settings.width, self.encoder.actions)

    def forward(self, batch: Windows[Tensor]) -> dict[str, Tensor]:
        masked = self.masked(batch, 1)
        seen = functional.embedding(batch.actions, self.embed_action) * ~masked[..., None]
        metrics, hidden = self.restore_states(batch, self.place + seen)
        logits = self.masked_action_head(hidden).flatten(0, 1).float()
        actions = _scored(logits, batch.actions.flatten(), masked.flatten())
        return metrics | {
            "loss": metrics["loss"] + actions["loss"],
            "action_loss": actions["loss"],
            "action_accuracy": actions["accuracy"],
        }


def _pick_out(guesses: Tensor, states: Tensor, present: Tensor, asked: Tensor) -> dict[str, Tensor]:
    """Each guess that is `asked` must be nearest to its own state, of all that are `present`."""
    scores = guesses.flatten(0, 1) @ states.flatten(0, 1).T * states.shape[-1] ** -0.5
    logits = scores.float().masked_fill(~present.flatten(), MASKED)
    return _scored(logits, torch.arange(len(logits), device=logits.device), asked.flatten())


def _scored(logits: Tensor, truth: Tensor, asked: Tensor) -> dict[str, Tensor]:
    losses = functional.cross_entropy(logits, truth, reduction="none")
    weights = asked / asked.sum().clamp(min=1)
    return {
        "loss": (losses * weights).sum(),
        "accuracy": (weights * (logits.argmax(1) == truth)).sum(),
    }
