"""Keeps both runs going on one stack, strikes, and times each recovery."""

import json
import logging
import os
import random
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scripts.chaos.faults import at_work, metric, strike
from scripts.chaos.runs import BrokenPromiseError, ChessRun, OnlineRun, expect

from tabiya.core.objects import MANIFEST
from tabiya.core.processes import TABIYA, Child
from tabiya.core.runs import checkpoint_prefix
from tabiya.core.s3 import S3Store
from tabiya.core.streams import QUEUED_ROLES, REDIS_DOWN, Broker, queue_name
from tabiya.runner import deletion
from tabiya.runner.stack import Stack

log = logging.getLogger(__name__)

_STUCK_S = 120
_OWN_WORK = {"actor": "tabiya_actor_frames_total", "inference": "tabiya_inference_batch_size_count"}


class Trial:
    def __init__(self, stack: Stack, runs: Sequence[ChessRun | OnlineRun], seed: int) -> None:
        self.stack, self.runs, self.rng = stack, runs, random.Random(seed)
        self.store = S3Store(stack.environment["TABIYA_STORE"], stack.environment)
        self.broker = Broker(stack.environment["TABIYA_REDIS_URL"], self.store)
        self.recipes = {run.name: run.write_recipe(stack.folder) for run in runs}
        self.runners: dict[str, Child] = {}
        self.outcomes: dict[str, list[Any]] = {run.name: [] for run in runs}
        self.recoveries: list[tuple[str, float]] = []
        self.frames = self.frames_lost = 0

    def run(self, faults: Sequence[str], minio_down_s: float) -> None:
        """A fault waits its turn until its service is at work. A run that ends begins again."""
        left, seen = list(faults), set[str]()
        changed = struck = time.monotonic()
        for run in self.runs:
            self._start(run.name)
        while self.runners:
            self._expect_no_other_death()
            for run in self.runs:
                if run.name in self.runners and self.runners[run.name].process.poll() is not None:
                    self._finish(run, again=bool(left))
            if (stored := self._stored()) - seen:
                changed, seen = time.monotonic(), stored
            expect("stuck", time.monotonic() - changed > _STUCK_S, False)
            if chosen := self._choose(left):
                left.remove(chosen[0])
                self._strike(*chosen, minio_down_s)
                changed = struck = time.monotonic()
            elif left and time.monotonic() - struck > 5 * _STUCK_S:
                raise BrokenPromiseError(f"These were never seen at work: {sorted(set(left))}.")
            time.sleep(self.rng.uniform(0.05, 0.5))

    def _start(self, name: str) -> None:
        script = f'cd "$0" && exec "$@" > {name}.json'  # its report goes there too
        command = ["sh", "-c", script, str(self.stack.folder), *TABIYA, "run", "--json"]
        command.append(str(self.recipes[name]))
        self.runners[name] = self.stack.group.start("runner", command, self.stack.environment)

    def _finish(self, run: ChessRun | OnlineRun, again: bool) -> None:
        runner = self.runners.pop(run.name)
        runner.stopped = True
        if runner.process.returncode:
            raise BrokenPromiseError(f"The {run.name} run failed. {runner.failure()}")
        result = json.loads((self.stack.folder / f"{run.name}.json").read_text())
        self.outcomes[run.name].append(run.check(self.store, result))
        training = result["metrics"].get("training", {})
        self.frames += training.get("frames", 0)
        self.frames_lost += training.get("frames_lost", 0)
        log.info("The %s run has ended, and all of it is there once", run.name)
        if again:
            deletion.delete(self.store, run.name)
            self.store.delete(f"datasets/{run.name}-data")
            self._start(run.name)

    def _expect_no_other_death(self) -> None:
        for child in self.stack.group.children:
            if child.name != "runner" and child.process.poll() is not None:
                raise BrokenPromiseError(f"Unasked: {child.failure()}")

    def _choose(self, left: Sequence[str]) -> tuple[str, Child] | None:
        stored = self._stored()
        playing = self._is_training("online", stored)
        under_way = [runner for name, runner in self.runners.items() if self._of(name, stored)]
        for kind in dict.fromkeys(left[:10]):
            victims = under_way if kind == "runner" else at_work(self.stack, kind)
            victims = [victim for victim in victims if victim.process.poll() is None]
            if victims and under_way and (playing or kind not in _OWN_WORK):
                return kind, self.rng.choice(victims)
        return None

    def _strike(self, kind: str, victim: Child, minio_down_s: float) -> None:
        """Work has resumed when the jobs that were under way are done, each run has stored more,
        and no job waits for an idle worker.
        """
        leases = self.broker.key("lease:")
        jobs = [key.decode().removeprefix(leases) for key in self.broker.redis.keys(f"{leases}*")]
        strike(self.stack, kind, victim, minio_down_s)
        ended, before = time.monotonic(), self._stored()

        def awaited() -> list[str]:
            stored = self._stored()
            going = [name for name, each in self.runners.items() if each.process.poll() is None]
            waits = [f"the {n} run" for n in going if not self._of(n, stored - before)]
            waits += [job for job in jobs if not _is_done(job, stored, before, going)]
            if kind in _OWN_WORK and self._is_training("online", stored):
                waits += [] if metric(self.stack, victim, _OWN_WORK[kind]) else [f"the {kind}"]
            return waits + self._neglected_queues()

        while waits := awaited():
            self._expect_no_other_death()
            if time.monotonic() - ended > _STUCK_S:
                raise BrokenPromiseError(f"After the fault of the {kind}, {waits} never resumed.")
            time.sleep(0.25)
        self.recoveries.append((kind, seconds := time.monotonic() - ended))
        log.info("Fault %d, %s: work resumed after %.1f s", len(self.recoveries), kind, seconds)

    def _neglected_queues(self) -> list[str]:
        try:
            full = [r for r in QUEUED_ROLES if self.broker.redis.llen(queue_name(self.broker, r))]
        except REDIS_DOWN:
            return ["Redis"]
        return [f"the {role}'s queue" for role in full if not at_work(self.stack, role)]

    def _stored(self) -> set[str]:
        """The prefixes of all objects, from MinIO's folder, which answers while MinIO is down."""
        root = self.stack.folder / "store" / self.store.bucket
        found = (path for path, _, files in os.walk(root) if files and path.endswith(MANIFEST))
        return {str(Path(path).parent.relative_to(root)) for path in found}

    def _of(self, run: str, stored: set[str]) -> set[str]:
        own = (f"runs/{run}", f"datasets/{run}-data", *(["arenas/"] if run == "chess" else []))
        return {prefix for prefix in stored if prefix.startswith(own)}

    def _is_training(self, run: str, stored: set[str]) -> bool:
        [steps] = [each.steps for each in self.runs if each.name == run]
        return checkpoint_prefix(run, 0) in stored and checkpoint_prefix(run, steps) not in stored


def _is_done(job: str, stored: set[str], before: set[str], going: Sequence[str]) -> bool:
    """A stage's end clears its jobs' results. A training job has only to store a checkpoint."""
    folder = job.rpartition("/")[0]
    if folder.endswith("/checkpoints"):
        return job in stored or any(prefix.startswith(folder) for prefix in stored - before)
    if folder.startswith("arenas/"):
        return job in stored or "chess" not in going
    return job in stored or folder.removesuffix("/jobs") in stored
