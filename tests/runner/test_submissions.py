"""What `submit` sends, and how Pods' states are read. tests/system/test_cluster.py runs them."""

from pathlib import Path

import pytest

from tabiya.core.errors import UserError
from tabiya.core.uploads import download, upload
from tabiya.runner import catalogue, deletion
from tabiya.runner.cluster.jobs import obstacles, slug, trouble, was_pre_empted
from tabiya.runner.cluster.submission import SUBMISSION, Submission, pack, unpack
from tabiya.runner.recipe_files import built_in_recipes, read_recipe
from tabiya.runner.sweep import load_work

RUNNABLE = [name for name in built_in_recipes() if {"model", "sweep"} & read_recipe(name).keys()]


@pytest.fixture
def arrives(store, monkeypatch, tmp_path):
    """Gives the work as the runner's Pod has it, in a folder with only its uploads."""

    def arrives(work):
        packed, files = pack(work, lambda file: upload(store, file))
        sent = Submission(run="r", work=packed, files=files, image=None, nodes=1, gpus=0)
        monkeypatch.setenv(SUBMISSION, sent.encode())
        (tmp_path / "pod").mkdir()
        monkeypatch.chdir(tmp_path / "pod")
        for file in (received := Submission.of_this_pod()).files:
            download(store, file)
        return unpack(received.work)

    monkeypatch.chdir(tmp_path)
    return arrives


@pytest.mark.parametrize("name", RUNNABLE)
def test_a_built_in_recipe_arrives_unchanged(arrives, name):
    assert arrives(work := load_work(name)) == work


def test_every_file_of_a_study_arrives_and_is_stored_once(arrives, store):
    for name in ("a.pgn", "b.pgn", "p.csv", "book.epd", "old.safetensors"):
        Path(name).write_text(name)
    Path("study.toml").write_text(
        'extends = "chess-demo"\n'
        'from = "old.safetensors"\n'
        'sweep.label.games = ["a.pgn", "b.pgn", "https://example.invalid/c.pgn"]\n'
        'label.exclude = "p.csv"\n'
        'evaluate.puzzles = "p.csv"\n'
        'arena = {opponents = ["old.safetensors", "random"], anchor = "old.safetensors=0", '
        'book = "book.epd"}\n'
    )
    Path("book.epd").write_text("k7/8/K7/8/8/8/8/7R w - -\n")
    study = arrives(load_work("study.toml"))
    first, second, third = (variant.recipe for variant in study.variants)
    paths = [*first.label.games, *second.label.games, *first.label.exclude, first.evaluate.puzzles]
    assert [Path(path).read_text() for path in paths] == ["a.pgn", "b.pgn", "p.csv", "p.csv"]
    assert third.label.games == ["https://example.invalid/c.pgn"]
    assert Path(first.start_from).read_text() == "old.safetensors"
    assert study.arena.opponents == [first.start_from, "random"]
    assert study.arena.anchor == f"{first.start_from}=0"
    assert Path(study.arena.book).is_file()
    inputs = catalogue.list_store(store)["inputs"]
    assert len(inputs) == 5
    deletion.delete(store, f"inputs/{inputs[0]['name']}")
    assert catalogue.list_store(store)["inputs"] == inputs[1:]


def test_stdin_cannot_be_submitted(arrives):
    with pytest.raises(UserError, match="reads files and URLs"):
        arrives(load_work("chess-demo", ["label.games=-"]))


def test_names_that_look_alike_get_their_own_jobs():
    names = ["a.b", "a_b", "A-B", "a-b", "x" * 128, "x" * 127]
    assert len(set(map(slug, names))) == len(names)
    assert max(len(f"{slug(name)}-train-000000-1023") for name in names) <= 63


def evicted(message):
    disruption = {"type": "DisruptionTarget", "status": "True", "reason": "R", "message": message}
    return {"status": {"phase": "Failed", "conditions": [disruption]}}


def test_running_a_node_out_of_memory_is_no_pre_emption():
    assert was_pre_empted(evicted("Pod was terminated in response to imminent node shutdown."))
    assert not was_pre_empted(evicted("The node was low on resource: memory."))


def test_a_pod_that_was_killed_or_never_made_is_explained():
    state = {"terminated": {"reason": "OOMKilled", "exitCode": 137}}
    killed = {"status": {"phase": "Failed", "containerStatuses": [{"state": state}]}}
    assert trouble(killed) == "OOMKilled, with status 137"
    job = {"metadata": {"name": "j", "namespace": "n"}, "spec": {"parallelism": 2}}
    running = {"status": {"phase": "Running"}}
    assert obstacles(job, [running, running]) == []
    assert obstacles(job, [running])[0].startswith("1 of its Pods are not created")
