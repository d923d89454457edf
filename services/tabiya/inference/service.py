"""The inference server."""

import asyncio
import gc
import logging
import os
import signal
import ssl
import sys
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from redis import RedisError

from tabiya.core.errors import UserError
from tabiya.core.metrics import beat, serve_metrics, watch_broker
from tabiya.core.processes import LOOPBACK
from tabiya.core.runs import CHECKPOINT_STREAM
from tabiya.core.store import Store
from tabiya.core.streams import Broker, Consumer
from tabiya.inference.batching import MAX_WAITING, Batcher
from tabiya.inference.calls import InferenceService
from tabiya.inference.lanes import Lanes, leave_threads_to_lanes
from tabiya.inference.models import ModelPool
from tabiya.v1 import inference_pb2, inference_pb2_grpc

_DRAIN_S = 10
_LAST_REPLIES_S = 0.5
_OPTIONS = [
    # With the port shared, a second server would silently take half of the calls.
    ("grpc.so_reuseport", 0),
    # Of a burst of over 1,000 calls, gRPC would cancel some before our own limits saw them.
    ("grpc.server.max_pending_requests", MAX_WAITING),
    ("grpc.server.max_pending_requests_hard_limit", 2 * MAX_WAITING),
    # A connection keeps to one replica. Ending it, with its calls unharmed, finds new ones.
    ("grpc.max_connection_age_ms", 300_000),
]
_SERVICE = inference_pb2.DESCRIPTOR.services_by_name["InferenceService"].full_name


def main(
    store: Store,
    models: Sequence[str],
    whole_store: bool,
    host: str,
    port: int,
    on_ready: Callable[[str], None],
    certificate: Path | None = None,
    key: Path | None = None,
) -> None:
    """Serves until SIGTERM or Ctrl-C, then finishes the calls under way."""
    token = os.environ.get("TABIYA_TOKEN")
    if host not in LOOPBACK and not token:
        raise UserError(f"Other machines can reach {host}. Set TABIYA_TOKEN to a secret first.")
    credentials = _credentials(certificate, key) if certificate or key else None
    threads = leave_threads_to_lanes()
    pool = ModelPool(store, models, whole_store)
    batcher = Batcher(Lanes(pool.get, threads))
    serve_metrics("inference")
    if url := os.environ.get("TABIYA_REDIS_URL"):
        watch_broker(broker := Broker(url, store))
        threading.Thread(target=_follow, args=(broker, pool), daemon=True).start()
    gc.freeze()  # a full collection would walk through all of torch, and stall every call
    # A lane that reads positions would otherwise hold up gRPC and the other lane for 5 ms a time.
    sys.setswitchinterval(0.001)
    asyncio.run(
        _serve(batcher, f"[{host}]" if ":" in host else host, port, token, credentials, on_ready)
    )
    if batcher.is_computing:  # nobody awaits that pass, but the interpreter would join its thread
        sys.stdout.flush()
        logging.shutdown()
        os._exit(0)


def _credentials(certificate: Path | None, key: Path | None) -> grpc.ServerCredentials:
    if not (certificate and key):
        raise UserError("TLS needs both --tls-cert and --tls-key.")
    try:  # gRPC would only say that it cannot bind
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise UserError(
            f"Cannot use {certificate} and {key} ({error}). Give a PEM certificate, and its key "
            "with no password."
        ) from None
    return grpc.ssl_server_credentials([(key.read_bytes(), certificate.read_bytes())])


def _follow(broker: Broker, pool: ModelPool) -> None:
    """Without this news, the pool finds a new checkpoint within a second."""
    news = Consumer(broker, CHECKPOINT_STREAM, group=uuid.uuid4().hex)
    while True:
        try:
            for message in news.messages(wait_s=4):
                pool.notice(message["run"])
        except RedisError:  # it refuses, as when it is full
            time.sleep(1)


async def _serve(
    batcher: Batcher,
    host: str,
    port: int,
    token: str | None,
    credentials: grpc.ServerCredentials | None,
    on_ready: Callable[[str], None],
) -> None:
    server = grpc.aio.server(options=_OPTIONS)
    service = InferenceService(batcher, token)
    inference_pb2_grpc.add_InferenceServiceServicer_to_server(service, server)
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    await checks.set(_SERVICE, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection([_SERVICE, health.SERVICE_NAME], server)
    try:
        if credentials:
            port = server.add_secure_port(f"{host}:{port}", credentials)
        else:
            port = server.add_insecure_port(f"{host}:{port}")
    except RuntimeError:
        raise UserError(f"Cannot listen on {host}:{port}. Choose another --port.") from None
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    await server.start()
    on_ready(f"{host}:{port}")
    while not stopping.is_set():
        beat()
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), 1)
    await checks.enter_graceful_shutdown()
    service.drain()
    asyncio.get_running_loop().call_later(_DRAIN_S, batcher.abort_requests)
    await server.stop(_DRAIN_S + _LAST_REPLIES_S)
