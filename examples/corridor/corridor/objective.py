"""Learns each action's mean return. B states, M actions."""

from torch import Tensor
from torch.nn import functional

from tabiya.core.settings import Settings
from tabiya.data.batches import Batch
from tabiya.learn.objectives.base import MakeNetwork, Objective, Prediction, mean_over_actions


class MeanReturnSettings(Settings):
    delta: float = 1  # of the Huber loss


class MeanReturn(Objective):
    Settings = MeanReturnSettings

    def __init__(self, settings: MeanReturnSettings, make_network: MakeNetwork) -> None:
        super().__init__()
        self.delta, self.network = settings.delta, make_network(1)  # one output for each action

    def predict(self, batch: Batch[Tensor]) -> Prediction:
        return Prediction(self.network(batch.states, batch.actions, batch.legal)[..., 0].float())

    def forward(self, batch: Batch[Tensor]) -> dict[str, Tensor]:
        values = self.predict(batch).values  # [B, M]
        losses = functional.huber_loss(values, batch.returns, "none", self.delta)
        return {"loss": mean_over_actions(losses, batch.legal)}
