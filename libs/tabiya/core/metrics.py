"""Exposes a service's Prometheus metrics, and whether it is alive."""

import hmac
import json
import logging
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from http.server import ThreadingHTTPServer
from typing import Any

from prometheus_client import REGISTRY, Gauge, MetricsHandler
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tabiya.core.errors import UserError
from tabiya.core.processes import LOOPBACK
from tabiya.core.streams import QUEUED_ROLES, REDIS_DOWN, Broker, queue_name

log = logging.getLogger(__name__)

UP = Gauge("tabiya_up", "1 while the service runs", ["role"])
_SILENCE_S = 15
_RATINGS = "ratings"
_last_beat = -math.inf


def beat() -> None:
    """A service's main loop calls this every few seconds, or /healthz fails."""
    global _last_beat
    _last_beat = time.monotonic()


def metrics_port() -> int:
    """0 stands for any free port."""
    port = os.environ.get("TABIYA_METRICS_PORT") or "0"
    if not port.isdecimal() or int(port) > 65_535:
        raise UserError(f'TABIYA_METRICS_PORT is "{port}". Give a port number.')
    return int(port)


def serve_metrics(role: str) -> None:
    host, port = os.environ.get("TABIYA_METRICS_HOST") or "127.0.0.1", metrics_port()
    if host not in LOOPBACK and not os.environ.get("TABIYA_METRICS_TOKEN"):
        raise UserError(f"Other machines can reach {host}. Set TABIYA_METRICS_TOKEN to a secret.")
    try:
        server = ThreadingHTTPServer((host, port), _Handler)
    except OSError as error:
        raise UserError(f"Cannot use port {port}: {error}. Change TABIYA_METRICS_PORT.") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    UP.labels(role).set(1)
    log.info("%s: metrics at http://%s:%d/metrics", role, host, server.server_port)


class _Handler(MetricsHandler):
    timeout = 10

    def do_GET(self) -> None:
        token = os.environ.get("TABIYA_METRICS_TOKEN")
        given = self.headers.get("Authorization", "").encode()
        if self.path == "/healthz":
            self.send_response(200 if time.monotonic() - _last_beat < _SILENCE_S else 503)
            self.end_headers()
        elif token and not hmac.compare_digest(given, f"Bearer {token}".encode()):
            self.send_error(401, "Send TABIYA_METRICS_TOKEN as a bearer token")
        else:
            with suppress(ConnectionError):  # the scraper gave up
                super().do_GET()


def show_ratings(broker: Broker, run: str, ratings: list[dict[str, Any]]) -> None:
    """Through Redis, because the runner that knows them ends before it would be scraped."""
    elos, key = json.dumps({each["name"]: each["elo"] for each in ratings}), broker.key(_RATINGS)
    with suppress(*REDIS_DOWN), broker.redis.pipeline() as pipeline:
        pipeline.hset(key, run, elos).expire(key, 86_400).execute()


def watch_broker(broker: Broker) -> None:
    """Every service reports all the queues, so that one with no worker left is seen too."""
    REGISTRY.register(_BrokerCollector(broker))


class _BrokerCollector(Collector):
    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    def describe(self) -> list[GaugeMetricFamily]:
        return []  # else registering it would wait for Redis

    def collect(self) -> Iterator[GaugeMetricFamily]:
        depth = GaugeMetricFamily("tabiya_queue_depth", "Jobs that wait", labels=["role"])
        elo = GaugeMetricFamily("tabiya_elo", "In a run's tournament", labels=["run", "player"])
        with suppress(*REDIS_DOWN), self._broker.redis.pipeline() as pipeline:
            for role in QUEUED_ROLES:
                pipeline.llen(queue_name(self._broker, role))
            *depths, tournaments = pipeline.hgetall(self._broker.key(_RATINGS)).execute()
            for role, count in zip(QUEUED_ROLES, depths, strict=True):
                depth.add_metric([role], count)
            for run, elos in tournaments.items():
                for player, rating in json.loads(elos).items():
                    elo.add_metric([run.decode(), player], rating)
        yield from (depth, elo)
