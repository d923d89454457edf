"""The calls that deploying needs, which reach beyond what tabiya's own commands may do."""

import json
from contextlib import suppress
from typing import Any

from kubernetes import config

from tabiya.core.cluster import Cluster, Object
from tabiya.core.errors import UserError

OURS = "app.kubernetes.io/name=tabiya"
COMPONENT = "app.kubernetes.io/component"
RUN_COMPONENTS = ("runner", "trainer")
_GROUPS = dict.fromkeys(["deployments", "statefulsets"], "apis/apps/v1") | {"jobs": "apis/batch/v1"}
_CLUSTER_WIDE = ("namespaces", "nodes")


class RefusedError(UserError):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(f"Kubernetes refused: {cause}")
        self.status, self.cause = status, cause


class Api:
    def __init__(self, namespace: str | None) -> None:
        self._cluster = cluster = Cluster(namespace)
        self.namespace, self.server = cluster.namespace, cluster.configuration.host
        self.context = ""  # in a Pod, there may be only a service account
        with suppress(config.ConfigException):
            self.context = config.list_kube_config_contexts()[1]["name"]

    def check(self) -> None:
        self._send("GET", "/api")

    def find(self, kind: str, **query: str) -> list[Object]:
        return self.call("GET", kind, "", None, **query)["items"]

    def call(
        self, method: str, kind: str, name: str = "", body: Object | None = None, **query: str
    ) -> Object:
        scope = "" if kind in _CLUSTER_WIDE else f"/namespaces/{self.namespace}"
        path = f"/{_GROUPS.get(kind, 'api/v1')}{scope}/{kind}/{name}"
        return self._send(method, path, body, **query)

    def _send(self, method: str, path: str, body: Object | None = None, **query: str) -> Any:
        with self._cluster.exchange(method, path, body, query) as reply:
            answer = json.loads(reply.data)
        if reply.status == 401:
            raise UserError(f"{self.server} does not accept the context's credentials. Log in.")
        if reply.status >= 300:
            raise RefusedError(reply.status, answer.get("message", f"HTTP {reply.status}"))
        return answer


def component(thing: Object) -> str:
    return thing["metadata"].get("labels", {}).get(COMPONENT, "")
