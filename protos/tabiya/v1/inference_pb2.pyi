from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ActStreamRequest(_message.Message):
    __slots__ = ("id", "request", "timeout_s")
    ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_S_FIELD_NUMBER: _ClassVar[int]
    id: int
    request: ActRequest
    timeout_s: float
    def __init__(self, id: _Optional[int] = ..., request: _Optional[_Union[ActRequest, _Mapping]] = ..., timeout_s: _Optional[float] = ...) -> None: ...

class ActStreamResponse(_message.Message):
    __slots__ = ("id", "response", "refusal")
    ID_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    id: int
    response: ActResponse
    refusal: Refusal
    def __init__(self, id: _Optional[int] = ..., response: _Optional[_Union[ActResponse, _Mapping]] = ..., refusal: _Optional[_Union[Refusal, _Mapping]] = ...) -> None: ...

class Refusal(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: str
    message: str
    def __init__(self, code: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class ActRequest(_message.Message):
    __slots__ = ("model", "observations", "distributions", "weights_sha256")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    DISTRIBUTIONS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_SHA256_FIELD_NUMBER: _ClassVar[int]
    model: str
    observations: _containers.RepeatedCompositeFieldContainer[Observation]
    distributions: bool
    weights_sha256: str
    def __init__(self, model: _Optional[str] = ..., observations: _Optional[_Iterable[_Union[Observation, _Mapping]]] = ..., distributions: _Optional[bool] = ..., weights_sha256: _Optional[str] = ...) -> None: ...

class Observation(_message.Message):
    __slots__ = ("text", "array", "history", "in_game", "turn", "array_type")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    ARRAY_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    IN_GAME_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    ARRAY_TYPE_FIELD_NUMBER: _ClassVar[int]
    text: str
    array: bytes
    history: _containers.RepeatedScalarFieldContainer[str]
    in_game: bool
    turn: Turn
    array_type: ArrayType
    def __init__(self, text: _Optional[str] = ..., array: _Optional[bytes] = ..., history: _Optional[_Iterable[str]] = ..., in_game: _Optional[bool] = ..., turn: _Optional[_Union[Turn, _Mapping]] = ..., array_type: _Optional[_Union[ArrayType, _Mapping]] = ...) -> None: ...

class ArrayType(_message.Message):
    __slots__ = ("dtype", "shape")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...

class Turn(_message.Message):
    __slots__ = ("session", "step", "past", "seed", "sampling")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    PAST_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    session: str
    step: int
    past: _containers.RepeatedCompositeFieldContainer[PastStep]
    seed: int
    sampling: Sampling
    def __init__(self, session: _Optional[str] = ..., step: _Optional[int] = ..., past: _Optional[_Iterable[_Union[PastStep, _Mapping]]] = ..., seed: _Optional[int] = ..., sampling: _Optional[_Union[Sampling, _Mapping]] = ...) -> None: ...

class PastStep(_message.Message):
    __slots__ = ("array", "return_bucket", "action", "reward", "array_type")
    ARRAY_FIELD_NUMBER: _ClassVar[int]
    RETURN_BUCKET_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    ARRAY_TYPE_FIELD_NUMBER: _ClassVar[int]
    array: bytes
    return_bucket: int
    action: int
    reward: float
    array_type: ArrayType
    def __init__(self, array: _Optional[bytes] = ..., return_bucket: _Optional[int] = ..., action: _Optional[int] = ..., reward: _Optional[float] = ..., array_type: _Optional[_Union[ArrayType, _Mapping]] = ...) -> None: ...

class Sampling(_message.Message):
    __slots__ = ("sampler", "kappa", "temperature")
    SAMPLER_FIELD_NUMBER: _ClassVar[int]
    KAPPA_FIELD_NUMBER: _ClassVar[int]
    TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    sampler: str
    kappa: float
    temperature: float
    def __init__(self, sampler: _Optional[str] = ..., kappa: _Optional[float] = ..., temperature: _Optional[float] = ...) -> None: ...

class ActResponse(_message.Message):
    __slots__ = ("decisions", "model_version", "bucket_edges")
    DECISIONS_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    BUCKET_EDGES_FIELD_NUMBER: _ClassVar[int]
    decisions: _containers.RepeatedCompositeFieldContainer[Decision]
    model_version: str
    bucket_edges: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, decisions: _Optional[_Iterable[_Union[Decision, _Mapping]]] = ..., model_version: _Optional[str] = ..., bucket_edges: _Optional[_Iterable[float]] = ...) -> None: ...

class Decision(_message.Message):
    __slots__ = ("action", "legal_actions", "values", "probabilities", "state_log_likelihoods", "return_bucket", "history_steps", "session_lost", "attention")
    ACTION_FIELD_NUMBER: _ClassVar[int]
    LEGAL_ACTIONS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    STATE_LOG_LIKELIHOODS_FIELD_NUMBER: _ClassVar[int]
    RETURN_BUCKET_FIELD_NUMBER: _ClassVar[int]
    HISTORY_STEPS_FIELD_NUMBER: _ClassVar[int]
    SESSION_LOST_FIELD_NUMBER: _ClassVar[int]
    ATTENTION_FIELD_NUMBER: _ClassVar[int]
    action: str
    legal_actions: _containers.RepeatedScalarFieldContainer[str]
    values: _containers.RepeatedScalarFieldContainer[float]
    probabilities: _containers.RepeatedScalarFieldContainer[float]
    state_log_likelihoods: _containers.RepeatedScalarFieldContainer[float]
    return_bucket: int
    history_steps: int
    session_lost: bool
    attention: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, action: _Optional[str] = ..., legal_actions: _Optional[_Iterable[str]] = ..., values: _Optional[_Iterable[float]] = ..., probabilities: _Optional[_Iterable[float]] = ..., state_log_likelihoods: _Optional[_Iterable[float]] = ..., return_bucket: _Optional[int] = ..., history_steps: _Optional[int] = ..., session_lost: _Optional[bool] = ..., attention: _Optional[_Iterable[float]] = ...) -> None: ...
