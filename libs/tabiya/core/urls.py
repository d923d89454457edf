"""Open HTTP URLs, and describe them and their failures without credentials or queries."""

import base64
import http.client
import re
import socket
import ssl
import string
import urllib.error
import urllib.request
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from tabiya.core.errors import UserError
from tabiya.core.redaction import MASK, redact_secrets

TIMEOUT_S = 60
_MAX_PORT = 65_535
# urlsplit raises on some passwords, and quotes them in its message.
_URL = re.compile(r"(\w+)://(?:([^/?#]*)@)?([^/?#]*)([^?#]*)(.*)", re.DOTALL)
_HOST_AND_PORT = re.compile(r"(?:\[[\w:.%]+\]|[\w.-]+)(?::([0-9]{1,5}))?")
_AUTHORISATION_HINT = "Check the URL's user and password, or renew its signature."
_STATUS_HINTS = {
    401: _AUTHORISATION_HINT,
    403: _AUTHORISATION_HINT,
    407: "Check the credentials in http_proxy and https_proxy.",
    408: "Try again later.",
    429: "Try again later.",
}


class _UrlParts(NamedTuple):
    scheme: str
    credentials: str
    host: str  # with the port
    path: str
    query: str  # with its "?", and the fragment

    @property
    def has_valid_host(self) -> bool:
        match = _HOST_AND_PORT.fullmatch(self.host)
        return match is not None and int(match[1] or 0) <= _MAX_PORT


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def _split_url(url: str) -> _UrlParts:
    match = _URL.fullmatch(url)
    assert match
    scheme, *parts = match.groups("")
    return _UrlParts(scheme.lower(), *parts)


def format_url(url: str) -> str:
    """Return `url` without its credentials, query and fragment.

    An unescaped "/", "?" or "#" makes the start of a password parse as the host, so that part is
    masked: "http://me:12/34@host/a.pgn" gives "http://***@host/a.pgn".
    """
    parts = _split_url(url)
    if not parts.has_valid_host:
        return f"{parts.scheme}://{MASK}"
    if ":" in parts.credentials + parts.host:
        if "@" in parts.path:
            return f"{parts.scheme}://{MASK}@{parts.path.rpartition('@')[2]}"
        if "@" in parts.query and not parts.path:
            return f"{parts.scheme}://{MASK}"
    return f"{parts.scheme}://{parts.host}{parts.path}"


class _BasicAuthentication(urllib.request.BaseHandler):
    """Send a URL's credentials to its own scheme, host and port, and to no other origin."""

    def __init__(self, parts: _UrlParts) -> None:
        user, _, password = parts.credentials.partition(":")
        user_and_password = unquote_to_bytes(f"{user}:{password}")
        self._header = f"Basic {base64.b64encode(user_and_password).decode()}"
        self._origin = (parts.scheme, parts.host.lower())

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        if (request.type, request.host.lower()) == self._origin:
            request.add_unredirected_header("Authorization", self._header)
        return request

    https_request = http_request


def open_url(url: str) -> http.client.HTTPResponse:
    """Start a download. Credentials in `url` are sent as HTTP basic authentication."""
    parts = _split_url(url)
    if not parts.has_valid_host:
        raise UserError(
            f"The URL {format_url(url)} has no valid host and port. Check them, and write "
            '"/", "?" and "#" in a password as %2F, %3F and %23.'
        )
    address = f"{parts.scheme}://{parts.host}{parts.path}{parts.query}"
    try:
        handlers = [_BasicAuthentication(parts)] if parts.credentials else []
        opener = urllib.request.build_opener(*handlers)
        return opener.open(quote(address, string.punctuation), timeout=TIMEOUT_S)
    except urllib.error.HTTPError as error:
        error.close()
        cause = _describe_status(error.code)
    except urllib.error.URLError as error:
        cause = _describe_connection_error(error.reason)
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = _describe_connection_error(error)
    raise UserError(f"Cannot download {format_url(url)}: {cause}")


def _describe_status(status: int) -> str:
    """Return the cause and the fix. The server's own reason phrase may quote the request."""
    if status >= http.HTTPStatus.INTERNAL_SERVER_ERROR:
        hint = "The server failed. Try again later."
    elif status < http.HTTPStatus.BAD_REQUEST:
        hint = "Its redirects do not lead to a file. Check the URL."
    else:
        hint = _STATUS_HINTS.get(status, "Check the URL.")
    title = f"HTTP {status} {http.client.responses.get(status, '')}".strip()
    return f"the server answered {title}. {hint}"


def _describe_connection_error(error: BaseException | str) -> str:
    """Return the cause and the fix. The text of some errors quotes a URL, and is left out."""
    match error:
        case ConnectionRefusedError():
            return "the connection was refused. Check the host and port, and that the server runs."
        case socket.gaierror():
            return "the host name does not resolve. Check the URL and the network."
        case TimeoutError():
            return f"the server did not answer within {TIMEOUT_S} s. Try again later."
        case ssl.SSLCertVerificationError():
            return (
                f"the server's certificate is not trusted ({error.verify_message}). "
                "Check the host, or set SSL_CERT_FILE to the certificate of its authority."
            )
        case ssl.SSLError():
            return f"the TLS handshake failed ({error.reason}). Check the URL's scheme and port."
        case OSError() | str():
            return f"the connection failed ({redact_secrets(str(error))}). Check the network."
        case ValueError() | http.client.InvalidURL():
            return "the URL, or one that it redirects to, is malformed. Check the URL."
    return "the response is not valid HTTP. Check the URL's scheme and port."
