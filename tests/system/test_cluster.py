"""Runs on a real control plane, as the chart's own accounts, with its Pods as local processes."""

import random
import time
from pathlib import Path

import pytest
from control_plane import control_plane
from helpers import (
    TINY_RECIPE,
    Tabiya,
    online_recipe,
    overrides,
    random_pgn,
    readme_command,
    wait_for,
)
from kubelet import kubelet
from kubernetes.config import incluster_config

from tabiya.core.cluster import Cluster
from tabiya.core.cluster_store import open_cluster_store
from tabiya.core.runs import list_checkpoints, newest_checkpoint, open_run
from tabiya.core.uploads import download, upload
from tabiya.domains.gridworld.maps import BUILT_IN
from tabiya.runner.cluster import submission, trainer
from tabiya.runner.cluster.jobs import condition
from tabiya.runner.recipe import load_recipe
from tabiya.trainer.request import TrainRequest

STAGES = """
[label]
games = "games"

[evaluate]
puzzles = "my puzzles.csv"
validation_boards = 20

[arena]
opponents = ["random"]
games = 2
"""
RUN = "My_first.Run"  # no object can have this name


@pytest.fixture(scope="module")
def node():
    with control_plane() as plane:
        namespace = plane.namespace()
        small = {role: {"replicas": 1} for role in ("labeller", "actor")}
        small |= {role: {"threads": 1} for role in ("trainer", "inference")}
        plane.deploy(namespace, small)
        with kubelet(plane, namespace) as node:
            wait_for(node.is_ready, "every probe to pass", 180)
            yield node


@pytest.fixture
def laptop(node, tmp_path, monkeypatch):
    """It has only a kube context, of the chart's account for submitting."""
    monkeypatch.chdir(tmp_path)
    kubeconfig = str(node.plane.kubeconfig_for(node.namespace, "tabiya-submitter"))
    monkeypatch.setattr("kubernetes.config.kube_config.KUBE_CONFIG_DEFAULT_LOCATION", kubeconfig)
    return Tabiya("", KUBECONFIG=kubeconfig)


@pytest.fixture
def remote(laptop):
    return open_cluster_store(Cluster())


def jobs(node):
    return node.plane.objects(node.namespace, "jobs", "apis/batch/v1")


def trainers(node, phase):
    return [pod for pod in node.pods("trainer") if pod["status"]["phase"] == phase]


def evict(node, pod):
    name = pod["metadata"]["name"]
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    node.plane.call("POST", f"{node.path}/pods/{name}/eviction", body)


def follow(laptop, run):
    """The runner's log, and the run's status at its end."""
    log = "\n".join(laptop.json("logs", run, "--follow")["lines"])
    return log, laptop.json("status", run)["runs"][0]


def test_a_chess_run_is_pre_empted_cancelled_and_resumed_on_fewer_nodes(node, laptop, remote):
    Path("games").mkdir()
    Path("games/a.pgn").write_text(random_pgn(30))
    Path("games/b.pgn").write_text(random_pgn(30, seed=1))
    Path("my puzzles.csv").write_text("7k/8/8/8/8/8/RR6/4K3 b - - 0 1,h8g8 a2a7 g8h8 b2b8,900\n")
    Path("small.toml").write_text(TINY_RECIPE + STAGES)
    submit = ["submit", "small.toml", "--name", RUN]
    submit += ["--set=train.steps=400", "--set=train.checkpoint_every=50"]
    assert len(laptop.json(*submit, "--nodes", 2, "--image", "mine:1")["files"]) == 3
    assert "is under way" in laptop.refusal(*submit, "--image", "mine:1")

    wait_for(lambda: newest_checkpoint(remote, RUN), "a checkpoint", 180)
    node.held.add("trainer")
    first = trainers(node, "Running")
    assert [pod["spec"]["containers"][0]["image"] for pod in first] == ["mine:1"] * 2
    evict(node, first[1])
    wait_for(lambda: len(trainers(node, "Pending")) == 2, "both Pods to be replaced")
    wait_for(lambda: len(node.pods("trainer")) == 2, "the other to be removed")
    [status] = laptop.json("status")["runs"]
    assert (status["state"], status["detail"]) == ("running", "Waiting for a node")
    assert 50 <= status["step"] < status["steps"] == 400

    assert laptop.json("cancel", RUN)["pods_removed"] == 3
    assert not node.pods("runner") + node.pods("trainer") and not jobs(node)
    node.held.clear()
    assert "No run" in laptop.refusal("status", RUN)

    laptop.json(*submit, "--image", "mine:1")
    log, ended = follow(laptop, RUN)
    assert (ended["state"], ended["step"]) == ("done", 400), log
    assert "label:" not in log
    assert f"tabiya report {RUN}" in log
    ranks = {each.step: each.manifest.origin["ranks"] for each in list_checkpoints(remote, RUN)}
    # The evicted trainer wrote a checkpoint at the step that it had reached.
    saved_steps = {*range(50, 401, 50), status["step"]}
    assert ranks == {step: 2 if step <= status["step"] else 1 for step in saved_steps}
    assert any("400/400 steps" in line for line in laptop.json("logs", RUN, "--node", 0)["lines"])

    page = Path(laptop.json("report", RUN, "-n", node.namespace)["report"]).read_text()
    assert "my puzzles.csv" in page and "random" in page
    assert (
        laptop.json("export", RUN, "m.safetensors", "-n", node.namespace)["model"] == f"{RUN}@400"
    )
    assert Path("m.safetensors").stat().st_size > 1000


def test_a_gridworld_run_on_the_users_map_outlives_its_runner_and_its_trainer(node, laptop, remote):
    level = Path("$(TABIYA_STORE) ${local_rank}.txt")
    level.write_text(BUILT_IN["open"].read_text())
    settings = online_recipe(f"environment.level={level}", "train.steps=400")
    settings += ["evaluate.curve_points=2", "evaluate.episodes=200"]
    laptop.json("submit", "gridworld-demo", *overrides(*settings))
    wait_for(lambda: trainers(node, "Running"), "the trainer")
    before = set(jobs(node))
    evict(node, next(pod for pod in node.pods("runner") if pod["status"]["phase"] == "Running"))
    log, ended = follow(laptop, "gridworld-demo")
    assert (ended["state"], ended["step"]) == ("done", 400), log
    assert set(jobs(node)) == before  # the second runner took over the first one's trainer
    assert float(log.partition("Mean return")[2].split()[0]) > 0.7  # a random player gets 0.32
    assert open_run(remote, "gridworld-demo").origin["spec"]["environment"]["title"] == level.stem


def test_a_trainers_failure_fails_the_run_with_its_cause(node, laptop):
    settings = online_recipe("train.learning_rate=1e30")
    command = ["submit", "gridworld-demo", "--name=hot", "--image=mine:1"]
    laptop.json(*command, *overrides(*settings))
    log, ended = follow(laptop, "hot")
    assert ended["state"] == "failed", log
    assert ended["detail"].startswith("The loss is nan at step 25.")
    assert log.count("started the Job") == 1
    assert "ChildFailedError" in log  # the trainer's own log, whose Pod has gone
    changed = laptop.refusal("submit", "gridworld-demo", "--name=hot")
    assert f"`tabiya delete -n {node.namespace} hot`" in changed
    assert not trainers(node, "Running")


def test_a_trainer_that_is_always_killed_fails_the_run(node, laptop):
    def kill_until_the_runner_gives_up():
        time.sleep(0.2)
        for pod in trainers(node, "Running"):
            node.kill(pod["metadata"]["name"])
        return condition(jobs(node)[job], "Failed")

    job = laptop.json("submit", "gridworld-demo", "--name=doomed", "--image=mine:1")["job"]
    wait_for(kill_until_the_runner_gives_up, "the runner to give up", 180)
    [status] = laptop.json("status", "doomed")["runs"]
    assert (
        status["detail"] == "The trainer failed 4 times with no checkpoint: Error, with status 137"
    )


def test_gpus_become_limits_and_ranks(node, laptop, remote, monkeypatch):
    node.held |= {"runner", "trainer"}
    submit = readme_command("submit chess-demo")[1:]
    name = laptop.json(*submit, "--nodes=3", "--gpus=4", "--image=a")["job"]
    job = jobs(node)[name]
    given = {
        e["name"]: e.get("value") for e in job["spec"]["template"]["spec"]["containers"][0]["env"]
    }
    monkeypatch.setenv(submission.SUBMISSION, given[submission.SUBMISSION])
    monkeypatch.setenv("TABIYA_JOB", name)
    monkeypatch.setenv("TABIYA_JOB_UID", job["metadata"]["uid"])
    request = TrainRequest(run="chess-demo", settings=load_recipe("chess-demo").run_settings())
    with trainer.on_kubernetes(None, remote, request):
        wait_for(lambda: len(trainers(node, "Pending")) == 3, "three Pods")
    [container] = trainers(node, "Pending")[0]["spec"]["containers"]
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "4"}
    assert {"--nnodes=3", "--nproc-per-node=4", "--gpus=4"} <= set(container["args"])
    assert "--shutdown-timeout=120" in container["args"]
    Cluster().delete("jobs", name)
    wait_for(lambda: not trainers(node, "Pending"), "the trainer to go with its runner")
    node.held.clear()


def test_a_file_of_several_parts_goes_to_the_cluster_and_back(remote):
    data = random.Random(0).randbytes(20 << 20)
    Path("big.pgn.zst").write_bytes(data)
    download(remote, path := upload(remote, Path("big.pgn.zst")))
    assert (Path(path).name, Path(path).read_bytes() == data) == ("big.pgn.zst", True)


def test_in_a_pod_the_service_account_is_used(node, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(node.plane.token_for(node.namespace, "tabiya-runner"))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(node.plane.ca_file))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", node.plane.server.rpartition(":")[2])
    assert Cluster(node.namespace).installed("podtemplates", "tabiya-trainer")


def test_mistakes_are_explained(node, laptop):
    assert "There is no file absent.pgn" in laptop.refusal(
        "submit", "chess-demo", "--name=x", "--image=a", "--set=label.games=absent.pgn"
    )
    absent = laptop.refusal("submit", "chess-demo", "--name=x", "--image=a", "--set=data=mine")
    assert f"TABIYA_STORE=k8s://{node.namespace}" in absent
    assert "no CUDA" in laptop.refusal("submit", "chess-demo", "--gpus=1", "--image=a:cpu-1")
    assert "Kubernetes refused" in laptop.refusal("status", "-n", "default")
    admin = Tabiya("", KUBECONFIG=str(node.plane.kubeconfig))
    assert "make deploy NAMESPACE=tabiya" in admin.refusal("status")
    assert "There is no kube context" in Tabiya("").refusal("status")
