import csv

import numpy as np
import pytest
import scipy.stats

from tabiya.domains.atari.humans import RANDOM_AND_HUMAN
from tabiya.evaluator.games import play_game
from tabiya.evaluator.scores import score_table
from tabiya.report import scores
from tabiya.runner.collecting import load_collections
from tabiya.runner.games import playable
from tabiya.stats.intervals import interquartile_mean, median_of_means


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (interquartile_mean, lambda *games: scipy.stats.trim_mean(np.concatenate(games), 0.25)),
        (median_of_means, lambda *games: np.median([game.mean() for game in games])),
    ],
)
def test_aggregates_match_scipys_stratified_bootstrap(ours, theirs):
    rng = np.random.default_rng(0)
    games = [rng.gamma(2, scale, 15).round(1) for scale in (0.2, 0.5, 0.6, 1, 5)]
    interval = scipy.stats.bootstrap(games, theirs, n_resamples=3000, method="percentile", rng=rng)
    estimate = ours(games, rng)
    assert estimate.value == pytest.approx(theirs(*games))
    assert estimate[1:] == pytest.approx(tuple(interval.confidence_interval), abs=0.04)


def test_a_game_with_more_episodes_weighs_no_more():
    few, many = np.array([0.0, 1, 2, 3]), np.array([10.0, 20, 30, 40]).repeat(5)
    assert interquartile_mean([few, many], np.random.default_rng(0)).value == pytest.approx(35 / 4)


def test_scores_are_normalised_and_compared_like_with_like():
    model = {
        "boxing": {"raw": [0.1, 12.1, 12.1, 24.1], "clipped": [0, 9, 9, 9]},
        "carnival": {"raw": [100, 200, 300, 400], "clipped": [2, 4, 6, 8]},
    }
    random = {game: {"raw": [0, 0], "clipped": [1, 3]} for game in model}
    data = {"boxing": {"raw": np.array([5, 20])}, "carnival": {"clipped": np.array([1, 5])}}
    table = score_table({"model": model, "random": random, "data": data}, 0)
    boxing, carnival = table["games"].values()
    assert (table["iqm"], table["median"]) == pytest.approx((1, 1))
    assert boxing["dqn_normalised"]["value"] == pytest.approx(12.1 / 20)
    assert (boxing["top_3"], boxing["top_3_gain"]) == pytest.approx((16.1, 16.1 / 20 - 1))
    assert (carnival["top_3"], carnival["best_demonstration"]) == (6, 5)
    assert carnival["dqn_normalised"]["value"] == pytest.approx((5 - 2) / (5 - 2))
    assert list(table["players"]["data"]["games"]) == ["boxing"]
    notes = " ".join(scores.notes(table | {"episodes": 4, "max_steps": 9}))
    assert "No human score is known for carnival" in notes
    assert "The data of carnival has only clipped rewards" in notes


def test_the_best_constant_action_in_freeway_is_up():
    best = play_game("constant", "freeway", 2, 0, 300).details
    assert (best["action"], best["steps"]) == (2, [300, 300])
    assert min(best["raw"]) > max(play_game("random", "freeway", 2, 0, 300).details["raw"])


def test_whole_episodes_have_raw_scores():
    played = play_game("random", "asterix", 3, 0, 27_000).details
    assert played["raw"] == [50 * count for count in played["clipped"]]
    assert min(played["raw"]) > 0 and len(set(played["steps"])) > 1


def test_the_games_and_human_scores_are_the_published_ones(real_data):
    rows = list(csv.DictReader((real_data / "atari/scores.csv").read_text().splitlines()))
    published = {r["game"]: (float(r["random"]), float(r["human"])) for r in rows if r["human"]}
    assert published == RANDOM_AND_HUMAN
    for recipe, split in (("atari-paper-10m", "train"), ("atari-paper-held-out", "heldout")):
        games = playable(load_collections(recipe)[0].collect["games"])
        assert games == [row["game"] for row in rows if row["split"] == split]
