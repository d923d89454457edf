"""The whole system on one machine: up and down, faults, and what Prometheus sees of it."""

import json
import math
import os
import stat
import time
from pathlib import Path
from urllib.parse import urlencode

import pytest
from helpers import Tabiya, make, online_recipe, overrides, processes_with, readme_command
from monitoring import ALERTS, panel_queries
from scripts.chaos.faults import KINDS, schedule
from scripts.chaos.runs import ChessRun, OnlineRun
from scripts.chaos.trial import Trial

from tabiya.core.processes import ProcessGroup
from tabiya.core.runs import built_in_model
from tabiya.runner.stack import Stack, fetch

# As /proc writes 127.0.0.1, the same in IPv6, and ::1.
LOOPBACK = {"0100007F", "0000000000000000FFFF00000100007F", "00000000000000000000000001000000"}


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """A short `make chaos`: one fault of each kind. It raises if anything is lost or doubled."""
    folder = tmp_path_factory.mktemp("chaos")
    with ProcessGroup(logs=folder) as group:
        stack = Stack(group, folder, workers=1, rules=ALERTS)
        stack.await_ready()
        trial = Trial(stack, [ChessRun(size=1, seed=0), OnlineRun(size=1)], seed=0)
        trial.run(schedule(0, len(KINDS)), minio_down_s=5)
        yield trial


def test_both_runs_finish_whole_through_a_fault_of_each_kind(trial, tmp_path):
    assert sorted(kind for kind, _ in trial.recoveries) == sorted(KINDS)
    assert trial.outcomes["online"]
    environment = trial.stack.environment | {"TABIYA_REDIS_URL": ""}
    calm = Tabiya("", **environment).json(
        "train", trial.recipes["chess"], "--data", "chess-data", "--name", "calm"
    )
    for outcome in trial.outcomes["chess"]:
        assert outcome["weights"][f"chess@{calm['step']}"] == calm["weights_sha256"]


def test_every_panel_has_data_from_those_runs(trial):
    def has_data(query):
        span = {"start": time.time() - 900, "end": time.time(), "step": 2}
        path = f"/api/v1/query_range?{urlencode({'query': query, **span})}"
        series = json.loads(fetch(trial.stack.prometheus_port, path))["data"]["result"]
        return any(math.isfinite(float(value)) for each in series for _, value in each["values"])

    assert [name for name, query in panel_queries().items() if not has_data(query)] == []
    assert not has_data("tabiya_no_such_metric")
    groups = json.loads(fetch(trial.stack.prometheus_port, "/api/v1/rules"))["data"]["groups"]
    assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}


def listening_hosts(process_ids):
    sockets = set()
    for id in process_ids:
        sockets |= {str(fd.resolve()).rpartition("/")[2] for fd in Path(f"/proc/{id}/fd").iterdir()}
    tables = (Path("/proc/net", name) for name in ("tcp", "tcp6"))
    rows = [line.split() for t in tables if t.exists() for line in t.read_text().splitlines()[1:]]
    listening = [row for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    return [row[1].partition(":")[0] for row in listening]


def test_commands_use_what_is_up_until_it_is_down(tmp_path, monkeypatch, store):
    monkeypatch.chdir(tmp_path)
    cli = Tabiya("", XDG_STATE_HOME=str(tmp_path / "state"))
    marker = f"XDG_STATE_HOME={tmp_path / 'state'}"
    environment = os.environ | cli.environment
    try:
        options = "--workers=1", "--json"
        up = json.loads(make(readme_command("make up"), *options, environment=environment).stdout)
        assert cli.json("up") == up
        assert stat.S_IMODE(Path(up["folder"]).stat().st_mode) == 0o700
        hosts = listening_hosts(processes_with(marker))
        assert len(hosts) >= 10 and set(hosts) <= LOOPBACK

        settings = overrides(*online_recipe("train.steps=50"))
        assert cli.json("run", "gridworld-demo", *settings)["model"] == "gridworld-demo@50"
        assert cli.json("list")["store"] == up["store"] and not Path("runs").exists()
        logs = "".join(log.read_text() for log in Path(up["folder"], "logs").glob("trainer*"))
        assert "train: 50/50 steps" in logs

        # The standing server cannot see this file, so the tournament gets a server of its own.
        Path("mine.safetensors").symlink_to(built_in_model(store, "chess-mini"))
        ratings = cli.json("arena", "mine.safetensors", "random", "--games", 2)["ratings"]
        assert ratings[0]["name"] == "mine.safetensors"
    finally:
        assert "have ended" in make(readme_command("make down"), environment=environment).stdout
    assert not processes_with(marker)
    assert cli.json("list")["store"] == str(tmp_path / "runs")
    assert not cli.json("down")["was_up"]
    assert list(Path(up["folder"]).glob("store/*/runs/gridworld-demo/checkpoints/*"))
