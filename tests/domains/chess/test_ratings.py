import csv

import pytest

from tabiya.core.errors import UserError
from tabiya.domains.chess.ratings import parse_anchor, rate_games


def games(*results):
    return [f'[White "{w}"] [Black "{b}"] [Result "{r}"] {r}' for w, b, r in results]


@pytest.mark.parametrize("event", ["tcec-s11-division-4", "tcec-s9-stage-1a"])
def test_ratings_match_bayeselos_own(real_data, cli, event):
    table = (real_data / f"chess/ratings/{event}.tsv").read_text().splitlines()
    ratings = cli.json("rate", real_data / f"chess/ratings/{event}.pgn")["ratings"]
    for ours, theirs in zip(ratings, csv.DictReader(table, delimiter="\t"), strict=True):
        assert (ours["name"], ours["games"]) == (theirs["name"], int(theirs["games"]))
        assert ours["elo"] == pytest.approx(int(theirs["elo"]), abs=1)
        assert ours["plus"] == pytest.approx(int(theirs["plus"]), abs=3)
        assert ours["minus"] == pytest.approx(int(theirs["minus"]), abs=3)


def test_an_anchor_shifts_everyone_and_unfinished_games_are_counted():
    lines = games(("a=1", "b", "1-0"), ("b", "a=1", "1/2-1/2"), ("b", "c", "*"), ("b", "b", "1-0"))
    plain, anchored = rate_games("x", lines), rate_games("x", lines, parse_anchor("a=1=2000"))
    gap = 2 * plain["ratings"][0]["elo"]
    assert [rating["elo"] for rating in anchored["ratings"]] == pytest.approx([2000, 2000 - gap])
    assert (plain["games"], plain["games_skipped"]) == (2, 2)
    assert plain["crosstable"] == {"a=1": {"b": [1, 1, 0]}, "b": {"a=1": [0, 1, 1]}}


def test_mistakes_are_explained():
    with pytest.raises(UserError, match='Did you mean "alpha"'):
        rate_games("x", games(("alpha", "b", "1-0")), parse_anchor("alpa=0"))
    with pytest.raises(UserError, match="NAME=ELO"):
        parse_anchor("alpha=nan")
    with pytest.raises(UserError, match="no usable game in x"):
        rate_games("x", games(("a", "b", "*")))


def test_a_token_in_a_players_name_is_masked_and_its_anchor_still_matches():
    name = "uci:env TABIYA_TOKEN=hunter2 engine"
    lines = [f'[White "{name}"]', '[Black "B"]', '[Result "1-0"]', "", "1-0"]
    result = rate_games("games", lines, parse_anchor(f"{name}=100"))
    assert result["ratings"][0]["name"] == "uci:env TABIYA_TOKEN=*** engine"
    assert result["ratings"][0]["elo"] == 100
    assert "hunter2" not in str(result)
