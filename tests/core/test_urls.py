import base64
import http.server
import socket
import threading
from contextlib import ExitStack

import pytest

from tabiya.core.errors import UserError
from tabiya.core.inputs import display_name, expand_sources, read_lines


class RecordingHandler(http.server.BaseHTTPRequestHandler):
    """Answer /STATUS with that status, /redirect/URL with a redirect, and others with one line."""

    def do_GET(self):
        self.server.authorisations.append(self.headers["Authorization"])
        command, _, location = self.path[1:].partition("?")[0].partition("/")
        status = 302 if command == "redirect" else int(command) if command.isdigit() else 200
        self.send_response(status, f"about {self.path}")
        if location:
            self.send_header("Location", location)
        self.end_headers()
        self.wfile.write(b"line\n")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def start_server():
    with ExitStack() as stack:

        def start():
            server = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), RecordingHandler))
            server.authorisations = []
            server.host = f"127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start


def format_basic(credentials):
    return f"Basic {base64.b64encode(credentials.encode()).decode()}"


def read_error(url):
    with pytest.raises(UserError) as error:
        list(read_lines(url))
    assert "SECRET" not in str(error.value)
    assert "fetch it again" not in str(error.value).lower()
    return str(error.value)


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("me:pw", "me:pw"),
        ("me%40x:a%2Fb:c", "me@x:a/b:c"),
        ("me:a@[ü ", "me:a@[ü "),
        ("key", "key:"),
    ],
)
def test_credentials_are_sent_as_basic_authentication(start_server, written, sent):
    server = start_server()
    assert list(read_lines(f"http://{written}@{server.host}/a.pgn")) == ["line\n"]
    assert server.authorisations == [format_basic(sent)]


def test_credentials_follow_a_redirect_only_within_their_origin(start_server):
    first, second = start_server(), start_server()
    path = f"redirect/http://{first.host}/redirect/http://{second.host}/a.pgn"
    assert list(read_lines(f"http://me:pw@{first.host}/{path}")) == ["line\n"]
    assert first.authorisations == [format_basic("me:pw")] * 2
    assert second.authorisations == [None]


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (401, "HTTP 401 Unauthorized. Check the URL's user and password"),
        (403, "renew its signature"),
        (404, "HTTP 404 Not Found. Check the URL."),
        (503, "HTTP 503 Service Unavailable. The server failed."),
        (302, "redirects do not lead to a file"),
    ],
)
def test_an_http_error_names_its_cause_and_no_secret(start_server, status, cause):
    host = start_server().host
    message = read_error(f"http://me:SECRET@{host}/{status}?signature=SECRET")
    assert f"http://{host}/{status}: " in message
    assert cause in message


def test_a_refused_connection_names_its_cause_and_no_secret():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        port = unlistening.getsockname()[1]
        message = read_error(f"http://me:SECRET@127.0.0.1:{port}/a.pgn?signature=SECRET")
    assert "the connection was refused" in message


def test_https_to_a_plain_server_names_its_cause(start_server):
    assert "TLS handshake failed" in read_error(f"https://me:SECRET@{start_server().host}/a.pgn")


@pytest.mark.parametrize("separator", "/?#")
def test_an_unescaped_password_is_refused_with_the_fix(start_server, separator):
    assert "%2F" in read_error(f"http://me:SECRET{separator}SECRET@{start_server().host}/a.pgn")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("https://me:12/SECRET@host.test/a.pgn?SECRET", "https://***@host.test/a.pgn"),
        ("https://me:a@SECRET#b@host.test/a.pgn", "https://***"),
        ("https://me:[SECRET@host.test:8/a.pgn?to=a@SECRET", "https://host.test:8/a.pgn"),
        ("https://host.test/@me/a.pgn#SECRET", "https://host.test/@me/a.pgn"),
        ("ftp://me:SECRET@host.test/a.pgn?SECRET", "ftp://***@host.test/a.pgn?***"),
    ],
)
def test_a_display_name_has_no_secret(source, expected):
    assert display_name(source) == expected


def test_a_url_of_another_scheme_is_refused_without_its_password():
    with pytest.raises(UserError, match=r"ftp://\*\*\*@host\.test/a\.pgn"):
        expand_sources(["ftp://me:SECRET@host.test/a.pgn"], [])
