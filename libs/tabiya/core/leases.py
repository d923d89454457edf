"""Keys in Redis that last only while their holder lives."""

import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from redis import RedisError

from tabiya.core.streams import Broker

_RENEW_S = 0.5


class Lease:
    """Inside `with`, a thread renews it, and so puts it back into an emptied Redis."""

    def __init__(
        self,
        broker: Broker,
        name: str,
        lifetime_s: int = 4,
        on_renewal: Callable[[], None] = lambda: None,
    ) -> None:
        self._redis, self._key, self._lifetime_s = broker.redis, broker.key(name), lifetime_s
        self._token, self._on_renewal = uuid.uuid4().hex.encode(), on_renewal
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._renew, daemon=True)
        self.lost = False  # it lapsed, and another has taken it

    def take(self) -> bool:
        """False if another holds it."""
        holder = self._redis.set(self._key, self._token, self._lifetime_s, nx=True, get=True)
        return holder in (None, self._token)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended.set()
        self._thread.join()
        with suppress(RedisError):
            if not self.lost:
                self._redis.delete(self._key)

    def _renew(self) -> None:
        while not self._ended.wait(_RENEW_S):
            self._on_renewal()
            with suppress(RedisError):
                self.lost = not self.take()
                if not self.lost:
                    self._redis.expire(self._key, self._lifetime_s)
