"""What the objectives on an Encoder share. B windows, T steps, S stacked states, A actions."""

from typing import Any

from pydantic import Field
from torch import Tensor

from tabiya.core.sampling import DrawSettings
from tabiya.learn.networks.base import Encoder
from tabiya.learn.objectives.base import MASKED, MakeNetwork, Objective, Prediction


class ChoiceSettings(DrawSettings):
    # The chance of a random action. With none, an agent can wait for ever on a still screen.
    epsilon: float = Field(default=0.01, ge=0, le=1)


class EncodedObjective(Objective):
    needs_history = needs_encoder = True

    def __init__(self, settings: Any, make_network: MakeNetwork) -> None:
        super().__init__()
        self.settings = settings
        self.encoder: Encoder = make_network(0)

    def start_from(self, tensors: dict[str, Tensor]) -> None:
        """From another kind of objective, only the encoder."""
        own = self.state_dict()
        if own.keys() != tensors.keys():
            heads = {name: each for name, each in own.items() if not name.startswith("encoder.")}
            tensors = heads | {n: t for n, t in tensors.items() if n.startswith("encoder.")}
        self.load_state_dict(tensors)

    def judge(self, stacks: Tensor) -> tuple[Tensor, Prediction]:
        """For [B, S, ...]: the logits that actions are drawn by, [B, A], and their values."""
        raise NotImplementedError

    def stacks(self, frames: Tensor) -> Tensor:
        """A window's [B, S - 1 + T, ...] -> [B, T, S, ...], without a copy."""
        return frames.unfold(1, self.encoder.stack, 1).movedim(-1, 2)

    def features(self, frames: Tensor) -> Tensor:
        """A window's frames -> [B, T, D]."""
        return self.encoder(self.stacks(frames).flatten(0, 1)).unflatten(0, (len(frames), -1))

    def among_useful(self, logits: Tensor) -> Tensor:
        return logits.float().masked_fill(~self.encoder.useful, MASKED)
