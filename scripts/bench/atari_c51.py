"""Training C51 from replay, against the textbook's way with the same network and batch."""

import copy
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from scripts.bench.inputs import Result, seconds
from torch import nn

from tabiya.core.episodes import EpisodePlayer
from tabiya.data.replay import Rollout
from tabiya.data.tapes import play_tapes
from tabiya.domains.atari.frames import SHAPE
from tabiya.domains.atari.games import ACTIONS
from tabiya.learn.build import build_objective
from tabiya.learn.hardware import Hardware, choose_hardware
from tabiya.learn.loop import fit, new_learner
from tabiya.learn.online import current_policy, replay_feed
from tabiya.runner.recipe import load_recipe

_ROUNDS, _STEPS, _ATOMS = 5, 20, 51


def train(folder: Path) -> Result:
    """In turns. The baseline is the faster of fp32, as such code usually is, and our precision."""
    changes = [
        "environment.games=krull",
        "environment.max_episode_steps=300",
        "online.first_frames=0",
    ]
    settings, hardware = load_recipe("atari-c51", changes).run_settings(), choose_hardware()
    assert settings.spec.environment
    learner = new_learner(build_objective(settings.spec), settings.train, hardware)
    with EpisodePlayer(settings.spec.environment, 8, np.random.default_rng(0)) as player:
        rollout = Rollout(play_tapes(player, current_policy(learner, settings), 1), 0)
    feed, size = replay_feed(lambda: rollout, settings, {}), settings.train.batch_size

    def ours() -> None:
        learner.settings = learner.settings.model_copy(update={"steps": learner.step + _STEPS})
        fit(learner, feed, lambda logs: None)

    plain = [_textbook(size, each) for each in (choose_hardware("fp32"), hardware)]
    times = np.array([list(map(seconds, [ours, *plain])) for _ in range(1 + _ROUNDS)])
    own, in_fp32, alike = (size * _STEPS / times[1:].mean(0)).tolist()
    rates = {"ours": own, "baseline": max(in_fp32, alike), "ratio_fp32": own / in_fp32}
    return rates | {"unit": "samples/s", "dtype": str(hardware.dtype)}


def _textbook(size: int, hardware: Hardware) -> Callable[[], None]:
    """Its buffer is of whole stacks, so it decodes nothing."""
    device, rng = hardware.device, np.random.default_rng(0)
    network = nn.Sequential(
        *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU()),
        *(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(3136, 512), nn.ReLU()),
        nn.Linear(512, ACTIONS * _ATOMS),
    ).to(device)
    target, optimiser = copy.deepcopy(network), torch.optim.Adam(network.parameters())
    stacks = rng.integers(256, size=(2000, 4, *SHAPE), dtype=np.uint8)
    atoms, rows = torch.linspace(-10, 10, _ATOMS, device=device), torch.arange(size, device=device)

    def log_probabilities(model: nn.Module, chosen: np.ndarray) -> torch.Tensor:
        with hardware.autocast():
            logits = model(torch.from_numpy(stacks[chosen]).to(device) / 255)
        return logits.float().view(size, ACTIONS, _ATOMS).log_softmax(-1)

    def steps() -> None:
        for chosen in rng.integers(len(stacks) - 4, size=(_STEPS, size)):
            with torch.no_grad():
                later = log_probabilities(target, chosen + 4).exp()
                later = later[rows, (later @ atoms).argmax(1)]
                places = ((0.96 * atoms + 10) / 0.4).expand(size, -1)
                below, share = places.floor().long(), places.frac()
                targets = torch.zeros_like(later).scatter_add_(1, below, later * (1 - share))
                targets.scatter_add_(1, below + 1, later * share)
            loss = (
                -(targets * log_probabilities(network, chosen)[rows, rows % ACTIONS]).sum(1).mean()
            )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        loss.item()

    return steps
