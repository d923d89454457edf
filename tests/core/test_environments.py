import gymnasium
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from tabiya.core.environments import describe_environment
from tabiya.core.errors import UserError


class SpacesEnv(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space = observation_space
        self.action_space = action_space


@pytest.fixture
def describe_spaces(monkeypatch):
    def describe(observation_space, action_space):
        spec = EnvSpec("Spaces-v0", lambda: SpacesEnv(observation_space, action_space))
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        return describe_environment(spec.id, spec.id, {})

    return describe


@pytest.mark.parametrize(
    ("space", "space_name"),
    [
        (spaces.Dict(a=spaces.Discrete(2), b=spaces.Sequence(spaces.Discrete(3))), "Dict"),
        (spaces.Sequence(spaces.Discrete(3)), "Sequence"),
        (spaces.Graph(spaces.Discrete(3), None), "Graph"),
    ],
)
def test_an_observation_space_that_cannot_be_flattened_is_named(describe_spaces, space, space_name):
    with pytest.raises(UserError, match=f"observation space {space_name}.*cannot be flattened"):
        describe_spaces(space, spaces.Discrete(2))


def test_a_continuous_action_space_is_named(describe_spaces):
    with pytest.raises(UserError, match="acts in Box"):
        describe_spaces(spaces.Discrete(2), spaces.Box(0, 1))


def test_a_composite_observation_space_is_flattened(describe_spaces):
    space = spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(0, 1, (3,)))
    assert describe_spaces(space, spaces.Discrete(2)).shape == [5]
