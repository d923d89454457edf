"""The whole pipeline, through its services, with faults."""

import html
import json
import os
import re
import shutil
import signal
import tomllib
from pathlib import Path

import pytest
import zstandard
from helpers import (
    TINY_RECIPE,
    Tabiya,
    finish,
    make,
    overrides,
    processes_of,
    random_pgn,
    readme_command,
    wait_for,
)

from tabiya.core.runs import open_checkpoint
from tabiya.core.store import open_store
from tabiya.data.datasets import open_dataset

STAGES = """
[label]
games = "{folder}/games.pgn"

[evaluate]
puzzles = "{folder}/<b>.csv"
validation_boards = 20

[arena]
opponents = ["random"]
games = 2
"""
STEPS = overrides("train.steps=400", "train.checkpoint_every=80")
PUZZLE = "7k/8/8/8/8/8/RR6/4K3 b - - 0 1,h8g8 a2a7 g8h8 b2b8,900\n"


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    (folder / "games.pgn").write_text(random_pgn(200))
    (folder / "<b>.csv").write_text(PUZZLE)
    (folder / "small.toml").write_text(TINY_RECIPE + STAGES.format(folder=folder))
    return ["run", folder / "small.toml", *STEPS, "--json"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, command):
    store = open_store(str(tmp_path_factory.mktemp("undisturbed")))
    return store, finish(Tabiya(store.url).start(*command))


def outcome(store, run="small"):
    return open_dataset(store, f"{run}-data").content_id, open_checkpoint(store, run).weights_sha256


def wait_until_labelling(store):
    wait_for(lambda: any(store.root.glob("datasets/*/jobs/*/manifest.json")), "a label")


def wait_until_training(store):
    wait_for(lambda: any(store.root.glob("runs/*/checkpoints/*/manifest.json")), "a checkpoint")


def stop(process, store, number):
    os.killpg(process.pid, number)  # as a terminal does
    stderr = process.communicate(timeout=60)[1]
    wait_for(lambda: not processes_of(store.url), "every process to end", 10)
    return stderr


def test_a_run_ends_with_metrics_ratings_and_a_report(undisturbed):
    store, result = undisturbed
    metrics = result["metrics"]
    assert (result["run"], result["model"]) == ("small", "small@400")
    assert metrics["action_accuracy"] > 0.25  # a random choice gets about 0.05
    assert (metrics["puzzles"], metrics["boards_seen_in_training"]) == (1, 0)
    assert {rating["name"]: rating["games"] for rating in metrics["ratings"]} == {
        "small": 2,
        "random": 2,
    }
    assert not processes_of(store.url)
    page = Path(result["report"]).read_text()
    assert f"{metrics['action_accuracy']:.1%}" in page
    assert "<b>.csv" in html.unescape(page)
    assert "<b>.csv" not in page
    sources = re.findall(r'(?:src|href)="(.{5})', page)
    assert sources == ["data:"] * 11  # five charts and six boards


def test_running_it_again_does_no_work(undisturbed, command):
    store, result = undisturbed
    before = set(store.root.rglob("*"))
    assert finish(Tabiya(store.url).start(*command)) == result
    assert set(store.root.rglob("*")) == before
    assert "label.boards was null" in Tabiya(store.url).refusal(
        *command[:-1], "--set", "label.boards=9"
    )


def test_a_run_killed_while_labelling_and_while_training_resumes(cli, store, command, undisturbed):
    process = cli.start(*command, start_new_session=True)
    wait_until_labelling(store)
    stop(process, store, signal.SIGKILL)
    assert cli.json("list")["datasets"] == []

    process = cli.start(*command, start_new_session=True)
    wait_until_training(store)
    stop(process, store, signal.SIGKILL)
    assert open_checkpoint(store, "small").step < 400

    finish(cli.start(*command))
    assert outcome(store) == outcome(undisturbed[0])


@pytest.mark.parametrize("wait", [wait_until_labelling, wait_until_training])
def test_ctrl_c_leaves_no_process_behind(cli, store, command, undisturbed, wait):
    if wait is wait_until_training:  # with nothing left to label
        shutil.copytree(undisturbed[0].root / "datasets", store.root / "datasets")
    process = cli.start(*command, start_new_session=True)
    wait(store)
    assert len(processes_of(store.url)) >= 4
    assert "Traceback" not in stop(process, store, signal.SIGINT)
    assert process.returncode == 130


def test_killed_services_are_restarted(cli, store, command, undisturbed):
    def kill(*kinds):
        for kind in kinds:
            found = wait_for(
                lambda kind=kind: [
                    i for i, line in processes_of(store.url).items() if kind in line
                ],
                kind,
            )
            os.kill(found[0], signal.SIGKILL)

    process = cli.start(*command)
    wait_until_labelling(store)
    kill("stockfish", "worker labeller")
    wait_until_training(store)
    kill("tabiya.cli rank", "tabiya.cli serve", "worker evaluator")
    finish(process)
    assert outcome(store) == outcome(undisturbed[0])


def test_the_demo_on_the_users_own_files_and_redis_and_minio(
    s3_store, redis_url, command, undisturbed, tmp_path
):
    games = command[1].with_name("games.pgn").read_bytes()
    (tmp_path / "games.pgn.zst").write_bytes(zstandard.compress(games))
    (tmp_path / "puzzles.csv").write_text(PUZZLE)
    cli = Tabiya(s3_store.url, TABIYA_REDIS_URL=redis_url)
    sections = tomllib.loads(TINY_RECIPE + STAGES)  # whose files make's own settings replace
    same = [f"{name}.{key}={value}" for name in sections for key, value in sections[name].items()]
    options = [*overrides(*same), *STEPS, "--workers=1", "--json"]
    demo, environment = readme_command("make demo NAME="), os.environ | cli.environment
    result = json.loads(make(demo, *options, environment=environment, cwd=tmp_path).stdout)
    assert outcome(s3_store, "mine") == outcome(undisturbed[0])
    assert result["metrics"]["puzzles"] == 1
    assert Path(result["report"]).parent == tmp_path / "reports"
    assert cli.json("show", "mine")["steps"] == [80, 160, 240, 320, 400]
    cli.json("delete", "mine")
    listing = cli.json("list")
    assert (listing["runs"], [each["name"] for each in listing["datasets"]]) == ([], ["mine-data"])
