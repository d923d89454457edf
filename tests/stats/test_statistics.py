import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tabiya.stats.bayeselo import bayeselo
from tabiya.stats.intervals import kendall_tau, proportion, ratio_of_sums, student_t


@pytest.mark.parametrize(("successes", "trials"), [(0, 10), (3, 7), (3500, 10_000), (5, 5)])
def test_wilsons_interval_matches_scipy(successes, trials):
    expected = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    assert proportion(successes, trials)[1:] == pytest.approx(tuple(expected), abs=1e-6)


@pytest.mark.parametrize("freedom", [1, 2, 3, 5, 30, 1000])
def test_students_quantile_matches_scipy(freedom):
    assert student_t(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=0.01)


def test_copies_within_a_cluster_do_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=40)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert ratio_of_sums(values * 9, np.full(40, 9))[1:] == pytest.approx(tuple(expected), abs=1e-4)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=2, max_size=30))
def test_kendalls_tau_b_matches_scipy(pairs):
    first, second = np.array(pairs).T
    expected = stats.kendalltau(first, second).statistic
    assert kendall_tau(first, second) == pytest.approx(expected, nan_ok=True)


def test_bayeselo_recovers_the_ratings_that_made_the_games():
    def f(elo):
        return 1 / (1 + 10 ** (-elo / 400))

    truth, results = {"a": 300, "b": -50, "c": -250}, {}
    for white, black in ["ab", "ba", "bc", "cb"]:
        lead = truth[white] - truth[black] + 32.8
        win, loss = f(lead - 97.3), f(-lead - 97.3)
        for score, share in ((1, win), (0, loss), (0.5, 1 - win - loss)):
            results[white, black, score] = round(1e6 * share)
    ratings = {rating.name: rating.elo for rating in bayeselo(results)}
    assert ratings == pytest.approx({n: 0.925497 * elo for n, elo in truth.items()}, abs=0.05)


def test_perfect_scores_stay_finite_and_unlinked_players_are_kept_apart():
    ratings = bayeselo({("a", "b", 1): 5000, ("b", "c", 1): 5000, ("x", "y", 0.5): 2})
    assert [(rating.name, rating.group) for rating in ratings] == list(
        zip("abcyx", [0, 0, 0, 1, 1], strict=True)
    )
    assert all(math.isfinite(r.elo) and r.plus > 0 and r.minus > 0 for r in ratings)
