"""Plays consoles and keeps what happens, as whole episodes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from tabiya.data.frames import FrameWriter
from tabiya.data.recordings import Episode
from tabiya.domains.atari.consoles import Consoles, Step


@dataclass
class _Tape:
    stage: Literal["learning", "expert"]
    frames: FrameWriter = field(default_factory=FrameWriter)
    actions: list[int] = field(default_factory=list)
    rewards: list[int] = field(default_factory=list)


class Recorder:
    """Begins a new episode on a console as soon as the last has ended."""

    def __init__(
        self,
        consoles: Consoles,
        game: str,
        run: str,
        max_steps: int,
        on_episode: Callable[[Episode], None],
    ) -> None:
        self.consoles, self.game, self.run = consoles, game, run
        self.max_steps, self.on_episode = max_steps, on_episode
        self.states = np.stack([consoles.ram, consoles.ram], 1)  # the RAM now, and a step before
        self.steps = 0
        self._tapes = {index: _Tape("learning") for index in range(len(consoles.ram))}
        self._learning, self._expert_steps_left = True, 0

    @property
    def playing(self) -> np.ndarray:
        return np.array(list(self._tapes), int)

    def wind_down(self, expert_steps: int) -> None:
        """New episodes are an expert's, until they have so many steps. Then `playing` empties."""
        self._learning, self._expert_steps_left = False, expert_steps

    def step(self, actions: np.ndarray) -> Step:
        """One action for each console that is playing. A time-out counts as `over`."""
        playing = self.playing
        frames, step = self.consoles.frames(playing), self.consoles.step(playing, actions)
        self.states[:, 1], self.states[:, 0] = self.states[:, 0], self.consoles.ram
        self.steps += len(playing)
        for place, (index, tape) in enumerate(list(self._tapes.items())):
            tape.frames.add(frames[place])
            tape.actions.append(actions[place])
            tape.rewards.append(step.rewards[place])
            self._expert_steps_left -= tape.stage == "expert"
            if step.over[place] or len(tape.actions) == self.max_steps:
                self._end(index, "terminal" if step.over[place] else "timeout")
                step.over[place] = True
        return step

    def _end(self, index: int, ending: Any) -> None:
        tape = self._tapes[index]
        played = np.array(tape.actions), np.array(tape.rewards)
        self.on_episode(
            Episode(self.game, self.run, tape.stage, ending, *played, True, tape.frames.finish())
        )
        if not self._learning and self._expert_steps_left <= 0:
            del self._tapes[index]
            return
        self._tapes[index] = _Tape("learning" if self._learning else "expert")
        self.consoles.reset(index)
        self.states[index] = self.consoles.ram[index]
