import functools
import http.server
import os
import signal
import threading
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
import redis
from helpers import TINY_RECIPE, Tabiya, random_pgn, wait_for
from hypothesis import settings

from tabiya.core.processes import ProcessGroup
from tabiya.core.s3 import S3Store
from tabiya.core.store import open_store
from tabiya.core.streams import Broker
from tabiya.domains.chess.stockfish import STOCKFISH
from tabiya.runner.services import start_redis
from tabiya.runner.stack import start_minio

SLOW = "system", "trainer", "install", "deploy"

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")

# Tests never touch the developer's own store, services or cluster.
for variable in ("STORE", "REDIS_URL", "STANDING", "SERVER", "TOKEN", "TLS", "MODEL", "NAMESPACE"):
    os.environ.pop(f"TABIYA_{variable}", None)
for variable in ("METRICS_HOST", "METRICS_PORT", "METRICS_TOKEN", "S3_ENDPOINT"):
    os.environ.pop(f"TABIYA_{variable}", None)
os.environ.pop("KUBERNETES_SERVICE_HOST", None)
for variable in ("MAKEFLAGS", "MAKELEVEL", "GAMES", "PUZZLES"):  # `make test` must steer no make
    os.environ.pop(variable, None)
os.environ["XDG_STATE_HOME"] = os.environ["KUBECONFIG"] = f"{os.devnull}/absent"
# Tests run side by side, so a second thread would only wait for a core, or spin on it.
os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")
# A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """The slow folders first, so that the quick ones even out the two workers' ends."""
    items.sort(key=lambda item: item.path.parent.name not in SLOW)


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("TABIYA_TEST_DATA")):
        pytest.skip("TABIYA_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def stockfish():
    return STOCKFISH.require()


@pytest.fixture(scope="session")
def redis_url():
    def answers():
        with suppress(redis.ConnectionError):
            return redis.Redis.from_url(url).ping()

    with ProcessGroup() as group:
        url = start_redis(group)
        wait_for(answers, "Redis")
        yield url


@pytest.fixture(scope="session")
def minio():
    """The environment that reaches a real MinIO with a bucket named "tests"."""
    with ProcessGroup() as group:
        environment = start_minio(group, group.folder / "data")
        S3Store("s3://tests", environment, wait=True)
        yield environment | {"TABIYA_S3_CREATE_BUCKET": ""}


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path / "store"))


@pytest.fixture
def s3_store(minio, monkeypatch):
    for key, value in minio.items():
        monkeypatch.setenv(key, value)
    return open_store(f"s3://tests/{uuid.uuid4().hex}")


@pytest.fixture
def broker(redis_url, store):
    return Broker(redis_url, store)


@pytest.fixture
def cli(store):
    return Tabiya(store.url)


@pytest.fixture(scope="session")
def recipe(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    path.write_text(TINY_RECIPE)
    return path


@pytest.fixture(scope="session")
def trained(tmp_path_factory, recipe):
    """A store with the dataset "games", and the run "tiny" trained on it."""
    folder = tmp_path_factory.mktemp("trained")
    (folder / "games.pgn").write_text(random_pgn(60))
    cli = Tabiya(folder / "store")
    cli.json("label", folder / "games.pgn", "--out", "games")
    cli.json("train", recipe, "--data", "games", "--name", "tiny")
    return open_store(str(folder / "store"))


@pytest.fixture
def website(tmp_path):
    """The URL at which the test's folder is served."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
