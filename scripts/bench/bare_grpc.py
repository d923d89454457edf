"""The least HTTP/2 that calls ActStream: for our server, what HttpConnection is for its peers."""

import asyncio
import struct
from typing import Any

from tabiya.client.messages import Decision, decisions_of, observation_of
from tabiya.v1 import inference_pb2 as messages

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GO_AWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
_ACK, _END_HEADERS, _INITIAL_WINDOW_SIZE = 1, 4, 4
_WINDOW = 1 << 30  # more than a benchmark receives, so it is never topped up
_FRAME, _MESSAGE = struct.Struct(">BHBBI"), struct.Struct(">BI")
_CALL = {
    b":method": b"POST",
    b":scheme": b"http",
    b":path": b"/tabiya.v1.InferenceService/ActStream",
    b":authority": b"127.0.0.1",
    b"content-type": b"application/grpc",
    b"te": b"trailers",
}


def _frame(kind: int, flags: int, stream: int, body: bytes = b"") -> bytes:
    return _FRAME.pack(0, len(body), kind, flags, stream) + body


class GrpcConnection(asyncio.Protocol):
    """Each stream has one small call at a time, so the server's windows never close."""

    def __init__(self, model: str, streams: int) -> None:
        self._model, self.streams = model, range(1, 2 * streams, 2)
        self._replies: dict[int, asyncio.Future[bytes]] = {}
        self._unread = b""
        self._bodies = dict.fromkeys(self.streams, b"")
        self._unsent: list[bytes] = []

    async def ask(self, stream: int, fen: str) -> Decision:
        request = messages.ActRequest(model=self._model, observations=[observation_of(fen)])
        body = messages.ActStreamRequest(request=request).SerializeToString()
        self._replies[stream] = reply = asyncio.Future[bytes]()
        self._send(_frame(_DATA, 0, stream, _MESSAGE.pack(0, len(body)) + body))
        [decision] = decisions_of([messages.ActStreamResponse.FromString(await reply).response])
        return decision

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        self._send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self._send(_frame(_SETTINGS, 0, 0, struct.pack(">HI", _INITIAL_WINDOW_SIZE, _WINDOW)))
        self._send(_frame(_WINDOW_UPDATE, 0, 0, struct.pack(">I", _WINDOW)))
        headers = b"".join(b"\0%c%b%c%b" % (len(k), k, len(v), v) for k, v in _CALL.items())
        for stream in self.streams:
            self._send(_frame(_HEADERS, _END_HEADERS, stream, headers))

    def connection_lost(self, error: Exception | None) -> None:
        for reply in self._replies.values():
            reply.cancel()

    def data_received(self, data: bytes) -> None:
        data, start = self._unread + data, 0
        while len(data) >= (body := start + _FRAME.size):
            _, length, kind, flags, stream = _FRAME.unpack_from(data, start)
            if len(data) < body + length:
                break
            start = body + length
            self._on_frame(kind, flags, stream, data[body:start])
        self._unread = data[start:]

    def _on_frame(self, kind: int, flags: int, stream: int, body: bytes) -> None:
        if kind == _DATA:
            self._bodies[stream] = body = self._bodies[stream] + body
            if len(message := body[_MESSAGE.size :]) == int.from_bytes(body[1 : _MESSAGE.size]) > 0:
                self._bodies[stream] = b""
                self._replies.pop(stream).set_result(message)
        elif kind in (_SETTINGS, _PING) and not flags & _ACK:
            self._send(_frame(kind, _ACK, 0, body if kind == _PING else b""))
        elif kind in (_RESET, _GO_AWAY):
            self.transport.abort()

    def _send(self, data: bytes) -> None:
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(data)

    def _flush(self) -> None:
        self.transport.write(b"".join(self._unsent))
        self._unsent.clear()
