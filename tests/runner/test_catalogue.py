import csv

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import episode, store_episodes
from typer.testing import CliRunner

from tabiya.cli.app import app
from tabiya.core.errors import UserError
from tabiya.core.worker import store_newest
from tabiya.runner import catalogue, deletion
from tabiya.runner.collecting import load_collections
from tabiya.runner.reports import report_on
from tabiya.runner.sweep import load_study, note_start


@pytest.fixture
def recorded(store):
    frames = np.zeros((2, 84, 84), np.uint8)
    store_episodes(store, "a", [episode(frames, [0, 1], [0, reward]) for reward in (3, 5)])
    return store


def test_a_study_is_listed_from_its_start(store):
    study = load_study("chess-beta")
    note_start(store, study, "mine")
    store.create(f"runs/{(first := study.variants[0].run_name('mine'))}/part", b"")
    listing = catalogue.list_store(store)
    assert listing["studies"] == listing["unfinished_studies"] == ["mine"]
    assert catalogue.show(store, "mine")["runs_begun"] == [first]
    store_newest(store, "studies/mine", "study", {"runs": []})
    note_start(store, study, "mine")
    assert catalogue.list_store(store)["unfinished_studies"] == []
    assert deletion.delete(store, "mine")["runs_kept"] == [first]


def test_episodes_are_exported_a_row_each_to_a_path_with_a_tilde(recorded, tmp_path):
    environment = {"HOME": str(tmp_path), "TABIYA_STORE": recorded.url}
    for name in ("my a.csv", "a.parquet"):
        assert not CliRunner().invoke(app, ["export", "a", f"~/{name}"], env=environment).exit_code
    rows = csv.DictReader((tmp_path / "my a.csv").read_text().splitlines())
    assert [(row["game"], float(row["return"])) for row in rows] == [("pong", 3), ("pong", 5)]
    assert pq.read_table(tmp_path / "a.parquet")["return"].to_pylist() == [3, 5]


def test_a_report_on_episodes_says_what_to_do_instead(recorded):
    with pytest.raises(UserError, match="`tabiya export a FILE"):
        report_on(recorded, ["a"], None)


@pytest.mark.parametrize(
    ("changes", "games"),
    [
        ("", ["boxing"]),
        ("finetune.collect.games=pong", ["boxing", "pong"]),
        ("finetune.collect.games=pong data=mine", ["pong"]),
        ("finetune.data=mine", ["boxing"]),
    ],
)
def test_collect_records_what_each_stage_lacks(changes, games):
    loaded = load_collections("atari-cpc", ["collect.games=boxing", *changes.split()])
    assert [each.collect["games"] for each in loaded] == games
