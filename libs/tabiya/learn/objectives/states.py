"""Pretraining: the log-loss of the state alone, which needs no labels."""

import math

from torch import Tensor

from tabiya.core.settings import Settings
from tabiya.data.batches import Batch
from tabiya.learn.objectives.base import MakeNetwork, Objective, Prediction


class States(Objective):
    Settings = Settings
    needs_state_model = True
    acts = False
    learns_from = None

    def __init__(self, settings: object, make_network: MakeNetwork) -> None:
        super().__init__()
        self.network = make_network(0)

    def forward(self, batch: Batch[Tensor]) -> dict[str, Tensor]:
        loss = -self.network(batch.states).mean()
        return {"loss": loss, "state_bits": loss / math.log(2)}

    def predict(self, batch: Batch[Tensor]) -> Prediction:
        log_likelihoods = self.network(batch.states)[:, None, None]
        return Prediction(batch.returns[:, :0], state_log_likelihoods=log_likelihoods)
