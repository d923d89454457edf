"""Admission and dynamic batching: the requests that arrive during one pass share the next."""

import asyncio
from functools import partial
from operator import attrgetter

from prometheus_client import Gauge

from tabiya.core.policy import Policy
from tabiya.inference.lanes import BUSY, Lanes, Pass
from tabiya.inference.queues import MAX_BATCH_COST, MIN_PARALLEL_COST, Batch, RequestQueue, Speed
from tabiya.inference.requests import Outcome, QueueKey, Request
from tabiya.learn.policy import pass_sizes

MAX_WAITING = 32_768  # observations
MAX_WAIT_S = 10
USUAL_DEADLINE_S = 60  # each second of a deadline beyond this adds one to the wait allowed
MAX_MEMORY_BYTES = 512 << 20  # of the requests that are admitted, until their replies are sent
_SMALL_REQUEST_RESERVE_BYTES = 128 << 20  # beyond that, and for small requests only
_MAX_SPEEDS = 256
WAITING = Gauge("tabiya_inference_waiting", "Observations that wait for a batch")


class QueueFullError(Exception):
    """The server has no capacity for a request now."""


class StoppingError(Exception):
    """The server stopped before a request was finished."""


class Batcher:
    """No timer: a lone request runs at once, and batches grow with the load.

    Queues take turns pass by pass, and so do the split requests within a queue.
    """

    def __init__(self, lanes: Lanes) -> None:
        self._lanes = lanes
        self._queues: dict[QueueKey, RequestQueue] = {}  # in the order of their turns
        self._speeds: dict[tuple[object, ...], Speed] = {}  # least recently used first
        self._admitted: set[Request] = set()
        self._memory_bytes = 0
        self._free_lane_count = lanes.count
        self._is_dispatch_scheduled = False
        WAITING.set_function(self._count_waiting)

    @property
    def is_computing(self) -> bool:
        """Whether a pass is running."""
        return self._free_lane_count < self._lanes.count

    def submit(self, request: Request) -> None:
        """Queue or refuse `request`. The caller must `release` it in either case."""
        if error := self._check_capacity(request) or self._check_wait(request):
            request.answer(error)
            return
        self._admitted.add(request)
        self._memory_bytes += request.memory_bytes
        if not (queue := self._queues.get(request.key)):
            queue = self._queues[request.key] = RequestQueue(self._get_speed(request.key))
        queue.add_request(request)
        queue.overlaps |= bool(queue.running_cost) and request.remaining_cost >= MIN_PARALLEL_COST
        if self._free_lane_count and not self._is_dispatch_scheduled:
            self._is_dispatch_scheduled = True
            asyncio.get_running_loop().call_soon(self._dispatch)  # after those that came with it

    def release(self, request: Request) -> None:
        """Free the capacity of `request`, whose reply was sent or whose caller has left."""
        if request in self._admitted:
            self._admitted.remove(request)
            self._memory_bytes -= request.memory_bytes
        if request.is_active:
            request.deactivate()
            self._dequeue(request)

    def abort_requests(self) -> None:
        """Answer every unfinished request with `StoppingError`."""
        for request in self._admitted:
            if request.is_active:
                self._dequeue(request)
                request.answer(StoppingError("The server is stopping."))

    def _dequeue(self, request: Request) -> None:
        if (queue := self._queues.get(request.key)) and request in queue.requests:
            queue.remove_request(request)
            self._remove_if_idle(request.key)

    def _get_speed(self, key: QueueKey) -> Speed:
        """Return the speed for `key`, which outlasts its queue and is shared by a run's steps."""
        run = key.model[:256].partition("@")[0]
        speed_key = run, key.distributions, key.is_stateless, key.is_large
        speed = self._speeds.pop(speed_key, None) or Speed()
        self._speeds[speed_key] = speed
        if len(self._speeds) > _MAX_SPEEDS:
            del self._speeds[next(iter(self._speeds))]
        return speed

    def _count_waiting(self) -> int:
        # The copy makes this safe in the metrics thread.
        return sum([queue.waiting_count for queue in list(self._queues.values())])

    def _check_capacity(self, request: Request) -> QueueFullError | None:
        if not self._admitted:
            return None
        if self._count_waiting() + request.remaining_count > MAX_WAITING:
            return QueueFullError(f"Over {MAX_WAITING:,} observations are waiting. Try again.")
        max_bytes = MAX_MEMORY_BYTES + (0 if request.key.is_large else _SMALL_REQUEST_RESERVE_BYTES)
        if self._memory_bytes + request.memory_bytes > max_bytes:
            return QueueFullError(f"Requests would hold over {max_bytes >> 20} MiB. Try again.")
        return None

    def _check_wait(self, request: Request) -> QueueFullError | None:
        backlog = _Backlog()
        for key, queue in self._queues.items():
            backlog.add_work(key, queue.waiting_cost, queue.work_s)
        return backlog.check_wait(request)

    def _repeat_admission(self) -> None:
        """Refuse the requests that would not have been admitted at the speeds now known."""
        backlog = _Backlog()
        for request in sorted(self._admitted, key=attrgetter("arrival_time")):
            if not (request.is_active and request.remaining_cost):
                continue
            if error := backlog.check_wait(request):
                self._dequeue(request)
                request.answer(error)
            else:
                work_s = request.remaining_cost * self._queues[request.key].speed.median_s
                backlog.add_work(request.key, request.remaining_cost, work_s)

    def _dispatch(self) -> None:
        """Start passes. Concurrent callers share the lanes, and a lone one waits to have all."""
        self._is_dispatch_scheduled = False
        while self._free_lane_count:
            queue = next((queue for queue in self._queues.values() if queue.requests), None)
            if not queue:
                return
            key = next(iter(queue.requests)).key
            if key.is_stateless and len(queue.requests) >= MIN_PARALLEL_COST:
                # Two batches per lane, so that one is ready while the other's callers are away.
                total_cost = queue.waiting_cost + queue.running_cost
                cost = max(MIN_PARALLEL_COST, total_cost // (2 * self._lanes.count))
                cost = min(cost, queue.waiting_cost)
                # The network would take an odd remainder in passes of its own, so that waits.
                sizes = pass_sizes(cost, MAX_BATCH_COST, MIN_PARALLEL_COST // 2)
                self._start_pass(key, next(sizes), 1)
            elif key.is_stateless and queue.overlaps and queue.waiting_cost >= MIN_PARALLEL_COST:
                self._start_pass(key, queue.waiting_cost / self._free_lane_count, 1)
            elif self._free_lane_count == self._lanes.count:
                self._start_pass(key, MAX_BATCH_COST, self._lanes.count)
            else:
                return

    def _start_pass(self, key: QueueKey, target_cost: float, lane_count: int) -> None:
        queue = self._queues[key] = self._queues.pop(key)  # its next turn comes last
        batch = queue.take_batch(target_cost)
        if not batch.requests:
            self._remove_if_idle(key)
            return
        self._free_lane_count -= lane_count
        future = self._lanes.start(lane_count, key, batch.observations, batch.requests[0].policy)
        future.add_done_callback(partial(self._finish_pass, key, batch, lane_count))

    def _finish_pass(
        self, key: QueueKey, batch: Batch, lane_count: int, future: asyncio.Future[Pass]
    ) -> None:
        outcomes, seconds, policy = future.result()
        seconds *= lane_count / self._lanes.count
        BUSY.inc(seconds)
        self._free_lane_count += lane_count
        queue = self._queues[key]
        queue.end_batch(batch)
        # A failed pass says nothing about the model's speed.
        has_succeeded = any(isinstance(outcome, list) for outcome in outcomes)
        is_underestimated = has_succeeded and queue.speed.record_pass(batch.cost, seconds)
        results = list(zip(batch.requests, outcomes, strict=True))
        if batch.requests[-1].remaining_cost:
            self._continue_request(*results.pop(), policy)
        self._remove_if_idle(key)
        if is_underestimated:
            self._repeat_admission()
        self._dispatch()  # first, so that the network works while the replies are written
        for request, outcome in results:
            if request.add_outcome(outcome):
                request.answer()

    def _continue_request(self, request: Request, outcome: Outcome, policy: Policy | None) -> None:
        """Queue the next part of a split request, to be computed by the same `policy`."""
        if not request.add_outcome(outcome):
            return
        request.policy = policy
        # Its queue goes behind any that appeared during the pass.
        queue = self._queues[request.key] = self._queues.pop(request.key)
        queue.overlaps = bool(queue.requests or queue.running_cost)
        queue.add_request(request)

    def _remove_if_idle(self, key: QueueKey) -> None:
        if not (self._queues[key].requests or self._queues[key].running_cost):
            del self._queues[key]


class _Backlog:
    """The work ahead of a request."""

    __slots__ = ("large_s", "small_s", "waiting_cost")

    def __init__(self) -> None:
        self.waiting_cost = 0
        self.small_s = 0.0
        self.large_s = 0.0

    def add_work(self, key: QueueKey, waiting_cost: int, work_s: float) -> None:
        self.waiting_cost += waiting_cost
        if key.is_large:
            self.large_s += work_s
        else:
            self.small_s += work_s

    def check_wait(self, request: Request) -> QueueFullError | None:
        """Return an error if `request` would wait for longer than its deadline allows."""
        if self.waiting_cost < MAX_BATCH_COST:  # then one slow pass says little about the wait
            return None
        # Small requests alternate with large ones, so those at most double their wait.
        large_s = self.large_s if request.key.is_large else min(self.large_s, self.small_s)
        limit_s = MAX_WAIT_S + max(0, request.timeout_s - USUAL_DEADLINE_S)
        if self.small_s + large_s > limit_s:
            return QueueFullError(f"Over {limit_s:.0f} s of work is waiting. Try again.")
        return None
