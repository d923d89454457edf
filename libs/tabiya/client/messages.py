"""Between Python's values and the server's messages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tabiya.client.arrays import TypedBytes, serialize_array
from tabiya.v1 import inference_pb2

MAX_OBSERVATIONS = 4096  # in one request
# gRPC's limit on a message is 4 MiB. The remainder is for the request's other fields.
_MAX_OBSERVATION_BYTES = (4 << 20) - 8192
_FIELD_HEADER_BYTES = 5  # an observation's tag and length
_MAX_DIMENSIONS = 64
State = Any  # a FEN, or an environment's observation: an array, a tensor, nested lists or bytes


@dataclass(frozen=True)
class Decision:
    action: str
    values: dict[str, float]
    model_version: str
    # In a session; the proto file explains these.
    return_bucket: int = 0
    history_steps: int = 0
    session_lost: bool = False
    # On request, and if the model has them. For each action, one number for each of K buckets.
    distributions: dict[str, list[float]] | None = None
    bucket_edges: list[float] | None = None  # the K - 1 boundaries between them
    state_log_likelihoods: dict[str, list[float]] | None = None  # a plain state model's is under ""
    attention: list[float] | None = None


def split_observations(
    observations: Sequence[inference_pb2.Observation], max_count: int = MAX_OBSERVATIONS
) -> Iterator[Sequence[inference_pb2.Observation]]:
    """Yield consecutive slices that each fit in one request, by count and by serialized size."""
    start = 0
    if len(observations) > 1:
        total_bytes = 0
        for index, observation in enumerate(observations):
            byte_count = observation.ByteSize() + _FIELD_HEADER_BYTES
            is_full = total_bytes + byte_count > _MAX_OBSERVATION_BYTES
            if index > start and (is_full or index - start == max_count):
                yield observations[start:index]
                start = index
                total_bytes = 0
            total_bytes += byte_count
    if observations:
        yield observations[start:]


def requests_of(
    model: str, observations: Sequence[inference_pb2.Observation], distributions: bool
) -> Iterator[inference_pb2.ActRequest]:
    for part in split_observations(observations):
        yield inference_pb2.ActRequest(model=model, observations=part, distributions=distributions)


def decisions_of(replies: Sequence[inference_pb2.ActResponse]) -> list[Decision]:
    return [_decision_of(each, reply) for reply in replies for each in reply.decisions]


def _decision_of(message: inference_pb2.Decision, reply: inference_pb2.ActResponse) -> Decision:
    values = values_by_action(message)
    extra = session_fields(message) if message.history_steps else {}
    if message.probabilities:
        extra["distributions"] = _rows(list(values), message.probabilities[:])
        extra["bucket_edges"] = reply.bucket_edges[:]
    if numbers := message.state_log_likelihoods:
        extra["state_log_likelihoods"] = _rows(list(values) or [""], numbers[:])
    if message.attention:
        extra["attention"] = message.attention[:]
    return Decision(message.action, values, reply.model_version, **extra)


def _rows(actions: list[str], numbers: list[float]) -> dict[str, list[float]]:
    size = len(numbers) // len(actions)
    return {action: numbers[n * size : (n + 1) * size] for n, action in enumerate(actions)}


def observation_of(
    state: State,
    history: Sequence[str] = (),
    in_game: bool = False,
    turn: inference_pb2.Turn | None = None,
) -> inference_pb2.Observation:
    if isinstance(state, str):
        return inference_pb2.Observation(text=state, history=history, in_game=in_game)
    message = inference_pb2.Observation(turn=turn)
    write_array(message, serialize_array(state))
    return message


def write_array(message: inference_pb2.Observation | inference_pb2.PastStep, data: bytes) -> None:
    """Set the `array` of `message`, and its `array_type` if `data` is typed."""
    message.array = data
    if isinstance(data, TypedBytes):
        message.array_type.dtype = data.dtype
        message.array_type.shape.extend(data.shape)


def read_array(message: inference_pb2.Observation | inference_pb2.PastStep) -> bytes:
    """Return the `array` of `message`, as `TypedBytes` if it has an `array_type`."""
    if not message.HasField("array_type"):
        return message.array
    array_type = message.array_type
    shape = array_type.shape[:_MAX_DIMENSIONS]
    return TypedBytes.from_buffer(message.array, array_type.dtype, shape)


def session_fields(decision: Any) -> dict[str, Any]:
    return {
        "return_bucket": decision.return_bucket,
        "history_steps": decision.history_steps,
        "session_lost": decision.session_lost,
    }


def values_by_action(decision: inference_pb2.Decision) -> dict[str, float]:
    return dict(zip(decision.legal_actions[:], decision.values[:], strict=True))
