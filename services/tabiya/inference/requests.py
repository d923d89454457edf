"""A request in the server: its estimated cost and memory, and its progress through passes.

Cost is measured in observations without a history: one position or one frame costs 1.
"""

import asyncio
import time
from typing import NamedTuple

from tabiya.core.policy import Decision, Observation, Policy
from tabiya.core.remote import append_decisions, decode_observations
from tabiya.v1 import inference_pb2 as messages

MAX_SMALL_COST = 32  # a small request is never split, and does not queue behind large ones
_PLIES_PER_COST = 32
_BYTES_PER_COST = 32 << 10
_MAX_OBSERVATION_COST = 512  # no policy reads a longer history

# Estimates of resident memory, in bytes.
_MESSAGE_COPIES = 3  # in gRPC's buffers, serialized and parsed
_PLY_BYTES = 48
_PAST_STEP_BYTES = 128
_DECISION_BYTES = 2 << 10
_DISTRIBUTION_BYTES = 32 << 10

Outcome = list[Decision] | Exception  # of one pass, for one request


class QueueKey(NamedTuple):
    """Requests with equal keys can share a pass."""

    model: str
    weights_sha256: str
    distributions: bool
    is_stateless: bool  # otherwise it may change sessions, and no other pass may run beside it
    is_large: bool


class Request:
    """Puts itself into `outbox` once it is answered, which costs less than a task for each."""

    __slots__ = (
        "_costs",
        "_next_index",
        "_observations",
        "arrival_time",
        "error",
        "is_active",
        "key",
        "memory_bytes",
        "outbox",
        "policy",
        "remaining_cost",
        "reply",
        "timeout_s",
    )

    def __init__(
        self, message: messages.ActRequest, timeout_s: float, outbox: asyncio.Queue, id: int = 0
    ) -> None:
        """A `timeout_s` of 0 means no deadline."""
        self.timeout_s = timeout_s
        self.outbox = outbox
        self.arrival_time = time.monotonic()
        self.reply = messages.ActStreamResponse(id=id)
        self.error: Exception | None = None
        self.is_active = True  # until it is answered or withdrawn
        self.policy: Policy | None = None  # of its first pass, which must also run the others
        self._observations = message.observations[:]
        self._next_index = 0
        self._costs, self.memory_bytes = _estimate_costs(message, self._observations)
        self.remaining_cost = sum(self._costs)
        is_stateless = bool(self._observations) and not self._observations[0].HasField("turn")
        self.key = QueueKey(
            message.model,
            message.weights_sha256,
            message.distributions,
            is_stateless,
            self.remaining_cost > MAX_SMALL_COST,
        )

    @property
    def remaining_count(self) -> int:
        """The number of observations that no pass has taken."""
        return len(self._costs) - self._next_index

    def take_observations(self, max_cost: float) -> tuple[list[Observation], int]:
        """Decode the next observations, until their cost reaches `max_cost`. Also return it."""
        start = self._next_index
        if self.remaining_cost <= max(max_cost, MAX_SMALL_COST):
            cost = self.remaining_cost
            self._next_index = len(self._costs)
        else:
            cost = 0
            while cost < max_cost:
                cost += self._costs[self._next_index]
                self._next_index += 1
        self.remaining_cost -= cost
        return decode_observations(self._observations[start : self._next_index]), cost

    def add_outcome(self, outcome: Outcome) -> bool:
        """Append a pass's decisions to the reply, or answer with its error. Return `is_active`."""
        if not self.is_active:
            return False
        if isinstance(outcome, Exception):
            self.answer(outcome)
            return False
        response = self.reply.response
        response.SetInParent()
        append_decisions(response, outcome, self.key.distributions)
        return True

    def answer(self, error: Exception | None = None) -> None:
        """Hand the reply, or `error`, to the caller."""
        self.error = error
        if error:
            self.reply = messages.ActStreamResponse(id=self.reply.id)  # frees a partial response
        self.deactivate()
        self.outbox.put_nowait(self)

    def deactivate(self) -> None:
        """Release the message and the model, which no further pass will need."""
        self.is_active = False
        self.policy = None
        self._observations = []


def _estimate_costs(
    message: messages.ActRequest, observations: list[messages.Observation]
) -> tuple[list[int], int]:
    """Return the cost of each observation, and the memory of `message` and its reply in bytes."""
    message_bytes = message.ByteSize()
    reply_bytes = _DISTRIBUTION_BYTES if message.distributions else _DECISION_BYTES
    memory_bytes = _MESSAGE_COPIES * message_bytes + reply_bytes * max(1, len(observations))
    base_cost = 1 + message_bytes // max(1, len(observations)) // _BYTES_PER_COST
    costs = []
    for observation in observations:
        ply_count = len(observation.history)
        past_step_count = len(observation.turn.past) if observation.HasField("turn") else 0
        memory_bytes += _PLY_BYTES * ply_count + _PAST_STEP_BYTES * past_step_count
        # Every step of a session repeats one past step. Further ones rebuild the session.
        cost = base_cost + ply_count // _PLIES_PER_COST + max(0, past_step_count - 1)
        costs.append(min(cost, _MAX_OBSERVATION_COST))
    return costs, memory_bytes
