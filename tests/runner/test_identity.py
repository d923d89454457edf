"""Reuse is decided by content: weights, data and code, never by a name or a step."""

from functools import partial
from pathlib import Path

import pytest
from helpers import copy_trained_store, random_pgn

from tabiya import api
from tabiya.core.code_hash import compute_code_hash
from tabiya.core.errors import UserError
from tabiya.core.objects import Manifest, delete_object, list_objects, publish
from tabiya.core.results import delete_outdated_results
from tabiya.core.runs import (
    checkpoint_steps,
    curve_prefix,
    open_checkpoint,
    open_model,
    open_run,
    results_folder,
)
from tabiya.data.datasets import open_dataset
from tabiya.evaluator import service as evaluator
from tabiya.labeller.importing import import_dataset
from tabiya.labeller.settings import LabelSettings
from tabiya.learn.hardware import choose_hardware
from tabiya.learn.settings import ModelSpec
from tabiya.report.results import gather
from tabiya.report.wording import overlap_notes
from tabiya.runner.evaluation import evaluate_model
from tabiya.runner.exporting import export
from tabiya.runner.offline import has_sound_splits
from tabiya.runner.plans import plan_alone
from tabiya.runner.recipe import load_recipe
from tabiya.runner.stages import dataset_name
from tabiya.trainer import interruption
from tabiya.trainer.parents import hash_language_model, list_parent_changes
from tabiya.trainer.request import TrainRequest, shared
from tabiya.trainer.run import train


@pytest.fixture
def store(trained, tmp_path, monkeypatch):
    """A copy of the store with the dataset "games" and the run "tiny"."""
    monkeypatch.chdir(tmp_path)
    return copy_trained_store(trained, tmp_path / "runs")


@pytest.fixture
def train_run(store, recipe):
    def train_run(name, *assignments):
        loaded = load_recipe(str(recipe), ["data=games", "train.steps=2", *assignments])
        for request in plan_alone(store, name, loaded):
            train(store, request, choose_hardware("fp32", use_gpu=False))
        return open_checkpoint(store, name)

    return train_run


def retrain_parent(store, train_run):
    delete_object(store, "runs/parent")
    return train_run("parent", "seed=1")


def evaluate_boards(store, model, data="games", split="test"):
    return evaluate_model(store, model, None, data, split, None, 40, None, 0)


def remove_origin_fields(store, run, *fields):
    """Rewrite the run's manifests as release 0.1.0 stored them."""
    for path in Path(store.url, "runs", run).rglob("manifest.json"):
        manifest = Manifest.model_validate_json(path.read_text())
        manifest.origin = {k: v for k, v in manifest.origin.items() if k not in fields}
        path.write_text(manifest.model_dump_json())


@pytest.mark.parametrize("parent", ["parent", "parent.safetensors"])
@pytest.mark.parametrize("missing_fields", [[], ["from_sha256"]])
def test_a_fine_tune_refuses_other_weights_under_its_parents_name(
    store, train_run, parent, missing_fields
):
    train_run("parent")
    export(store, "parent", Path("parent.safetensors"))
    expected = train_run("child", f"from={parent}")
    remove_origin_fields(store, "child", *missing_fields)
    assert train_run("child", f"from={parent}").weights_sha256 == expected.weights_sha256

    retrain_parent(store, train_run)
    export(store, "parent", Path("parent.safetensors"))
    with pytest.raises(UserError, match='from was "parent@2" with'):
        train_run("child", f"from={parent}")


def test_a_fine_tune_resumes_from_an_export_of_the_same_weights(store, train_run):
    train_run("child", "from=tiny")
    export(store, "tiny", Path("tiny.safetensors"))
    assert train_run("child", "from=tiny.safetensors", "train.steps=3").step == 3


def test_a_study_shares_a_fine_tune_only_if_the_parents_weights_are_equal(store, train_run, recipe):
    train_run("parent")
    train_run("child", "from=parent@2")
    settings = load_recipe(str(recipe), ["train.steps=2"]).run_settings()
    request = TrainRequest(run="new", settings=settings, data=["games"], start_from="parent@2")
    assert shared(store, request).run == "child"
    retrain_parent(store, train_run)
    assert shared(store, request).run == "new"


def test_run_prints_the_result_of_retrained_weights(store, recipe, train_run):
    """The schedule of a 40-step run differs from that of a 20-step run that was extended."""
    train_run("r", "train.steps=20")
    train_run("r", "train.steps=40")
    old_rmse = evaluate_model(store, "r", None, "games", "test", None, None, None, 0)["value_rmse"]
    store.delete("runs/r/checkpoints")
    settings = {"data": "games", "train.steps": 40}
    metrics = api.run(recipe, "r", settings, workers=1, store=store.url)["metrics"]
    expected = evaluate_model(store, "r", None, "games", "test", None, None, None, 0)
    assert expected["value_rmse"] != pytest.approx(old_rmse, rel=1e-3)
    assert metrics["value_rmse"] == pytest.approx(expected["value_rmse"], rel=1e-3)


def test_a_report_leaves_out_the_results_of_replaced_weights(store, train_run):
    def train_until(step):
        train_run("r", f"train.steps={step}", "train.warmup_steps=0")

    train_until(2)
    train_until(4)
    evaluate_boards(store, "r@4")
    assert len(gather(store, "r").tests) == 1
    for step in (2, 4):
        store.delete("runs/r/checkpoints")
        train_until(step)
        assert gather(store, "r").tests == []


def test_curve_points_survive_pruning_but_not_retraining(store):
    hashes = {10: "pruned", 20: "replaced", 30: open_checkpoint(store, "tiny").weights_sha256}
    for step in (10, 20, 30, 40):
        details = {"model": f"tiny@{step}", "on_curve": True, "weights_sha256": hashes.get(step)}
        publish(store, curve_prefix("tiny", step), Manifest(kind="episodes", details=details))
    delete_object(store, open_checkpoint(store, "tiny@10").prefix)
    delete_outdated_results(store, "tiny")
    results = list_objects(store, results_folder("tiny")).values()
    points = [result.details["model"] for result in results if result.kind == "episodes"]
    assert points == ["tiny@10", "tiny@30"]


def test_results_and_baselines_are_keyed_by_the_code(store, monkeypatch):
    def list_prefixes():
        model = open_checkpoint(store, "tiny")
        jobs = [evaluator.game_job(model, game="pong"), evaluator.baseline_job("random")]
        return {job.prefix for job in jobs}

    prefixes = list_prefixes()
    assert list_prefixes() == prefixes
    monkeypatch.setattr(evaluator, "compute_code_hash", lambda: "after a fix")
    assert list_prefixes().isdisjoint(prefixes)


def test_other_games_are_refused_before_they_are_stored_under_the_runs_dataset_name(store):
    origin = open_dataset(store, "games").manifest.origin
    delete_object(store, "datasets/games")
    with pytest.raises(UserError, match=r"label\.games was"):
        dataset_name(store, "tiny", origin | {"games": ["other"]}, "label")
    assert dataset_name(store, "tiny", origin, "label") == "games"


def test_other_games_do_not_block_the_right_ones_in_a_run_of_the_first_release(store):
    origin = open_dataset(store, "games").manifest.origin
    remove_origin_fields(store, "tiny", "data_origin")
    delete_object(store, "datasets/games")
    assert dataset_name(store, "tiny", origin | {"games": ["other"]}, "label") != "games"

    Path("other.pgn").write_text(random_pgn(3, seed=5))
    import_dataset(store, "games", ["other.pgn"], [], LabelSettings())
    assert dataset_name(store, "tiny", origin, "label").startswith("games-")


def test_evaluate_checks_the_data_that_is_stored_when_a_parents_is_not(store, train_run):
    Path("other.pgn").write_text(random_pgn(3, seed=5))
    import_dataset(store, "other", ["other.pgn"], [], LabelSettings())
    causal = "model.name=chess-causal"
    train_run("parent", causal, "objective.name=states", "data=other")
    train_run("child", causal, "objective.name=generative", "from=parent")
    delete_object(store, "datasets/other")
    result = evaluate_boards(store, "child", split="train")
    assert result["boards_seen_in_training"] == 40
    assert result["training_datasets_missing"] == 1
    assert "lacks 1 of the datasets" in " ".join(overlap_notes(result))


@pytest.mark.parametrize("name", ["tiny", "tiny@30", "chess-mini"])
def test_a_file_does_not_shadow_a_model_of_the_same_name(store, name):
    Path(name).write_bytes(b"other weights")
    with pytest.raises(UserError, match=f"Give ./{name} for the file"):
        open_model(store, name)
    assert open_model(store, f"./{name}") == Path(name)


def test_a_run_refuses_other_weights_in_its_language_models_directory(store, tmp_path):
    spec = open_run(store, "tiny").origin["spec"]
    spec = ModelSpec(**spec | {"model": {"language_model": str(tmp_path)}})
    hashes = []
    for weights in (b"first", b"second"):
        (tmp_path / "model.safetensors").write_bytes(weights)
        hashes.append({"language_model_hash": hash_language_model(spec)})
    run_manifest = Manifest(kind="run", origin=hashes[0])
    assert list_parent_changes(store, "new", run_manifest, hashes[0]) == []
    assert list_parent_changes(store, "new", run_manifest, hashes[1]) == [
        "model.language_model has other weights"
    ]


def test_the_result_of_a_step_that_retraining_skips_does_not_return(store, train_run):
    train_run("r")
    evaluate_boards(store, "r@2")
    store.delete("runs/r/checkpoints")
    train_run("r", "train.steps=4")
    assert gather(store, "r").tests == []


def test_a_timed_checkpoint_is_replaced_by_the_next_with_its_logs(store, train_run, monkeypatch):
    monkeypatch.setattr(interruption, "CHECKPOINT_INTERVAL_S", 0)
    train_run("r", "train.steps=7", "train.checkpoint_every=3")
    assert checkpoint_steps(store, "r") == [3, 6, 7]
    assert [log["step"] for log in api.read_logs("r", store.url)] == [1, 2, 3, 4, 5, 6, 7]


def test_the_code_hash_covers_a_plug_ins_source(tmp_path, monkeypatch):
    (metadata := tmp_path / "maze-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: maze\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[tabiya.environments]\nmaze = maze")
    (tmp_path / "maze.py").write_text("REWARD = 1")
    monkeypatch.syspath_prepend(tmp_path)
    code_hash = compute_code_hash.__wrapped__()
    (tmp_path / "maze.py").write_text("REWARD = 2")
    assert compute_code_hash.__wrapped__() != code_hash


@pytest.mark.parametrize(
    ("excluded", "summary_changes", "expected"),
    [([], {}, "games"), (["test.pgn"], {}, "new-data"), ([], {"positions_read": 60}, "new-data")],
)
def test_a_new_run_shares_an_old_dataset_only_if_its_splits_are_sound(
    store, excluded, summary_changes, expected
):
    path = Path(store.url, "datasets/games/manifest.json")
    manifest = Manifest.model_validate_json(path.read_text())
    del manifest.details["summary"]["boards_near_other_split"]
    manifest.details["summary"] |= summary_changes
    path.write_text(manifest.model_dump_json())
    is_shareable = partial(has_sound_splits, excluded)
    assert dataset_name(store, "new", manifest.origin, "label", is_shareable) == expected
