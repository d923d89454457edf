"""Answers the calls of the proto file."""

import asyncio
import hmac
import logging
import time
from collections.abc import AsyncIterator

import grpc
from prometheus_client import Counter, Histogram

from tabiya.client.messages import MAX_OBSERVATIONS
from tabiya.core.errors import NotFoundError, UnreachableError, UserError
from tabiya.inference.batching import Batcher, QueueFullError, StoppingError
from tabiya.inference.queues import DeadlineError
from tabiya.inference.requests import Request
from tabiya.learn.finiteness import NonFiniteModelError
from tabiya.v1 import inference_pb2 as messages
from tabiya.v1 import inference_pb2_grpc

log = logging.getLogger(__name__)

STREAM_IN_FLIGHT = 1024  # calls whose replies are unsent; then a stream is not read
REQUESTS = Counter("tabiya_inference_requests", "Requests answered", ["code"])
LATENCY = Histogram("tabiya_inference_seconds", "Time to answer a request")
_ANSWERED = REQUESTS.labels("OK")
_CODES = {
    NotFoundError: "NOT_FOUND",
    NonFiniteModelError: "FAILED_PRECONDITION",
    UserError: "INVALID_ARGUMENT",
    QueueFullError: "RESOURCE_EXHAUSTED",
    StoppingError: "UNAVAILABLE",
    DeadlineError: "DEADLINE_EXCEEDED",
    UnreachableError: "ABORTED",  # the store is down, and the model is not loaded
}


class InferenceService(inference_pb2_grpc.InferenceServiceServicer):
    def __init__(self, batcher: Batcher, token: str | None) -> None:
        self._batcher = batcher
        self._authorization = f"Bearer {token}".encode() if token else None
        self._readers: set[asyncio.Task[None]] = set()
        self._draining = False

    def drain(self) -> None:
        """Streams read no more calls, answer those that they have, and end."""
        self._draining = True
        for reader in self._readers:
            reader.cancel()

    async def Act(
        self, request: messages.ActRequest, context: grpc.aio.ServicerContext
    ) -> messages.ActResponse:
        """If its deadline passes, gRPC cancels it, and no further pass computes it."""
        try:
            await self._authorise(context)
            queued = self._submit(request, context.time_remaining() or 0, asyncio.Queue())
        finally:
            del request  # `abort` leaves this frame in a reference cycle until a full collection
        # gRPC sends the reply in this task, after this method has returned.
        task = asyncio.current_task()
        assert task is not None
        task.add_done_callback(lambda _: self._batcher.release(queued))
        reply = _reply_to(await queued.outbox.get())
        if reply.HasField("refusal"):
            await context.abort(grpc.StatusCode[reply.refusal.code], reply.refusal.message)
        return reply.response

    async def ActStream(
        self, requests: AsyncIterator[messages.ActStreamRequest], context: grpc.aio.ServicerContext
    ) -> None:
        await self._authorise(context)
        room, unanswered = asyncio.Semaphore(STREAM_IN_FLIGHT), set[Request]()
        outbox: asyncio.Queue[Request | None] = asyncio.Queue()

        async def read() -> None:
            while await room.acquire() and (call := await context.read()) is not grpc.aio.EOF:
                unanswered.add(self._submit(call.request, call.timeout_s, outbox, call.id))
                del call  # or an idle stream would keep its last message in memory

        self._readers.add(reader := asyncio.create_task(read()))
        reader.add_done_callback(lambda _: outbox.put_nowait(None))
        if self._draining:  # it was accepted just before the stop
            reader.cancel()
        try:
            while unanswered or not reader.done():
                if answered := await outbox.get():
                    await context.write(_reply_to(answered))
                    unanswered.remove(answered)
                    self._batcher.release(answered)
                    room.release()
                    del answered  # likewise its last reply
        finally:
            self._readers.remove(reader)
            reader.cancel()
            for request in unanswered:
                self._batcher.release(request)
            unanswered.clear()
        if reader.cancelled():
            await context.abort(grpc.StatusCode.UNAVAILABLE, "The server is stopping.")
        reader.result()

    def _submit(
        self, message: messages.ActRequest, timeout_s: float, outbox: asyncio.Queue, id: int = 0
    ) -> Request:
        if len(message.observations) > MAX_OBSERVATIONS:
            request = Request(messages.ActRequest(), timeout_s, outbox, id)
            request.answer(UserError(f"A request holds at most {MAX_OBSERVATIONS:,} observations."))
        else:
            request = Request(message, timeout_s, outbox, id)
            self._batcher.submit(request)
        return request

    async def _authorise(self, context: grpc.aio.ServicerContext) -> None:
        if self._authorization:
            given = dict(context.invocation_metadata()).get("authorization", "")
            if not hmac.compare_digest(given.encode(), self._authorization):
                REQUESTS.labels("UNAUTHENTICATED").inc()
                cure = "Set TABIYA_TOKEN to the server's token."
                await context.abort(grpc.StatusCode.UNAUTHENTICATED, cure)


def _reply_to(request: Request) -> messages.ActStreamResponse:
    if (error := request.error) is None:
        _ANSWERED.inc()
        LATENCY.observe(time.monotonic() - request.arrival_time)
        return request.reply
    code = next((_CODES[kind] for kind in _CODES if isinstance(error, kind)), "INTERNAL")
    if code == "INTERNAL":
        log.error("A call failed", exc_info=error)
    REQUESTS.labels(code).inc()
    refusal = messages.Refusal(code=code, message=str(error)[:2000])
    return messages.ActStreamResponse(id=request.reply.id, refusal=refusal)
