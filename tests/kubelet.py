"""Stands in for a node: runs each Pod's command and environment as a local process.

It changes only what a container would give: 0.0.0.0 and the Services' names become addresses on
loopback, and volumes become folders. The API server reaches it for logs and forwarded ports.
"""

import asyncio
import os
import random
import re
import signal
import ssl
import sys
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

import urllib3
from aiohttp import WSMsgType, web
from helpers import processes_with

from tabiya.core.processes import ProcessGroup, free_port
from tabiya.core.programs import MINIO, REDIS

COMPONENT = "app.kubernetes.io/component"
_NOT_RUN = {"prometheus", "grafana"}  # their images' programs are not at hand


class Kubelet:
    def __init__(self, plane, namespace, group):
        self.plane, self.namespace, self.group = plane, namespace, group
        self.path, self.name = f"/api/v1/namespaces/{namespace}", f"node-{namespace}"
        self.held = set()  # components whose new Pods stay Pending
        self.children, self.failure = {}, None  # by the Pod's name
        network = f"127.{random.SystemRandom().randrange(1, 255)}.{os.getpid() % 255}"
        self._addresses = defaultdict(lambda: f"{network}.{len(self._addresses) + 1}")
        self._ports = defaultdict(free_port)
        self._services = plane.objects(namespace, "services")
        self._reported, self._stopping = {}, set()

    def pods(self, component=None):
        found = self.plane.objects(self.namespace, "pods").values()
        assert not self.failure, self.failure
        return [pod for pod in found if component in (None, pod["metadata"]["labels"][COMPONENT])]

    def is_ready(self):
        pods = [pod for pod in self.pods() if pod["metadata"]["labels"][COMPONENT] not in _NOT_RUN]
        return pods and all(
            {"type": "Ready", "status": "True"}.items() <= condition.items()
            for pod in pods
            for condition in pod["status"].get("conditions", [{}])[:1]
        )

    def address(self, pod):
        """A Service here has one Pod, whose address is known before it starts."""
        component = pod["metadata"]["labels"][COMPONENT]
        behind_a_service = component in ("store", "redis", "inference")
        return self._addresses[component if behind_a_service else pod["metadata"]["name"]]

    def sync(self):
        for pod in self.pods():
            name, component = pod["metadata"]["name"], pod["metadata"]["labels"][COMPONENT]
            leaving = "deletionTimestamp" in pod["metadata"]
            if name not in self.children:
                if not leaving and component not in self.held | _NOT_RUN:
                    self._start(pod)
                continue
            process = self.children[name].process
            if leaving and name not in self._stopping:
                self._stopping.add(name)
                process.terminate()
            if (code := process.poll()) is not None:
                self.kill(name)  # as a container's other processes end with its first
            self._report(pod, code)
            if leaving and code is not None:
                self.plane.request("DELETE", f"{self.path}/pods/{name}?gracePeriodSeconds=0")

    def kill(self, name):
        for id in processes_with(f"POD={self.namespace}/{name}"):
            with suppress(ProcessLookupError):
                os.kill(id, signal.SIGKILL)

    def _start(self, pod):
        name, spec = pod["metadata"]["name"], pod["spec"]
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": self.name}}
        if self.plane.request("POST", f"{self.path}/pods/{name}/binding", binding).status > 299:
            return  # it has just been deleted
        [container] = spec["containers"]
        folders = {
            m["mountPath"]: self.group.folder / name / m["name"] for m in container["volumeMounts"]
        }
        for folder in folders.values():
            folder.mkdir(parents=True)
        environment = self._environment(pod, container)

        def expand(text):
            text = re.sub(r"\$\((\w+)\)", lambda m: environment.get(m[1], m[0]), text)
            return str(folders.get(text) or self._localise(pod, text))

        words = [*container.get("command", [MINIO.require()]), *container.get("args", [])]
        command = [expand(word) for word in words if word not in ("tini", "--")]
        environment = {key: expand(value) for key, value in environment.items()}
        programs = [Path(sys.executable).parent, Path(REDIS.require()).parent, os.environ["PATH"]]
        environment |= {"PATH": ":".join(map(str, programs)), "POD": f"{self.namespace}/{name}"}
        environment |= {"GLOO_SOCKET_IFNAME": "lo", "LC_ALL": "C.UTF-8", "no_proxy": "*"}
        if spec["automountServiceAccountToken"]:
            token = self.plane.token_for(self.namespace, spec["serviceAccountName"])
            environment["KUBECONFIG"] = str(self.plane.write_kubeconfig(token))
        inside = ["env", "-C", str(folders.get("/work", self.group.folder))]
        self.children[name] = self.group.start(name, [*inside, *command], environment)

    def _environment(self, pod, container):
        maps, values = self.plane.objects(self.namespace, "configmaps"), {}
        for source in container.get("envFrom", []):
            values |= maps[source["configMapRef"]["name"]]["data"]
        for entry in container.get("env", []):
            source = entry.get("valueFrom", {})
            if secret := source.get("secretKeyRef"):
                value = self.plane.secret(self.namespace, secret["name"])[secret["key"]]
            elif field := source.get("fieldRef"):
                kind, key = re.fullmatch(r"metadata\.(\w+)\['(.+)'\]", field["fieldPath"]).groups()
                value = pod["metadata"][kind][key]
            else:
                value = entry["value"]
            values[entry["name"]] = value
        return values

    def _localise(self, pod, text):
        text = text.replace("0.0.0.0", self.address(pod))
        for name, service in self._services.items():
            spec = service["spec"]
            if spec["selector"][COMPONENT] == "trainer":  # headless: a name for each of its Pods
                for peer in self.pods("trainer"):
                    host = f"{peer['spec']['hostname']}.{peer['spec']['subdomain']}"
                    if peer["spec"]["subdomain"] == name and spec["clusterIP"] == "None":
                        text = text.replace(host, "127.0.0.1")
            else:
                address = self._addresses[spec["selector"][COMPONENT]]
                for port in spec["ports"]:
                    text = text.replace(f"{name}:{port['port']}", f"{address}:{port['port']}")
        if text.startswith("--master-port="):  # the Pods of all Jobs share one network here
            return f"--master-port={self._ports[pod['metadata']['labels']['job-name']]}"
        return text

    def _report(self, pod, code):
        name, [container] = pod["metadata"]["name"], pod["spec"]["containers"]
        if self._reported.get(name) == (code, code is None):
            return
        ready = code is None and self._passes_probe(pod, container)
        if self._reported.get(name) == (code, ready):
            return
        phase, state = "Running", {"running": {}}
        if code is not None:
            message = self.children[name].log.read_text()[-2048:] if code else ""
            phase = "Failed" if code else "Succeeded"
            state = {
                "terminated": {"exitCode": 128 - code if code < 0 else code, "message": message}
            }
        about = {"name": container["name"], "image": container["image"], "imageID": ""}
        others = [c for c in pod["status"].get("conditions", []) if c["type"] != "Ready"]
        status = {
            "phase": phase,
            "conditions": [{"type": "Ready", "status": str(ready)}, *others],
            "containerStatuses": [about | {"state": state, "ready": ready, "restartCount": 0}],
        }
        version = {"resourceVersion": pod["metadata"]["resourceVersion"]}
        path, body = f"{self.path}/pods/{name}/status", {"metadata": version, "status": status}
        if self.plane.request("PATCH", path, body).status == 200:
            self._reported[name] = code, ready

    def _passes_probe(self, pod, container):
        if not (probe := container.get("readinessProbe", {}).get("httpGet")):
            return True
        port = next(p["containerPort"] for p in container["ports"] if p["name"] == probe["port"])
        with suppress(urllib3.exceptions.HTTPError):
            url = f"http://{self.address(pod)}:{port}{probe['path']}"
            return urllib3.request("GET", url, retries=False).status == 200
        return False

    async def logs(self, request):
        child, reply = self.children[request.match_info["pod"]], web.StreamResponse()
        await reply.prepare(request)
        with child.log.open("rb") as log:
            while request.query.get("follow") == "true" and child.process.poll() is None:
                await reply.write(log.read())
                await asyncio.sleep(0.1)
            await reply.write(b"".join(log.readlines()[-int(request.query.get("tailLines", 0)) :]))
        return reply

    async def forward(self, request):
        """A data channel and an error channel, each of which begins with the port's number."""
        socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"], max_msg_size=0)
        await socket.prepare(request)
        pod = self.plane.objects(self.namespace, "pods")[request.match_info["pod"]]
        reader, writer = await asyncio.open_connection(self.address(pod), request.query["port"])
        for channel in (b"\0", b"\1"):
            await socket.send_bytes(channel + int(request.query["port"]).to_bytes(2, "little"))

        async def back():
            while data := await reader.read(32_768):
                await socket.send_bytes(b"\0" + data)
            await socket.close()

        task = asyncio.create_task(back())
        async for message in socket:
            if message.type == WSMsgType.BINARY:
                writer.write(message.data[1:])
                await writer.drain()
        task.cancel()
        writer.close()
        return socket


@contextmanager
def kubelet(plane, namespace):
    ended, port = threading.Event(), free_port()

    async def serve():
        app = web.Application()
        app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", node.logs)
        app.router.add_get("/portForward/{namespace}/{pod}", node.forward)
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(plane.ca_file, plane.ca_file.with_suffix(".key"))
        await (runner := web.AppRunner(app, shutdown_timeout=0.1)).setup()
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
        try:
            while not ended.is_set():
                await asyncio.to_thread(node.sync)
                await asyncio.sleep(0.25)
        except Exception as error:
            node.failure = error
            raise
        finally:
            await runner.cleanup()

    with ProcessGroup() as group:
        node = Kubelet(plane, namespace, group)
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        }
        plane.call("POST", "/api/v1/nodes", {"metadata": {"name": node.name}, "status": status})
        (thread := threading.Thread(target=asyncio.run, args=[serve()])).start()
        try:
            yield node
        finally:
            ended.set()
            thread.join()
            for name, child in node.children.items():
                node.kill(name)  # torchrun's workers leave the process group
                print(f"--- {name}\n{child.log.read_text()[-3000:]}")
