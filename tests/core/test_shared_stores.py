"""Several writers and deployments: conditional writes, and the store's namespace in Redis."""

import errno
import http.client
import http.server
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tabiya.core.errors import TabiyaError, UserError
from tabiya.core.store import open_store
from tabiya.core.streams import Broker, Consumer, announce


class ProxyHandler(http.server.BaseHTTPRequestHandler):
    """Forward requests to MinIO, with the changes that the server's attributes select."""

    def forward(self):
        proxy = self.server
        proxy.methods.append(self.command)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if proxy.write_status and self.command in ("PUT", "DELETE"):
            self.send_response(proxy.write_status)
            self.end_headers()
            return
        if proxy.drops_precondition:
            del self.headers["If-None-Match"]
        with closing(http.client.HTTPConnection(proxy.target)) as connection:
            connection.request(self.command, self.path, body, dict(self.headers))
            response = connection.getresponse()
            self.send_response(response.status)
            self.send_header("Content-Type", response.getheader("Content-Type", ""))
            self.end_headers()
            self.wfile.write(response.read())

    do_GET = do_HEAD = do_PUT = do_DELETE = forward

    def log_message(self, *arguments):
        pass


@pytest.fixture
def proxy(s3_store, minio, monkeypatch):
    """Route the stores that the test opens through a proxy. `s3_store` stays direct."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), ProxyHandler) as server:
        server.target = minio["TABIYA_S3_ENDPOINT"].removeprefix("http://")
        server.methods, server.write_status, server.drops_precondition = [], None, False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("TABIYA_S3_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


def list_keys(store):
    objects = store._client.list_objects(store.bucket, store.prefix, recursive=True)
    return [entry.object_name.removeprefix(store.prefix) for entry in objects]


def test_server_that_ignores_if_none_match_is_refused(s3_store, proxy):
    s3_store.create("a", b"first")
    proxy.drops_precondition = True
    with pytest.raises(UserError, match=f":{proxy.server_port} ignores If-None-Match"):
        open_store(s3_store.url)
    assert list_keys(s3_store) == ["a"]
    assert s3_store.get("a") == b"first"


def test_probe_takes_three_requests_and_leaves_no_object(s3_store, proxy):
    store = open_store(s3_store.url)
    assert list_keys(s3_store) == []
    store.create("a", b"")
    writes = [method for method in proxy.methods if method not in ("GET", "HEAD")]
    assert writes == ["PUT", "PUT", "DELETE", "PUT"]


@pytest.mark.parametrize(
    ("status", "expected"), [(403, "HTTP 403"), (507, "is full"), (501, "not implement If-None")]
)
def test_store_that_refuses_writes_is_readable(s3_store, proxy, status, expected):
    s3_store.create("a", b"first")
    proxy.write_status = status
    store = open_store(s3_store.url)
    assert store.get("a") == b"first"
    with pytest.raises(TabiyaError, match=expected):
        store.create("b", b"")


def test_inconclusive_probe_is_repeated_before_the_first_write(s3_store, proxy):
    s3_store.create("a", b"first")
    proxy.write_status, proxy.drops_precondition = 507, True
    store = open_store(s3_store.url)
    proxy.write_status = None
    with pytest.raises(UserError, match="ignores If-None-Match"):
        store.create("a", b"second")
    assert s3_store.get("a") == b"first"


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("TABIYA_S3_ENDPOINT", "http://user:hunter/two@127.0.0.1:1"),
        ("TABIYA_S3_ENDPOINT", "user:hunter@127.0.0.1:1"),
        ("TABIYA_STORE", "s3://user:hunter/two@tests/a"),
        ("TABIYA_STORE", "ftp://user:hunter@127.0.0.1/a"),
    ],
)
def test_credentials_in_a_store_url_are_not_printed(s3_store, monkeypatch, variable, value):
    monkeypatch.setenv("TABIYA_STORE", s3_store.url)
    monkeypatch.setenv(variable, value)
    with pytest.raises(UserError, match=variable) as raised:
        open_store()
    assert "hunter" not in str(raised.value)


def test_two_stores_with_one_url_do_not_share_messages(s3_store, redis_url):
    first = Broker(redis_url, s3_store)
    for key in list_keys(s3_store):  # the second deployment starts with an empty bucket
        s3_store.delete(key)
    second = Broker(redis_url, open_store(s3_store.url))
    announce(first, "events", {"number": 1})
    assert Consumer(second, "events", "group").messages(0) == []
    assert Consumer(first, "events", "group").messages(0) == [{"number": 1}]


def test_one_store_has_one_namespace_through_any_endpoint(s3_store, proxy, redis_url):
    forwarded = open_store(s3_store.url)
    forwarded.url = "k8s://tabiya"  # as open_cluster_store sets it
    assert Broker(redis_url, forwarded).namespace == Broker(redis_url, s3_store).namespace


def test_concurrent_first_users_agree_on_the_namespace(store, redis_url):
    with ThreadPoolExecutor(8) as executor:
        brokers = list(executor.map(Broker, [redis_url] * 8, [store] * 8))
    assert len({broker.namespace for broker in brokers}) == 1


def test_copy_has_its_own_namespace_and_a_symlink_does_not(store, broker, tmp_path):
    shutil.copytree(store.root, tmp_path / "copy")
    (tmp_path / "link").symlink_to(store.root)
    assert Broker(broker.url, open_store(str(tmp_path / "copy"))).namespace != broker.namespace
    assert Broker(broker.url, open_store(str(tmp_path / "link"))).namespace == broker.namespace


def test_read_only_s3_store_has_a_namespace_with_or_without_an_id(s3_store, proxy, redis_url):
    proxy.write_status = 403
    read_only = open_store(s3_store.url)
    assert Broker(redis_url, read_only).namespace == Broker(redis_url, read_only).namespace
    expected = Broker(redis_url, s3_store).namespace
    assert Broker(redis_url, read_only).namespace == expected


def test_read_only_directory_without_an_id_has_a_namespace(store, redis_url, monkeypatch):
    def refuse_write(*arguments):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(store, "_create", refuse_write)
    assert Broker(redis_url, store).namespace == Broker(redis_url, store).namespace
