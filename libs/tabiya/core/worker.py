"""The shell around a service's functions: takes Celery jobs, stores and announces the results."""

import logging
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from celery.worker import state as celery_state
from prometheus_client import Counter, Gauge, Histogram

from tabiya.core.errors import TabiyaError, UserError, failure_of
from tabiya.core.jobs import (
    DAY_S,
    TASK,
    Job,
    celery_app,
    lease_name,
    new_job,
    queued_key,
    replies_stream,
)
from tabiya.core.leases import Lease
from tabiya.core.metrics import beat
from tabiya.core.objects import Manifest, list_objects, publish, put_file, read_manifest
from tabiya.core.settings import fingerprint
from tabiya.core.store import Store
from tabiya.core.streams import REDIS_DOWN, Broker, announce, queue_name

log = logging.getLogger(__name__)

MAX_STARTS = 4  # a job that keeps failing, or killing its worker, is set aside
_SENDER_GONE_S = 3  # in which a live one would have renewed its lease
JOBS = Counter("tabiya_jobs", "Jobs ended", ["role", "task", "outcome"])
JOB_SECONDS = Histogram("tabiya_job_seconds", "Time to do a job", ["role", "task"])
RUNNING = Gauge("tabiya_jobs_running", "Jobs under way", ["role"])
BUSY = Counter("tabiya_busy_seconds", "Time spent on jobs", ["role"])


class Output(NamedTuple):
    details: dict[str, Any]
    file: bytes | None = None
    suffix: str = ""


def store_output(store: Store, job: Job, output: Output) -> None:
    files = [] if output.file is None else [put_file(store, job.prefix, output.file, output.suffix)]
    publish(store, job.prefix, Manifest(kind=job.task, files=files, details=output.details))


def store_newest(store: Store, folder: str, kind: str, details: dict[str, Any]) -> None:
    """As the newest result of its kind, even if an older one is the same."""
    earlier = [each for each in list_objects(store, folder).values() if each.kind == kind]
    newest = max(earlier, key=lambda manifest: manifest.created, default=None)
    if not newest or fingerprint(newest.details) != fingerprint(details):
        job = new_job("runner", kind, folder, number=len(earlier), **details)
        store_output(store, job, Output(details))


Task = Callable[..., Output | None]  # None if it stored its own result, or gave up unwanted


class Attempt:
    """One worker's try at a job. A long task finds its own in ATTEMPT."""

    def __init__(self, broker: Broker, job: Job, sender: str) -> None:
        self.broker, self.job, self.sender = broker, job, sender
        self.lease = Lease(broker, lease_name(job), on_renewal=self._tick)
        self._starts = broker.key(f"{sender}:starts:{job.prefix}")
        self._ticked = self._sender_seen = time.monotonic()

    def run(self, tasks: Mapping[str, Task], store: Store) -> None:
        """Unless its sender has gone, or another worker has it. With no reply, it is resent."""
        job, redis = self.job, self.broker.redis
        with redis.pipeline() as pipeline:
            pipeline.srem(queued_key(self.broker, self.sender), job.prefix)
            wanted = pipeline.exists(self.broker.key(self.sender)).execute()[1]
        if not wanted or not self.lease.take():
            return
        with self.lease, RUNNING.labels(job.role).track_inprogress():
            with redis.pipeline() as pipeline:
                starts = pipeline.incr(self._starts).expire(self._starts, DAY_S).execute()[0]
            outcome, failure = self._outcome(tasks, store, starts)
            JOBS.labels(job.role, job.task, outcome).inc()
            if outcome != "retried":
                reply = {"prefix": job.prefix, **failure}
                announce(self.broker, replies_stream(self.sender), reply)
                self.forget_failures()
        self._tick()

    def forget_failures(self) -> None:
        """A job that gets further each time is not one that always fails."""
        with suppress(*REDIS_DOWN):
            self.broker.redis.delete(self._starts)

    def is_wanted(self) -> bool:
        """False if its sender has gone, another worker has taken it, or this one is stopping."""
        if not self._sender_is_gone():
            self._sender_seen = time.monotonic()
        forsaken = time.monotonic() - self._sender_seen > _SENDER_GONE_S
        return not (forsaken or self.lease.lost or celery_state.should_stop is not None)

    def _sender_is_gone(self) -> bool:
        with suppress(*REDIS_DOWN):
            return not self.broker.redis.exists(self.broker.key(self.sender))
        return False

    def _outcome(
        self, tasks: Mapping[str, Task], store: Store, starts: int
    ) -> tuple[str, dict[str, Any]]:
        job = self.job
        try:
            if read_manifest(store, job.prefix):
                return "done", {}
            if starts > MAX_STARTS:
                raise TabiyaError(f"It killed its {job.role} {MAX_STARTS} times.")
            ATTEMPT.set(self)
            with JOB_SECONDS.labels(job.role, job.task).time():
                output = tasks[job.task](**job.arguments)
            # The run may have been deleted, and the next of that name would take this for its own.
            if output and not (job.prefix.startswith("runs/") and self._sender_is_gone()):
                store_output(store, job, output)
        except UserError as error:
            log.error("%s failed: %s", job.prefix, error)
            return "failed", failure_of(error, job.role)
        except Exception as error:
            log.exception("%s failed, on try %d of %d", job.prefix, starts, MAX_STARTS)
            if starts < MAX_STARTS:
                return "retried", {}
            failure = failure_of(error, job.role)
            cause = f"The job {job.prefix} is set aside after {MAX_STARTS} tries."
            return "failed", failure | {"error": f"{cause} {failure['error']}"}
        return "done", {}

    def _tick(self) -> None:
        beat()
        earlier, self._ticked = self._ticked, time.monotonic()
        BUSY.labels(self.job.role).inc(self._ticked - earlier)


ATTEMPT: ContextVar[Attempt] = ContextVar("attempt")


def work(role: str, tasks: Mapping[str, Task], broker: Broker, store: Store) -> None:
    """Does one job at a time in this process, until SIGTERM. Start one for each core."""
    app = celery_app(broker)
    for task in tasks:  # from 0, or Prometheus would miss the first of each
        for outcome in ("done", "retried", "failed"):
            JOBS.labels(role, task, outcome)
    RUNNING.labels(role)
    BUSY.labels(role)

    @app.task(name=TASK)
    def run_job(fields: list[Any], sender: str) -> None:
        with suppress(*REDIS_DOWN):
            Attempt(broker, Job(*fields), sender).run(tasks, store)

    worker = app.Worker(
        hostname=f"{role}@{uuid.uuid4().hex[:8]}",
        queues=[queue_name(broker, role)],
        pool_cls="solo",
        concurrency=1,
        quiet=True,
        redirect_stdouts=False,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
    )
    worker.timer.call_repeatedly(1, beat)  # it runs only while Celery listens to the queue
    worker.start()
