"""The runs that were submitted: how they are doing, their logs, and cancelling them."""

import logging
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from tabiya.core.cluster import Cluster, Object
from tabiya.core.cluster_store import open_cluster_store
from tabiya.core.errors import (
    NotFoundError,
    TabiyaError,
    UnreachableError,
    UnusableObjectError,
    UserError,
)
from tabiya.core.runs import newest_checkpoint
from tabiya.core.settings import suggest
from tabiya.core.store import ON_CLUSTER, Store, check_name, open_store
from tabiya.core.waiting import PATIENCE_S, patiently
from tabiya.runner.cluster.jobs import (
    COMPONENT,
    RUN,
    condition,
    has_ended,
    obstacles,
    pods_of,
    slug,
    trainer_jobs,
    trouble,
)

log = logging.getLogger(__name__)

_ENDING_S = 120  # in addition to the Pods' grace period


def store_of(cluster: Cluster) -> Store:
    """By the user's own way to it, if their TABIYA_STORE is the cluster's."""
    url = cluster.installed("configmaps", "tabiya")["data"]["TABIYA_STORE"]
    os.environ[ON_CLUSTER] = cluster.namespace
    if os.environ.get("TABIYA_STORE") != url:
        return open_cluster_store(cluster)
    log.info("Reaching %s by your own endpoint and keys, since it is your TABIYA_STORE", url)
    return open_store(url)


def _runners(cluster: Cluster) -> dict[str, Object]:
    cluster.installed("configmaps", "tabiya")
    jobs = cluster.find("jobs", f"{COMPONENT}=runner,{RUN}")
    return {job["metadata"]["annotations"][RUN]: job for job in jobs}


def _runner(cluster: Cluster, run: str) -> Object:
    if check_name(run) not in (runners := _runners(cluster)):
        cure = suggest(run, runners)
        raise NotFoundError(f'No run "{run}" is submitted in "{cluster.namespace}". {cure}')
    return runners[run]


def status(cluster: Cluster, run: str | None) -> dict[str, Any]:
    runners = {run: _runner(cluster, run)} if run else _runners(cluster)
    runs = [_describe(cluster, name, job) for name, job in runners.items()]
    try:
        store = store_of(cluster) if runs else None
    except TabiyaError as error:
        log.warning("The steps are not known. %s", error)
        store = None
    for each in runs:
        try:
            newest = newest_checkpoint(store, each["run"]) if store else None
        except UnusableObjectError as error:
            log.warning('The step of "%s" is not known. %s', each["run"], error)
            newest = None
        each["step"] = newest.step if newest else None
        each["steps"] = newest.manifest.origin["train"]["steps"] if newest else None
    return {"namespace": cluster.namespace, "runs": runs}


def _describe(cluster: Cluster, run: str, job: Object) -> dict[str, Any]:
    pod = next(reversed(pods_of(cluster, job)), None)
    training = [(j, pods_of(cluster, j)) for j in trainer_jobs(cluster, run) if not has_ended(j)]
    detail = trouble(pod) if pod else ""
    if condition(job, "Complete"):
        state = "done"
    elif failure := condition(job, "Failed"):
        state, detail = "failed", detail or failure["message"]
    elif pod and pod["status"]["phase"] == "Running":
        state, detail = "running", "; ".join(c for each in training for c in obstacles(*each))
        with suppress(TabiyaError):
            detail = detail or "".join(cluster.log(pod["metadata"]["name"], tailLines=1))
    else:
        state, detail = "waiting", detail or "; ".join(obstacles(job, [pod] if pod else []))
    trainer_pods = sum(len(pods) for _, pods in training)
    return {"run": run, "state": state, "detail": detail, "trainer_pods": trainer_pods}


def logs(cluster: Cluster, run: str, node: int | None, follow: bool) -> Iterator[str]:
    """The runner's, or a trainer node's. To `follow` the runner is to see the run to its end."""
    job = _runner(cluster, run)
    if node is not None:
        if not (trainers := trainer_jobs(cluster, run)):
            raise UserError(f'"{run}" has no trainer now. Leave out --node to see what it does.')
        if node >= (nodes := (job := trainers[-1])["spec"]["completions"]):
            raise UserError(f'The trainer of "{run}" has {nodes} nodes, counted from 0.')
    shown: Counter[str] = Counter()  # lines, by Pod: a stream may be cut, and is then read again
    finished: set[str] = set()

    def unfinished() -> list[Object]:
        """None only when the Job has ended."""
        now, pods = cluster.get("jobs", job["metadata"]["name"]), pods_of(cluster, job)
        own = [pod for pod in pods if node is None or _index(pod) == node]
        left = [pod for pod in own if pod["metadata"]["name"] not in finished]
        started = [pod for pod in left if pod["status"]["phase"] != "Pending"]
        if not started and now and not has_ended(now):
            raise UnreachableError(
                " ".join([f'"{run}" has no Pod running.', *obstacles(job, left)])
            )
        return started

    while pods := patiently(unfinished, UnreachableError, PATIENCE_S if follow else 0):
        for pod in pods:
            name, running = pod["metadata"]["name"], pod["status"]["phase"] == "Running"
            try:
                for line in islice(cluster.log(name, follow=follow), shown[name], None):
                    shown[name] += 1
                    yield line
            except TabiyaError as error:  # an evicted Pod's log is gone
                log.warning("The log of %s is cut short. %s", name, trouble(pod) or error)
            finished |= set() if running else {name}
        if not follow:
            return
        time.sleep(1)


def _index(pod: Object) -> int:
    return int(pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"])


def cancel(cluster: Cluster, run: str) -> dict[str, Any]:
    """What it has stored stays, so submitting it again resumes it."""
    jobs = [_runner(cluster, run), *trainer_jobs(cluster, run)]
    selector = f"{RUN}={slug(run)}"
    pods = cluster.find("pods", selector)
    grace_s = max((pod["spec"]["terminationGracePeriodSeconds"] for pod in pods), default=0)
    for job in jobs:  # the runner's first, or it would make another trainer
        cluster.delete("jobs", job["metadata"]["name"])

    def expect_none() -> None:
        if left := cluster.find("pods", selector):
            raise UnreachableError(f'"{run}" is cancelled, and has {len(left)} Pods left to end.')

    patiently(expect_none, UnreachableError, grace_s + _ENDING_S)
    return {"run": run, "namespace": cluster.namespace, "pods_removed": len(pods)}
