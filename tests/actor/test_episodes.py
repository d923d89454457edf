import numpy as np
import pytest
from scipy import stats

from tabiya.actor.online import play_rollout
from tabiya.core.environments import describe_environment
from tabiya.core.episodes import EpisodePlayer
from tabiya.core.policy import Decision
from tabiya.core.remote import response_of
from tabiya.data.replay import OnlineSettings
from tabiya.evaluator.episodes import evaluate_episodes
from tabiya.stats.intervals import interquartile_mean

CORRIDOR = describe_environment("corridor", "tabiya/Grid-v0", {"text": "AAAO"})


class Always:
    def __init__(self, action):
        self.action = str(action)

    def act(self, observations):
        return [Decision(self.action)] * len(observations)


def player(count):
    return EpisodePlayer(CORRIDOR, count, np.random.default_rng(0))


def test_episodes_of_different_lengths_are_recorded_whole_and_in_order():
    played = player(30).play(Always(1))
    assert set(played.lengths) == {1, 2, 3}
    places = [place for length in played.lengths for place in range(3 - length, 3)]
    assert (played.states[:, 0] == 2).argmax(1).tolist() == places
    assert played.rewards.tolist() == [place == 2 for place in places]


def test_epsilon_is_the_share_of_random_actions():
    actions = player(2000).play(Always(3), epsilon=0.2).actions
    # Five standard errors are about 0.013.
    assert np.bincount(actions) / len(actions) == pytest.approx([0.05, 0.05, 0.05, 0.85], abs=0.015)


def test_one_version_plays_a_whole_rollout():
    class EverNewer:
        def __init__(self):
            self.asked = []

        def call(self, request):
            self.asked.append(request.model)
            version = request.model if "@" in request.model else f"r@{6 + len(self.asked)}"
            return response_of([Decision("1", {}, version)] * len(request.observations), False)

    server = EverNewer()
    rollout = play_rollout(server, "r", player(2), OnlineSettings(epsilon=0, epsilon_steps=0))
    assert (rollout.version, server.asked[0], set(server.asked[1:])) == (7, "r", {"r@7"})


def test_evaluation_is_greedy_and_counts_each_episode():
    assert evaluate_episodes(Always(1), CORRIDOR, 1500, 0)["mean_return"] == 1
    lost = evaluate_episodes(Always(3), CORRIDOR, 1500, 0)
    assert lost["intervals"]["mean_return"] == pytest.approx((0, 3.84 / 1503.84), abs=1e-5)


def test_the_interquartile_mean_matches_scipy():
    rng = np.random.default_rng(0)
    values = rng.integers(20, size=203) ** 2
    expected = stats.bootstrap(
        [values], lambda x, axis: stats.trim_mean(x, 0.25, axis), method="percentile", rng=rng
    )
    estimate = interquartile_mean([values], rng)
    assert estimate.value == pytest.approx(stats.trim_mean(values, 0.25))
    assert estimate[1:] == pytest.approx(tuple(expected.confidence_interval), rel=0.04)
