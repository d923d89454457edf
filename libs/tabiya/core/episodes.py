"""The one episode loop: for actors, for the evaluator, and for training in one process."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tabiya.client.sessions import Asked, Session, play_step
from tabiya.core.domain import Environment
from tabiya.core.environments import make_envs
from tabiya.core.policy import Decision, Observation, Policy

MAX_EPISODE_STEPS = 10_000  # for an environment with no limit of its own


class Trajectories(NamedTuple):
    """E whole episodes with N steps in all, episode after episode."""

    states: np.ndarray  # [N, ...] before each action
    actions: np.ndarray  # [N]
    rewards: np.ndarray  # [N] raw
    lengths: np.ndarray  # [E]

    def episode_returns(self) -> np.ndarray:
        return episode_sums(self.rewards, self.lengths)

    def returns_to_go(self, discount: float) -> np.ndarray:
        return returns_to_go(self.rewards, self.lengths, discount)


class Moves(NamedTuple):
    """One step of each episode that is still `playing`."""

    playing: np.ndarray
    states: np.ndarray  # before the action
    actions: np.ndarray
    rewards: np.ndarray  # raw
    stops: np.ndarray  # no later reward counts for it: the game has ended, or a life is lost


def episode_sums(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, np.cumsum(lengths) - lengths, dtype=float)


def by_episode(steps: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Each step is its episodes' numbers, then their parts. Gives each part, then the lengths."""
    episodes, *parts = map(np.concatenate, zip(*steps, strict=True))
    order = np.argsort(episodes, kind="stable")
    return [*(part[order] for part in parts), np.bincount(episodes)]


def returns_to_go(rewards: np.ndarray, lengths: np.ndarray, discount: float) -> np.ndarray:
    """Each step counts its own reward: [1, 0, 2] at 0.5 gives [1.5, 1, 2]."""
    returns, ends = rewards.astype(np.float32), np.cumsum(lengths)
    for back in range(2, lengths.max() + 1):
        steps = ends[lengths >= back] - back
        returns[steps] += discount * returns[steps + 1]
    return returns


class SessionPlayer:
    """Keeps a session for each of `count` episodes. `sampling` overrides the model's own."""

    def __init__(
        self, policy: Policy, count: int, rng: np.random.Generator, sampling: dict[str, Any]
    ) -> None:
        seeds = rng.integers(2**63, size=count).tolist()
        self.policy, self.sessions = policy, [Session(seed, **sampling) for seed in seeds]

    def decide(
        self, playing: np.ndarray, states: Any, rewards: np.ndarray, attention: bool = False
    ) -> list[Decision]:
        """`rewards` are for the last actions of the episodes that are `playing`."""

        def act(turns: list[Asked]) -> list[Decision]:
            return self.policy.act([Observation(s, turn=turn) for _, s, turn in turns], attention)

        return play_step(act, [self.sessions[n] for n in playing], states, rewards.tolist())


class EpisodePlayer:
    """Plays `count` episodes at once, with one call of the policy for each step of them all."""

    def __init__(self, environment: Environment, count: int, rng: np.random.Generator) -> None:
        self.environment, self.rng = environment, rng
        self.envs = make_envs(environment.id, environment.options, count)
        self.timed_out = np.zeros(count, bool)  # for each episode last played

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.envs.close()

    def play(
        self, policy: Policy | SessionPlayer, epsilon: float = 0, persistence: float = 0
    ) -> Trajectories:
        steps = (moves[:4] for moves in self.moves(policy, epsilon, persistence))
        return Trajectories._make(by_episode(steps))

    def moves(
        self, policy: Policy | SessionPlayer, epsilon: float = 0, persistence: float = 0
    ) -> Iterator[Moves]:
        """The policy must not change meanwhile: its choice in each state is remembered.

        `epsilon` is the chance of a random action, and `persistence` that of repeating one.
        """
        count = self.envs.num_envs
        choices = np.array(self.environment.useful_actions or range(self.environment.actions))
        first_action = int(getattr(self.envs.single_action_space, "start", 0))
        observed = self.envs.reset(seed=int(self.rng.integers(2**31)))[0]
        playing = np.arange(count)
        self.timed_out = np.ones(count, bool)
        actions, explores = np.zeros(count, int), np.zeros(count, bool)
        rewards = np.zeros(count)
        greedy: dict[bytes, int] = {}
        for _ in range(self.envs.metadata.get("max_episode_steps", MAX_EPISODE_STEPS)):
            states = np.asarray(observed[playing], self.environment.dtype)
            repeats = explores & (self.rng.random(count) < persistence)
            explores = repeats | (self.rng.random(count) < epsilon)
            guesses = choices[self.rng.integers(len(choices), size=count)]
            actions = np.where(repeats, actions, guesses)
            exploits = np.flatnonzero(~explores[playing])
            if isinstance(policy, SessionPlayer):  # a session must see every step
                decisions = policy.decide(playing, states, rewards[playing])
                actions[playing[exploits]] = [int(decisions[n].action) for n in exploits]
            else:
                actions[playing[exploits]] = _best_actions(policy, states[exploits], greedy)
            observed, rewards, ended, timed_out, info = self.envs.step(actions + first_action)
            stops = (ended | info.get("lost_life", False))[playing]
            yield Moves(playing, states, actions[playing], rewards[playing].astype("f4"), stops)
            self.timed_out[playing] = ~ended[playing]
            if not len(playing := playing[~(ended | timed_out)[playing]]):
                return


def _best_actions(policy: Policy, states: np.ndarray, known: dict[bytes, int]) -> list[int]:
    keys = [state.tobytes() for state in states]
    if new := [key for key in dict.fromkeys(keys) if key not in known]:
        decisions = policy.act([Observation(key) for key in new])
        known.update(zip(new, [int(decision.action) for decision in decisions], strict=True))
    return [known[key] for key in keys]
