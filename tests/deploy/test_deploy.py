"""`make deploy` with no cluster. docker, kind, k3d and minikube are scripts that log calls."""

from types import SimpleNamespace

import pytest
from scripts.deploy import helm, pods
from scripts.deploy.api import COMPONENT
from scripts.deploy.delivery import deliver
from scripts.image import default_image

from tabiya.core.errors import UserError
from tabiya.core.programs import write_program

STAND_IN = """#!/bin/sh
case "$1" in
  info) ;;
  inspect) [ "$4" = "$PRESENT" ] ;;
  *) echo "${0##*/} $*" >> "$CALLS"; [ "${0##*/}" != "$FAILING" ] ;;
esac
"""
TAG = default_image(cuda=False).rpartition(":")[2]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes these the only programs, and gives a function that lists their calls."""
    calls = tmp_path / "calls"
    calls.touch()
    for name in ("BUILDER", "TABIYA_BUILDAH", "WHEELS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("CALLS", str(calls))

    def install(*programs):
        for name in programs:
            write_program(tmp_path, name, STAND_IN.encode())
        return lambda: [line.split() for line in calls.read_text().splitlines()]

    return install


@pytest.mark.parametrize(
    ("context", "labels", "loader"),
    [
        ("kind-dev", {}, "kind load image-archive --name=dev"),
        ("k3d-dev", {}, "k3d image import --cluster=dev"),
        ("dev", {"minikube.k8s.io/name": "dev"}, "minikube image load --profile=dev"),
    ],
)
def test_a_local_cluster_gets_the_image_built_and_loaded(install, context, labels, loader):
    calls = install("docker", "kind", "k3d", "minikube")
    values = deliver(None, False, context, [{"metadata": {"labels": labels}}])
    assert values == {"name": f"localhost/tabiya:{TAG}"}
    build, save, load = calls()
    assert build[:2] == ["docker", "build"] and f"--tag={values['name']}" in build
    assert " ".join(load[:-1]) == loader and f"--output={load[-1]}" in save


def test_docker_desktop_needs_only_a_build_and_only_once(install, monkeypatch):
    calls = install("docker")
    monkeypatch.setenv("PRESENT", deliver(None, False, "docker-desktop", [])["name"])
    deliver(None, False, "docker-desktop", [])
    assert [call[1] for call in calls()] == ["build"]


@pytest.mark.parametrize(
    ("image", "context", "message"),
    [
        (None, "production", "make deploy IMAGE=REGISTRY/tabiya"),
        ("tabiya", "production", "make deploy IMAGE=REGISTRY/tabiya"),
        (None, "kind-dev", "needs kind"),
        (None, "docker-desktop", "does not see what podman builds"),
    ],
)
def test_an_image_that_could_not_arrive_is_never_built(install, image, context, message):
    calls = install("podman")
    with pytest.raises(UserError, match=message):
        deliver(image, False, context, [])
    assert not calls()


def test_an_image_for_another_architecture_is_never_built(install):
    calls, node = install("docker"), {"metadata": {"labels": {"kubernetes.io/arch": "s390x"}}}
    with pytest.raises(UserError, match="the nodes are s390x"):
        deliver("registry.invalid/tabiya", False, "production", [node])
    assert not any(" build " in call for call in calls())


def test_a_name_with_no_tag_is_built_and_pushed_under_the_sources_tag(install):
    calls = install("docker")
    name = deliver("registry.invalid:5000/tabiya", True, "production", [])["name"]
    assert name.startswith("registry.invalid:5000/tabiya:cuda-")
    build, push = calls()
    assert {f"--tag={name}", "--build-arg=CUDA=1"} <= set(build)
    assert push == ["docker", "push", "--", name]


def test_a_tag_that_is_here_is_pushed_and_the_pods_take_it_anew(install, monkeypatch):
    calls = install("docker")
    monkeypatch.setenv("PRESENT", name := "registry.invalid/tabiya:dev")
    first, second = (deliver(name, False, "production", []) for _ in range(2))
    assert calls() == [["docker", "push", "--", name]] * 2
    assert (first["name"], first["pullPolicy"]) == (name, "Always")
    assert first["revision"] != second["revision"]


def test_a_bare_name_is_deployed_as_podman_stores_it(install, monkeypatch):
    calls = install("podman", "kind")
    monkeypatch.setenv("PRESENT", "tabiya:dev")
    values = deliver("tabiya:dev", False, "kind-dev", [])
    assert (values["name"], values["pullPolicy"]) == ("localhost/tabiya:dev", "IfNotPresent")
    assert [call[:2] for call in calls()] == [["podman", "save"], ["kind", "load"]]


@pytest.mark.parametrize("programs", [[], ["docker"]])
@pytest.mark.parametrize("version", [":1.0", "@sha256:" + "0" * 64])
def test_an_image_in_a_registry_needs_no_builder(install, tmp_path, programs, version):
    calls, name = install(*programs), f"registry.invalid/tabiya{version}"
    assert deliver(name, False, "production", []) == {"name": name}
    assert not calls() and not (tmp_path / "cache").exists()


def test_a_load_that_fails_stops_the_deploy(install, monkeypatch):
    install("docker", "kind")
    monkeypatch.setenv("FAILING", "kind")
    with pytest.raises(UserError, match="kind could not load"):
        deliver(None, False, "kind-dev", [])


@pytest.mark.parametrize("text", [None, "a: [", "- a list", "image: tabiya"])
def test_a_bad_values_file_is_refused_by_name(tmp_path, text):
    if text:
        (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=r"mine\.yaml"):
        helm.read_values(str(tmp_path / "mine.yaml"))


PULL_FAILS = {"containerStatuses": [{"state": {"waiting": {"reason": "ImagePullBackOff"}}}]}
NO_NODES = {
    "conditions": [
        {
            "type": "PodScheduled",
            "status": "False",
            "message": "no nodes available to schedule pods",
        }
    ]
}


@pytest.fixture
def never_ready(monkeypatch):
    """An API with a server's Pods in these states, each of a newer version; and a fast clock."""
    slept = []
    monkeypatch.setattr(
        pods, "time", SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept))
    )

    def about(name):
        labels = {COMPONENT: "inference", "pod-template-hash": name}
        return {"name": name, "uid": name, "creationTimestamp": name, "labels": labels}

    def api(*states):
        found = {
            "deployments": [{"metadata": about("server"), "spec": {"replicas": 1}, "status": {}}],
            "pods": [{"metadata": about(str(n)), "status": it} for n, it in enumerate(states)],
        }
        return SimpleNamespace(namespace="ours", find=lambda kind, **query: found.get(kind, []))

    return api


def test_a_pod_that_cannot_start_ends_the_wait_early_unless_it_is_being_replaced(never_ready):
    with pytest.raises(UserError, match=r"After 61 s.*\n  0: ImagePullBackOff"):
        pods.await_readiness(never_ready(PULL_FAILS), 600, saw_nodes=True)
    with pytest.raises(UserError, match=r"After 601 s, still waiting for inference.\nDeploy again"):
        pods.await_readiness(never_ready(PULL_FAILS, {}), 600, saw_nodes=True)


def test_the_schedulers_word_on_nodes_counts_only_if_none_were_seen(never_ready):
    assert pods.await_readiness(never_ready(NO_NODES), 600, saw_nodes=False) is False
    with pytest.raises(UserError, match="After 601 s"):
        pods.await_readiness(never_ready(NO_NODES), 600, saw_nodes=True)
