"""A cluster's store, as a machine outside the cluster reaches it."""

import base64
import logging
import socket
import threading
from contextlib import suppress
from typing import Any

from kubernetes import client
from kubernetes.stream import portforward

from tabiya.core.cluster import Cluster
from tabiya.core.errors import UnreachableError
from tabiya.core.s3 import S3Store
from tabiya.core.store import CLUSTER_SCHEME

log = logging.getLogger(__name__)

_POD, _PORT = "tabiya-store-0", 9000
_BUILT_IN = f"http://tabiya-store:{_PORT}"


def open_cluster_store(cluster: Cluster) -> S3Store:
    settings = cluster.installed("configmaps", "tabiya")["data"]
    secret = cluster.installed("secrets", settings["TABIYA_STORE_SECRET"])["data"]
    settings |= {key: base64.b64decode(value).decode() for key, value in secret.items()}
    if settings.get("TABIYA_S3_ENDPOINT") == _BUILT_IN:
        settings["TABIYA_S3_ENDPOINT"] = f"http://127.0.0.1:{_forward(cluster)}"
    store = S3Store(settings["TABIYA_STORE"], settings)
    store.url = CLUSTER_SCHEME + cluster.namespace  # by which a child process opens it too
    return store


def _connect(cluster: Cluster) -> Any:
    # A client for each connection, because portforward swaps one of its methods for a while.
    api = client.CoreV1Api(client.ApiClient(cluster.configuration))
    try:
        method = api.connect_get_namespaced_pod_portforward
        return portforward(method, _POD, cluster.namespace, ports=str(_PORT)).socket(_PORT)
    except client.ApiException as error:
        cause = str(error.reason).rpartition("-+-+- ")[2].strip()
        raise UnreachableError(
            f'Cannot forward a port to the store, the Pod {_POD} in "{cluster.namespace}": {cause}'
        ) from None


def _forward(cluster: Cluster) -> int:
    """A loopback port that leads to the store's Pod, for as long as this process lives."""
    _connect(cluster).close()  # here, a refusal reaches the user with its cause
    listener = socket.create_server(("127.0.0.1", 0))

    def carry(near: socket.socket) -> None:
        with near, suppress(UnreachableError):  # the store's client will try again
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            far = _connect(cluster)
            back = threading.Thread(target=_copy, args=(far, near), daemon=True)
            back.start()
            _copy(near, far)
            back.join()
            far.close()

    def accept() -> None:
        while True:
            threading.Thread(target=carry, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return listener.getsockname()[1]


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
