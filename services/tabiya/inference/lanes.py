"""The threads that run batches."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
from prometheus_client import Counter, Histogram

from tabiya.core.errors import TabiyaError, UserError
from tabiya.core.policy import Observation, Policy
from tabiya.core.processes import usable_cores
from tabiya.inference.requests import Outcome, QueueKey

BATCH_SIZE = Histogram(
    "tabiya_inference_batch_size", "Observations in a batch", buckets=[2**n for n in range(13)]
)
BUSY = Counter("tabiya_inference_busy_seconds", "Time in passes, by their share of the lanes")


class Pass(NamedTuple):
    outcomes: list[Outcome]  # one for each request
    seconds: float  # without the model's loading
    policy: Policy | None = None  # None if the model could not be loaded


class Lanes:
    """A CPU's threads make two lanes. A pass takes one of them, or both.

    Under load, a pass on every core would stall each time that gRPC needed one of them, and would
    leave all but one idle while Python prepared its inputs.
    """

    def __init__(self, get_policy: Callable[[str, str], Policy], threads: int) -> None:
        """`get_policy` takes a model's name and its required `weights_sha256`, which may be ""."""
        self.count = 1 if torch.cuda.is_available() else min(2, threads)
        self._get_policy, self._loading = get_policy, threading.Lock()
        self._pools = {
            lanes: ThreadPoolExecutor(
                self.count // lanes, "network", _use_threads, (threads * lanes // self.count,)
            )
            for lanes in {1, self.count}
        }

    def start(
        self,
        lanes: int,
        key: QueueKey,
        requests: list[list[Observation]],
        policy: Policy | None = None,
    ) -> asyncio.Future[Pass]:
        """Run one pass with `policy`, or by default with the model that `key` names now."""
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self._pools[lanes], self._run, key, requests, policy)

    def _run(self, key: QueueKey, requests: list[list[Observation]], policy: Policy | None) -> Pass:
        try:
            if policy is None:
                with self._loading:
                    policy = self._get_policy(key.model, key.weights_sha256)
        except Exception as error:
            return Pass([_detach_error(error)] * len(requests), 0)
        started = time.perf_counter()
        outcomes = _outcomes(policy, requests, key.distributions)
        return Pass(outcomes, time.perf_counter() - started, policy)


def leave_threads_to_lanes() -> int:
    """Gives how many there are. Call it before this thread loads a model.

    Else it would start OpenMP threads of its own. With more of those than cores, they sleep
    between operations, and waking them makes a small pass three times as slow.
    """
    threads = min(torch.get_num_threads(), usable_cores())
    _use_threads(1)
    return threads


def _use_threads(count: int) -> None:
    """For the calling thread."""
    torch.get_num_threads()  # else its first operation would copy the count last set by another
    torch.set_num_threads(count)


def _outcomes(
    policy: Policy, requests: list[list[Observation]], distributions: bool
) -> list[Outcome]:
    observations = [each for request in requests for each in request]
    try:
        decisions = iter(policy.act(observations, distributions))
        BATCH_SIZE.observe(len(observations))
        return [[next(decisions) for _ in request] for request in requests]
    except Exception as error:
        if isinstance(error, UserError) and len(requests) > 1:  # fail only the request at fault
            halves = requests[: len(requests) // 2], requests[len(requests) // 2 :]
            return [each for half in halves for each in _outcomes(policy, half, distributions)]
        return [_detach_error(error)] * len(requests)


def _detach_error(error: Exception) -> Exception:
    """Drop the traceback of an expected error: its frames would keep the batch in memory."""
    if isinstance(error, TabiyaError):
        error.__traceback__ = None
        error.__context__ = None
    return error
