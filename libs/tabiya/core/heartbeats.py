"""Heartbeats in the store, which tell `delete` the runs and datasets that trainers are using."""

import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil
from pydantic import BaseModel, Field, ValidationError

from tabiya.core.errors import NotFoundError, TabiyaError
from tabiya.core.store import Store

HEARTBEAT_TIMEOUT_S = 60
_HEARTBEAT_INTERVAL_S = 15
_CLEANUP_TIMEOUT_S = 3
_PREFIX = "trainers"
_HEARTBEAT_NAME = re.compile(r"[0-9a-f]{32}-[0-9]+\.json")


def get_pid_namespace() -> str:
    """Return an identifier that is equal for two processes if they see the same process ids."""
    with suppress(OSError):
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot_id} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


class TrainerHeartbeat(BaseModel):
    """The state of one trainer at `timestamp`. The defaults describe the current process."""

    run: str
    datasets: list[str]
    host: str = Field(default_factory=socket.gethostname)
    pid_namespace: str = Field(default_factory=get_pid_namespace)
    pid: int = Field(default_factory=os.getpid, gt=0)
    process_start_time: float = Field(default_factory=lambda: psutil.Process().create_time())
    timestamp: float = Field(default_factory=time.time)

    def is_live(self) -> bool:
        """Inspect the process if it is on this host, and otherwise the heartbeat's age."""
        if self.pid_namespace == get_pid_namespace():
            try:
                process = psutil.Process(self.pid)
                if process.status() == psutil.STATUS_ZOMBIE:
                    return False
                # A different start time means a reused pid or an adjusted system clock.
                if process.create_time() == self.process_start_time:
                    return True
            except psutil.NoSuchProcess:
                return False
            except psutil.AccessDenied:
                pass
        # The absolute value keeps a host whose clock is ahead from blocking deletion for long.
        return abs(time.time() - self.timestamp) < HEARTBEAT_TIMEOUT_S


@contextmanager
def send_heartbeats(store: Store, run: str, datasets: Sequence[str]) -> Iterator[None]:
    """Inside `with`, list this process among the live trainers of `store`."""
    trainer_prefix = f"{_PREFIX}/{uuid.uuid4().hex}"
    stop_event = threading.Event()

    def write_heartbeat(index: int) -> None:
        heartbeat = TrainerHeartbeat(run=run, datasets=list(datasets))
        store.create(f"{trainer_prefix}-{index}.json", heartbeat.model_dump_json().encode())

    def delete_heartbeat(index: int) -> None:
        if index >= 0:
            with suppress(TabiyaError, OSError):
                store.delete(f"{trainer_prefix}-{index}.json")

    def renew_until_stopped() -> None:
        # Keys are immutable. Two are kept, so that one outlasts a concurrent reader's listing.
        for index in count(1):
            if stop_event.wait(_HEARTBEAT_INTERVAL_S):
                break
            with suppress(TabiyaError, OSError):
                write_heartbeat(index)
            delete_heartbeat(index - 2)
        delete_heartbeat(index - 2)
        delete_heartbeat(index - 1)

    write_heartbeat(0)
    thread = threading.Thread(target=renew_until_stopped, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join(_CLEANUP_TIMEOUT_S)  # an unreachable store must not delay the exit


def find_live_trainers(store: Store) -> list[TrainerHeartbeat]:
    """Return the heartbeats of live trainers, and delete those that killed trainers left."""
    live_heartbeats = []
    for name in store.children(_PREFIX):
        if not _HEARTBEAT_NAME.fullmatch(name):
            continue
        key = f"{_PREFIX}/{name}"
        with suppress(NotFoundError, ValidationError):
            heartbeat = TrainerHeartbeat.model_validate_json(store.get(key))
            if heartbeat.is_live():
                live_heartbeats.append(heartbeat)
            else:
                store.delete(key)
    return live_heartbeats
