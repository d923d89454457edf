"""Redis streams, read through consumer groups."""

import json
import time
import uuid
from typing import Any, NamedTuple

import redis

from tabiya.core.redis_client import check_server, create_client, parse_redis_url
from tabiya.core.store import Store
from tabiya.core.store_identity import identify_store

REDIS_DOWN = (redis.ConnectionError, redis.TimeoutError)
QUEUED_ROLES = ("labeller", "actor", "trainer", "evaluator", "arena")
_NEWS_KEPT = 10_000
_NEWS_LIFETIME_S = 24 * 3600
_LONGEST_BLOCK_S = 4  # below the socket's timeout


class Broker:
    """One store's part of a Redis, so that several stores can share a server."""

    def __init__(self, url: str, store: Store) -> None:
        self.url = url
        self.connection_options = parse_redis_url(url)
        self.redis: Any = create_client(self.connection_options)
        self.namespace = f"tabiya:{identify_store(store)}"

    def key(self, name: str) -> str:
        return f"{self.namespace}:{name}"

    def check(self) -> None:
        check_server(self.redis)


def queue_name(broker: Broker, role: str) -> str:
    """The Redis list in which Celery keeps the role's jobs."""
    return broker.key(f"queue:{role}")


class Entry(NamedTuple):
    id: bytes
    message: dict[str, Any]
    data: bytes


def announce(broker: Broker, stream: str, message: dict[str, Any]) -> None:
    """News is best effort: whoever misses it finds the same in the store."""
    key = broker.key(stream)
    try:
        with broker.redis.pipeline() as pipeline:
            pipeline.xadd(key, {"json": json.dumps(message)}, maxlen=_NEWS_KEPT)
            pipeline.expire(key, _NEWS_LIFETIME_S).execute()
    except REDIS_DOWN:
        pass


class Consumer:
    """Each entry goes to one consumer of a group; to another, if not acknowledged in time."""

    def __init__(self, broker: Broker, stream: str, group: str, claim_after_s: float = 30) -> None:
        self.redis, self.key, self.group = broker.redis, broker.key(stream), group
        self.name = uuid.uuid4().hex
        self.claim_after_ms = int(claim_after_s * 1000)

    def read(self, wait_s: float, count: int = 100) -> list[Entry]:
        try:
            found = self.redis.xautoclaim(
                self.key, self.group, self.name, self.claim_after_ms, count=count
            )[1]
            if not found:
                block_ms = int(min(wait_s, _LONGEST_BLOCK_S) * 1000) or None
                reply = self.redis.xreadgroup(
                    self.group, self.name, {self.key: ">"}, count, block_ms
                )
                found = reply[0][1] if reply else []
        except redis.ResponseError as error:
            if not str(error).startswith(("NOGROUP", "UNBLOCKED")):
                raise
            self._join()  # the first read, or Redis was emptied
            return self.read(wait_s, count)
        return [
            Entry(id, json.loads(fields[b"json"]), fields.get(b"data", b"")) for id, fields in found
        ]

    def acknowledge(self, entries: list[Entry], delete: bool = False) -> None:
        if ids := [entry.id for entry in entries]:
            with self.redis.pipeline() as pipeline:
                pipeline.xack(self.key, self.group, *ids)
                if delete:
                    pipeline.xdel(self.key, *ids)
                pipeline.execute()

    def messages(self, wait_s: float) -> list[dict[str, Any]]:
        """For news: acknowledged at once, and none while Redis is down."""
        try:
            entries = self.read(wait_s)
            self.acknowledge(entries)
        except REDIS_DOWN:
            time.sleep(wait_s)
            return []
        return [entry.message for entry in entries]

    def _join(self) -> None:
        try:
            self.redis.xgroup_create(self.key, self.group, id="0", mkstream=True)
            self.redis.expire(self.key, _NEWS_LIFETIME_S)
        except redis.ResponseError as error:
            if not str(error).startswith("BUSYGROUP"):
                raise
