import threading

import numpy as np
import pytest
from helpers import wait_for
from hypothesis import given
from hypothesis import strategies as st

from tabiya.core.domain import Environment
from tabiya.core.episodes import Trajectories
from tabiya.core.errors import TabiyaError, UserError
from tabiya.core.streams import Consumer
from tabiya.data import trajectory_stream
from tabiya.data.buffers import StepBuffer
from tabiya.data.replay import OnlineSettings, ReplayFeed, Rollout
from tabiya.data.trajectory_stream import Publisher, Subscriber

SCALARS = Environment(title="", id="", options={}, shape=[], dtype="float32", kinds=None, actions=2)


def numbered(first, count=10):
    """One episode whose states are the frames' numbers."""
    states = np.arange(first, first + count, dtype=np.float32)
    return Trajectories(states, np.zeros(count, int), np.ones(count, np.float32), np.array([count]))


def feed(versions=(0,) * 100, totals=None, **settings):
    rollouts = (Rollout(numbered(10 * n), version) for n, version in enumerate(versions))
    online = OnlineSettings(**settings)
    buffer = StepBuffer(SCALARS, online.replay_frames, online.discount)
    return ReplayFeed(rollouts.__next__, online, buffer, 0, totals or {})


@given(st.lists(st.lists(st.integers(-3, 3), min_size=1, max_size=6), min_size=1, max_size=5))
def test_returns_never_cross_episodes(episodes):
    rewards, lengths = np.concatenate(episodes), np.array(list(map(len, episodes)))
    played = Trajectories(None, None, rewards, lengths)
    tails = [episode[step:] for episode in episodes for step in range(len(episode))]
    expected = [sum(reward / 2**n for n, reward in enumerate(tail)) for tail in tails]
    assert played.returns_to_go(0.5).tolist() == expected
    assert played.episode_returns().tolist() == list(map(sum, episodes))


def test_the_replay_ratio_is_kept_and_only_the_newest_frames_are_sampled():
    replay = feed(replay_ratio=4, replay_frames=25, totals={"frames": 1000})
    batches = [replay.batch(step, 8).states for step in range(50)]
    assert (replay.stats()["frames"], replay.stats()["replay_ratio"]) == (1100, 4)
    assert set(np.concatenate(batches[-5:])) <= set(range(75, 100))
    assert len(set(np.concatenate(batches[-5:]))) > 15


def test_the_first_frames_come_on_top_of_the_ratio():
    replay = feed(replay_ratio=4, first_frames=50)
    replay.batch(0, 40)
    assert replay.stats()["frames"] == 60


def test_fresh_batches_use_each_frame_once():
    fresh = feed(replay_frames=0)
    assert np.concatenate([fresh.batch(n, 7).states for n in range(5)]).tolist() == list(range(35))


def test_rollouts_that_lag_too_far_are_dropped_and_counted():
    fresh = feed([40, 95], replay_frames=0, max_policy_lag=50)
    assert fresh.batch(100, 10).states.tolist() == list(range(10, 20))
    stats = fresh.stats()
    assert (stats["frames"], stats["frames_stale"], stats["policy_lag"]) == (20, 10, 5)


def test_actors_wait_when_the_stream_is_full_and_nothing_is_dropped(broker):
    def act(first):
        publisher = Publisher(broker, "t", capacity=2)
        for n in range(first, first + 5):
            publisher.publish(numbered(n), version=n)

    actors = [threading.Thread(target=act, args=[first], daemon=True) for first in (0, 5, 10)]
    for actor in actors:
        actor.start()
    wait_for(lambda: broker.redis.xlen(broker.key("t")) == 2, "a full stream")
    subscriber, versions = Subscriber(broker, "t"), []
    for _ in range(15):
        assert broker.redis.xlen(broker.key("t")) <= 2
        played, version, lost = subscriber.next_rollout()
        assert (played.states.tolist(), lost) == (numbered(version).states.tolist(), 0)
        versions.append(version)
    assert sorted(versions) == list(range(15))


def test_what_redis_loses_is_counted(broker):
    publisher, subscriber = Publisher(broker, "t", 2), Subscriber(broker, "t")
    publisher.publish(numbered(0), 0)
    subscriber.next_rollout()
    publisher.publish(numbered(0, count=7), 1)
    broker.redis.flushall()
    publisher.publish(numbered(0), 2)
    assert subscriber.next_rollout()[1:] == (2, 7)


def test_a_new_trainer_takes_what_a_dead_one_left_pending(broker):
    Publisher(broker, "t", 1).publish(numbered(0), 4)
    assert len(Consumer(broker, "t", "trainer").read(0)) == 1
    assert Subscriber(broker, "t").next_rollout().version == 4


def test_what_a_dead_trainer_took_since_its_checkpoint_is_counted(broker):
    publisher, dead = Publisher(broker, "t", 5), Subscriber(broker, "t")
    for count in (10, 7, 3, 3):
        publisher.publish(numbered(0, count), 0)
    assert [dead.next_rollout().frames_lost for _ in range(2)] == [0, 0]
    resumed = Subscriber(broker, "t", frames_so_far=10)
    assert [resumed.next_rollout().frames_lost for _ in range(2)] == [7, 0]


def test_a_trainer_with_no_rollouts_tells_why_the_actors_fail(broker, monkeypatch):
    monkeypatch.setattr(trajectory_stream, "_FAILURE_S", 1)
    trajectory_stream.report_failure(broker, "t", "The token is wrong.")
    broker.redis.persist(broker.key("t:failure"))
    with pytest.raises(UserError, match=r"cannot play\. The token is wrong"):
        Subscriber(broker, "t").next_rollout()
    assert trajectory_stream.open_streams(broker) == ["t"]


def test_the_trainer_outwaits_its_patience_while_an_actor_plays(broker, monkeypatch):
    monkeypatch.setattr(trajectory_stream, "PATIENCE_S", 0.5)  # less than one read
    publisher, subscriber = Publisher(broker, "t", 1), Subscriber(broker, "t")
    with pytest.raises(TabiyaError, match="No actor has published"):
        subscriber.next_rollout()
    publisher.still_playing()
    threading.Timer(1.5, publisher.publish, [numbered(0), 7]).start()
    assert subscriber.next_rollout().version == 7
