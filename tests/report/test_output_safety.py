"""A report replaces only an earlier report, and shows no secret."""

import pytest

from tabiya.core.errors import UserError
from tabiya.core.objects import Manifest, publish
from tabiya.report.results import newest_study
from tabiya.runner.reports import report_on


def test_a_report_replaces_an_earlier_report_but_no_other_file(trained, tmp_path):
    path = tmp_path / "page.html"
    for _ in range(2):
        assert "tiny@30" in report_on(trained, ["tiny"], path).read_text()
    path.write_text("<!doctype html><title>Notes</title>")
    with pytest.raises(UserError, match="this command did not write it"):
        report_on(trained, ["tiny"], path)
    assert "Notes" in path.read_text()


def test_a_token_that_the_first_release_stored_in_a_players_name_is_masked(store):
    name = "uci:env TABIYA_TOKEN=hunter2 engine"
    details = {"runs": [], "arena": {"ratings": [{"name": name}], "players": {name: []}}}
    publish(store, "studies/s/study-0", Manifest(kind="study", details=details))
    expected_name = "uci:env TABIYA_TOKEN=*** engine"
    expected = {"ratings": [{"name": expected_name}], "players": {expected_name: []}}
    assert newest_study(store, "s")["arena"] == expected
