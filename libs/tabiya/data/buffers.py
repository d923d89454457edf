"""What an online run remembers of its play: single steps with their returns, or whole episodes."""

from collections import deque
from typing import Any, Protocol

import numpy as np

from tabiya.core.domain import Environment, Rows
from tabiya.core.episodes import Trajectories, returns_to_go
from tabiya.core.errors import UserError
from tabiya.data.batches import Samples, Windows
from tabiya.data.pools import Augmentation, Pool, WindowSpec
from tabiya.data.tapes import Tape, Tapes


class Buffer(Protocol):
    def add(self, played: Any) -> None: ...

    def sample(self, size: int, rng: np.random.Generator) -> Samples: ...


class StepBuffer:
    """The newest `capacity` steps. At 0, it gives each step once, in order."""

    def __init__(
        self,
        environment: Environment,
        capacity: int,
        discount: float,
        return_range: tuple[float, float] = (-np.inf, np.inf),
    ) -> None:
        self.capacity, self.discount, self.return_range = capacity, discount, return_range
        states = np.zeros((capacity, *environment.shape), environment.dtype)
        self._held = [states, np.zeros(capacity, np.int64), np.zeros(capacity, np.float32)]
        self._added = 0

    def add(self, played: Trajectories) -> None:
        parts, capacity = [played.states, played.actions, self._returns(played)], self.capacity
        if not capacity:
            self._held = list(map(np.concatenate, zip(self._held, parts, strict=True)))
            return
        places = (self._added + np.arange(len(played.actions)))[-capacity:] % capacity
        self._added += len(played.actions)
        for held, new in zip(self._held, parts, strict=True):
            held[places] = new[-capacity:]

    def sample(self, size: int, rng: np.random.Generator) -> Rows:
        if self.capacity:
            chosen = rng.integers(min(self._added, self.capacity), size=size)
            states, actions, returns = (part[chosen] for part in self._held)
        else:
            states, actions, returns = (part[:size] for part in self._held)
            self._held = [part[size:] for part in self._held]
        return Rows(states, np.ones(size, int), actions, returns)

    def _returns(self, played: Trajectories) -> np.ndarray:
        returns, (low, high) = played.returns_to_go(self.discount), self.return_range
        slack = 1e-3 * (high - low)
        if not low - slack <= returns.min() <= returns.max() <= high + slack:
            raise UserError(
                f"Discounted returns run from {returns.min():g} to {returns.max():g}, but the "
                f"model can only tell {low:g} to {high:g}. Widen objective.low and objective.high, "
                "and train under a new name."
            )
        return returns


class WindowBuffer:
    """The fewest of the newest episodes that have `capacity` steps."""

    def __init__(
        self,
        environment: Environment,
        capacity: int,
        discount: float,
        spec: WindowSpec,
        augmentation: Augmentation,
        clips_rewards: bool,
    ) -> None:
        self.environment, self.capacity, self.discount = environment, capacity, discount
        self.spec, self.augmentation, self.clips_rewards = spec, augmentation, clips_rewards
        self._tapes: deque[tuple[Tape, np.ndarray]] = deque()  # each with its returns
        self._steps = 0
        self._pool: Pool | None = None

    def add(self, played: Tapes) -> None:
        if self.clips_rewards:
            played = played._replace(rewards=played.rewards.clip(-1, 1))
        returns = returns_to_go(played.rewards, played.lengths, self.discount)
        each = np.split(returns, np.cumsum(played.lengths)[:-1])
        self._tapes.extend(zip(played.episodes(), each, strict=True))
        self._steps += len(played.actions)
        while self._steps - len(self._tapes[0][1]) >= self.capacity:
            self._steps -= len(self._tapes.popleft()[1])
        self._pool = None

    def sample(self, size: int, rng: np.random.Generator) -> Windows[np.ndarray]:
        self._pool = self._pool or self._gather()
        return self._pool.draw(self.spec, size, rng, self.augmentation)

    def _gather(self) -> Pool:
        frames, *steps = zip(*((*tape, returns) for tape, returns in self._tapes), strict=True)
        actions, rewards, stops, returns = map(np.concatenate, steps)
        lengths, discounts = np.array(list(map(len, steps[0]))), np.float32(self.discount) * ~stops
        form = self.environment.shape, self.environment.dtype
        return Pool(*form, list(frames), lengths, actions, rewards, returns, discounts)
