import numpy as np
import pytest
import scipy.optimize

from tabiya.stats.sprt import log_likelihood_ratio, verdict


def best_fit(pairs, elo):
    rules = scipy.optimize.LinearConstraint(
        [np.ones(5), np.linspace(0, 1, 5)], *[[1, 1 / (1 + 10 ** (-elo / 400))]] * 2
    )
    fit = scipy.optimize.minimize(
        lambda shares: -np.dot(pairs, np.log(shares)),
        np.full(5, 0.2),
        bounds=[(1e-9, 1)] * 5,
        constraints=rules,
        tol=1e-9,
    )
    return -fit.fun


@pytest.mark.parametrize("pairs", [[10, 40, 100, 60, 15], [30, 20, 10, 5, 1], [0, 0, 3, 0, 9]])
def test_the_ratio_is_that_of_the_best_fits(pairs):
    expected = best_fit(pairs, 20) - best_fit(pairs, -5)
    assert log_likelihood_ratio(pairs, -5, 20) == pytest.approx(expected, abs=0.01)


def test_equal_players_are_seldom_told_apart():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(200):
        pairs = np.zeros(5, int)
        while not (found := verdict(log_likelihood_ratio(pairs, 0, 60))):
            pairs += rng.multinomial(4, [0.1, 0.2, 0.4, 0.2, 0.1])
        verdicts.append(found)
    assert 0 < verdicts.count("H1") <= 18  # 10 are expected, at most
