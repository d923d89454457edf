"""The models, positions and server processes of the serving benchmarks."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tabiya.core.processes import ProcessGroup, free_port
from tabiya.learn.build import build_objective
from tabiya.learn.checkpoints import Weights, export_weights
from tabiya.runner.recipe import load_recipe

NETWORKS = "chess-mini", "chess-demo"  # recipes
SERVE = "tabiya.cli", "serve"
_START_S = 120


def write_model(folder: Path, network: str) -> Path:
    """With random weights."""
    spec = load_recipe(network, []).run_settings().spec
    tensors, origin = build_objective(spec).state_dict(), {"spec": spec.model_dump(mode="json")}
    weights = Weights(spec, tensors, f"{network}@0", origin)
    return export_weights(weights, folder / f"{network}.safetensors")


class Server:
    """`python -m COMMAND`, on a free port that stands for "PORT". It ends with its group."""

    def __init__(self, group: ProcessGroup, command: Sequence[object], **environment: str) -> None:
        self.port, self._group = free_port(), group
        self.address = f"127.0.0.1:{self.port}"
        words = [str(self.port if word == "PORT" else word) for word in command]
        # Never the user's own Redis, token or store. Sockets left in TMPDIR go with the group.
        own = dict.fromkeys(["TABIYA_REDIS_URL", "TABIYA_TOKEN", "TABIYA_METRICS_PORT"], "")
        own |= dict.fromkeys(["TABIYA_STORE", "TMPDIR"], str(group.folder))
        child = group.start(words[0], [sys.executable, "-m", *words], own | environment)
        self._main = psutil.Process(child.process.pid)

    def processes(self) -> list[psutil.Process]:
        return [self._main, *self._main.children(recursive=True)]

    def megabytes(self) -> float:
        return sum(each.memory_info().rss for each in self.processes()) / 2**20

    def ports(self) -> set[int]:
        """Those that it listens on. It ends the benchmark if other machines can reach one."""
        sockets = [each for process in self.processes() for each in process.net_connections()]
        bound = {each.laddr for each in sockets if not each.raddr}
        if exposed := [each for each in bound if each.ip.removeprefix("::ffff:") != "127.0.0.1"]:
            sys.exit(f"A server listens beyond loopback, on {exposed}.")
        return {each.port for each in bound}

    def wait_until_listening(self) -> None:
        deadline = time.monotonic() + _START_S
        while time.monotonic() < deadline:
            self._group.supervise()
            with suppress(psutil.NoSuchProcess):
                if self.port in self.ports():
                    return
            time.sleep(0.2)
        sys.exit(f"A server did not start within {_START_S} s.")

    def pause(self) -> None:
        """Some servers poll when they are idle, which would slow the one being timed."""
        for process in self.processes():
            process.suspend()

    @contextmanager
    def resumed(self) -> Iterator[None]:
        for process in self.processes():
            process.resume()
        yield
        self.pause()
