"""A dataset is identified by the content that was read for it."""

import hashlib
import http.server
import io
import sys

import pytest
from helpers import MATE_IN_ONE, random_pgn

from tabiya.core import uploads
from tabiya.core.errors import UserError
from tabiya.core.inputs import identify
from tabiya.core.settings import parse
from tabiya.data.datasets import DatasetWriter, find_dataset, open_dataset
from tabiya.domains.chess.engine import Engine
from tabiya.labeller import identity
from tabiya.labeller.importing import import_dataset
from tabiya.labeller.pipeline import finished_dataset, plan_labelling
from tabiya.labeller.service import Labeller
from tabiya.labeller.settings import LabelSettings


def import_source(store, source, name="d", **settings):
    return import_dataset(store, name, [str(source)], [], LabelSettings(**settings))


@pytest.fixture
def games(tmp_path):
    path = tmp_path / "games.pgn"
    path.write_text(random_pgn(12, plies=6))
    return path


@pytest.fixture
def url(website, games):
    return f"{website}/{games.name}"


def test_a_url_whose_file_grew_is_other_data(store, games, url):
    assert import_source(store, url).summary["games"] == 12
    games.write_text(random_pgn(20, plies=6))
    with pytest.raises(UserError, match='"d" exists'):
        import_source(store, url)
    assert import_source(store, url, "grown").summary["games"] == 20


@pytest.mark.parametrize("limits", [{}, {"max_games": 5}, {"boards": 20}])
def test_a_renewed_signature_is_the_same_data(store, url, limits):
    first = import_source(store, f"{url}?signature=1", **limits)
    assert import_source(store, f"{url}?signature=2", **limits).manifest == first.manifest


def test_a_url_a_pipe_and_a_file_with_equal_bytes_are_the_same_data(store, games, url, monkeypatch):
    first = import_source(store, games)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(games.read_bytes())))
    assert import_source(store, "-").manifest == first.manifest
    assert import_source(store, url).manifest == first.manifest
    assert identify(url) == hashlib.sha256(games.read_bytes()).hexdigest()[:24]


def test_only_the_games_before_the_limit_identify_a_url(games, url):
    def compute_origin():
        return plan_labelling(LabelSettings(games=url, max_games=10)).origin

    origin = compute_origin()
    games.write_text(random_pgn(20, plies=6))
    assert compute_origin() == origin
    games.write_text(random_pgn(20, seed=1, plies=6))
    assert compute_origin() != origin


def test_a_url_is_downloaded_once_and_only_up_to_the_limit(store, games, url, monkeypatch):
    sent_bytes = []

    def send_endless_games(handler, file, output):
        sent_bytes.append(0)
        while sent_bytes[-1] < 1 << 30:
            try:
                sent_bytes[-1] += output.write(games.read_bytes())
            except ConnectionError:
                return

    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "copyfile", send_endless_games)
    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "send_header", lambda *_: None)
    assert import_source(store, url, max_games=30).summary["games"] == 30
    assert len(sent_bytes) == 1
    assert sent_bytes[0] < 1 << 26


def test_an_excluded_url_is_identified_by_its_content(store, tmp_path, games, website):
    (tmp_path / "x.fen").write_text(MATE_IN_ONE)
    first = import_source(store, games, exclude=f"{website}/x.fen?signature=1")
    assert import_source(store, games, exclude=f"{website}/x.fen?signature=2") == first
    (tmp_path / "x.fen").write_text("7k/8/8/8/8/8/8/K7 w - - 0 1")
    with pytest.raises(UserError, match=r"import\.exclude was"):
        import_source(store, games, exclude=f"{website}/x.fen?signature=1")


@pytest.mark.parametrize("signature", ["old", "new"])
def test_a_format_1_dataset_from_a_url_says_how_to_use_it(store, url, signature):
    text_hash = hashlib.sha256(f"{url}?signature=old".encode()).hexdigest()[:24]
    DatasetWriter(store, "d").finish("chess", {"games": [text_hash]}, {"sources": [url]})
    plan = plan_labelling(LabelSettings(games=f"{url}?signature={signature}"))
    with pytest.raises(UserError, match="--set data=d"):
        finished_dataset(store, "d", plan)
    assert open_dataset(store, "d").summary["sources"] == [url]


def append_after_hashing(monkeypatch, module, path):
    def identify_and_append(source):
        content_hash = identify(source)
        with path.open("a") as file:
            file.write("1. e4 e5 *\n")
        return content_hash

    monkeypatch.setattr(module, "identify", identify_and_append)


def test_a_file_that_changes_after_hashing_is_not_imported(store, games, monkeypatch):
    append_after_hashing(monkeypatch, identity, games)
    with pytest.raises(UserError, match=r"games\.pgn changed while it was being read"):
        import_source(store, games)
    assert not find_dataset(store, "d")


def test_a_file_that_changes_after_hashing_is_not_uploaded(store, games, monkeypatch):
    append_after_hashing(monkeypatch, uploads, games)
    with pytest.raises(UserError, match=r"games\.pgn changed while it was being read"):
        uploads.upload(store, games)


def test_a_labeller_refuses_a_job_after_restarting_as_another_engine(tmp_path, stockfish):
    program = tmp_path / "engine"
    program.symlink_to(stockfish)
    with Engine(str(program)) as engine:
        labeller = Labeller(engine)
        arguments = (labeller.engine_name, {"depth": 1}, "train", [(0, MATE_IN_ONE)])
        engine.close()
        program.unlink()
        program.write_text(f"#!/bin/sh\n{stockfish} | sed -u 's/^id name .*/id name Other 99/'\n")
        program.chmod(0o755)
        with pytest.raises(UserError, match="runs Other 99"):
            labeller.label(*arguments)


@pytest.mark.parametrize("key", ["games", "boards", "max_games", "hold_out_every"])
def test_a_count_beyond_64_bits_is_refused_by_name(key):
    with pytest.raises(UserError, match=f'"label.{key}" = {10**21}.* {2**63 - 1}'):
        parse(LabelSettings, {key: 10**21}, "label")


def test_the_largest_counts_read_everything(store, tmp_path):
    (tmp_path / "a.fen").write_text(MATE_IN_ONE)
    counts = dict.fromkeys(["boards", "max_games", "hold_out_every"], 2**63 - 1)
    assert import_source(store, tmp_path / "a.fen", **counts).summary["boards"] == 1


def test_importing_a_table_with_scores_is_refused_by_its_column(store, tmp_path):
    (tmp_path / "evals.csv").write_text(f"FEN,Evaluation\n{MATE_IN_ONE},+56\n")
    with pytest.raises(UserError, match='the column "Evaluation"'):
        import_source(store, tmp_path / "evals.csv")


def test_no_password_or_query_is_stored_or_logged(store, games, url, caplog):
    games.write_text("1. e4 e5 *\n1. Ke2 *\n")
    dataset = import_source(store, f"{url.replace('://', '://me:SECRET@')}?signature=SECRET")
    assert dataset.summary["sources"] == [url]
    assert f"{url}, game 2" in caplog.text
    assert "SECRET" not in caplog.text + repr(dataset.manifest)
