import chess
import pytest
from helpers import random_pgn

from tabiya.data.datasets import DatasetWriter
from tabiya.domains.chess.labels import labels_table
from tabiya.domains.chess.survey import survey_labels
from tabiya.labeller.importing import import_dataset
from tabiya.labeller.settings import LabelSettings
from tabiya.report.figures import Point, pool_seeds
from tabiya.report.studies import study_rows
from tabiya.report.wording import metric_text, short_text
from tabiya.runner.reports import report_on


def test_seeds_are_pooled_with_students_interval():
    def run(beta, seed, bits):
        metrics = {"state_bits": bits, "intervals": {"state_bits": [bits - 1, bits + 2]}}
        return {"swept": {"objective.beta": beta, "seed": seed}, "metrics": metrics}

    pooled, alone = study_rows([run(0, 0, 50), run(1, 0, 70), run(0, 1, 52), run(0, 2, 54)])
    assert (pooled.label, pooled.seeds, alone.label) == ("beta=0", 3, "beta=1")
    assert short_text("state_bits", pooled.metrics) == "52.0 ± 5.0"  # 4.303 × 2 / √3
    assert short_text("state_bits", alone.metrics) == "70.0 ± 2.0"


def test_curves_are_pooled_at_the_steps_that_all_seeds_have():
    curves = [{1: Point(1, y, 0, 99), y: Point(y, 0)} for y in (50, 52, 54)]
    [pooled] = pool_seeds(curves)
    assert pooled == pytest.approx((1, 52, 52 - 4.968, 52 + 4.968), abs=1e-3)
    assert pool_seeds(curves[:1]) == [(1, 50, 0, 99), (50, 0, None, None)]


@pytest.mark.parametrize(("counts", "text"), [({"accuracy_boards": 7}, "7 "), ({}, "500 ")])
def test_accuracy_gives_the_boards_that_it_rests_on(counts, text):
    result = {"action_accuracy": 1, "boards": 500, "intervals": {"action_accuracy": [None, None]}}
    assert metric_text("action_accuracy", result | counts).endswith(f"; {text}boards)")


def test_the_survey_counts_scores_and_moves(store):
    boards = [{"a2a3": ("cp", 10), "e2e4": ("mate", 2)}, {"e2e4": ("mate", -1)}]
    writer = DatasetWriter(store, "two")
    writer.add("train", labels_table([0, 1], [chess.STARTING_FEN] * 2, boards))
    survey = survey_labels(writer.finish("chess", {}, {}))
    assert list(survey["actions"].items()) == [("e2e4", 2), ("a2a3", 1)]
    for key in ("centipawns", "win_probabilities"):
        assert [n for n, count in enumerate(survey[key]["counts"]) if count] == [0, 25, 49]


def test_a_dataset_with_no_state_model_gets_one_once(store, tmp_path):
    (tmp_path / "a.pgn").write_text(random_pgn(12))
    import_dataset(store, "bare", [str(tmp_path / "a.pgn")], [], LabelSettings())
    page = report_on(store, ["bare"], None).read_text()
    assert "This dataset has no scores." in page
    assert page.count(" bits.</figcaption>") == 8
    stored = set(store.root.rglob("*"))
    report_on(store, ["datasets/bare"], None)
    assert set(store.root.rglob("*")) == stored
