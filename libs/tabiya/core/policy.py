"""What every player has in common, whether it is a network, a server or an engine."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import numpy as np

if TYPE_CHECKING:
    from tabiya.v1.inference_pb2 import Turn


@dataclass(frozen=True, slots=True)
class Observation:
    state: str | bytes  # in chess, a FEN; from an environment, its array's bytes
    history: tuple[str, ...] = ()  # the actions played since `state`
    in_game: bool = False  # in a game, the rules may veto a draw when the agent is ahead
    turn: Turn | None = None  # its place in an episode, for a model that keeps sessions


@dataclass(frozen=True, slots=True)
class ReturnDistribution:
    edges: np.ndarray  # [K - 1] boundaries between the buckets
    probabilities: np.ndarray  # [actions, K], in the order of the decision's values


@dataclass(frozen=True, slots=True)
class Decision:
    action: str
    # For each legal action: its expected return, or its probability under a cloned policy.
    values: dict[str, float] = field(default_factory=dict)
    model_version: str = ""
    distribution: ReturnDistribution | None = None
    # log p(state | action, bucket) as [actions, K]. A plain state model has only this, as [1, 1].
    state_log_likelihoods: np.ndarray | None = None
    # In a session; the proto file explains these.
    return_bucket: int = 0
    history_steps: int = 0
    session_lost: bool = False
    attention: np.ndarray | None = None


class Policy(Protocol):
    def act(
        self, observations: Sequence[Observation], distributions: bool = False
    ) -> list[Decision]:
        """One decision for each observation, with the returns' distribution if asked and known."""
