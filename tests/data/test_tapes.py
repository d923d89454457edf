import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabiya.core.environments import describe_environment
from tabiya.core.episodes import EpisodePlayer
from tabiya.core.policy import Decision
from tabiya.data.buffers import WindowBuffer
from tabiya.data.frames import read_frames
from tabiya.data.pools import Augmentation, WindowSpec
from tabiya.data.tapes import play_tapes
from tabiya.data.trajectory_stream import Publisher, Subscriber


class Clock(gymnasium.Env):
    """Shows its step and its length, and pays its step. An even length ends in a time-out."""

    observation_space = gymnasium.spaces.Box(0, 100, (2,))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.float32([0, self.np_random.integers(1, 70)])
        return self.state.copy(), {}

    def step(self, action):
        self.state[0] += 1
        over, odd = self.state[0] == self.state[1], self.state[1] % 2 == 1
        return self.state.copy(), self.state[0] - 1, over and odd, over and not odd, {}


class Twos:
    def act(self, observations, distributions=False):
        return [Decision("2") for _ in observations]


gymnasium.register("TapeClock-v0", Clock)
CLOCK = describe_environment("clock", "TapeClock-v0", {})


def tapes(seed, count=4, epsilon=0, environment=CLOCK):
    with EpisodePlayer(environment, count, np.random.default_rng(seed)) as player:
        return play_tapes(player, Twos(), epsilon)


def buffer(capacity=10_000, clips=False):
    spec = WindowSpec(3, frames_before=2, from_a_step=True)
    return WindowBuffer(CLOCK, capacity, 0.5, spec, Augmentation(), clips)


def test_tapes_cross_the_stream_whole(broker):
    Publisher(broker, "t", 1).publish(tapes(0, 12), 3)
    played, version, _ = Subscriber(broker, "t").next_rollout()
    episodes = list(played.episodes())
    assert (len(episodes), version, played.lengths.max() > 32) == (12, 3, True)
    for frames, actions, rewards, stops in episodes:
        length = len(actions)
        states = read_frames(frames, [2], dtype="float32")
        assert states.tolist() == [[step, length] for step in range(length)]
        assert (set(actions), rewards.tolist()) == ({2}, list(range(length)))
        assert stops.tolist() == [False] * (length - 1) + [length % 2 == 1]


@given(st.integers(0, 1000))
def test_a_window_starts_at_a_step_and_keeps_to_its_episode(seed):
    held = buffer()
    held.add(tapes(seed, 2))
    drawn = held.sample(16, np.random.default_rng(seed))
    for frames, rewards, present, discounts in zip(
        drawn.frames, drawn.rewards, drawn.present, drawn.discounts, strict=True
    ):
        first, length = frames[2]
        wanted = first + np.arange(-2, 3)
        steps = wanted.clip(0, length - 1)
        assert frames.tolist() == [[step, length] for step in steps]
        assert (rewards.tolist(), present.tolist()) == (list(steps[2:]), list(wanted[2:] < length))
        assert discounts.tolist() == list(0.5 * ((steps[2:] < length - 1) | (length % 2 == 0)))


def test_only_the_newest_episodes_are_kept_and_rewards_can_be_clipped():
    old, new = tapes(1), tapes(2)
    held = buffer(len(new.actions), clips=True)
    held.add(old)
    held.add(new)
    drawn = held.sample(2000, np.random.default_rng(0))
    assert set(drawn.frames[:, 0, 1]) == set(new.lengths) != set(old.lengths)
    assert set(drawn.rewards.ravel()) == {0, 1}


def test_a_session_explores_among_the_useful_actions():
    played = tapes(0, 32, 0.5, CLOCK.model_copy(update={"useful_actions": [0, 2]}))
    assert np.bincount(played.actions) / len(played.actions) == pytest.approx(
        [0.25, 0, 0.75], abs=0.05
    )
