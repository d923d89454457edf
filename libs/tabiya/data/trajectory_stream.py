"""The bounded Redis stream that carries rollouts from actors to the trainer."""

import json
import logging
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

import safetensors.numpy
from prometheus_client import Gauge

from tabiya.core.episodes import Trajectories
from tabiya.core.errors import TabiyaError, UserError
from tabiya.core.metrics import beat
from tabiya.core.objects import Manifest
from tabiya.core.streams import REDIS_DOWN, Broker, Consumer
from tabiya.core.waiting import PATIENCE_S
from tabiya.data.replay import Rollout
from tabiya.data.tapes import Tapes

log = logging.getLogger(__name__)

LAG = Gauge("tabiya_train_stream_lag", "Seconds that a rollout lay in the stream", ["run"])
_OPEN = "trajectories"  # a sorted set of the streams, by when a trainer last read each
_OPEN_S = 30
_FAILURE_S = 60  # without a rollout, after which an actor's failure is taken for the cause
# MAXLEN would make room by dropping what was never read. This refuses instead.
_ADD_IF_ROOM = """
if redis.call("XLEN", KEYS[1]) >= tonumber(ARGV[1]) then return 0 end
redis.call("XADD", KEYS[1], "*", "json", ARGV[2], "data", ARGV[3])
return redis.call("EXPIRE", KEYS[1], 86400)
"""


def stream_name(run: str, claim: Manifest) -> str:
    """With the run's birth in it, because a deleted run's actors may still be playing."""
    return f"trajectories:{run}:{claim.created}"


def run_of(stream: str) -> str:
    return stream.removeprefix("trajectories:").partition(":")[0]


def open_streams(broker: Broker) -> list[str]:
    """Those that a trainer reads."""
    key, now = broker.key(_OPEN), broker.redis.time()[0]
    broker.redis.zremrangebyscore(key, 0, now - _OPEN_S)
    return [name.decode() for name in broker.redis.zrange(key, 0, -1)]


def report_failure(broker: Broker, stream: str, cause: str) -> None:
    """For the trainer to tell, if no other actor plays either."""
    with suppress(*REDIS_DOWN):
        broker.redis.set(broker.key(f"{stream}:failure"), cause, _FAILURE_S)


class Publisher:
    def __init__(
        self, broker: Broker, stream: str, capacity: int, wanted: Callable[[], bool] = lambda: True
    ) -> None:
        self._wanted, self._redis = wanted, broker.redis
        self._playing_key, self._told = broker.key(f"{stream}:playing"), 0.0
        self._add = broker.redis.register_script(_ADD_IF_ROOM)
        self._key, self._capacity = broker.key(stream), capacity
        self._actor, self._frames_sent = uuid.uuid4().hex, 0

    def still_playing(self) -> None:
        """A rollout can take longer than the trainer would wait in silence."""
        if time.monotonic() - self._told > _OPEN_S / 3:
            self._told = time.monotonic()
            with suppress(*REDIS_DOWN):
                self._redis.set(self._playing_key, 1, _OPEN_S)

    def publish(self, played: Trajectories | Tapes, version: int) -> None:
        """Waits for room, and for Redis, as long as it is wanted."""
        about = {"actor": self._actor, "frames_before": self._frames_sent, "version": version}
        arguments = [self._capacity, json.dumps(about), safetensors.numpy.save(played._asdict())]
        pause_s = 0.002
        while self._wanted():
            with suppress(*REDIS_DOWN):
                # It looks first, since a rollout of frames is too large to send in vain.
                if self._redis.xlen(self._key) < self._capacity and self._add(
                    [self._key], arguments
                ):
                    break
            time.sleep(pause_s)
            pause_s = min(1.5 * pause_s, 0.25)
        self._frames_sent += len(played.actions)


class Subscriber:
    def __init__(self, broker: Broker, stream: str, frames_so_far: int = 0) -> None:
        self._redis, self._total_key = broker.redis, broker.key(f"{stream}:frames")
        self._failure_key = broker.key(f"{stream}:failure")
        self._playing_key = broker.key(f"{stream}:playing")
        self._stream, self._open_key, self._frames = stream, broker.key(_OPEN), frames_so_far
        # There is one trainer, so whatever is pending was left by its last life.
        self._consumer = Consumer(broker, stream, "trainer", claim_after_s=0)
        self._expected: dict[str, int] = {}  # by actor, the frames that it has sent so far

    def next_rollout(self) -> Rollout:
        started = told = heard = time.monotonic()
        while (now := time.monotonic()) - heard < PATIENCE_S:
            try:
                if rollout := self._read():
                    return rollout
                if self._redis.exists(self._playing_key):
                    heard = time.monotonic()
                    beat()
                if now - heard > _FAILURE_S and (cause := self._redis.get(self._failure_key)):
                    raise UserError(f"The actors cannot play. {cause.decode()}")
            except REDIS_DOWN:
                time.sleep(0.1)
            if now - told > 30:
                told = now
                log.warning("trainer: waiting for actors, for %.0f s so far", now - started)
        raise TabiyaError(f"No actor has published for {PATIENCE_S} s. Run again to carry on.")

    def _read(self) -> Rollout | None:
        seconds, microseconds = self._redis.time()  # one clock for all machines
        self._redis.zadd(self._open_key, {self._stream: seconds})
        for entry in self._consumer.read(wait_s=1, count=1):
            self._consumer.acknowledge([entry], delete=True)
            lag_s = seconds + microseconds / 1e6 - int(entry.id.partition(b"-")[0]) / 1000
            LAG.labels(run_of(self._stream)).set(max(0, lag_s))
            actor, before = entry.message["actor"], entry.message["frames_before"]
            lost = before - self._expected.get(actor, before)
            if lost >= 0:  # else it was sent twice, across a broken connection
                arrays = safetensors.numpy.load(entry.data)
                played = Tapes(**arrays) if "blocks" in arrays else Trajectories(**arrays)
                lost += self._count(len(played.actions) + lost)
                self._expected[actor] = before + len(played.actions)
                return Rollout(played, entry.message["version"], lost)
        return None

    def _count(self, frames: int) -> int:
        """Keeps the total in Redis too. Any excess there was taken by a trainer that died."""
        stored = int(self._redis.get(self._total_key) or 0)
        died_with_trainer = max(0, stored - self._frames)
        self._redis.set(self._total_key, self._frames + died_with_trainer + frames, 86_400)
        self._frames += died_with_trainer + frames
        return died_with_trainer
