"""Calls on streams that stay open, which cost both sides about half as much as new calls."""

import asyncio
from collections.abc import Callable
from typing import Any

import grpc

from tabiya.client.connection import ServerError
from tabiya.v1 import inference_pb2 as messages

_MOST_OPEN = 1024  # opening one costs more than a single call


class Streams:
    """Each stream carries one call at a time.

    So ending a stream withdraws just that call, and gRPC handles many streams' events in one
    wake-up, where a single stream would need one for each message.
    """

    def __init__(self, open_stream: Callable[[], Any]) -> None:
        self._open_stream = open_stream
        self._idle: list[Any] = []
        self._busy = 0

    async def call(
        self, request: messages.ActRequest, timeout_s: float | None
    ) -> messages.ActResponse | None:
        """None if all are busy, or if the stream broke, as it does when its server stops."""
        if self._busy == _MOST_OPEN:
            return None
        stream = self._idle.pop() if self._idle else self._open_stream()
        self._busy += 1
        reply = None
        try:
            async with asyncio.timeout(timeout_s):
                await stream.write(messages.ActStreamRequest(request=request, timeout_s=timeout_s))
                reply = await stream.read()
        except TimeoutError:
            raise ServerError("DEADLINE_EXCEEDED", "Deadline Exceeded") from None
        except grpc.RpcError, asyncio.InvalidStateError:
            return None
        finally:
            self._busy -= 1
            if reply:
                self._idle.append(stream)
            else:
                stream.cancel()
        if not reply:
            return None
        if reply.HasField("refusal"):
            raise ServerError(reply.refusal.code, reply.refusal.message)
        return reply.response
