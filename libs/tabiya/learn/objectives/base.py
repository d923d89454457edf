"""What the loop and the policy ask of an objective."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

from tabiya.data.batches import Batch
from tabiya.data.feed import Feed
from tabiya.data.pools import WindowSpec

# Builds the recipe's network with K outputs: (states, actions [B, M], legal [B, M]) -> [B, M, K].
MakeNetwork = Callable[[int], Any]
MASKED = -1e9  # a logit that has no probability, and gives no NaN when multiplied by 0


class Prediction(NamedTuple):
    values: Tensor  # [B, M]; the highest is the action to take
    probabilities: Tensor | None = None  # [B, M, K] of the return's buckets
    edges: Tensor | None = None  # [K - 1]
    state_log_likelihoods: Tensor | None = None  # [B, M, K] of p(state | action, bucket)


class Objective(nn.Module):
    """Owns its networks and all learned state. Built as `cls(cls.Settings(...), make_network)`."""

    needs_state_model = False  # then its network gives log p(state | action, bucket)
    needs_history = False  # then it learns from windows of episodes, and acts in sessions
    needs_encoder = False  # then its network gives features, and it adds its own heads
    bootstraps = False  # then it can learn from windows of its own play
    compares_samples = False  # then its loss depends on which samples share a pass
    needs_oracle = False  # then it cannot learn from its own play
    acts = True  # else it is only a start for another objective
    learns_from: tuple[str, ...] | None = ("action-values",)  # a dataset's labels; None for any

    @staticmethod
    def window_spec(settings: dict[str, Any]) -> WindowSpec | None:
        """The windows that it learns from. None if it takes single states."""
        return None

    @staticmethod
    def samples_returns(settings: dict[str, Any]) -> bool:
        """Return whether it samples a return bucket before each action."""
        return False

    def calibrate(self, feed: Feed) -> None:
        """Looks at the data once, before the first step."""

    def start_from_plain(self, tensors: dict[str, Tensor]) -> None:
        """Takes over the weights of a plain state model."""
        self.load_state_dict(tensors)

    def start_from(self, tensors: dict[str, Tensor]) -> None:
        """Takes over the weights of a model that it fine-tunes."""
        self.load_state_dict(tensors)

    def forward(self, batch: Any) -> dict[str, Tensor]:
        """The "loss" and other metrics, each a mean over the states, so that batches can split."""
        raise NotImplementedError

    def after_step(self) -> None:
        """Updates what no gradient does, alike on every rank."""

    def predict(self, batch: Batch[Tensor]) -> Prediction:
        raise NotImplementedError


def mean_over_actions(values: Tensor, legal: Tensor) -> Tensor:
    """[B, M] -> a scalar in which every state counts the same."""
    return ((values * legal).sum(1) / legal.sum(1)).mean()


def best_actions_share(batch: Batch[Tensor]) -> Tensor:
    """[B, M]: actions that tie for best share a probability of 1. All 0 if none is known."""
    assert batch.best is not None
    return batch.best / batch.best.sum(1, keepdim=True).clamp(min=1)


def best_action_rate(values: Tensor, batch: Batch[Tensor]) -> Tensor:
    """Among the states whose best action is known."""
    chosen = values.masked_fill(~batch.legal, MASKED).argmax(1, keepdim=True)
    shares = best_actions_share(batch)
    return (shares.gather(1, chosen) > 0).sum() / shares.any(1).sum().clamp(min=1)
