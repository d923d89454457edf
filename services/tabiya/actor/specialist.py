"""Learns one game from its RAM with PQN (Gallici et al. 2024), and records all that it plays.

PQN is Q(λ) on parallel consoles, with no replay buffer and no target network.
T steps of a rollout, N consoles.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tabiya.actor.recorder import Recorder
from tabiya.actor.settings import SpecialistSettings
from tabiya.core.domain import Rows
from tabiya.data.batches import Batch
from tabiya.data.recordings import Episode
from tabiya.domains.atari.consoles import Consoles
from tabiya.domains.atari.games import minimal_actions
from tabiya.domains.atari.networks import RamNetwork
from tabiya.learn.hardware import choose_hardware
from tabiya.learn.loop import fit, new_learner
from tabiya.learn.objectives.base import Objective
from tabiya.learn.settings import TrainSettings


def record_specialist(
    game: str,
    seed: int,
    settings: SpecialistSettings,
    on_episode: Callable[[Episode], None],
    on_steps: Callable[[int], None] = lambda steps: None,
) -> None:
    """Episodes under way when learning ends are played out, so every one is whole."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    consoles = Consoles(game, settings.consoles, rng, settings.sticky_actions)
    recorder = Recorder(consoles, game, f"seed-{seed}", settings.max_episode_steps, on_episode)
    network = RamNetwork(len(minimal_actions(game)), settings.width)
    player = _Player(network, recorder, settings, rng, on_steps)
    rollout = settings.consoles * settings.rollout_steps
    steps = math.ceil(settings.steps / rollout) * settings.epochs * settings.batches
    train = TrainSettings(
        steps=steps,
        batch_size=math.ceil(rollout / settings.batches),
        optimiser="adamw",
        learning_rate=settings.learning_rate,
        weight_decay=0,
        clip_norm=10,
        warmup_steps=0,
        decay=1,
    )
    hardware = choose_hardware("fp32", use_gpu=False)  # the emulator sets the pace
    fit(new_learner(_Regression(network), train, hardware), player, lambda logs: None)
    recorder.wind_down(settings.expert_steps)
    while len(recorder.playing):
        recorder.step(player.actions[player.choose(settings.expert_epsilon)[0]])
        on_steps(recorder.steps)


def lambda_returns(
    rewards: np.ndarray, discounts: np.ndarray, next_values: np.ndarray, trace_decay: float
) -> np.ndarray:
    """All are [T, N]. A discount is 0 where nothing follows."""
    returns, later = np.empty_like(next_values), next_values[-1]
    for step in reversed(range(len(rewards))):
        mixed = trace_decay * later + (1 - trace_decay) * next_values[step]
        later = returns[step] = rewards[step] + discounts[step] * mixed
    return returns


class _Regression(Objective):
    def __init__(self, network: RamNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch[Tensor]) -> dict[str, Tensor]:
        errors = self.network(batch.states).gather(1, batch.actions) - batch.returns
        return {"loss": errors.square().mean() / 2}


class _Player:
    """The training loop's feed: it plays a rollout whenever the last is used up."""

    def __init__(
        self,
        network: RamNetwork,
        recorder: Recorder,
        settings: SpecialistSettings,
        rng: np.random.Generator,
        on_steps: Callable[[int], None],
    ) -> None:
        self.network, self.recorder, self.settings = network, recorder, settings
        self.rng, self.on_steps = rng, on_steps
        self.actions = minimal_actions(recorder.game)

    def batch(self, step: int, size: int) -> Rows:
        epoch, number = divmod(step, self.settings.batches)
        if number == 0:
            if epoch % self.settings.epochs == 0:
                self._rollout = self._play()
            self._order = self.rng.permutation(len(self._rollout[0]))
        chosen = self._order.take(range(number * size, (number + 1) * size), mode="wrap")
        states, choices, returns = (part[chosen] for part in self._rollout)
        return Rows(states, np.ones(size, int), choices, returns)

    def stats(self) -> dict[str, float]:
        return {}

    def choose(self, epsilon: float) -> tuple[np.ndarray, np.ndarray]:
        """For each console that is playing: a place in the minimal set, and its state's value."""
        with torch.inference_mode():
            states = torch.from_numpy(self.recorder.states[self.recorder.playing])
            values = self.network(states).numpy()
        explores = self.rng.random(len(values)) < epsilon
        guesses = self.rng.integers(len(self.actions), size=len(values))
        return np.where(explores, guesses, values.argmax(1)), values.max(1)

    def _play(self) -> list[np.ndarray]:
        settings, recorder, steps = self.settings, self.recorder, []
        left = max(0, 1 - recorder.steps / (settings.epsilon_share * settings.steps))
        epsilon = settings.epsilon + left * (1 - settings.epsilon)
        for _ in range(settings.rollout_steps):
            states, (choices, values) = recorder.states.copy(), self.choose(epsilon)
            step = recorder.step(self.actions[choices])
            goes_on = ~(step.over | step.lost_life)
            steps.append((states, choices, values, step.rewards.clip(-1, 1), goes_on))
        self.on_steps(recorder.steps)
        states, choices, values, rewards, goes_on = map(np.stack, zip(*steps, strict=True))
        next_values = np.vstack([values[1:], self.choose(0)[1]])
        discounts = settings.discount * goes_on
        returns = lambda_returns(rewards, discounts, next_values, settings.trace_decay)
        flat_states = states.reshape(-1, *states.shape[2:])
        self.network.observe(torch.from_numpy(flat_states))
        return [flat_states, choices.ravel(), returns.ravel()]
