"""Two nodes under torchrun, each in a network namespace of its own."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import Tabiya, processes_with, wait_for

from tabiya.core.processes import ProcessGroup
from tabiya.core.runs import list_checkpoints, newest_checkpoint
from tabiya.data.datasets import DatasetWriter, open_dataset

STEPS = 200
# Notes each file that a rank takes from the store.
RANK = """
import os
from tabiya.cli.main import main
from tabiya.core.store import FolderStore

get = FolderStore.get

def noting(store, key):
    with open(os.environ["NOTES"], "a") as notes:
        print(key, file=notes)
    return get(store, key)

FolderStore.get = noting
main()
"""


@pytest.fixture
def nodes():
    """For each, the words that run a command inside it. A veth pair joins them."""
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("this needs ip, and the right to make network namespaces")
    own = Path("/proc/self/ns/net").readlink()
    with ProcessGroup() as group:
        ids = [group.start("node", ["unshare", "--net", "sleep", "600"]).process.pid for _ in "ab"]
        wait_for(lambda: all(Path(f"/proc/{i}/ns/net").readlink() != own for i in ids), "unshare")
        inside = [["nsenter", f"--net=/proc/{id}/ns/net"] for id in ids]
        commands = [(0, f"link add eth0 type veth peer name eth0 netns {ids[1]}")]
        for n in range(2):
            commands += [(n, f"address add 10.9.0.{n + 1}/24 dev eth0")]
            commands += [(n, "link set eth0 up"), (n, "link set lo up")]
        for n, command in commands:
            subprocess.run([*inside[n], "ip", *command.split()], check=True)
        yield inside


def test_two_nodes_match_one_and_go_on_after_one_is_killed(nodes, store, trained, recipe, tmp_path):
    writer = DatasetWriter(store, "d", shard_rows=100)
    for table in open_dataset(trained, "games").tables("train"):
        writer.add("train", table)
    dataset = writer.finish("chess", {}, {})
    (script := tmp_path / "rank.py").write_text(RANK)
    train = ["train", str(recipe), "--data=d", "--gpus=0", f"--set=train.steps={STEPS}"]
    train += ["--set=train.window_shards=4", "--set=train.optimiser=adamw"]
    train += ["--set=train.learning_rate=0.001"]  # at which rounding errors stay small

    def start(group):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
        torchrun += ["--master-addr=10.9.0.1", "--master-port=29500"]
        return [
            group.start(
                "torchrun",
                [*nodes[n], *torchrun, f"--node-rank={n}", str(script), *train, "--name=two"],
                {"TABIYA_STORE": store.url, "GLOO_SOCKET_IFNAME": "eth0"}
                | {"NOTES": str(tmp_path / f"notes-{n}")},
            )
            for n in range(2)
        ]

    def kill(n):
        for id in processes_with(f"NOTES={tmp_path / f'notes-{n}'}"):
            with suppress(ProcessLookupError):
                os.kill(id, signal.SIGKILL)

    def shards_fetched(n):
        notes = (tmp_path / f"notes-{n}").read_text().split()
        return [key for key in notes if key.endswith(".parquet")]

    with ProcessGroup() as group:
        try:
            first, _ = start(group)
            wait_for(lambda: newest_checkpoint(store, "two"), "a checkpoint")
            kill(1)
            assert first.process.wait(60) == 1  # far sooner than the ranks' own ten minutes
            before = list_checkpoints(store, "two")
            assert before[-1].step < STEPS
            for n in range(2):
                (tmp_path / f"notes-{n}").unlink()
            for node in start(group):
                assert node.process.wait(200) == 0, node.log.read_text()
        finally:
            kill(0)
            kill(1)

    Tabiya(store.url).json(*train, "--name=one")
    one, two = (list_checkpoints(store, run) for run in ("one", "two"))
    assert two[: len(before)] == before
    assert two[len(before)].manifest.origin["parent"] == before[-1].name
    assert {checkpoint.manifest.origin["ranks"] for checkpoint in two} == {2}
    losses = [
        [log["loss"] for c in run for log in c.manifest.details["logs"]] for run in (one, two)
    ]
    assert losses[1][0] == pytest.approx(losses[0][0], rel=1e-6)
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)  # rounding errors grow

    # Between them they fetch what one would, to within the windows at either end.
    counts = [len(shards_fetched(n)) for n in range(2)]
    shards_read = (
        (STEPS - before[-1].step) * 16 / dataset.rows("train") * len(dataset.manifest.files)
    )
    assert abs(counts[0] - counts[1]) <= 1
    assert shards_read - 1 <= sum(counts) <= shards_read + 9
