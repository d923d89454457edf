"""A study through its services, and the reports on it and on its data."""

import html
import re
from pathlib import Path

import pytest
from helpers import TINY_RECIPE, Tabiya, random_pgn

from tabiya.core.store import open_store
from tabiya.runner.catalogue import list_store, show
from tabiya.runner.deletion import delete
from tabiya.runner.evaluation import evaluate_model
from tabiya.runner.reports import report_on
from tabiya.runner.run import run_study
from tabiya.runner.sweep import load_study

STUDY = """
[label]
games = "{folder}/games.pgn"

[pretrain]
steps = 10

[sweep]
objective.beta = [0, 1]

[arena]
opponents = ["oracle:depth=1"]
games = 2
rematch = ["beta=0", "beta=1"]
adjudicate = true
max_plies = 20
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    (folder / "games.pgn").write_text(random_pgn(60))
    recipe = TINY_RECIPE.replace("squares", "causal").replace("discriminative", "generative")
    notes = 'departures = ["No <b> here."]\n'
    (folder / "betas.toml").write_text(notes + recipe + STUDY.format(folder=folder))
    cli = Tabiya(folder / "store")
    return open_store(str(folder / "store")), cli.json("run", folder / "betas.toml"), folder


def images(path):
    return re.findall(r'<img src="data:[^"]+" alt="([^"]+)"', Path(path).read_text())


def test_the_runs_share_their_data_and_pretraining_and_meet_in_one_arena(study):
    store, result, _ = study
    listing = list_store(store)
    runs = ["betas-beta-0", "betas-beta-0-states", "betas-beta-1"]
    assert ([run["name"] for run in listing["runs"]], len(listing["datasets"])) == (runs, 1)
    assert listing["studies"] == ["betas"]
    games = {rating["name"]: rating["games"] for rating in result["arena"]["ratings"]}
    assert games == {"beta=0": 6, "beta=1": 6, "oracle:depth=1": 4}
    assert result["arena"]["forfeits"] == []
    metrics = result["metrics"]
    assert metrics["beta=1"]["state_bits"] < metrics["beta=0"]["state_bits"] - 10


def test_the_server_gives_the_bits_that_the_network_does(study):
    store, result, _ = study
    served = result["metrics"]["beta=1"]
    for metrics in (served, served["pretrained"]):
        here = evaluate_model(
            store, metrics["model"], None, metrics["data"], "test", *[None] * 3, 0
        )
        assert here["state_bits"] == pytest.approx(metrics["state_bits"], rel=1e-3)


def test_one_report_compares_the_runs(study):
    store, result, folder = study
    page = Path(result["report"]).read_text()
    for metrics in result["metrics"].values():
        assert f"{metrics['state_bits']:.1f} ±" in page
    assert "No <b> here." in html.unescape(page)
    assert "No <b> here." not in page
    assert {"Action accuracy by objective.beta", "Return log-loss, validation"} <= {
        *images(result["report"])
    }
    assert images(report_on(store, ["betas"], folder / "again.html")) == images(result["report"])


def test_another_study_uses_the_finished_runs(study):
    store, result, folder = study
    changes = ["--set", "sweep.objective.beta=[1]", "--set", "arena=false", "--name", "other"]
    before = store.children("runs")
    again = Tabiya(store.url).json("run", folder / "betas.toml", *changes)
    assert again["metrics"] == {"beta=1": result["metrics"]["beta=1"]}
    assert delete(store, "other")["runs_kept"] == ["betas-beta-1"]
    assert (store.children("runs"), store.children("studies")) == (before, ["betas"])


def test_a_study_shows_the_sweep_that_was_run_last(study):
    store, _, folder = study
    for betas in ([0], [1], [0]):
        sweep = load_study(
            str(folder / "betas.toml"), [f"sweep.objective.beta={betas}", "arena=false"]
        )
        run_study(store, sweep, "again")
        assert [run["label"] for run in show(store, "again")["runs"]] == [f"beta={betas[0]}"]
    delete(store, "again")


def test_a_datasets_report_uses_its_state_model(study):
    store, result, folder = study
    path = report_on(store, [result["metrics"]["beta=0"]["data"]], folder / "data.html")
    titles = ["Scores in centipawns", "Win probabilities", "Moves", "Moves, on a log scale"]
    assert images(path)[:5] == [*titles, "Log-probabilities of the boards"]
    assert len(images(path)) == 5 + 8
    played = result["metrics"]["beta=0"]["pretrained"]["played_boards"]
    assert re.search(f"evaluate betas-beta-0-states@10 .* --limit {played}<", path.read_text())
