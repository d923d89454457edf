"""Makes Gymnasium environments, and encodes their observations."""

import math
from collections.abc import Sequence
from importlib.metadata import entry_points
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, Space, flatten_space
from gymnasium.vector import VectorEnv
from gymnasium.wrappers.vector import FlattenObservation

from tabiya.core.domain import Encoding, Environment, Rows
from tabiya.core.errors import UserError
from tabiya.core.policy import Observation

MAX_OBSERVATION_BYTES = 8000  # so that 512 of them fit in one gRPC message


def make_envs(id: str, options: dict[str, Any], count: int) -> VectorEnv:
    # Gymnasium would import what stands before a colon, and an id can come from a checkpoint.
    if ":" in id:
        raise UserError(f'"{id}" names a module. Register it under "tabiya.environments" instead.')
    for plugin in entry_points(group="tabiya.environments"):
        plugin.load()
    try:
        envs = gymnasium.make_vec(id, count, **options)
    except Exception as error:  # its constructor may refuse an option in any way
        raise UserError(f'Cannot make the environment "{id}": {str(error)[:300]}') from None
    space = envs.single_observation_space
    if isinstance(space, Box):
        return envs
    if not _is_flattenable(space):
        envs.close()
        raise UserError(
            f'"{id}" has the observation space {str(space)[:300]}, which cannot be flattened to '
            "an array of fixed size. Register a version whose observations are a Box."
        )
    return FlattenObservation(envs)


def _is_flattenable(space: Space[Any]) -> bool:
    try:
        return isinstance(flatten_space(space), Box)
    except NotImplementedError:  # a custom space
        return False


def describe_environment(title: str, id: str, options: dict[str, Any]) -> Environment:
    envs = make_envs(id, options, 1)
    envs.close()
    observed, actions = envs.single_observation_space, envs.single_action_space
    assert isinstance(observed, Box)
    if not isinstance(actions, Discrete):
        raise UserError(f'"{id}" acts in {actions}. Choose an environment with Discrete actions.')
    tokens = observed.dtype == np.uint8
    if math.prod(observed.shape) * (1 if tokens else 4) > MAX_OBSERVATION_BYTES:
        raise UserError(
            f'"{id}" has observations of {observed.shape}. They may take {MAX_OBSERVATION_BYTES:,} '
            "bytes: register a version that shrinks them."
        )
    return Environment(
        title=title,
        id=id,
        options=options,
        shape=list(observed.shape),
        dtype="uint8" if tokens else "float32",
        kinds=int(observed.high.max()) + 1 if tokens else None,
        actions=int(actions.n),
    )


def array_encoding(environment: Environment) -> Encoding:
    """A state is the array's bytes. Every action is legal, and is named by its number."""
    shape, dtype, actions = environment.shape, np.dtype(environment.dtype), environment.actions
    size = math.prod(shape) * dtype.itemsize

    def encode(observations: Sequence[Observation]) -> Rows:
        parts = [
            o.state for o in observations if isinstance(o.state, bytes) and len(o.state) == size
        ]
        if len(parts) < len(observations):
            raise UserError(
                f"This model plays {environment.title}: send {dtype} arrays of {shape}."
            )
        states = np.frombuffer(b"".join(parts), dtype).reshape(len(parts), *shape)
        if not (
            states.max() < environment.kinds if environment.kinds else np.isfinite(states).all()
        ):
            raise UserError(f"An observation has a value that {environment.title} never gives.")
        return Rows(states, np.full(len(parts), actions), np.tile(np.arange(actions), len(parts)))

    return Encoding([str(action) for action in range(actions)], encode)
