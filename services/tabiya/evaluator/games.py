"""Plays whole episodes of one Atari game: a model, a random player, or the best constant action."""

import base64
import io
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from tabiya.core.episodes import SessionPlayer
from tabiya.core.policy import Policy
from tabiya.core.worker import Output
from tabiya.domains.atari.consoles import FRAME_SKIP, Consoles
from tabiya.domains.atari.games import minimal_actions

EPISODES_IN_FLIGHT = 64
VIDEO_STEPS = 900  # a minute
_ATTENTION_AT = (40, 80, 160, 320)  # steps
_TRIALS = 2  # episodes in which each constant action is tried
# Given the consoles, those still playing, the step and their last rewards: their actions.
Choose = Callable[[Consoles, np.ndarray, int, np.ndarray], np.ndarray]
Advance = Callable[[int], None]


def play_game(
    policy: Policy | str,
    game: str,
    episodes: int,
    seed: int,
    max_steps: int,
    sampling: dict[str, Any] | None = None,
    film: bool = False,
    advance: Advance = lambda count: None,
) -> Output:
    """In place of a policy: "random" or "constant". With one seed, all get the same starts."""
    starts, rng = np.random.default_rng(seed).spawn(2)
    details: dict[str, Any] = {"game": game}
    actions, camera, parts = minimal_actions(game), _Camera() if film else None, []
    if policy == "constant":
        actions = actions[[_best_constant(game, rng, max_steps)]]
        details["action"] = int(actions[0])
    for done in range(0, episodes, EPISODES_IN_FLIGHT):
        count = min(EPISODES_IN_FLIGHT, episodes - done)
        if isinstance(policy, str):
            choose: Choose = lambda _, playing, *__: rng.choice(actions, len(playing))  # noqa: E731
        else:
            player = SessionPlayer(policy, count, rng, sampling or {})
            choose = _model_chooser(player, None if done else camera)
        parts.append(_play(Consoles(game, count, starts), choose, max_steps, advance))
    details |= {key: np.concatenate([part[key] for part in parts]).tolist() for key in parts[0]}
    if not camera:
        return Output(details)
    return Output(details | {"attention": camera.glances}, camera.video(), ".webp")


def _play(
    consoles: Consoles, choose: Choose, max_steps: int, advance: Advance = lambda count: None
) -> dict[str, np.ndarray]:
    """One episode on each console, so that short ones are not favoured."""
    playing = np.arange(len(consoles.ram))
    rewards, raw, clipped, steps = np.zeros((4, len(playing)), int)
    for step in range(max_steps):
        outcome = consoles.step(playing, choose(consoles, playing, step, rewards[playing]))
        rewards[playing] = outcome.rewards
        raw[playing] += outcome.rewards
        clipped[playing] += outcome.rewards.clip(-1, 1)
        steps[playing] += 1
        advance(int(outcome.over.sum()))
        if not len(playing := playing[~outcome.over]):
            break
    advance(len(playing))
    return {"raw": raw, "clipped": clipped, "steps": steps}


def _best_constant(game: str, rng: np.random.Generator, max_steps: int) -> int:
    """Its place in the minimal set. It is chosen on other episodes than it is scored on."""
    actions = minimal_actions(game).repeat(_TRIALS)
    consoles = Consoles(game, len(actions), rng)
    raw = _play(consoles, lambda _, playing, *__: actions[playing], max_steps)["raw"]
    return int(raw.reshape(-1, _TRIALS).sum(1).argmax())


class _Camera:
    """Films the first episode, whatever its score."""

    def __init__(self) -> None:
        self.screens: list[Image.Image] = []
        self.glances: list[dict[str, Any]] = []

    def glance(self, step: int, frame: np.ndarray, attention: np.ndarray) -> None:
        Image.fromarray(frame).save(png := io.BytesIO(), "png")
        picture = base64.b64encode(png.getvalue()).decode()
        self.glances.append({"step": step, "png": picture, "cells": attention.round(4).tolist()})

    def video(self) -> bytes:
        first, *rest = self.screens
        timing = {"duration": round(1000 * FRAME_SKIP / 60), "loop": 0}
        packing = {"lossless": True, "method": 0, "quality": 50}
        first.save(
            webp := io.BytesIO(), "webp", save_all=True, append_images=rest, **timing, **packing
        )
        return webp.getvalue()


def _model_chooser(player: SessionPlayer, camera: _Camera | None) -> Choose:
    def choose(consoles: Consoles, playing: np.ndarray, step: int, rewards: np.ndarray) -> Any:
        filming = camera if playing[0] == 0 and step < VIDEO_STEPS else None
        frames = consoles.frames(playing)
        decisions = player.decide(playing, frames, rewards, bool(filming) and step in _ATTENTION_AT)
        if filming:
            filming.screens.append(Image.fromarray(consoles.screen(0)))
            if decisions[0].attention is not None:
                filming.glance(step, frames[0], decisions[0].attention)
        return np.array([int(decision.action) for decision in decisions])

    return choose
