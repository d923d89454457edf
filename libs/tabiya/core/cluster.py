"""One namespace of a Kubernetes cluster, with its objects as plain dictionaries."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import urllib3
import yaml
from kubernetes import client, config

from tabiya.core.errors import NotFoundError, UnreachableError, UserError

Object = dict[str, Any]
DEFAULT_NAMESPACE = "tabiya"
_GROUPS = {"jobs": "apis/batch/v1"}
_TIMEOUT_S = 5, 30


class ConflictError(UserError):
    """An object of that name exists."""


def choose_namespace(given: str | None) -> str:
    name = given or os.environ.get("TABIYA_NAMESPACE")
    if not name:
        with suppress(config.ConfigException, yaml.YAMLError):
            name = config.list_kube_config_contexts()[1]["context"].get("namespace")
        name = name if name and name != "default" else DEFAULT_NAMESPACE
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
        raise UserError(f'"{name}" cannot be a namespace. Use small letters, digits and "-".')
    return name


class Cluster:
    def __init__(self, namespace: str | None = None) -> None:
        """With the current kube context or, in a Pod that has none, its service account."""
        self.namespace, self.configuration = choose_namespace(namespace), client.Configuration()
        try:
            config.load_kube_config(client_configuration=self.configuration, persist_config=False)
        except (config.ConfigException, yaml.YAMLError) as error:
            if "KUBERNETES_SERVICE_HOST" not in os.environ:
                cure = "Choose a cluster with `kubectl config use-context`, or set KUBECONFIG."
                raise UserError(f"There is no kube context: {error} {cure}") from None
            config.load_incluster_config(self.configuration)
        self.configuration.retries = urllib3.Retry(0)
        self._api = client.ApiClient(self.configuration)

    def get(self, kind: str, name: str) -> Object | None:
        with suppress(NotFoundError):
            return self._json("GET", kind, name)
        return None

    def installed(self, kind: str, name: str) -> Object:
        """One of the chart's objects."""
        if found := self.get(kind, name):
            return found
        raise UserError(
            f'tabiya is not deployed in the namespace "{self.namespace}", which has no {kind}/'
            f"{name}. Give --namespace, or run: make deploy NAMESPACE={self.namespace}"
        )

    def find(self, kind: str, selector: str) -> list[Object]:
        """Oldest first."""
        found = self._json("GET", kind, labelSelector=selector)["items"]
        return sorted(found, key=lambda each: each["metadata"]["creationTimestamp"])

    def create(self, kind: str, body: Object) -> Object:
        return self._json("POST", kind, body=body, fieldValidation="Strict")

    def delete(self, kind: str, name: str) -> None:
        """Its Pods, and whatever else it owns, go soon after."""
        with suppress(NotFoundError):
            self._json("DELETE", kind, name, propagationPolicy="Background")

    def log(self, pod: str, **query: Any) -> Iterator[str]:
        with self._request("GET", "pods", f"{pod}/log", None, query) as reply:
            yield from (line.decode(errors="replace").rstrip("\n") for line in reply)

    def _json(
        self, method: str, kind: str, name: str = "", body: Object | None = None, **query: str
    ) -> Object:
        with self._request(method, kind, name, body, query) as reply:
            return json.loads(reply.data)

    @contextmanager
    def _request(
        self, method: str, kind: str, name: str, body: Object | None, query: dict[str, Any]
    ) -> Iterator[Any]:
        path = f"/{_GROUPS.get(kind, 'api/v1')}/namespaces/{self.namespace}/{kind}/{name}"
        with self.exchange(method, path, body, query) as reply:
            if reply.status >= 300:
                raise self._refusal(reply.status, reply.data)
            yield reply

    @contextmanager
    def exchange(
        self, method: str, path: str, body: Object | None, query: dict[str, Any]
    ) -> Iterator[Any]:
        """The reply, whatever its status."""
        request = self._api.param_serialize(
            method,
            path.rstrip("/"),
            query_params=list(query.items()),
            header_params={"Content-Type": "application/json"},
            body=body,
            auth_settings=["BearerToken"],
        )
        timeout = (_TIMEOUT_S[0], None) if query.get("follow") else _TIMEOUT_S
        try:
            yield self._api.call_api(*request, _request_timeout=timeout).response
        except (urllib3.exceptions.HTTPError, client.ApiException, json.JSONDecodeError) as error:
            cause = getattr(error, "reason", error)
            raise UnreachableError(
                f"No cluster answers at {self.configuration.host} ({cause}). Start it, or choose "
                "another with `kubectl config use-context`."
            ) from None

    def _refusal(self, status: int, body: bytes) -> Exception:
        cause, reason = f"HTTP {status}", ""
        with suppress(ValueError, KeyError):
            cause, reason = json.loads(body)["message"].rstrip("."), json.loads(body)["reason"]
        refused = f"Kubernetes refused: {cause}."
        if status == 401 or re.search(r"cannot \w+ resource", cause):
            return UserError(f"{refused} Log in as one of the chart's `submitters`.")
        if reason == "AlreadyExists":
            return ConflictError(refused)
        if status in (409, 429) or status >= 500 or "exceeded quota" in cause:
            return UnreachableError(refused)
        return NotFoundError(refused) if status == 404 else UserError(refused)
