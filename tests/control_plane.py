"""A real Kubernetes control plane on loopback. It has no scheduler or kubelet, so no Pod runs."""

import base64
import json
import os
import secrets
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import urllib3

from tabiya.core.processes import ProcessGroup, free_port
from tabiya.core.programs import Program, from_conda_forge

ROOT = Path(__file__).resolve().parent.parent
# By its digest, so that nothing is built or pushed.
IMAGE = "registry.invalid/tabiya@sha256:" + "0" * 64
ETCD = Program("etcd", "TABIYA_ETCD", from_conda_forge("etcd"), "etcd-server", "etcd")
API_SERVER = Program(
    "kube-apiserver",
    "TABIYA_KUBE_APISERVER",
    from_conda_forge("kubernetes-server"),
    "",
    "kubernetes",
)
_OWN_VARIABLES = ("HELM_", "KUBE", "TABIYA_NAMESPACE")
_OPTIONS = ("IMAGE", "NAMESPACE", "VALUES", "CUDA", "WAIT")


class ControlPlane:
    """`kubeconfig` is an admin's. Paths are the API's own, such as /api/v1/nodes."""

    def __init__(self, group, port):
        self.group, self.folder = group, group.folder
        self.server, self.token = f"https://127.0.0.1:{port}", secrets.token_hex(16)
        self.ca_file = self.folder / "certs/apiserver.crt"
        self.kubeconfig = self.write_kubeconfig(self.token)
        self._http = urllib3.PoolManager(ca_certs=str(self.ca_file), retries=False, timeout=30)

    def request(self, method, path, body=None, as_user=None):
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{kind}"}
        headers |= {"Impersonate-User": as_user} if as_user else {}
        return self._http.request(method, self.server + path, json=body, headers=headers)

    def call(self, method, path, body=None, as_user=None):
        reply = self.request(method, path, body, as_user)
        assert reply.status < 300, reply.data
        return reply.json()

    def objects(self, namespace, kind, group="api/v1"):
        """By name."""
        found = self.call("GET", f"/{group}/namespaces/{namespace}/{kind}")["items"]
        return {each["metadata"]["name"]: each for each in found}

    def secret(self, namespace, name):
        data = self.call("GET", f"/api/v1/namespaces/{namespace}/secrets/{name}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def namespace(self, name=None):
        """Makes one that enforces the restricted level, and gives its name."""
        name = name or f"test-{uuid.uuid4().hex[:8]}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        self.wait_until_found(f"/api/v1/namespaces/{name}/serviceaccounts/default")
        return name

    def token_for(self, namespace, service_account):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        return self.call("POST", path, {"spec": {}})["status"]["token"]

    def kubeconfig_for(self, namespace, service_account):
        return self.write_kubeconfig(self.token_for(namespace, service_account), namespace)

    def write_kubeconfig(self, token, namespace="default", server=None):
        cluster = {"server": server or self.server, "certificate-authority": str(self.ca_file)}
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        return self._write(config)

    def environment(self, kubeconfig=None):
        """A whole environment, in which nothing finds the developer's own cluster or helm files."""
        kept = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith(_OWN_VARIABLES) and key not in _OPTIONS
        }
        homes = ("HELM_CONFIG_HOME", "HELM_CACHE_HOME", "HELM_DATA_HOME", "KUBECACHEDIR")
        private = {name: str(self.folder / name.lower()) for name in homes}
        direct = dict.fromkeys(["no_proxy", "NO_PROXY"], f"127.0.0.1,{kept.get('no_proxy', '')}")
        return kept | private | direct | {"KUBECONFIG": str(kubeconfig or self.kubeconfig)}

    def deploy(self, namespace, values=None, *arguments, kubeconfig=None, status=0, **options):
        """Runs what `make deploy` does, and gives all that it printed. WAIT=0 skips readiness."""
        given = {"IMAGE": IMAGE, "NAMESPACE": namespace, "VALUES": self._write(values or {})}
        given = {key: str(value) for key, value in (given | options).items()}
        done = subprocess.run(
            [sys.executable, "-m", "scripts.deploy", *arguments],
            cwd=ROOT,
            env=self.environment(kubeconfig) | given,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=240,
        )
        assert done.returncode == status and "Traceback" not in done.stdout, done.stdout
        return done.stdout

    def undeploy(self, namespace, **options):
        return self.deploy(namespace, None, "--remove", **options)

    def wait_until_found(self, path):
        deadline = time.monotonic() + 90
        while time.monotonic() < deadline:
            self.group.supervise()
            with suppress(urllib3.exceptions.HTTPError):
                if self.request("GET", path).status == 200:
                    return
            time.sleep(0.05)
        raise AssertionError(f"gave up waiting for {path}")

    def _write(self, value):
        path = self.folder / f"{uuid.uuid4().hex}.json"
        path.write_text(json.dumps(value, ensure_ascii=False), "utf-8")
        return path


@contextmanager
def control_plane():
    with ThreadPoolExecutor() as pool:
        etcd, api_server = pool.map(Program.require, [ETCD, API_SERVER])
    with ProcessGroup() as group:
        port, (clients, peers) = free_port(), (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        plane, folder = ControlPlane(group, port), group.folder
        options = {
            "data-dir": folder / "etcd",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
            "heartbeat-interval": 10,  # it elects itself sooner
            "election-timeout": 100,
            "unsafe-no-fsync": "true",
        }
        _start(group, etcd, options)
        key = folder / "accounts.key"
        subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
        (folder / "tokens.csv").write_text(f"{plane.token},admin,admin,system:masters\n")
        options = {
            "etcd-servers": clients,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": port,
            "endpoint-reconciler-type": "none",
            "cert-dir": plane.ca_file.parent,
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-account-issuer": plane.server,
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-cluster-ip-range": "10.96.0.0/16",
            "kubelet-preferred-address-types": "InternalIP",
        }
        _start(group, api_server, options)
        plane.wait_until_found("/readyz")
        options = {
            "kubeconfig": plane.kubeconfig,
            "root-ca-file": plane.ca_file,
            "leader-elect": "false",
            "secure-port": 0,
            "kube-api-qps": 500,
            "kube-api-burst": 500,
            "flex-volume-plugin-dir": folder / "plugins",  # it would make one in /usr
            # A test's Node sends no heartbeat, for which its Pods would be evicted.
            "controllers": "*,-nodelifecycle",
        }
        _start(group, Path(api_server).with_name("kube-controller-manager"), options)
        plane.wait_until_found("/api/v1/namespaces/default/serviceaccounts/default")
        yield plane


def _start(group, program, options):
    flags = [f"--{key}={value}" for key, value in options.items()]
    group.start(Path(program).name, [str(program), *flags])
