"""The clients of the inference server. They need only gRPC.

with Client("127.0.0.1:50051") as client:
    decision = client.act("chess-demo", fen)
"""

import time
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import compress
from typing import Self

import grpc

from tabiya.client.arrays import serialize_array
from tabiya.client.connection import Connection, ServerError
from tabiya.client.messages import Decision, State, decisions_of, observation_of, requests_of
from tabiya.client.sessions import Asked, Session, pinned, play_step
from tabiya.client.streams import Streams
from tabiya.v1 import inference_pb2

__all__ = ["AsyncClient", "Client", "Decision", "ServerError", "Session"]


class Client(Connection):
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def act(
        self,
        model: str,
        state: State,
        history: Sequence[str] | None = None,
        *,
        distributions: bool = False,
    ) -> Decision:
        """In a game, pass the moves since `state` as `history`, even if there are none."""
        observation = observation_of(state, history or (), history is not None)
        return self._decide(model, [observation], distributions)[0]

    def act_many(
        self, model: str, states: Sequence[State], *, distributions: bool = False
    ) -> list[Decision]:
        return self._decide(model, list(map(observation_of, states)), distributions)

    def play(
        self,
        model: str,
        sessions: Sequence[Session],
        states: Sequence[State],
        rewards: Sequence[float],
        *,
        distributions: bool = False,
    ) -> list[Decision]:
        """The next action in each episode, given its new state and its last action's reward.

        An episode keeps to the checkpoint that began it.
        """

        def act(turns: list[Asked]) -> list[Decision]:
            observations = [observation_of(state, turn=turn) for _, state, turn in turns]
            names = [pinned(model, session.model_version) for session, _, _ in turns]
            decided = {}
            for name in set(names):
                own = list(compress(observations, map(name.__eq__, names)))
                decided[name] = iter(self._decide(name, own, distributions))
            return [next(decided[name]) for name in names]

        return play_step(act, sessions, list(map(serialize_array, states)), rewards)

    def call(self, request: inference_pb2.ActRequest) -> inference_pb2.ActResponse:
        """The call as the proto file has it."""
        try:
            return self._stub.Act(request, self.timeout_s, self._metadata)
        except grpc.RpcError as error:
            raise self._error(error) from None

    def _decide(
        self, model: str, observations: list[inference_pb2.Observation], distributions: bool
    ) -> list[Decision]:
        return decisions_of(list(map(self.call, requests_of(model, observations, distributions))))


class AsyncClient(Connection):
    """For asyncio: make it inside the running loop. Overlapping calls share the server's passes."""

    _channels = grpc.aio

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._channel.close()

    async def act(
        self,
        model: str,
        state: State,
        history: Sequence[str] | None = None,
        *,
        distributions: bool = False,
    ) -> Decision:
        observation = observation_of(state, history or (), history is not None)
        return (await self._decide(model, [observation], distributions))[0]

    async def act_many(
        self, model: str, states: Sequence[State], *, distributions: bool = False
    ) -> list[Decision]:
        return await self._decide(model, list(map(observation_of, states)), distributions)

    async def call(self, request: inference_pb2.ActRequest) -> inference_pb2.ActResponse:
        started = time.monotonic()
        if (response := await self._streams.call(request, self.timeout_s)) is not None:
            return response
        left_s = self.timeout_s and started + self.timeout_s - time.monotonic()
        try:  # gRPC retries a single call, and names the cause if it still fails
            return await self._stub.Act(request, timeout=left_s, metadata=self._metadata)
        except grpc.RpcError as error:
            raise self._error(error) from None

    @cached_property
    def _streams(self) -> Streams:
        return Streams(partial(self._stub.ActStream, metadata=self._metadata))

    async def _decide(
        self, model: str, observations: list[inference_pb2.Observation], distributions: bool
    ) -> list[Decision]:
        requests = requests_of(model, observations, distributions)
        return decisions_of([await self.call(request) for request in requests])
