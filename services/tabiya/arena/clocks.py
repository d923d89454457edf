"""Time controls, and an engine's clock under one."""

import re
from typing import NamedTuple

import chess.engine

_SECONDS = r"\d{1,6}(?:\.\d+)?"
_FORM = re.compile(rf"(?:([1-9]\d*)/)?(?:(\d{{1,4}}):)?({_SECONDS})(?:\+({_SECONDS}))?")
_GRACE_S = 0.05  # for the pipes


class TimeControl(NamedTuple):
    seconds: float
    increment_s: float
    moves: int | None  # after so many, the seconds are added again


def parse_time_control(text: str) -> TimeControl:
    """ "10+0.1" is ten seconds and a tenth a move. "40/1:30" is 90 seconds for each 40 moves."""
    if found := _FORM.fullmatch(text.replace(" ", "")):
        moves, minutes, seconds, increment = (float(part or 0) for part in found.groups())
        if minutes or seconds:
            return TimeControl(60 * minutes + seconds, increment, int(moves) or None)
    raise ValueError("write it in seconds, like 10+0.1 or 40/60")


class Clock:
    def __init__(self, control: TimeControl) -> None:
        self.control, self.left_s, self.moves_left = control, control.seconds, control.moves

    def limit(self) -> chess.engine.Limit:
        """The opponent may have no clock, so it is said to have as much time."""
        left, increment = max(self.left_s, 0.001), self.control.increment_s
        return chess.engine.Limit(
            white_clock=left,
            black_clock=left,
            white_inc=increment,
            black_inc=increment,
            remaining_moves=self.moves_left,
        )

    def spend(self, seconds: float) -> bool:
        """False if the move came too late."""
        if seconds > self.left_s + _GRACE_S:
            return False
        self.left_s += self.control.increment_s - seconds
        if self.moves_left == 1:
            self.left_s += self.control.seconds
        self.moves_left = self.moves_left and (self.moves_left - 1 or self.control.moves)
        return True
