"""Each service alone, as `tabiya worker ROLE`, with nothing else but Redis and the store."""

import re
from contextlib import contextmanager, suppress

import pytest
from helpers import MATE_IN_ONE, Tabiya, processes_of, wait_for

from tabiya.client import Client, ServerError
from tabiya.core.jobs import Dispatcher, new_job
from tabiya.core.processes import free_port
from tabiya.core.runs import checkpoint_steps, newest_checkpoint
from tabiya.core.streams import Broker
from tabiya.runner.recipe import load_recipe
from tabiya.runner.stack import fetch
from tabiya.trainer.request import TrainRequest
from tabiya.trainer.worker import training_job


@contextmanager
def alone(cli, role):
    """Gives a function that reads its metrics. It must become healthy, and end cleanly."""

    def is_healthy():
        with suppress(OSError):
            return fetch(port, "/healthz") == ""

    port = free_port(in_a_row=2)
    own = Tabiya("", **cli.environment | {"TABIYA_METRICS_PORT": str(port)})
    with own.start("worker", role) as worker:
        try:
            wait_for(is_healthy, f"the {role} to be healthy")
            yield lambda: fetch(port, "/metrics")
        finally:
            worker.terminate()
            stderr = worker.communicate(timeout=60)[1]
    assert worker.returncode == 0, stderr


@pytest.fixture
def cli(store, redis_url):
    return Tabiya(store.url, TABIYA_REDIS_URL=redis_url)


def test_a_labeller_labels(cli, tmp_path):
    (tmp_path / "a.pgn").write_text("1. e4 e5 2. Nf3 *")
    with alone(cli, "labeller") as metrics:
        assert cli.json("label", tmp_path / "a.pgn", "--out", "d", "--workers", 0)["boards"] == 3
        assert "tabiya_labelled_boards_total 3.0" in metrics()


def test_an_actor_records(cli):
    tiny = ["games=pong", "steps=100", "consoles=2", "expert_steps=0", "max_episode_steps=25"]
    options = [f"--set=collect.{each}" for each in tiny]
    with alone(cli, "actor") as metrics:
        result = cli.json("collect", "atari-data", "--out", "d", "--workers", 0, *options)
        assert result["steps"] == 25 * result["episodes"] >= 100
        assert re.search(r"tabiya_actor_frames_total [1-9]", metrics())


def test_an_evaluator_evaluates(cli, broker, store):
    rules = {"game": "pong", "episodes": 2, "seed": 0, "max_steps": 20}
    job = new_job("evaluator", "game", "results", model="none", baseline="random", **rules)
    with alone(cli, "evaluator") as metrics:
        [(_, manifest)] = Dispatcher(broker, store).run([job])
        assert manifest.details["steps"] == [20, 20]
        assert "tabiya_evaluated_total 2.0" in metrics()


def test_an_arena_plays(cli):
    with alone(cli, "arena") as metrics:
        result = cli.json("arena", "stockfish:depth=3", "random", "--games", 2, "--workers", 0)
        assert [each["score"] for each in result["ratings"]] == [1, 0]
        assert 'tabiya_arena_games_total{termination="normal"} 2.0' in metrics()


def test_a_server_serves_and_needs_no_redis(store):
    address = f"127.0.0.1:{free_port()}"
    with alone(Tabiya(store.url, TABIYA_SERVER=address), "inference"), Client(address) as client:
        assert client.act("chess-mini", MATE_IN_ONE).action == "a1a8"
        with pytest.raises(ServerError, match="no run or model"):
            client.act("absent", MATE_IN_ONE)


def test_a_trainer_trains_and_stops_a_run_whose_runner_has_gone(trained, recipe, redis_url):
    def job(run, steps):
        settings = load_recipe(str(recipe), [f"train.steps={steps}"]).run_settings()
        request = TrainRequest(run=run, settings=settings, data="games")
        return training_job(run, steps, request.model_dump_json(), threads=1)

    def leave_after_a_checkpoint():
        if newest_checkpoint(trained, "endless"):
            raise InterruptedError

    broker = Broker(redis_url, trained)
    with alone(Tabiya(trained.url, TABIYA_REDIS_URL=redis_url), "trainer"):
        with pytest.raises(InterruptedError):
            list(Dispatcher(broker, trained, leave_after_a_checkpoint).run([job("endless", 10**6)]))
        [(_, manifest)] = Dispatcher(broker, trained).run([job("queued", 30)])
        assert (manifest.kind, checkpoint_steps(trained, "queued")) == ("checkpoint", [10, 20, 30])
    assert not [line for line in processes_of(trained.url).values() if "cli rank" in line]
    trained.delete("runs/endless")


def test_metrics_beyond_loopback_need_a_token_and_health_does_not(cli):
    exposed = Tabiya("", **cli.environment, TABIYA_METRICS_HOST="0.0.0.0")
    assert "Set TABIYA_METRICS_TOKEN" in exposed.refusal("worker", "arena")
    guarded = Tabiya("", **cli.environment, TABIYA_METRICS_TOKEN="secret")
    with alone(guarded, "arena") as metrics, pytest.raises(ConnectionError, match="401"):
        metrics()


def test_a_worker_with_no_redis_is_not_healthy(store):
    cli = Tabiya(store.url, TABIYA_REDIS_URL=f"redis://127.0.0.1:{free_port()}")
    with cli.start("worker", "arena") as worker:
        try:
            port = int(re.search(r":(\d+)/metrics", worker.stderr.readline())[1])
            for _ in range(2):  # its first try and its second, two seconds later
                next(line for line in worker.stderr if "Cannot connect" in line)
            with pytest.raises(ConnectionError, match="503"):
                fetch(port, "/healthz")
        finally:
            worker.kill()
