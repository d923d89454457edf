"""A trainer that stays up, and takes runs from a queue.

Each run is a child process, so that it can be stopped by a signal, and leaves its GPUs empty.
"""

import sys
from functools import partial

from tabiya.core.jobs import Job
from tabiya.core.metrics import metrics_port
from tabiya.core.processes import ProcessGroup
from tabiya.core.runs import checkpoint_prefix, run_stream
from tabiya.core.store import Store
from tabiya.core.streams import Broker, Consumer
from tabiya.core.worker import ATTEMPT, work
from tabiya.trainer.command import SHUTDOWN_TIMEOUT_S, trainer_command

ROLE = "trainer"


def training_job(run: str, steps: int, request: str, threads: int | None) -> Job:
    """Its result is the run's last checkpoint."""
    arguments = {"run": run, "request": request, "threads": threads}
    return Job(ROLE, "train", checkpoint_prefix(run, steps), arguments)


def _train(broker: Broker, store: Store, run: str, request: str, threads: int | None) -> None:
    attempt, news = ATTEMPT.get(), Consumer(broker, run_stream(run), ROLE)
    environment = {"TABIYA_METRICS_PORT": str(metrics_port() and metrics_port() + 1)}
    environment |= {"OMP_NUM_THREADS": str(threads)} if threads else {}
    with ProcessGroup() as group:
        child = group.start(ROLE, trainer_command(store, [request]), environment, may_end=True)
        with child.log.open(errors="replace") as log:
            while child.process.poll() != 0 and attempt.is_wanted():
                sys.stderr.write(log.read())
                group.supervise()
                if any("checkpoint" in message for message in news.messages(wait_s=0.25)):
                    attempt.forget_failures()
            # A checkpoint would conflict with those of the worker that has taken over the lease.
            if not attempt.lease.lost:
                group.drain([child], SHUTDOWN_TIMEOUT_S)
            sys.stderr.write(log.read())


def main(broker: Broker, store: Store) -> None:
    work(ROLE, {"train": partial(_train, broker, store)}, broker, store)
