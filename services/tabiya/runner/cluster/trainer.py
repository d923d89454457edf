"""Trains in an Indexed Job: a Pod for each node, and under its torchrun a rank for each GPU.

The ranks cannot go on without each other. So when one Pod fails, the whole Job is replaced, and
none is left waiting for a peer that has gone.
"""

import logging
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tabiya.core.cluster import Cluster, Object
from tabiya.core.errors import TabiyaError, UnreachableError, error_of
from tabiya.core.runs import newest_checkpoint
from tabiya.core.settings import fingerprint
from tabiya.core.store import Store
from tabiya.core.streams import Broker, Consumer
from tabiya.core.waiting import patiently
from tabiya.core.worker import MAX_STARTS
from tabiya.runner.cluster.jobs import (
    COMPONENT,
    RUN,
    condition,
    container_of,
    new_job,
    obstacles,
    pods_of,
    slug,
    trainer_jobs,
    trouble,
    was_pre_empted,
)
from tabiya.runner.cluster.submission import Submission
from tabiya.runner.trainers import IsDone
from tabiya.trainer.request import TrainRequest

log = logging.getLogger(__name__)

_TRAINING = "tabiya/training"  # a label by which a restarted runner finds its trainer's Job
_PORT = 29500
_GATHERING_S = 3600  # for all the Pods to be scheduled
_LINES_KEPT = 80
_LOOK_EVERY_S, _SPEAK_EVERY_S = 1, 60


@contextmanager
def on_kubernetes(broker: Broker, store: Store, request: TrainRequest) -> Iterator[IsDone]:
    """A runner that is pre-empted leaves the Job to its successor. One that fails deletes it."""
    training = _Training(broker, store, request)
    try:
        yield training.is_done
    except Exception, GeneratorExit:
        with suppress(TabiyaError):
            training.delete()
        raise


class _Training:
    def __init__(self, broker: Broker, store: Store, request: TrainRequest) -> None:
        self._broker, self._store, self._request = broker, store, request
        self._cluster, self._submission = Cluster(), Submission.of_this_pod()
        self._owner = {"name": os.environ["TABIYA_JOB"], "uid": os.environ["TABIYA_JOB_UID"]}
        self._mark = fingerprint([self._owner, request.model_dump()])
        self._failures, self._step = 0, self._newest_step()
        self._looked, self._spoke = 0.0, time.monotonic()
        self._shutdown_start_time: float | None = None
        self._done = self.is_done()

    def is_done(self) -> bool:
        if time.monotonic() - self._looked > _LOOK_EVERY_S:
            self._done = patiently(self._look, UnreachableError)
            self._looked = time.monotonic()
        return self._done

    def delete(self) -> None:
        for job in self._jobs():
            self._cluster.delete("jobs", job["metadata"]["name"])

    def _jobs(self) -> list[Object]:
        return self._cluster.find("jobs", f"{_TRAINING}={self._mark}")

    def _newest_step(self) -> int:
        newest = newest_checkpoint(self._store, self._request.run)
        return newest.step if newest else -1

    def _look(self) -> bool:
        jobs = self._jobs()
        pods = pods_of(self._cluster, jobs[0]) if jobs else []
        pre_empted = any(map(was_pre_empted, pods))
        failed = jobs and (pre_empted or jobs[0]["status"].get("failed"))
        if jobs and not failed and not condition(jobs[0], "Complete"):
            self._say_why_it_waits(jobs[0], pods)
            return False
        if self._newest_step() >= self._request.settings.train.steps:
            if failed:
                self.delete()
            return True
        if jobs:
            self._keep_logs([] if pre_empted else pods)
            self.delete()
            self._count_failure(jobs[0], pods, pre_empted)
        for earlier in trainer_jobs(self._cluster, self._submission.run):  # a study has many
            self._cluster.delete("jobs", earlier["metadata"]["name"])
        if self._is_previous_trainer_stopping():
            return False
        job = self._cluster.create("jobs", self._new_job())
        self._shutdown_start_time = None
        log.info("train: started the Job %s", job["metadata"]["name"])
        return False

    def _is_previous_trainer_stopping(self) -> bool:
        """Return whether a deleted Job's Pod may still write the checkpoint to resume from.

        The wait ends with the grace period, because a Pod on an unreachable node stays Running.
        """
        selector = f"{COMPONENT}=trainer,{RUN}={slug(self._submission.run)}"
        pods = self._cluster.find("pods", selector)
        running_pods = [pod for pod in pods if pod["status"]["phase"] == "Running"]
        if self._shutdown_start_time is None:
            self._shutdown_start_time = time.monotonic()
        elapsed_s = time.monotonic() - self._shutdown_start_time
        return any(elapsed_s < pod["spec"]["terminationGracePeriodSeconds"] for pod in running_pods)

    def _say_why_it_waits(self, job: Object, pods: list[Object]) -> None:
        if time.monotonic() - self._spoke > _SPEAK_EVERY_S:
            self._spoke, name = time.monotonic(), job["metadata"]["name"]
            for cause in obstacles(job, pods):
                log.warning("train: the Job %s waits: %s", name, cause)

    def _keep_logs(self, pods: list[Object]) -> None:
        """They go with the Job, and a crash of NCCL or torchrun is told nowhere else."""
        failed = [pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] == "Failed"]
        for name in failed[:2]:
            with suppress(TabiyaError):
                lines = self._cluster.log(name, tailLines=_LINES_KEPT)
                log.warning("\n  ".join([f"train: the Pod {name} ended with:", *lines]))

    def _count_failure(self, job: Object, pods: list[Object], pre_empted: bool) -> None:
        reported = Consumer(self._broker, job["metadata"]["name"], "runner").messages(wait_s=0)
        if mistakes := [failure for failure in reported if failure["users_fault"]]:
            raise error_of(mistakes[0])
        earlier, self._step = self._step, self._newest_step()
        self._failures = 0 if self._step > earlier else self._failures + (not pre_empted)
        causes = [*filter(None, map(trouble, pods)), *(each["error"] for each in reported[:1])]
        cause = "; ".join(dict.fromkeys(causes)) or "its Pod was deleted"
        if self._failures >= MAX_STARTS:
            raise TabiyaError(f"The trainer failed {MAX_STARTS} times with no checkpoint: {cause}")
        log.warning("train: starting again from the last checkpoint, after: %s", cause)

    def _new_job(self) -> Object:
        asked, request = self._submission, self._request
        nodes, gpus = asked.nodes, asked.gpus
        if request.settings.online:
            nodes, gpus = 1, min(gpus, 1)
        name = f"{slug(asked.run)}-train-{secrets.token_hex(3)}"
        template = self._cluster.installed("podtemplates", "tabiya-trainer")
        first = f"{name}-0.{template['template']['spec']['subdomain']}"
        args = ["torchrun", f"--nnodes={nodes}", f"--nproc-per-node={gpus or 1}"]
        args += ["--node-rank=$(JOB_COMPLETION_INDEX)", f"--rdzv-conf=timeout={_GATHERING_S}"]
        args += [f"--master-addr={first if nodes > 1 else 'localhost'}", f"--master-port={_PORT}"]
        if grace_s := template["template"]["spec"].get("terminationGracePeriodSeconds"):
            args.append(f"--shutdown-timeout={grace_s}")  # by default it kills its ranks after 30 s
        # Kubernetes and torchrun would each expand a "$" in the user's text.
        text = request.model_dump_json().replace("$", "\\u0024")
        args += ["-m", "tabiya.cli", "rank", "$(TABIYA_STORE)", text]
        args += [f"--gpus={gpus}", f"--report-to={name}"]
        shape = {"completionMode": "Indexed", "completions": nodes, "parallelism": nodes}
        job = new_job(template, name, asked.run, asked.image, args, backoffLimit=0, **shape)
        job["metadata"]["labels"][_TRAINING] = self._mark
        job["metadata"]["ownerReferences"] = [
            {"apiVersion": "batch/v1", "kind": "Job"} | self._owner
        ]
        if gpus:
            resource = template["metadata"]["annotations"]["tabiya/gpu-resource"]
            resources = container_of(job).setdefault("resources", {})
            resources.setdefault("limits", {})[resource] = str(gpus)
        return job
