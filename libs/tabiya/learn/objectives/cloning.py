"""Behaviour cloning: the log-loss of the oracle's best action."""

from torch import Tensor

from tabiya.core.settings import Settings
from tabiya.data.batches import Batch
from tabiya.learn.objectives.base import (
    MASKED,
    MakeNetwork,
    Objective,
    Prediction,
    best_action_rate,
    best_actions_share,
)


class Cloning(Objective):
    Settings = Settings
    needs_oracle = True
    learns_from = ("action-values", "best-moves")

    def __init__(self, settings: object, make_network: MakeNetwork) -> None:
        super().__init__()
        self.network = make_network(1)

    def forward(self, batch: Batch[Tensor]) -> dict[str, Tensor]:
        log_policy = self._log_policy(batch)
        loss = -(log_policy * best_actions_share(batch)).sum(1).mean()
        return {"loss": loss, "accuracy": best_action_rate(log_policy, batch)}

    def predict(self, batch: Batch[Tensor]) -> Prediction:
        return Prediction(self._log_policy(batch).exp())

    def _log_policy(self, batch: Batch[Tensor]) -> Tensor:
        logits = self.network(batch.states, batch.actions, batch.legal).squeeze(-1).float()
        return logits.masked_fill(~batch.legal, MASKED).log_softmax(-1)
