"""A run's services: those that stand ready, or processes of its own with a private Redis."""

import logging
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from redis import RedisError

from tabiya.core.errors import TabiyaError, UserError
from tabiya.core.jobs import Dispatcher
from tabiya.core.metrics import metrics_port
from tabiya.core.processes import TABIYA, Child, ProcessGroup, free_port, usable_cores
from tabiya.core.programs import REDIS
from tabiya.core.stack import STANDING
from tabiya.core.store import Store
from tabiya.core.streams import REDIS_DOWN, Broker
from tabiya.core.waiting import PATIENCE_S, patiently
from tabiya.trainer.command import SHUTDOWN_TIMEOUT_S

log = logging.getLogger(__name__)

SUBMISSION = "TABIYA_SUBMISSION"  # set in a runner's Pod
_RESTARTS = 20
_REDIS_START_S = 30
_MOST_WORKERS_BY_DEFAULT = 32


def start_redis(group: ProcessGroup, data: Path | None = None) -> str:
    """A Redis on loopback, which saves only if given a folder. Its URL holds a new password."""
    port, password = free_port(), secrets.token_hex(16)
    config = group.folder / "redis.conf"  # on the command line, others could read the password
    config.write_text(f'bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave ""\n')
    command = [REDIS.require(), str(config), "--dir", str(data or group.folder)]
    if data:  # it is expendable, so a snapshot is enough, and a full disk must stop nothing
        command += ["--save", "5", "1", "--stop-writes-on-bgsave-error", "no"]
    group.start("redis", command, {"LC_ALL": "C"}, _RESTARTS)  # it exits on an unknown locale
    return f"redis://:{password}@127.0.0.1:{port}/0"


def default_workers() -> int:
    return min(usable_cores(), _MOST_WORKERS_BY_DEFAULT)


def server_threads() -> int:
    """The other cores are for its callers. Threads that share a core spin for each other."""
    return max(1, usable_cores() // 2)


class Services:
    def __init__(
        self, group: ProcessGroup, store: Store, workers: int | None, private: bool = False
    ) -> None:
        self.group, self.store = group, store
        offered = bool(os.environ.get(STANDING))
        # Workers of its own need a queue of their own, or the standing ones would take their jobs.
        given = None if private or (offered and workers) else os.environ.get("TABIYA_REDIS_URL")
        self.standing = offered and bool(given)
        self.workers = 0 if self.standing else default_workers() if workers is None else workers
        self.broker = Broker(given or start_redis(group), store)
        if self.standing or not given:
            self._await_redis(PATIENCE_S if given else _REDIS_START_S)
        else:
            self.broker.check()
        self.dispatcher = Dispatcher(self.broker, store, group.supervise)
        self.environment = {"TABIYA_STORE": store.url, "TABIYA_REDIS_URL": self.broker.url}

    def start(self, name: str, command: Sequence[str], threads: int | None = None) -> Child:
        """Each process takes the next metrics port, if the user has set a first one."""
        port = metrics_port() and metrics_port() + len(self.group.children)
        environment = self.environment | {"TABIYA_METRICS_PORT": str(port)}
        if threads:
            environment["OMP_NUM_THREADS"] = str(threads)
        return self.group.start(name, command, environment, _RESTARTS, may_end=name == "trainer")

    def start_workers(self, role: str, *options: str, most: int | None = None) -> list[Child]:
        count = min(self.workers, most or self.workers)
        return [
            self.start(role, [*TABIYA, "worker", role, *options], threads=1) for _ in range(count)
        ]

    def start_server(self, files: Sequence[str] = (), all_cores: bool = False) -> None:
        """Call it before starting the workers that use it."""
        if self.workers:
            port = str(free_port())
            self.environment["TABIYA_SERVER"] = f"127.0.0.1:{port}"
            self.environment["TABIYA_TOKEN"] = secrets.token_hex(16)
            self.environment["TABIYA_TLS"] = ""  # the user's is for another server
            command = [*TABIYA, "serve", "--whole-store", "--port", port, "--", *files]
            self.start("inference", command, usable_cores() if all_cores else server_threads())

    def _await_redis(self, patience_s: float) -> None:
        def ping() -> None:
            self.group.supervise()
            self.broker.redis.ping()

        try:
            patiently(ping, REDIS_DOWN, patience_s)
        except REDIS_DOWN as error:
            raise TabiyaError(f"Redis did not answer within {patience_s} s: {error}") from None


@contextmanager
def local_services(
    store: Store, workers: int | None = None, private: bool = False
) -> Iterator[Services]:
    """`workers` of each role, one for each core by default. With 0, the user's own do the jobs."""
    if workers == 0 and not os.environ.get("TABIYA_REDIS_URL"):
        raise UserError("With --workers 0, set TABIYA_REDIS_URL to the Redis of your own workers.")
    with ProcessGroup() as group:
        try:
            yield Services(group, store, workers, private)
        except RedisError as error:  # such as one that is full, or a replica
            raise TabiyaError(f"Redis refused: {error} Mend that, and run again.") from None
        finally:
            _stop_trainers(group)


def _stop_trainers(group: ProcessGroup) -> None:
    """Send SIGTERM to the trainers that are still running, and wait for their checkpoints."""
    trainers = [child for child in group.children if child.name == "trainer"]
    if any(trainer.process.poll() is None for trainer in trainers):
        log.warning(
            "train: waiting up to %d s for a checkpoint. Ctrl-C now exits without it.",
            SHUTDOWN_TIMEOUT_S,
        )
        group.drain(trainers, SHUTDOWN_TIMEOUT_S)
