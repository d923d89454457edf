import json
import os
import subprocess
import sys
from pathlib import Path

import chess
import pytest
from helpers import MATE_IN_ONE, Tabiya

from tabiya.core.policy import Observation
from tabiya.core.runs import Checkpoint, open_model
from tabiya.inference.models import ModelPool
from tabiya.learn.checkpoints import policy_of, read_origin, read_weights
from tabiya.runner.catalogue import show
from tabiya.runner.recipe import load_recipe


def test_it_acts_from_any_folder_with_no_redis_or_stockfish_and_writes_nothing(tmp_path):
    missing = dict.fromkeys(["TABIYA_STOCKFISH", "TABIYA_REDIS_SERVER"], str(tmp_path / "none"))
    command = [sys.executable, "-m", "tabiya.cli", "act", "chess-mini", "--json"]
    printed = subprocess.check_output(
        [*command, "--fen", MATE_IN_ONE], cwd=tmp_path, env=os.environ | missing
    )
    assert json.loads(printed)["action"] == "a1a8"
    assert not list(tmp_path.iterdir())


def test_it_is_small_and_its_recipe_has_its_settings(store):
    file = open_model(store, "chess-mini")
    assert file.stat().st_size <= 8_000_000
    settings = load_recipe("chess-mini", []).run_settings().model_dump()
    assert {key: read_origin(file)[1][key] for key in settings} == settings


def test_it_mates_a_random_mover(cli, tmp_path):
    cli.json("arena", "chess-mini", "random", "--games", 10, "--pgn", tmp_path / "games.pgn")
    assert (tmp_path / "games.pgn").read_text().count("#") >= 9


def test_it_is_shown_and_a_server_of_the_whole_store_offers_it(store):
    version = show(store, "chess-mini")["name"]
    assert version.startswith("chess-mini@")
    [decision] = ModelPool(store, [], True).get("chess-mini").act([Observation(MATE_IN_ONE)])
    assert (decision.action, decision.model_version) == ("a1a8", version)


def test_a_run_of_its_name_takes_its_place_and_cannot_start_from_it(trained, recipe):
    assert isinstance(open_model(trained, "chess-mini"), Path)
    cli, command = Tabiya(trained.url), ["train", recipe, "--data", "games", "--name", "chess-mini"]
    assert "its own name" in cli.refusal(*command, "--from", "chess-mini")
    cli.json(*command)
    assert isinstance(open_model(trained, "chess-mini"), Checkpoint)
    cli.json("delete", "chess-mini")


def test_an_export_in_half_precision_is_smaller_and_values_moves_alike(trained, tmp_path):
    cli, files = Tabiya(trained.url), [tmp_path / f"{name}.safetensors" for name in "ab"]
    cli.json("export", "tiny", files[0])
    cli.json("export", "tiny", files[1], "--half")
    whole, half = (
        policy_of(read_weights(trained, file), "fp32").act([Observation(chess.STARTING_FEN)])[0]
        for file in files
    )
    assert files[1].stat().st_size < 0.7 * files[0].stat().st_size
    assert half.values == pytest.approx(whole.values, abs=1e-3)
