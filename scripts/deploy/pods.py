"""Sees that the Pods are created and become ready, and says why not."""

import logging
import time
from collections.abc import Callable, Container
from typing import NamedTuple

from scripts.deploy.api import OURS, RUN_COMPONENTS, Api, RefusedError, component

from tabiya.core.cluster import Object
from tabiya.core.errors import UserError, printable
from tabiya.core.progress import Progress

log = logging.getLogger("tabiya.deploy")

_CREATION_S = 90  # a StatefulSet's old Pod must end first
_HOPELESS_AFTER_S = 60
_SUIT = "Change the values to suit the namespace, and deploy again."
_PULL = "Check the image's name and, for a private registry, image.pullSecrets."
_CURES = {
    "ErrImagePull": _PULL,
    "ImagePullBackOff": _PULL,
    "ErrImageNeverPull": "Load the image into the nodes, or change image.pullPolicy.",
    "InvalidImageName": "Check IMAGE.",
    "CreateContainerConfigError": "Check the Secrets that the values name.",
}


class Trouble(NamedTuple):
    text: str
    may_pass: bool  # the cluster may yet add a node or a volume


def refusals(api: Api) -> dict[str, Object]:
    """The events of Pods that could not be created, by their version."""
    events = api.find("events", fieldSelector="reason=FailedCreate")
    return {event["metadata"]["resourceVersion"]: event for event in events}


def await_creation(api: Api, earlier: Container[str]) -> None:
    """helm succeeds even if admission refuses every Pod. `earlier` refusals may be mended now."""
    _try_templates(api)
    deadline = time.monotonic() + _CREATION_S
    with Progress("deploy", "services have their Pods") as progress:
        while missing := _lagging(api, _is_created, progress):
            late = time.monotonic() > deadline
            causes = dict.fromkeys(missing, "no cause given") if late else {}
            for version, event in refusals(api).items():
                # A Deployment's events are its ReplicaSet's, whose name has a third part.
                name = "-".join(event["involvedObject"].get("name", "").split("-")[:2])
                # Pods that are being replaced count against a quota for a while.
                sure = version not in earlier and "exceeded quota" not in event["message"]
                if name in missing and (sure or late):
                    causes[name] = event["message"]
            if causes:
                lines = [f"  {name}: {cause}" for name, cause in sorted(causes.items())]
                raise UserError("\n".join(["Kubernetes did not create these Pods.", *lines, _SUIT]))
            time.sleep(0.2)


def await_readiness(api: Api, wait_s: float, saw_nodes: bool) -> bool:
    """False if there are no nodes, which a user who may not list them learns from the Pods."""
    started = time.monotonic()
    since: dict[str, float] = {}  # when each Pod's trouble began
    told: set[str] = set()
    with Progress("deploy", "services are ready") as progress:
        while _lagging(api, _is_ready, progress):
            troubles, now = _troubles(api), time.monotonic()
            nodeless = ["no nodes available" in trouble.text for trouble in troubles.values()]
            if not saw_nodes and nodeless and all(nodeless):
                return False
            since = {pod: since.get(pod, now) for pod, it in troubles.items() if not it.may_pass}
            if now - started > wait_s or now - min(since.values(), default=now) > _HOPELESS_AFTER_S:
                head = f"After {now - started:.0f} s, still {progress.note}."
                lines = [f"  {pod}: {trouble.text}" for pod, trouble in troubles.items()]
                cure = f"Deploy again, or look closer: kubectl describe pods -n {api.namespace}"
                raise UserError("\n".join([head, *lines, cure]))
            for pod, trouble in troubles.items():
                if (line := printable(f"{pod}: {trouble.text}")) not in told:
                    log.info("%s", line)
                    told.add(line)
            time.sleep(1)
    return True


def _try_templates(api: Api) -> None:
    """A run's Pods come later, so admission is asked now what it will say."""
    for each in api.find("podtemplates", labelSelector=OURS):
        pod = each["template"]
        pod["metadata"]["generateName"] = f"{_name(each)}-"
        try:
            api.call("POST", "pods", body=pod, dryRun="All")
        except RefusedError as error:
            # These two are about the user who asks, and about the runs of the moment.
            if not any(text in error.cause for text in ("cannot create", "exceeded quota")):
                raise UserError(
                    f"Kubernetes would refuse a run's {component(each)}: {error.cause}\n{_SUIT}"
                ) from None


def _lagging(api: Api, is_done: Callable[[Object], bool], progress: Progress) -> list[str]:
    kinds = "deployments", "statefulsets"
    workloads = [each for kind in kinds for each in api.find(kind, labelSelector=OURS)]
    lagging = [each for each in workloads if not is_done(each)]
    progress.total, progress.done = len(workloads), len(workloads) - len(lagging)
    progress.note = f"waiting for {', '.join(map(component, lagging))}" if lagging else ""
    return list(map(_name, lagging))


def _name(thing: Object) -> str:
    return thing["metadata"]["name"]


def _is_created(workload: Object) -> bool:
    status, wanted = workload["status"], workload["spec"]["replicas"]
    if status.get("observedGeneration", 0) < workload["metadata"]["generation"]:
        return False
    new = status.get("updatedReplicas", 0)
    # In a rolling update, the other new Pods come only as the first ones get ready.
    return new >= min(1, wanted) and status.get("replicas", 0) >= wanted


def _is_ready(workload: Object) -> bool:
    counts = "replicas", "updatedReplicas", "readyReplicas"
    return all(workload["status"].get(key, 0) == workload["spec"]["replicas"] for key in counts)


def _troubles(api: Api) -> dict[str, Trouble]:
    # An event about scheduling outlasts its cause. The Pod's condition tells of that instead.
    kinds = "type=Warning,involvedObject.kind=Pod,reason!=FailedScheduling"
    events = api.find("events", fieldSelector=kinds)
    events.sort(key=lambda event: event.get("lastTimestamp") or "")
    warnings = {event["involvedObject"].get("uid"): event["message"] for event in events}
    return {
        _name(pod): found
        for pod in _current_pods(api)
        if (found := _trouble(pod, warnings.get(pod["metadata"]["uid"])))
    }


def _current_pods(api: Api) -> list[Object]:
    """Not a run's, nor those being replaced, whose trouble may be what this deploy mends."""
    pods = [
        pod
        for pod in api.find("pods", labelSelector=OURS)
        if component(pod) not in RUN_COMPONENTS and "deletionTimestamp" not in pod["metadata"]
    ]
    pods.sort(key=lambda pod: pod["metadata"]["creationTimestamp"])
    versions = [pod["metadata"]["labels"].get("pod-template-hash") for pod in pods]
    newest = dict(zip(map(component, pods), versions, strict=True))
    return [pod for pod, it in zip(pods, versions, strict=True) if it == newest[component(pod)]]


def _trouble(pod: Object, warning: str | None) -> Trouble | None:
    conditions = {each["type"]: each for each in pod["status"].get("conditions", [])}
    if conditions.get("Ready", {}).get("status") == "True":
        return None
    if conditions.get("PodScheduled", {}).get("status") == "False":
        cause = conditions["PodScheduled"].get("message", "").partition(" preemption:")[0]
        if "PersistentVolumeClaim" in cause:
            cure = (
                f"If there is no default storage class, set {component(pod)}.volume.storageClass."
            )
            return Trouble(f"its volume is not bound ({cause}). {cure}", may_pass=True)
        cure = f"Add nodes, or change the resources or tolerations of {component(pod)}."
        return Trouble(f"no node takes it ({cause}). {cure}", may_pass=True)
    for container in pod["status"].get("containerStatuses", []):
        state = container["state"].get("waiting", {})
        if cure := _CURES.get(state.get("reason", ""), ""):
            return Trouble(f"{state['reason']} ({state.get('message')}). {cure}", may_pass=False)
        if ended := container.get("lastState", {}).get("terminated"):
            last = ended.get("message", "").strip().rpartition("\n")[2] or ended.get("reason")
            text = f"it keeps ending, with status {ended['exitCode']}: {last}"
            return Trouble(text, may_pass=container["restartCount"] < 3)
    # A probe fails until its service has started.
    if warning and not warning.startswith("Startup probe"):
        return Trouble(warning, may_pass=True)
    return None
