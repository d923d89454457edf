"""Short encodings of a grid, for the default recipes."""

import math

import torch
from torch import Tensor, nn

from tabiya.core.domain import Environment
from tabiya.domains.gridworld import maps
from tabiya.learn.networks.base import Network
from tabiya.learn.networks.decisions import ContextSettings, DecisionNetwork, Stem
from tabiya.learn.networks.sequences import Tokens, sequence_network


def coordinate_tokens(environment: Environment) -> Tokens:
    """Walls never move, so the cue and each thing's row and column say all that the grid does.

    That is 4 or 7 tokens in place of up to 64.
    """
    rows, columns = environment.shape
    has_cue = maps.parse_level(environment.options["text"]).cue is not None
    things = [maps.OBJECT, maps.SECOND_OBJECT, maps.AGENT] if has_cue else [maps.OBJECT, maps.AGENT]

    def tokenise(states: Tensor) -> Tensor:
        cells = states.flatten(1)
        places = [(cells == thing).byte().argmax(1) for thing in things]
        cue = [(cells == maps.CUE_FOR_SECOND).any(1).long()] if has_cue else []
        return torch.stack(cue + [part for p in places for part in (p // columns, p % columns)], 1)

    return Tokens(
        max(rows, columns), 2 * len(things) + has_cue, environment.actions, tokenise, numeric=True
    )


class GridStem(Stem):
    """A grid as one token."""

    def __init__(self, width: int, environment: Environment) -> None:
        super().__init__()
        assert environment.kinds
        self.kinds = environment.kinds
        self.project = nn.Linear(math.prod(environment.shape) * self.kinds, width)

    def forward(self, frames: Tensor) -> tuple[Tensor, None]:
        marks = nn.functional.one_hot(frames[:, 1:].long(), self.kinds).flatten(2)
        return self.project(marks.float())[:, :, None], None


def _decision_network(
    settings: ContextSettings, buckets: int, grid: Environment
) -> DecisionNetwork:
    return DecisionNetwork(settings, buckets, GridStem(settings.width, grid), grid.actions)


COORDINATES = sequence_network(coordinate_tokens, ("gridworld",))
STEPS = Network(ContextSettings, ("gridworld",), None, build_sequence_model=_decision_network)
