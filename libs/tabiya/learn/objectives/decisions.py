"""The decision transformer: predicts each step's return, action and reward, and acts as an expert.

B windows, T steps, K return buckets, A actions.
"""

from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from tabiya.core.errors import UserError
from tabiya.core.sampling import SamplingSettings
from tabiya.data.batches import Windows
from tabiya.data.pools import Returns, WindowSpec
from tabiya.learn.draws import softmax, tempered
from tabiya.learn.networks.decisions import DecisionNetwork, Steps
from tabiya.learn.objectives.base import MakeNetwork, Objective
from tabiya.learn.objectives.returns import ReturnRange

_NOTEBOOK_DRAWS, _NOTEBOOK_SHARPNESS = 128, 0.75


class DecisionSettings(SamplingSettings, ReturnRange):
    returns: Returns | Literal["none"] = "to-go"  # with none, it clones
    buckets: int = Field(default=121, ge=2, le=1024)
    low: float = -20  # for "to-go": the first and last buckets' returns
    high: float = 100
    window: int = Field(default=4, ge=1, le=256)  # steps in a sample
    return_weight: float = Field(default=1, ge=0)


class DecisionTransformer(Objective):
    Settings = DecisionSettings
    needs_history = True

    def __init__(self, settings: DecisionSettings, make_network: MakeNetwork) -> None:
        super().__init__()
        self.settings = settings
        self.network: DecisionNetwork = make_network(
            settings.buckets * (settings.returns != "none")
        )
        context, history = self.network.settings.context, self.network.history
        if settings.window < history or (not self.network.slides and settings.window != context):
            raise UserError(
                f"In play this model draws on {history} steps, so it must train on as many. "
                f"Set objective.window={history}."
            )

    @staticmethod
    def window_spec(settings: dict[str, Any]) -> WindowSpec:
        returns = settings["returns"].replace("none", "to-go")
        return WindowSpec(settings["window"], returns)

    @staticmethod
    def samples_returns(settings: dict[str, Any]) -> bool:
        return settings["returns"] != "none"

    def forward(self, batch: Windows[Tensor]) -> dict[str, Tensor]:
        buckets, present = self.bucket_of(batch.returns), batch.present
        logits = self.network(Steps(batch.frames, buckets, batch.actions, batch.rewards, present))

        def loss(predicted: Tensor, truth: Tensor) -> Tensor:
            losses = functional.cross_entropy(
                predicted.flatten(0, 1).float(), truth.flatten(), reduction="none"
            )
            return (losses * present.flatten()).mean()

        losses = {
            "action_loss": loss(logits.actions, batch.actions),
            "reward_loss": loss(logits.rewards, batch.rewards.sign().long() + 1),
        }
        total = losses["action_loss"] + losses["reward_loss"]
        if logits.returns is not None:
            losses["return_loss"] = loss(logits.returns, buckets)
            total = total + self.settings.return_weight * losses["return_loss"]
        return {"loss": total, **losses}

    def bucket_of(self, returns: Tensor) -> Tensor:
        """The nearest. With the paper's settings −25 gives 0, 0 gives 20, and 100 gives 120."""
        settings = self.settings
        low, high = (settings.low, settings.high) if settings.returns == "to-go" else (0, 1)
        shares = (returns - low) / (high - low)
        return torch.round(shares.clamp(0, 1) * (settings.buckets - 1)).long()


def expert_returns(logits: np.ndarray, kappa: np.ndarray, notebook: np.ndarray) -> np.ndarray:
    """[B, K] probabilities of the return to aim for, by each row's own settings, [B, 1]."""
    tilted = softmax(logits + kappa * np.linspace(0, 1, logits.shape[1]))
    if not notebook.any():
        return tilted
    best_below = softmax(_NOTEBOOK_SHARPNESS * logits).cumsum(1) ** _NOTEBOOK_DRAWS
    return np.where(notebook, np.diff(best_below, prepend=0), tilted)


def action_chances(logits: np.ndarray, temperature: np.ndarray, notebook: np.ndarray) -> np.ndarray:
    """[B, A]. At a temperature of 0 the likeliest action is sure."""
    if notebook.any():
        unlikely = notebook & (logits < np.median(logits, 1, keepdims=True))
        logits = np.where(unlikely, -np.inf, logits)
    return tempered(logits, temperature)
