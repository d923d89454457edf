"""Makes Jobs from the chart's Pod templates, and says how they and their Pods are doing."""

import re
from collections.abc import Sequence
from typing import Any

from tabiya.core.cluster import Cluster, Object
from tabiya.core.redaction import redact_secrets
from tabiya.core.settings import fingerprint

COMPONENT = "app.kubernetes.io/component"
RUN = "tabiya/run"  # as a label, `slug(run)`; as an annotation, the name itself
JOB_NAME, JOB_UID = "batch.kubernetes.io/job-name", "batch.kubernetes.io/controller-uid"


def slug(run: str) -> str:
    """A run's name may be longer than an object's, and have capitals, "." and "_"."""
    return f"{re.sub(r'[^a-z0-9]+', '-', run.lower())[:30].rstrip('-')}-{fingerprint(run)[:8]}"


def new_job(
    template: Object, name: str, run: str, image: str | None, args: Sequence[str], **spec: Any
) -> Object:
    pod = template["template"]
    pod["metadata"]["labels"][RUN] = slug(run)
    [container] = pod["spec"]["containers"]
    container |= {"args": list(args), "image": image or container["image"]}
    metadata = {"name": name, "labels": dict(pod["metadata"]["labels"]), "annotations": {RUN: run}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {"template": pod, **spec},
    }


def container_of(job: Object) -> Object:
    return job["spec"]["template"]["spec"]["containers"][0]


def trainer_jobs(cluster: Cluster, run: str) -> list[Object]:
    return cluster.find("jobs", f"{COMPONENT}=trainer,{RUN}={slug(run)}")


def pods_of(cluster: Cluster, job: Object) -> list[Object]:
    return cluster.find("pods", f"{JOB_UID}={job['metadata']['uid']}")


def condition(of: Object, kind: str, status: str = "True") -> Object | None:
    conditions = of.get("status", {}).get("conditions", [])
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), None)


def has_ended(job: Object) -> bool:
    return bool(condition(job, "Complete") or condition(job, "Failed"))


def was_pre_empted(pod: Object) -> bool:
    """A node that runs out of memory or disk also evicts, but that will happen again."""
    disruption = condition(pod, "DisruptionTarget")
    return bool(disruption and "low on resource" not in disruption.get("message", ""))


def obstacles(job: Object, pods: Sequence[Object]) -> list[str]:
    """What keeps a Job's Pods from running."""
    causes = list(dict.fromkeys(filter(None, map(trouble, pods))))
    if missing := max(0, job["spec"]["parallelism"] - len(pods)):
        name, namespace = job["metadata"]["name"], job["metadata"]["namespace"]
        cure = f"For the cause, such as a quota: kubectl describe job {name} -n {namespace}"
        causes.append(f"{missing} of its Pods are not created. {cure}")
    return causes


def trouble(pod: Object) -> str:
    """Why it is not running, or "" if it is, or has succeeded."""
    status = pod["status"]
    if status["phase"] in ("Running", "Succeeded"):
        return ""
    if refusal := condition(pod, "PodScheduled", "False") or condition(pod, "DisruptionTarget"):
        return f"{refusal.get('reason')}: {refusal.get('message')}"
    for container in status.get("containerStatuses", []):
        if ended := container["state"].get("terminated"):
            log = redact_secrets(ended.get("message", "").strip())
            said = log.rpartition("error: ")[2] if "error: " in log else ""
            return said or f"{ended.get('reason', 'Error')}, with status {ended['exitCode']}"
        if waiting := container["state"].get("waiting"):
            return ": ".join(filter(None, [waiting.get("reason"), waiting.get("message")]))
    return status.get("message") or "Waiting for a node"
