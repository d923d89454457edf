"""What a policy remembers of the episodes that it is playing."""

import time
from collections import OrderedDict
from typing import NamedTuple

import numpy as np
from torch import Tensor

MAX_SESSIONS = 16_384
MAX_SESSION_BYTES = 1 << 29  # of all of one model's
SESSION_EXPIRY_S = 300


class Past(NamedTuple):
    frame: np.ndarray
    bucket: int
    action: int
    reward: float


class Remembered(NamedTuple):
    step: int  # that it expects next
    past: list[Past]  # before `frame`, unless the keys stand for it
    frame: np.ndarray
    keys: Tensor | None  # and values
    used: float

    @property
    def bytes(self) -> int:
        held = 0 if self.keys is None else self.keys.nbytes
        return held + self.frame.nbytes * (len(self.past) + 1)


class Sessions:
    """Past either limit, the least recently used makes way."""

    def __init__(self) -> None:
        self._held: OrderedDict[str, Remembered] = OrderedDict()
        self.bytes = 0

    def __len__(self) -> int:
        return len(self._held)

    def take(self, name: str) -> Remembered | None:
        session = self._held.pop(name, None)
        self.bytes -= session.bytes if session else 0
        return session

    def keep(self, name: str, session: Remembered) -> None:
        self.take(name)
        self._held[name] = session
        self.bytes += session.bytes

    def tidy(self) -> None:
        while self._held:
            name, oldest = next(iter(self._held.items()))
            full = len(self) > MAX_SESSIONS or self.bytes > MAX_SESSION_BYTES
            if not full and time.monotonic() - oldest.used < SESSION_EXPIRY_S:
                return
            self.take(name)
