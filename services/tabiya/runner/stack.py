"""The whole system on one machine: Redis, MinIO, Prometheus and the six services, on loopback."""

import http.client
import json
import logging
import secrets
import time
from contextlib import closing
from pathlib import Path

from tabiya.core.errors import TabiyaError
from tabiya.core.processes import TABIYA, Child, ProcessGroup, free_port
from tabiya.core.programs import MINIO, PROMETHEUS
from tabiya.core.stack import STANDING
from tabiya.core.waiting import patiently
from tabiya.runner.services import server_threads, start_redis

log = logging.getLogger(__name__)

_TRAINERS = 2  # so many runs train at once; an idle one holds no GPU
_STARTING_S = 180
_DRAINING_S = 15
_RESTART_EVERY_S = 2


def start_minio(group: ProcessGroup, data: Path) -> dict[str, str]:
    """Gives the environment that reaches it, with a new password."""
    address, password = f"127.0.0.1:{free_port()}", secrets.token_hex(16)
    command = [MINIO.require(), "server", str(data), "--address", address]
    command += ["--certs-dir", str(group.folder / "certs")]
    options = {"ROOT_USER": "tabiya", "ROOT_PASSWORD": password, "BROWSER": "off", "UPDATE": "off"}
    group.start("minio", command, {f"MINIO_{key}": value for key, value in options.items()})
    return {
        "TABIYA_S3_ENDPOINT": f"http://{address}",
        "TABIYA_S3_CREATE_BUCKET": "1",
        "AWS_ACCESS_KEY_ID": "tabiya",
        "AWS_SECRET_ACCESS_KEY": password,
        "AWS_SESSION_TOKEN": "",
    }


def fetch(port: int, path: str) -> str:
    """From loopback, and so through no proxy."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", path)
        if (reply := connection.getresponse()).status != 200:
            raise ConnectionError(f"HTTP {reply.status}")
        return reply.read().decode()


class Stack:
    """Its data stays in `folder`. Its ports and credentials are new each time."""

    def __init__(
        self, group: ProcessGroup, folder: Path, workers: int, rules: Path | None = None
    ) -> None:
        self.group, self.folder = group, folder
        self.metrics_ports: dict[Child, int] = {}
        self._launched: dict[Child, float] = {}
        (folder / "redis").mkdir(exist_ok=True)
        self.environment = start_minio(group, folder / "store") | {
            "TABIYA_STORE": "s3://tabiya-local",
            "TABIYA_REDIS_URL": start_redis(group, folder / "redis"),
            STANDING: "1",
        }
        self.server = {
            "TABIYA_SERVER": f"127.0.0.1:{free_port()}",
            "TABIYA_TOKEN": secrets.token_hex(16),
        }
        targets = [self._start("inference", server_threads())]
        for role in ("labeller", "actor", "evaluator", "arena"):
            targets += [self._start(role, threads=1) for _ in range(workers)]
        for _ in range(_TRAINERS):
            role, port = self._start("trainer", threads=None)
            targets += [(role, port), (role, port + 1)]  # the second is its run's
        self.prometheus_port = self._start_prometheus(targets, rules)

    def await_ready(self) -> None:
        checks = [(port, "/healthz", child.name) for child, port in self.metrics_ports.items()]

        def check() -> None:
            for child in self.group.children:
                if child.process.poll() is not None:
                    raise child.failure()
            for port, path, name in [*checks, (self.prometheus_port, "/-/ready", "prometheus")]:
                try:
                    fetch(port, path)
                except OSError as error:
                    raise ConnectionError(f"the {name} is not ready ({error})") from None

        try:
            patiently(check, ConnectionError, _STARTING_S)
        except ConnectionError as error:
            raise TabiyaError(f"After {_STARTING_S} s {error}. See {self.group.logs}.") from None

    def restart_the_dead(self) -> None:
        for child in self.group.children:
            due = time.monotonic() - self._launched.get(child, 0) > _RESTART_EVERY_S
            if due and not child.stopped and (status := child.process.poll()) is not None:
                log.warning("The %s ended with status %d. Starting it again", child.name, status)
                self._launched[child] = time.monotonic()
                self.group.launch(child)

    def drain(self) -> None:
        """The services first, since they need the servers to finish their jobs."""
        self.group.drain(list(self.metrics_ports), _DRAINING_S)
        self.group.drain(self.group.children, _DRAINING_S)

    def _start(self, role: str, threads: int | None) -> tuple[str, int]:
        port = free_port(in_a_row=2)
        own = {"TABIYA_METRICS_PORT": str(port), "TABIYA_METRICS_HOST": ""}
        own |= {"TABIYA_METRICS_TOKEN": "", "TABIYA_TLS": ""}  # the user's are for other servers
        own |= {"OMP_NUM_THREADS": str(threads)} if threads else {}
        environment = self.environment | self.server | own
        self.metrics_ports[self.group.start(role, [*TABIYA, "worker", role], environment)] = port
        return role, port

    def _start_prometheus(self, targets: list[tuple[str, int]], rules: Path | None) -> int:
        static = [{"targets": [f"127.0.0.1:{p}"], "labels": {"component": r}} for r, p in targets]
        config = {
            "global": {"scrape_interval": "2s", "evaluation_interval": "15s"},
            "rule_files": [str(rules.resolve())] if rules else [],
            "scrape_configs": [{"job_name": "tabiya", "static_configs": static}],
        }
        (file := self.group.folder / "prometheus.yml").write_text(json.dumps(config))
        command = [PROMETHEUS.require(), f"--config.file={file}"]
        command += [f"--storage.tsdb.path={self.folder / 'prometheus'}"]
        command += [f"--web.listen-address=127.0.0.1:{(port := free_port())}"]
        self.group.start("prometheus", command)
        return port
