"""What both clients share: the channel, its credentials and retries, and its errors."""

import json
import os
from pathlib import Path
from typing import Any

import grpc

from tabiya.v1 import inference_pb2_grpc

DEFAULT_ADDRESS = "127.0.0.1:50051"
# Any call may be sent twice: a session that has moved on is rebuilt from the client's history.
# A full server is not asked again, since that would only add to its load.
_RETRIES = {
    "maxAttempts": 5,
    "initialBackoff": "0.1s",
    "maxBackoff": "1s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE"],
}
_ACT = {"service": "tabiya.v1.InferenceService", "method": "Act"}
_OPTIONS = [
    ("grpc.max_receive_message_length", 256 << 20),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    (
        "grpc.service_config",
        json.dumps({"methodConfig": [{"name": [_ACT], "retryPolicy": _RETRIES}]}),
    ),
]


class ServerError(Exception):
    """A refused or failed call. `code` is gRPC's name for it, such as "INVALID_ARGUMENT"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Connection:
    _channels: Any = grpc

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        token: str | None = None,
        timeout_s: float = 60,
        tls: str | os.PathLike[str] | None = None,
    ) -> None:
        """`tls` is the file of a certificate to trust, or "system" for the usual authorities."""
        self.address, self.timeout_s = address, timeout_s
        token, tls = token or os.environ.get("TABIYA_TOKEN"), tls or os.environ.get("TABIYA_TLS")
        self._metadata = [("authorization", f"Bearer {token}")] if token else None
        # gRPC would send even these through the proxy in https_proxy.
        remote = not address.startswith(("127.", "localhost:", "[::1]:"))
        options = [*_OPTIONS, ("grpc.enable_http_proxy", remote)]
        if tls:
            trusted = None if tls == "system" else Path(tls).expanduser().read_bytes()
            credentials = grpc.ssl_channel_credentials(trusted)
            self._channel = self._channels.secure_channel(address, credentials, options)
        else:
            self._channel = self._channels.insecure_channel(address, options)
        self._stub = inference_pb2_grpc.InferenceServiceStub(self._channel)

    def _error(self, error: Any) -> ServerError:
        code, message = error.code().name, error.details()
        if code == "UNAVAILABLE":
            message = (
                f"No server answers at {self.address}. Start one with `tabiya serve MODEL`. "
                "If it has TLS, TABIYA_TLS must name a certificate that vouches for that address; "
                "if not, unset it."
            )
        return ServerError(code, message)
