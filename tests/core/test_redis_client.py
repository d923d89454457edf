import shlex
import subprocess

import pytest
from helpers import wait_for
from kombu.exceptions import OperationalError

from tabiya.core.errors import UserError
from tabiya.core.jobs import celery_app
from tabiya.core.processes import ProcessGroup, free_port
from tabiya.core.programs import REDIS
from tabiya.core.streams import Broker, queue_name
from tabiya.runner import doctor

ENCODED_PASSWORD = "a%2Fb%3Bc"  # a/b;c


@pytest.fixture(scope="module")
def server():
    """Start a Redis with TCP, TLS and a Unix socket, and return the parts of its URLs.

    Its certificate is self-signed for 127.0.0.1, so "localhost" is a wrong host name.
    """
    with ProcessGroup() as group:
        certificate, key, socket = (group.folder / name for name in ("crt", "key", "socket"))
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a"
        request += f" -addext subjectAltName=IP:127.0.0.1 -keyout {key} -out {certificate}"
        subprocess.run(shlex.split(request), check=True, capture_output=True)
        port = free_port(in_a_row=2)
        config = group.folder / "redis.conf"
        config.write_text(
            f'bind 127.0.0.1\nport {port}\ntls-port {port + 1}\nunixsocket {socket}\nsave ""\n'
            f"tls-cert-file {certificate}\ntls-key-file {key}\ntls-auth-clients no\n"
            "user default off\nuser alice on >a/b;c ~* &* +@all\n"
        )
        group.start("redis", [REDIS.require(), str(config)], {"LC_ALL": "C"})
        wait_for(socket.exists, "Redis")
        yield {
            "user": f"alice:{ENCODED_PASSWORD}",
            "port": port,
            "tls_port": port + 1,
            "socket": socket,
            "trust": f"ssl_ca_certs={certificate}",
        }


def send_task(broker):
    with celery_app(broker) as app, app.connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)
        app.send_task("task", queue=queue_name(broker, "arena"), connection=connection)


@pytest.mark.parametrize(
    ("url_template", "database"),
    [
        ("redis://{user}@127.0.0.1:{port}", 0),
        ("redis://{user}@127.0.0.1:{port}/2", 2),
        ("redis://{user}@127.0.0.1:{port}?db=3", 3),
        ("redis://{user}@127.0.0.1:{port}/1?db=4&socket_timeout=7&client_name=a&protocol=2", 4),
        (f"redis://127.0.0.1:{{port}}/5?username=alice&password={ENCODED_PASSWORD}", 5),
        ("unix://{user}@{socket}?db=6", 6),
        ("rediss://{user}@127.0.0.1:{tls_port}?db=7&{trust}", 7),
    ],
)
def test_celery_and_the_client_use_the_same_database(server, store, url_template, database):
    broker = Broker(url_template.format(**server), store)
    broker.check()
    send_task(broker)
    assert broker.redis.client_info()["db"] == database
    assert broker.redis.llen(queue_name(broker, "arena")) == 1


@pytest.mark.parametrize(
    ("url_template", "expected"),
    [
        ("rediss://{user}@127.0.0.1:{tls_port}/0", "self-signed certificate"),
        ("rediss://{user}@localhost:{tls_port}/0?{trust}", "Hostname mismatch"),
    ],
)
def test_celery_and_the_client_verify_the_certificate(server, store, url_template, expected):
    broker = Broker(url_template.format(**server), store)
    with pytest.raises(OperationalError, match=expected):
        send_task(broker)
    with pytest.raises(UserError, match=f"{expected}.*ssl_ca_certs=FILE"):
        broker.check()


def test_celery_ignores_its_own_broker_variable(server, store, monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "redis://{user}@127.0.0.1:{port}/9".format(**server))
    broker = Broker("redis://{user}@127.0.0.1:{port}/8".format(**server), store)
    send_task(broker)
    assert broker.redis.llen(queue_name(broker, "arena")) == 1


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter/two@127.0.0.1:1/0",
        "redis://:4321/hunter@127.0.0.1:1/0",
        "redis://:/hunter@127.0.0.1:1/0",
        "redis://:a@hunter/two@127.0.0.1:1/0",
        "redis://:4321?hunter@127.0.0.1:1/0",
        "redis://:4321?hunter=two@127.0.0.1:1/0",
        "redis://:4321#hunter@127.0.0.1:1/0",
        "redis://:[hunter]@127.0.0.1:1/0",
        "unix://:a/hunter@/absent",
        ":hunter@127.0.0.1:1",
        "redis://:hunter@127.0.0.1:1/first",
        "redis://:hunter@127.0.0.1:1?database=3",
        "redis://:hunter@127.0.0.1:1?ssl_cert_reqs=required",
        "rediss://:hunter@127.0.0.1:1?ssl_ca_certs=absent.pem",
    ],
)
def test_invalid_url_is_refused_without_its_password(store, url):
    with pytest.raises(UserError, match="TABIYA_REDIS_URL") as raised:
        Broker(url, store)
    assert "hunter" not in str(raised.value)
    assert "4321" not in str(raised.value)


def test_doctor_checks_redis_without_writing_to_the_store(redis_url, store, monkeypatch):
    monkeypatch.setenv("TABIYA_STORE", store.url)
    monkeypatch.setenv("TABIYA_REDIS_URL", redis_url)
    assert doctor._redis() == "answers at TABIYA_REDIS_URL"
    assert not store.root.exists()
