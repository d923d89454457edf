"""What the learner needs to know of a domain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from tabiya.core.policy import Observation, Policy
from tabiya.core.settings import Settings

if TYPE_CHECKING:
    import pyarrow as pa


class Rows(NamedTuple):
    """S states, and N actions in all, state after state: the legal ones, or the one taken."""

    states: np.ndarray  # [S, ...]
    counts: np.ndarray  # [S] how many actions each state has
    actions: np.ndarray  # [N] indices into the encoding's action names
    returns: np.ndarray | None = None  # [N], if the rows are labelled
    best: np.ndarray | None = None  # [N] True for an oracle's best actions, ties included


class Environment(Settings):
    """A Gymnasium environment, and the spaces that a network for it must fit."""

    title: str
    id: str
    options: dict[str, Any]
    shape: list[int]
    dtype: Literal["uint8", "float32"]
    kinds: int | None  # of token, if observations are small integers
    actions: int
    # If only some actions do anything. An agent that plays online keeps to them.
    useful_actions: list[int] | None = Field(default=None, exclude_if=lambda value: value is None)


def best_action(observation: Observation, values: dict[str, float]) -> str:
    return max(values, key=values.__getitem__)


class Encoding(NamedTuple):
    action_names: Sequence[str]
    encode_observations: Callable[[Sequence[Observation]], Rows]
    choose_action: Callable[[Observation, dict[str, float]], str] = best_action


@dataclass(frozen=True)
class Domain:
    encoding: Callable[[Any], Encoding]  # given the model's Environment, if it has one
    decode_shard: Callable[[pa.Table], Rows] | None = None
    # From a recipe's section. It gives None if the section does not name one.
    environment: Callable[[dict[str, Any]], Environment | None] | None = None
    illustrate: Callable[[Policy, Environment], dict[str, Any]] | None = None  # for the report
    clips_rewards: bool = False  # to between −1 and 1, for learning from its own play
