"""The queue of requests that can share a pass, and the measured speed of its passes."""

import time
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from statistics import median_high
from typing import NamedTuple

from tabiya.core.policy import Observation
from tabiya.inference.requests import MAX_SMALL_COST, Request

MAX_BATCH_COST = 512
MIN_PARALLEL_COST = 8  # a smaller pass is mostly overhead, and is not worth a lane of its own
_TARGET_PASS_S = 0.25
_MIN_TIMED_PASSES = 3  # the first passes include compilation
_MAX_TIMED_PASSES = 15


class DeadlineError(Exception):
    """A request's deadline passed before its last pass began."""


@dataclass(slots=True)
class Speed:
    """Seconds per unit of cost, as if a pass had all lanes. It is 0 while unknown."""

    latest_s: float = 0
    median_s: float = 0  # the median, since one quick pass would admit too much
    admission_s: float = 0  # the lowest median by which a queued request was admitted
    samples_s: deque[float] = field(default_factory=lambda: deque(maxlen=_MAX_TIMED_PASSES))

    def record_pass(self, cost: int, seconds: float) -> bool:
        """Update the estimates. Return whether admission underestimated the time by over half."""
        if cost >= MIN_PARALLEL_COST or not self.samples_s:
            self.latest_s = seconds / cost
        if cost < MIN_PARALLEL_COST:
            return False
        self.samples_s.append(self.latest_s)
        if len(self.samples_s) >= _MIN_TIMED_PASSES:
            self.median_s = median_high(self.samples_s)
        is_underestimated = self.median_s > 2 * self.admission_s
        if is_underestimated or self.median_s < self.admission_s:
            self.admission_s = self.median_s
        return is_underestimated

    def get_pass_cost(self) -> float:
        """Return the cost that one pass computes in about `_TARGET_PASS_S`."""
        if not self.latest_s:
            return MAX_SMALL_COST
        return min(MAX_BATCH_COST, max(MIN_PARALLEL_COST, _TARGET_PASS_S / self.latest_s))


class Batch(NamedTuple):
    """The input of one pass."""

    requests: list[Request]
    observations: list[list[Observation]]  # for each request, all of them or the next part
    cost: int


@dataclass(slots=True)
class RequestQueue:
    """The requests with one key, in the order of their turns. It lasts while any is unanswered."""

    speed: Speed
    requests: OrderedDict[Request, None] = field(default_factory=OrderedDict)
    waiting_cost: int = 0
    waiting_count: int = 0  # observations
    running_cost: int = 0
    overlaps: bool = False  # several callers have sent requests that are each worth a lane

    @property
    def work_s(self) -> float:
        """The estimated time to compute all of its requests."""
        return (self.waiting_cost + self.running_cost) * self.speed.median_s

    def add_request(self, request: Request) -> None:
        """Give `request` the last turn."""
        self.requests[request] = None
        self.waiting_cost += request.remaining_cost
        self.waiting_count += request.remaining_count

    def remove_request(self, request: Request) -> None:
        """Remove `request`, which must be waiting."""
        del self.requests[request]
        self.waiting_cost -= request.remaining_cost
        self.waiting_count -= request.remaining_count

    def take_batch(self, target_cost: float) -> Batch:
        """Remove the next batch, and answer the requests before it whose deadlines have passed.

        A request that costs more than one pass contributes only its next part, and ends the batch.
        """
        pass_cost = self.speed.get_pass_cost()
        target_cost = min(target_cost, max(MAX_SMALL_COST, pass_cost))
        requests: list[Request] = []
        observations = []
        batch_cost = 0
        now = time.monotonic()
        while self.requests and batch_cost < target_cost:
            request = next(iter(self.requests))
            if requests and request.policy is not requests[0].policy:
                break
            self.remove_request(request)
            if request.timeout_s and now > request.arrival_time + request.timeout_s:
                request.answer(DeadlineError("The deadline passed while the call waited."))
                continue
            part, cost = request.take_observations(pass_cost)
            requests.append(request)
            observations.append(part)
            batch_cost += cost
            if request.remaining_cost:
                break
        batch = Batch(requests, observations, max(1, batch_cost))
        if requests:
            self.running_cost += batch.cost
            # The later parts of a split request are still ahead of any new request.
            self.waiting_cost += requests[-1].remaining_cost
            self.waiting_count += requests[-1].remaining_count
        return batch

    def end_batch(self, batch: Batch) -> None:
        """Stop counting `batch`, and the later parts of its split request, as work."""
        self.running_cost -= batch.cost
        self.waiting_cost -= batch.requests[-1].remaining_cost
        self.waiting_count -= batch.requests[-1].remaining_count
