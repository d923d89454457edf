"""Sends jobs to Celery workers, and waits until their results are in the store.

A running job holds a lease in Redis. One that has no result, no lease and no place in the queue
is sent again. That covers a killed worker and an emptied Redis alike, within seconds. The sender
holds a lease too: workers drop the jobs of one that has gone.
"""

import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from celery import Celery
from kombu.exceptions import OperationalError

from tabiya.core.celery_transport import RedisTransport
from tabiya.core.errors import TabiyaError, error_of
from tabiya.core.leases import Lease
from tabiya.core.objects import Manifest, read_manifest
from tabiya.core.redis_client import format_address
from tabiya.core.settings import fingerprint
from tabiya.core.store import Store
from tabiya.core.streams import REDIS_DOWN, Broker, Consumer, queue_name
from tabiya.core.waiting import PATIENCE_S

TASK = "tabiya.job"
DAY_S = 86_400
_LOST_AFTER_S = 2
_SENDER_LEASE_S = 10


class Job(NamedTuple):
    role: str  # the service that does it
    task: str
    prefix: str  # where its result goes
    arguments: dict[str, Any]


def new_job(role: str, task: str, folder: str, **arguments: Any) -> Job:
    """The result is named after the input, so doing a job twice changes nothing."""
    return Job(role, task, f"{folder}/{task}-{fingerprint(arguments)}", arguments)


def lease_name(job: Job) -> str:
    return f"lease:{job.prefix}"


def replies_stream(sender: str) -> str:
    return f"{sender}:replies"


def queued_key(broker: Broker, sender: str) -> str:
    """The set of the sender's jobs that no worker has taken."""
    return broker.key(f"{sender}:queued")


def celery_app(broker: Broker) -> Celery:
    app = Celery("tabiya", broker=format_address(broker.connection_options))
    app.conf.update(
        broker_transport=RedisTransport,
        accept_content=["json"],
        task_ignore_result=True,
        task_acks_late=True,  # with the next line: a busy worker reserves no other job
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        broker_connection_max_retries=None,
        worker_cancel_long_running_tasks_on_connection_loss=True,  # it only looks between jobs
        broker_transport_options={
            # Leases do its work. With it, a job that ends while Redis is down is never
            # acknowledged, and its worker takes no other.
            "ack_emulation": False,
            "connection_options": broker.connection_options,
        },
    )
    return app


class Dispatcher:
    def __init__(
        self, broker: Broker, store: Store, supervise: Callable[[], None] = lambda: None
    ) -> None:
        """`supervise` is called while waiting; it may restart workers, or raise."""
        self.broker, self.store, self.supervise = broker, store, supervise
        self.app = celery_app(broker)

    def run(self, jobs: Iterable[Job | None], ahead: int = 64) -> Iterator[tuple[Job, Manifest]]:
        """Results in the order of the jobs, with at most `ahead` of them under way.

        A source that has no job yet gives None now and then, so that those sent are looked after.
        """
        sender = _Sender(self)
        with sender.lease:
            for job in jobs:
                if job:
                    sender.add(job)
                elif sender.waiting and (result := sender.look_at_first(wait_s=0)):
                    yield result
                if len(sender.waiting) >= ahead:
                    yield sender.await_first()
            while sender.waiting:
                yield sender.await_first()


class _Sender:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self.broker, self.store = dispatcher.broker, dispatcher.store
        self._app, self._supervise = dispatcher.app, dispatcher.supervise
        self.name = f"sender:{uuid.uuid4().hex}"
        self.lease = Lease(self.broker, self.name, _SENDER_LEASE_S)
        self.waiting: deque[Job] = deque()
        self._queued = queued_key(self.broker, self.name)
        self._replies = Consumer(self.broker, replies_stream(self.name), "dispatcher")
        self._failures: dict[str, dict[str, Any]] = {}
        self._seen = self._answered = 0.0  # when the first job was last under way; Redis, last up

    def add(self, job: Job) -> None:
        if not self.waiting:
            self._seen = self._answered = time.monotonic()
        self.waiting.append(job)
        self._send_unless_done(job)

    def await_first(self) -> tuple[Job, Manifest]:
        while not (result := self.look_at_first(wait_s=0.25)):
            pass
        return result

    def look_at_first(self, wait_s: float) -> tuple[Job, Manifest] | None:
        job = self.waiting[0]
        if manifest := read_manifest(self.store, job.prefix):
            self._seen = self._answered = time.monotonic()
            return self.waiting.popleft(), manifest
        if failure := self._failures.get(job.prefix):
            raise error_of(failure)
        self._supervise()
        replies = self._replies.messages(wait_s)
        self._failures |= {reply["prefix"]: reply for reply in replies if "error" in reply}
        try:
            missing, self._answered = self._is_missing(job), time.monotonic()
            if not missing:
                self._seen = self._answered
            elif self._answered - self._seen > _LOST_AFTER_S:
                for lost in list(filter(self._is_missing, self.waiting)):
                    self._send_unless_done(lost)
                self._seen = time.monotonic()
        except REDIS_DOWN as error:
            self._seen = time.monotonic()  # once it is back, workers need a moment to renew leases
            if self._seen - self._answered > PATIENCE_S:
                raise TabiyaError(f"Redis is down ({error}). Run again to carry on.") from None
        return None

    def _send_unless_done(self, job: Job) -> None:
        if job.prefix in self._failures or read_manifest(self.store, job.prefix):
            return
        with suppress(*REDIS_DOWN, OperationalError):  # it is found missing, and sent again
            self.lease.take()
            with self.broker.redis.pipeline() as pipeline:
                pipeline.sadd(self._queued, job.prefix).expire(self._queued, DAY_S).execute()
            queue = queue_name(self.broker, job.role)
            self._app.send_task(TASK, [list(job), self.name], queue=queue, argsrepr=job.prefix)

    def _is_missing(self, job: Job) -> bool:
        with self.broker.redis.pipeline() as pipeline:
            pipeline.exists(self.broker.key(lease_name(job))).sismember(self._queued, job.prefix)
            leased, untaken, queue = pipeline.exists(queue_name(self.broker, job.role)).execute()
        # A worker may die as it takes a job, before it can say so. Then the queue runs empty.
        return not leased and not (untaken and queue)
