"""A store of format 1 opens whole: its models act, its datasets are reused and its runs resume."""

from pathlib import Path

import pytest
from compatibility.archive import EXPECTED
from compatibility.probes import hash_episodes, hash_split, probe_model

from tabiya import api
from tabiya.domains.chess.engine import Engine

COMMANDS = EXPECTED["commands"]
MODELS = EXPECTED["models"]
RUNS = [run["name"] for run in EXPECTED["list"]["runs"]]
ONLINE_RUNS = ["c51", "cartpole", "grid-online", "tokens"]
# The runs on a dataset that have a recipe, a checkpoint at step 4 and recorded outputs.
RESUMABLE_RUNS = [
    *["atari-dt", "cpc", "cql", "generative", "grid-dt", "grid-generative", "language", "mirrored"],
    *["paper-generative", "paper-policy", "paper-values", "patches", "states", "tokens-generative"],
    *["tuned-from-file", "tuned-from-run"],
]
ACTING_TOLERANCE = {"rel": 1e-4, "abs": 1e-5}
# Rounding differs between CPUs and releases of torch, and four optimiser steps amplify it.
RESUMING_TOLERANCE = {"rel": 2e-3, "abs": 2e-4}


def assert_recorded_outputs(name, tolerance):
    record = MODELS[name]
    assert probe_model(name, **record["probe"]) == pytest.approx(record["outputs"], **tolerance)


def select_recorded_keys(actual, expected):
    """Return `actual` without the dictionary keys that `expected` lacks, at any depth."""
    if isinstance(expected, dict):
        return {key: select_recorded_keys(actual[key], value) for key, value in expected.items()}
    if isinstance(expected, list):
        return [select_recorded_keys(*pair) for pair in zip(actual, expected, strict=True)]
    return actual


def list_stored_files(kind):
    return sorted(Path("runs", kind).glob("**/*.safetensors" if kind == "runs" else "**/*.*"))


def resume_training(run_command, run):
    run_command(f"delete {run}@8")
    data = EXPECTED["show"][run]["origin"]["data"]
    data_option = f"--data {data['name']}" if data else ""
    return run_command(f"train {run}.toml --name {run} --gpus 0 {data_option}")


@pytest.fixture
def recorded_engine(stockfish):
    """Skip the test unless this machine has the engine that labelled the stored datasets."""
    expected_name = EXPECTED["show"]["labelled"]["engine"]
    with Engine(stockfish) as engine:
        name = engine.name()
    if name != expected_name:
        pytest.skip(f"the datasets were labelled by {expected_name}, not by {name}")


def test_the_archive_has_every_network_and_objective_of_the_release():
    assert len({model["network"] for model in MODELS.values()}) == 12
    assert len({model["objective"] for model in MODELS.values()}) == 11


def test_list_returns_the_recorded_objects(run_command):
    expected = EXPECTED["list"]
    assert select_recorded_keys(run_command("list"), expected) == expected


def test_show_returns_the_recorded_fields_of_every_object(run_command):
    for name, record in EXPECTED["show"].items():
        expected = {key: value for key, value in record.items() if key != "origin"}
        assert select_recorded_keys(run_command(f"show {name}"), expected) == expected


def test_every_dataset_has_the_recorded_contents():
    for name, record in EXPECTED["datasets"].items():
        for split, expected in record["splits"].items():
            assert hash_split(name, split, expected["columns"]) == expected["sha256"], (name, split)
        if record["episodes"]:
            assert hash_episodes(name) == record["episodes"], name


def test_datasets_export_to_the_recorded_tables(run_command):
    for name in ("labelled", "dqn"):
        run_command(f"export {name} new-{name}.csv")
        assert Path(f"new-{name}.csv").read_text() == Path(f"{name}.csv").read_text()


@pytest.mark.parametrize(
    "name", [name for name in MODELS if MODELS[name]["outputs"] and name != "half-finished"]
)
def test_a_model_returns_the_recorded_outputs(name):
    assert_recorded_outputs(name, ACTING_TOLERANCE)


@pytest.mark.parametrize("run", RESUMABLE_RUNS)
def test_a_resumed_run_ends_with_the_recorded_outputs(run_command, run):
    assert resume_training(run_command, run)["model"] == f"{run}@8"
    assert_recorded_outputs(run, RESUMING_TOLERANCE)


@pytest.mark.parametrize("run", ["acl", "bert"])
def test_a_resumed_run_that_does_not_act_has_the_recorded_loss(run_command, run):
    expected_loss = api.read_logs(run)[-1]["loss"]
    resume_training(run_command, run)
    assert api.read_logs(run)[-1]["loss"] == pytest.approx(expected_loss, **RESUMING_TOLERANCE)


@pytest.mark.parametrize("run", ONLINE_RUNS)
def test_an_online_run_resumes_from_its_checkpoint(run_command, run):
    assert resume_training(run_command, run)["model"] == f"{run}@8"
    assert run_command(f"show {run}")["origin"]["parent"] == f"{run}@4"


def test_the_half_finished_run_resumes_through_the_services(run_command):
    result = run_command("run half-finished.toml --workers 1")
    assert result["model"] == "half-finished@8"
    assert result["metrics"]["puzzles"] == 2
    assert_recorded_outputs("half-finished", RESUMING_TOLERANCE)


@pytest.mark.parametrize(
    "command", [command for command in COMMANDS if command.startswith(("label", "import"))]
)
def test_repeating_a_dataset_command_reuses_the_dataset(run_command, request, command):
    if command.startswith("label"):
        request.getfixturevalue("recorded_engine")
    files = list_stored_files("datasets")
    assert select_recorded_keys(run_command(command), COMMANDS[command]) == COMMANDS[command]
    assert list_stored_files("datasets") == files


@pytest.mark.parametrize("recipe", ["chess", "study", "atari-dt", "grid-dt", "grid-online"])
def test_repeating_a_finished_run_reuses_its_data_and_checkpoints(run_command, request, recipe):
    if recipe == "chess":
        request.getfixturevalue("recorded_engine")
    expected = COMMANDS[f"run {recipe}.toml"]
    files = list_stored_files("datasets") + list_stored_files("runs")
    result = run_command(f"run {recipe}.toml --workers 1")
    assert result.keys() >= expected.keys()
    assert result["model"] == expected["model"]
    assert result["metrics"].keys() >= expected["metrics"].keys()
    assert list_stored_files("datasets") + list_stored_files("runs") == files


def test_a_new_run_with_the_same_settings_reuses_the_labelled_dataset(run_command, recorded_engine):
    run_command("run chess.toml --name new --set arena=false --workers 1")
    assert run_command("show new")["origin"]["data"]["name"] == "chess-data"


def read_report(run_command, names):
    return Path(run_command(f"report {names}")["report"]).read_text()


def test_the_report_of_a_chess_run_has_its_stored_results(run_command):
    metrics = COMMANDS["run chess.toml"]["metrics"]
    report = read_report(run_command, "chess")
    assert f"{metrics['action_accuracy']:.1%}" in report
    assert f"{metrics['return_log_loss']:.3f}" in report
    assert "Puzzle" in report
    assert "The network has one layer." in report
    for rating in metrics["ratings"]:
        assert f"{abs(rating['elo']):.0f}" in report


def test_the_report_of_an_atari_run_has_its_stored_scores_and_videos(run_command):
    metrics = COMMANDS["run atari-dt.toml"]["metrics"]
    report = read_report(run_command, "atari-dt")
    assert f"{abs(metrics['iqm']):.0%}" in report
    assert report.count("data:image/webp") >= len(metrics["games"])


def test_the_report_of_a_study_has_its_stored_rows(run_command):
    [row] = COMMANDS["run study.toml"]["rows"]
    assert f"{row['metrics']['action_accuracy']:.1%}" in read_report(run_command, "study")


def test_the_report_of_a_dataset_has_its_board_count(run_command):
    board_count = EXPECTED["show"]["labelled"]["boards"]
    assert str(board_count) in read_report(run_command, "labelled")


def test_one_report_covers_every_run(run_command):
    report = read_report(run_command, " ".join(RUNS))
    assert [run for run in RUNS if f"{run}@" not in report] == []
