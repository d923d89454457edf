"""The discriminative decomposition: the network gives p(return | state, action) itself."""

import torch
from torch import Tensor

from tabiya.data.batches import Batch
from tabiya.learn.objectives.base import MakeNetwork, Prediction
from tabiya.learn.objectives.returns import ReturnObjective, ReturnSettings


class Discriminative(ReturnObjective):
    Settings = ReturnSettings

    def __init__(self, settings: ReturnSettings, make_network: MakeNetwork) -> None:
        super().__init__(settings)
        self.network = make_network(settings.buckets)

    def forward(self, batch: Batch[Tensor]) -> dict[str, Tensor]:
        return self.return_losses(self.log_probabilities(batch), self.targets(batch.returns), batch)

    def predict(self, batch: Batch[Tensor]) -> Prediction:
        return self.prediction(self.log_probabilities(batch))

    def log_probabilities(self, batch: Batch[Tensor]) -> Tensor:
        logits = self.network(batch.states, batch.actions, batch.legal)
        return logits.mT.to(torch.float32, memory_format=torch.contiguous_format).log_softmax(1)
