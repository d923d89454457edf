"""A model in this process, which answers as it would on a server."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tabiya.client import Client, Decision, Session
from tabiya.client.arrays import InvalidStateError
from tabiya.client.messages import State
from tabiya.core.errors import UserError
from tabiya.core.policy import Policy
from tabiya.core.remote import decode_observations, response_of
from tabiya.v1.inference_pb2 import ActRequest, ActResponse


class _Direct(Client):
    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def call(self, request: ActRequest) -> ActResponse:
        observations = decode_observations(request.observations)
        decisions = self._policy.act(observations, request.distributions)
        return response_of(decisions, request.distributions)


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Raise the client's `InvalidStateError` as the API's `UserError`."""
    try:
        yield
    except InvalidStateError as error:
        raise UserError(str(error)) from None


class Model:
    """Its methods are `Client`'s, without the model's name."""

    def __init__(self, policy: Policy) -> None:
        self._client = _Direct(policy)

    def act(
        self, state: State, history: Sequence[str] | None = None, *, distributions: bool = False
    ) -> Decision:
        with _translate_errors():
            return self._client.act("", state, history, distributions=distributions)

    def act_many(self, states: Sequence[State], *, distributions: bool = False) -> list[Decision]:
        with _translate_errors():
            return self._client.act_many("", states, distributions=distributions)

    def play(
        self,
        sessions: Sequence[Session],
        states: Sequence[State],
        rewards: Sequence[float],
        *,
        distributions: bool = False,
    ) -> list[Decision]:
        with _translate_errors():
            return self._client.play("", sessions, states, rewards, distributions=distributions)
