"""Child processes that end with their parent, however it ends."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from tabiya.core.errors import TabiyaError, UserError

TABIYA = (sys.executable, "-m", "tabiya.cli")
LOOPBACK = ("127.0.0.1", "localhost", "::1")
# Below those of outgoing connections, one of which could take a port while its server restarts.
_PORTS = range(15_000, 32_000)
_given_ports: set[int] = set()
# Its input closes when the parent dies, even by SIGKILL. It then ends its whole process group.
_GUARD = 'read _; rm -rf "$1"; kill -KILL 0'


def usable_cores() -> int:
    """A container's quota counts too, where it is less than the machine."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return max(1, min(cores or 1, quota // period))
    return cores or 1


def free_port(in_a_row: int = 1) -> int:
    for port in random.SystemRandom().sample(_PORTS, 100):
        wanted = range(port, port + in_a_row)
        with suppress(OSError):
            for each in wanted:
                socket.create_server(("127.0.0.1", each)).close()
            if _given_ports.isdisjoint(wanted):
                _given_ports.update(wanted)
                return port
    raise TabiyaError("No port is free on 127.0.0.1.")


@dataclass(eq=False)
class Child:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str]
    log: Path
    restarts_left: int
    may_end: bool  # its work is finite, so status 0 means done
    stopped: bool = False
    process: subprocess.Popen[bytes] = field(init=False)

    def failure(self) -> TabiyaError:
        lines = self.log.read_text(errors="replace").strip().splitlines()
        if self.process.returncode == UserError.exit_code and lines:
            # Extension modules may print warnings after the message, as the interpreter exits.
            error_lines = [line for line in lines if line.startswith("error: ")] or lines
            return UserError(error_lines[-1].removeprefix("error: "))
        status = f"The {self.name} ended with status {self.process.returncode}."
        return TabiyaError("\n".join([status, *lines[-20:]]))


class ProcessGroup:
    """Being a group of their own, the children do not get the terminal's Ctrl-C."""

    def __init__(self, logs: Path | None = None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="tabiya-"))  # private; removed at the end
        self.logs = logs or self.folder
        self.children: list[Child] = []
        self._guard = subprocess.Popen(
            ["sh", "-c", _GUARD, "sh", self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self.id = self._guard.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        # Writes to the store are atomic. Call `drain` first for a child that has state to save.
        with suppress(ProcessLookupError):
            os.killpg(self.id, signal.SIGKILL)
        self._guard.communicate()
        for child in self.children:
            child.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(
        self,
        name: str,
        command: Sequence[str],
        environment: Mapping[str, str] | None = None,
        restarts: int = 0,
        may_end: bool = False,
    ) -> Child:
        log = self.logs / f"{name}-{len(self.children)}.log"
        child = Child(name, command, environment or {}, log, restarts, may_end)
        self.launch(child)
        self.children.append(child)
        return child

    def stop(self, child: Child) -> None:
        child.stopped = True
        child.process.kill()
        child.process.wait()

    def drain(self, children: Sequence[Child], grace_s: float) -> None:
        """Asks them to end, and kills those that take too long."""
        deadline = time.monotonic() + grace_s
        for child in children:
            child.process.terminate()
        for child in children:
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(max(0, deadline - time.monotonic()))
            self.stop(child)

    def supervise(self) -> None:
        """Restarts the children that a signal ended. Raises if one failed by itself."""
        for child in self.children:
            status = child.process.poll()
            if status is None or child.stopped or (status == 0 and child.may_end):
                continue
            signalled = status <= 0 or status > 128  # a service that drains on SIGTERM exits 0
            if not signalled or not child.restarts_left:
                raise child.failure()
            child.restarts_left -= 1
            self.launch(child)

    def launch(self, child: Child) -> None:
        with child.log.open("ab") as log:
            child.process = subprocess.Popen(
                child.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **child.environment},
                process_group=self.id,
            )
