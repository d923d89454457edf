"""Puts a server under load."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import httptools
import numpy as np

Ask = Callable[[str], Awaitable[Any]]  # sends one FEN, and gives the decoded reply


def bench_seconds(default: float) -> float:
    """BENCH_SECONDS sets how long a load lasts."""
    return float(os.environ.get("BENCH_SECONDS") or default)


@dataclass
class Timings:
    latencies_s: list[float] = field(default_factory=list)
    seconds: float = 0

    @property
    def rate(self) -> float:
        return len(self.latencies_s) / self.seconds

    def summary(self) -> dict[str, float]:
        p50, p99 = (np.percentile(self.latencies_s, [50, 99]) * 1000).round(2).tolist()
        return {"rate": round(self.rate), "p50_ms": p50, "p99_ms": p99}


async def keep_busy(
    callers: Sequence[Ask], fens: Iterator[str], seconds: float, timings: Timings
) -> None:
    """Each caller keeps one request in flight. The time runs until the last reply."""
    started = time.perf_counter()

    async def call_again(ask: Ask) -> None:
        while (sent := time.perf_counter()) < started + seconds:
            await ask(next(fens))
            timings.latencies_s.append(time.perf_counter() - sent)

    await asyncio.gather(*map(call_again, callers))
    timings.seconds += time.perf_counter() - started


class HttpConnection(asyncio.Protocol):
    """Kept alive, and parsed in C. An HTTP library would take much of the cores from the server."""

    def __init__(self, path: str, content_type: str) -> None:
        lines = f"POST {path} HTTP/1.1", "host: 127.0.0.1", f"content-type: {content_type}"
        self._template = "\r\n".join([*lines, "content-length: %d", "", "%b"]).encode()
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[bytes] | None = None
        self._body = b""

    def post(self, body: bytes) -> asyncio.Future[bytes]:
        self._reply, self._body = asyncio.Future(), b""
        self.transport.write(self._template % (len(body), body))
        return self._reply

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_exception(error or ConnectionResetError())

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        if not self._reply or self._reply.cancelled():
            return
        if (status := self._parser.get_status_code()) == 200:
            self._reply.set_result(self._body)
        else:
            self._reply.set_exception(RuntimeError(f"HTTP {status}: {self._body[:200]!r}"))
