"""Cancel the queued and running jobs of a sequential test that has reached its verdict."""

import math
import time
from contextlib import suppress

from tabiya.core.jobs import DAY_S
from tabiya.core.streams import REDIS_DOWN, Broker

_POLL_INTERVAL_S = 0.1


class CancellationFlag:
    """A flag in Redis. If Redis loses it, the jobs are played to their end and then ignored."""

    def __init__(self, broker: Broker, flag_id: str) -> None:
        self._redis = broker.redis
        self._key = broker.key(f"arena:cancelled:{flag_id}")
        self._is_set = False
        self._last_poll_time = -math.inf

    def set(self) -> None:
        with suppress(*REDIS_DOWN):
            self._redis.set(self._key, 1, ex=DAY_S)

    def is_set(self) -> bool:
        """Return the flag's value, which is read at most once in each poll interval."""
        now = time.monotonic()
        if not self._is_set and now - self._last_poll_time >= _POLL_INTERVAL_S:
            self._last_poll_time = now
            with suppress(*REDIS_DOWN):
                self._is_set = bool(self._redis.exists(self._key))
        return self._is_set
