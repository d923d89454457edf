"""`delete` refuses what a live trainer depends on."""

import os
import socket
import subprocess
import time

import psutil
import pytest
from helpers import wait_for

from tabiya.core import heartbeats
from tabiya.core.errors import UserError
from tabiya.core.heartbeats import TrainerHeartbeat, find_live_trainers, send_heartbeats
from tabiya.core.runs import checkpoint_steps
from tabiya.runner.deletion import delete

HEARTBEAT_KEY = f"trainers/{'0' * 32}-0.json"


def write_run_with_heartbeat(store, **fields):
    store.create("runs/r/manifest.json", b"{}")
    heartbeat = TrainerHeartbeat(run="r", datasets=[], **fields)
    store.create(HEARTBEAT_KEY, heartbeat.model_dump_json().encode())


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("r", 'The run "r" is training'),
        ("r@20", '"r@20" is the newest checkpoint of a run that is training'),
        ("games", 'The run "r" is training on the dataset "games"'),
    ],
)
def test_an_object_in_use_is_deleted_only_after_training(store, train_in_process, name, cause):
    messages = []

    def attempt_deletion(checkpoint):
        if checkpoint.step == 20:
            with pytest.raises(UserError) as error:
                delete(store, name)
            messages.append(str(error.value))

    train_in_process(on_checkpoint=attempt_deletion)
    [message] = messages
    assert message.startswith(f"{cause}, in process {os.getpid()} on {socket.gethostname()}.")
    assert "Ctrl-C" in message
    assert checkpoint_steps(store, "r") == [10, 20, 30]
    assert store.children("trainers") == []
    assert delete(store, name)["deleted"].endswith(name)


def test_older_checkpoints_and_other_runs_are_deleted_during_training(store, train_in_process):
    def delete_unused_objects(checkpoint):
        if checkpoint.step == 20:
            delete(store, "r@10")
            delete(store, "other")

    store.create("runs/other/manifest.json", b"{}")
    train_in_process(on_checkpoint=delete_unused_objects)
    assert checkpoint_steps(store, "r") == [20, 30]
    assert store.children("runs") == ["r"]


def test_a_killed_trainer_on_this_host_does_not_block_deletion(store):
    with subprocess.Popen(["sleep", "60"]) as process:
        start_time = psutil.Process(process.pid).create_time()
        # A suspended trainer renews no heartbeat, and still counts.
        write_run_with_heartbeat(store, pid=process.pid, process_start_time=start_time, timestamp=0)
        try:
            with pytest.raises(UserError, match=f"process {process.pid} "):
                delete(store, "r")
        finally:
            process.kill()
    store.delete("trainers")
    write_run_with_heartbeat(store, pid=process.pid, process_start_time=start_time)
    assert delete(store, "r") == {"deleted": "runs/r"}
    assert store.children("trainers") == []


@pytest.mark.parametrize(("age_s", "is_live"), [(5, True), (61, False), (-3600, False)])
def test_a_trainer_on_another_host_counts_while_its_heartbeat_is_recent(s3_store, age_s, is_live):
    timestamp = time.time() - age_s
    write_run_with_heartbeat(s3_store, host="node-7", pid_namespace="other", timestamp=timestamp)
    if is_live:
        with pytest.raises(UserError, match="on node-7"):
            delete(s3_store, "r")
    else:
        delete(s3_store, "r")
    assert s3_store.children("runs") == (["r"] if is_live else [])


def test_heartbeats_are_renewed_and_then_removed(store, monkeypatch):
    monkeypatch.setattr(heartbeats, "_HEARTBEAT_INTERVAL_S", 0.01)
    with send_heartbeats(store, "r", ["games"]):
        first_timestamp = wait_for(lambda: find_live_trainers(store), "a heartbeat")[0].timestamp

        def is_first_heartbeat_replaced():
            timestamps = [trainer.timestamp for trainer in find_live_trainers(store)]
            return timestamps and min(timestamps) > first_timestamp

        wait_for(is_first_heartbeat_replaced, "a renewal")
    assert store.children("trainers") == []


def test_foreign_files_among_the_heartbeats_do_not_block_deletion(store):
    store.create("runs/r/manifest.json", b"{}")
    store.create(HEARTBEAT_KEY, b"{")
    (store.root / "trainers/a copy").mkdir()
    assert delete(store, "r") == {"deleted": "runs/r"}
