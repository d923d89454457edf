"""Behaviour cloning on an Encoder: the log-loss of the recorded action."""

from typing import Any

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from tabiya.data.batches import Windows
from tabiya.data.pools import WindowSpec
from tabiya.learn.networks.transformer import normalise, zeros
from tabiya.learn.objectives.base import MakeNetwork, Prediction
from tabiya.learn.objectives.encoded import ChoiceSettings, EncodedObjective


class ImitationSettings(ChoiceSettings):
    window: int = Field(default=1, ge=1, le=256)  # steps in a sample; neighbours decode together
    epsilon: float = Field(default=0, ge=0, le=1)


class Imitation(EncodedObjective):
    Settings = ImitationSettings

    def __init__(self, settings: ImitationSettings, make_network: MakeNetwork) -> None:
        super().__init__(settings, make_network)
        self.action_head = zeros(self.encoder.width, self.encoder.actions)

    @staticmethod
    def window_spec(settings: dict[str, Any]) -> WindowSpec:
        return WindowSpec(settings["window"])

    def forward(self, batch: Windows[Tensor]) -> dict[str, Tensor]:
        logits = self._logits(self.features(batch.frames)).flatten(0, 1)
        losses = functional.cross_entropy(logits, batch.actions.flatten(), reduction="none")
        return {"loss": (losses * batch.present.flatten()).mean()}

    def judge(self, stacks: Tensor) -> tuple[Tensor, Prediction]:
        logits = self._logits(self.encoder(stacks))
        return logits, Prediction(logits.softmax(-1))

    def _logits(self, features: Tensor) -> Tensor:
        return self.among_useful(self.action_head(normalise(features)))
