"""The faults, and the seeded order in which they come."""

import random
import shutil
import time
from contextlib import suppress

from tabiya.core.processes import Child
from tabiya.runner.stack import Stack, fetch

SERVICES = ("labeller", "actor", "trainer", "inference", "evaluator", "arena")
KINDS = (*SERVICES, "runner", "redis", "redis-emptied", "minio")
_REDIS_DOWN_S = 2


def schedule(seed: int, count: int) -> list[str]:
    """Every kind comes once before any comes again."""
    rng, faults = random.Random(seed), list[str]()
    while len(faults) < count:
        faults += rng.sample(KINDS, len(KINDS))
    return faults[:count]


def metric(stack: Stack, child: Child, name: str) -> float:
    """The sum of the series whose lines begin with `name`. 0 if the service does not answer."""
    with suppress(OSError):
        lines = fetch(stack.metrics_ports[child], "/metrics").splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))
    return 0


def at_work(stack: Stack, kind: str) -> list[Child]:
    """Killing an idle worker would prove nothing."""
    children = [c for c in stack.group.children if c.name == kind.removesuffix("-emptied")]
    if kind in ("labeller", "trainer", "evaluator", "arena"):
        return [child for child in children if metric(stack, child, "tabiya_jobs_running")]
    return children


def strike(stack: Stack, kind: str, victim: Child, minio_down_s: float) -> None:
    """Returns at the fault's end, when the victim has been started again."""
    stack.group.stop(victim)
    if kind == "redis-emptied":
        shutil.rmtree(stack.folder / "redis")
        (stack.folder / "redis").mkdir()
    time.sleep({"minio": minio_down_s, "redis": _REDIS_DOWN_S}.get(victim.name, 0))
    victim.stopped = False
    stack.group.launch(victim)
