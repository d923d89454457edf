"""Faults that must stop a run with a clear message, and leave what it had stored whole."""

import http.server
import shutil
import subprocess
import threading
import time
from pathlib import Path

import pytest
import urllib3
from helpers import wait_for

from tabiya.core import s3
from tabiya.core.errors import UnreachableError, UserError
from tabiya.core.objects import get_file
from tabiya.core.processes import ProcessGroup
from tabiya.core.runs import list_checkpoints, open_checkpoint, open_run
from tabiya.core.s3 import S3Store
from tabiya.core.store import FolderStore
from tabiya.data.datasets import DatasetWriter, open_dataset
from tabiya.learn.hardware import choose_hardware
from tabiya.learn.optimisers import Optimiser
from tabiya.runner.recipe import load_recipe
from tabiya.runner.stack import start_minio
from tabiya.trainer.request import TrainRequest
from tabiya.trainer.run import train


@pytest.fixture
def small_disk(tmp_path):
    """A real file system, in a mount namespace of its own. Also the words that enter that."""
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("this needs the right to make mount namespaces")
    with ProcessGroup() as group:
        script = 'mount -t tmpfs -o size=1m tmpfs "$0" && touch "$0/ready" && exec sleep 600'
        id = group.start(
            "disk", ["unshare", "--mount", "sh", "-c", script, str(tmp_path)]
        ).process.pid
        wait_for(Path(f"/proc/{id}/root{tmp_path}/ready").exists, "the mount")
        inside = ["nsenter", f"--mount=/proc/{id}/ns/mnt"]
        yield inside, Path(f"/proc/{id}/root{tmp_path}")


def assert_whole(store, run):
    checkpoints = list_checkpoints(store, run)
    assert checkpoints
    for checkpoint in checkpoints:
        assert all(get_file(store, checkpoint.prefix, file) for file in checkpoint.manifest.files)
    return checkpoints[-1].step


def train_here(store, recipe, *assignments, **callbacks):
    settings = load_recipe(str(recipe), assignments).run_settings()
    request = TrainRequest(run="r", settings=settings, data="games")
    train(store, request, choose_hardware("fp32", False), **callbacks)
    return open_checkpoint(store, "r")


def test_a_full_disk_stops_the_run_which_carries_on_once_there_is_room(small_disk, trained, recipe):
    _, disk = small_disk
    store = FolderStore(Path())
    store.root = disk  # resolved, the path would lead outside the namespace
    shutil.copytree(trained.root / "datasets/games", disk / "datasets/games")

    def fill(checkpoint):
        (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - 8192))

    with pytest.raises(UserError, match=r"The disk of the store .* is full"):
        train_here(store, recipe, on_checkpoint=fill)
    assert assert_whole(store, "r") == 10
    (disk / "ballast").unlink()
    assert (
        train_here(store, recipe).weights_sha256 == open_checkpoint(trained, "tiny").weights_sha256
    )


def test_a_full_minio_says_so(small_disk, tmp_path):
    inside, _ = small_disk
    with ProcessGroup() as group:
        start = group.start
        group.start = lambda name, command, environment: start(
            name, [*inside, *command], environment
        )
        store = S3Store("s3://full", start_minio(group, tmp_path / "data"), wait=True)
        with pytest.raises(UserError, match="The disk of the store s3://full is full"):
            store.create("large", bytes(2 << 20))
        assert store.children("large") == []


def test_a_corrupt_shard_stops_the_run_with_its_name(store, cli, trained, recipe):
    writer = DatasetWriter(store, "games", shard_rows=400)
    for table in open_dataset(trained, "games").tables("train"):
        writer.add("train", table)
    writer.finish("chess", {}, {})
    settings = ["train.window_shards=1", "train.steps=10"]
    train_here(store, recipe, *settings)
    for shard in store.root.glob("datasets/games/train/*"):
        shard.write_bytes(shard.read_bytes()[:-20] + bytes(20))
    options = ["--set=train.window_shards=1", "--set=train.steps=500", "--set=data=games"]
    message = cli.refusal("run", recipe, "--name=r", *options)
    assert "datasets/games/train/" in message and "checksum is wrong" in message
    assert assert_whole(store, "r") == 10


def test_weights_that_are_not_finite_never_reach_a_checkpoint(store, trained, recipe, monkeypatch):
    shutil.copytree(trained.root / "datasets/games", store.root / "datasets/games")
    step = Optimiser.step

    def explode_just_before_a_checkpoint(optimiser, number):
        step(optimiser, number)
        if number == 19:
            optimiser.parameters[0].data.fill_(float("nan"))

    monkeypatch.setattr(Optimiser, "step", explode_just_before_a_checkpoint)
    with pytest.raises(UserError, match=r"at step 20\. Earlier checkpoints are whole"):
        train_here(store, recipe)
    assert assert_whole(store, "r") == 10


def test_of_two_runs_under_one_name_one_is_refused_and_the_other_is_whole(
    store, cli, trained, recipe
):
    shutil.copytree(trained.root / "datasets/games", store.root / "datasets/games")
    command = ["run", recipe, "--name=r", "--set=data=games", "--workers=1", "--json"]
    runs = [cli.start(*command, f"--set=seed={seed}") for seed in (0, 1)]
    errors = [run.communicate(timeout=200)[1] for run in runs]
    winner = open_run(store, "r").origin["seed"]
    assert (runs[winner].returncode, runs[1 - winner].returncode) == (0, 2), errors
    assert f"seed was {winner}, now {1 - winner}" in errors[1 - winner]
    assert [each.manifest.origin["seed"] for each in list_checkpoints(store, "r")] == [winner] * 3


def test_the_store_waits_out_a_restart_unless_told_not_to():
    with ProcessGroup() as group:
        environment = start_minio(group, group.folder / "data")
        store = S3Store("s3://restart", environment, wait=True)
        hasty = S3Store("s3://restart", environment, retry=False)
        store.create("a", b"kept")
        group.stop(minio := group.children[0])
        with pytest.raises(UnreachableError):
            hasty.get("a")
        (restart := threading.Timer(1, group.launch, [minio])).start()
        assert store.get("a") == b"kept"
        restart.join()


def test_a_trainer_whose_run_is_deleted_leaves_nothing_for_the_next(store, trained, recipe):
    shutil.copytree(trained.root / "datasets/games", store.root / "datasets/games")
    with pytest.raises(UserError, match="was deleted"):
        train_here(store, recipe, on_checkpoint=lambda _: store.delete("runs/r"))
    assert store.children("runs") == []


def test_a_write_may_take_longer_than_a_connection_may(monkeypatch):
    class SlowStore(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.end_headers()

        def do_PUT(self):
            if self.headers["Content-Length"] == "0":  # the probe of If-None-Match
                self.send_response(412)
                self.end_headers()
                return
            for _ in range(32):
                received.append(len(self.rfile.read(1 << 20)))
                time.sleep(0.05)
            self.do_HEAD()

    received = []
    monkeypatch.setattr(s3, "_TIMEOUT", urllib3.Timeout(connect=1, read=60))
    monkeypatch.setattr(s3, "PATIENCE_S", 20)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), SlowStore) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        environment = dict.fromkeys(
            ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"], "x"
        )
        environment["TABIYA_S3_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        assert S3Store("s3://slow", environment).create("large", bytes(32 << 20))
        server.shutdown()
    assert sum(received) >= 32 << 20
