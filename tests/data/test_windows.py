from collections import Counter

import numpy as np
import pytest
from helpers import episode, store_episodes

from tabiya.core.errors import UserError
from tabiya.data import recordings
from tabiya.data.batches import Windows
from tabiya.data.selection import select_episodes
from tabiya.data.windows import FeedPlan, WindowFeed, WindowSpec
from tabiya.learn.augmentation import augmented
from tabiya.learn.hardware import choose_hardware

CPU = choose_hardware(use_gpu=False)
LENGTHS = [1, 2, 3, 40, 70, 5, 33, 9, 64, 13]


def numbered(number, length, reward=1, **about):
    """Its frames hold its number and the step, and its actions the step."""
    steps = np.arange(length)
    frames = np.stack([np.full(length, number), steps], 1).astype(np.uint8)[:, None]
    return episode(frames, steps % 18, np.full(length, reward), **about)


@pytest.fixture
def data(store, monkeypatch):
    monkeypatch.setattr(recordings, "SHARD_STEPS", 40)
    pong = [numbered(n, length, run=f"seed-{n % 2}") for n, length in enumerate(LENGTHS)]
    climber = [numbered(10 + n, 6, 100 * n, game="crazy_climber", stage="expert") for n in range(4)]
    store_episodes(store, "a", pong + climber, (1, 2))
    store_episodes(store, "b", [numbered(14, 3, game="boxing", raw=False)], (1, 2))
    return store


def feed(store, source="a:games=pong", spec=WindowSpec(4), **plan):  # noqa: B008
    plan = {"seed": 0, "train_steps": 100, "pool_shards": 99} | plan
    return WindowFeed(select_episodes(store, [source], "atari"), spec, FeedPlan(**plan))


def test_a_window_is_one_episodes_steps_in_order(data):
    batch = feed(data, discount=0.5).batch(0, 2000)
    for frames, actions, _, returns, present in zip(*batch[:5], strict=True):
        [number], steps = set(frames[:, 0, 0].tolist()), frames[:, 0, 1].astype(int)
        own, before = steps[1:][present], steps[:-1][present]
        assert own.tolist() == list(range(own[0], own[0] + len(own)))
        assert before.tolist() == np.maximum(own - 1, 0).tolist()
        assert present[0] or own[0] == 0
        assert present[-1] or own[-1] == LENGTHS[number] - 1
        assert actions[present].tolist() == (own % 18).tolist()
        assert returns[present] == pytest.approx(2 - 2 * 0.5 ** (LENGTHS[number] - own))


@pytest.mark.parametrize("pool_shards", [99, 2])
def test_no_step_is_left_out_and_in_one_pool_all_are_as_likely(data, pool_shards):
    windows, seen = feed(data, pool_shards=pool_shards, train_steps=600), Counter()
    for step in range(600):
        batch = windows.batch(step, 30)
        seen.update(map(bytes, batch.frames[:, 1:][batch.present]))
    assert len(seen) == sum(LENGTHS)
    if pool_shards == 99:  # 267 ± 16 each
        assert 200 < min(seen.values()) < max(seen.values()) < 340


def test_a_batch_depends_only_on_the_seed_and_its_step(data):
    def frames(steps, seed=0):
        windows = feed(data, pool_shards=2, seed=seed)
        return [windows.batch(step, 8) for step in steps][-1].frames.tobytes()

    assert frames(range(20)) == frames([19]) == frames([30, 19]) != frames([19], seed=1)


def test_training_narrows_to_the_best_of_each_game(data):
    windows = feed(data, "a", WindowSpec(1), top_share=0.25)
    first, last = (set(windows.batch(step, 3000).frames[:, 0, 0, 0].tolist()) for step in (0, 50))
    assert (first, last) == (set(range(14)), {4, 13})


def test_narrowing_keeps_a_game_whose_episodes_all_tie(store):
    ties = [numbered(n, 5, game="boxing") for n in range(3)]
    store_episodes(store, "a", [*ties, numbered(3, 90)], (1, 2))
    batch = feed(store, "a", top_share=0.1).batch(99, 500)
    assert set(batch.frames[:, 0, 0, 0].tolist()) == {0, 3}


def test_returns_on_each_games_own_scale(data):
    def at_start(kind):
        batch = feed(data, "a", WindowSpec(1, kind)).batch(0, 5000)
        starts = batch.frames[:, 1, 0, 1] == 0
        return dict(
            zip(batch.frames[starts, 1, 0, 0].tolist(), batch.returns[starts, 0], strict=True)
        )

    assert [at_start("to-go")[n] for n in (4, 10, 13)] == [70, 0, 6]  # rewards are clipped
    assert [at_start("scaled")[n] for n in (3, 4, 10, 13)] == pytest.approx([4 / 7, 1, 0, 1])


def test_augmentation_moves_all_the_frames_of_a_window_alike(store):
    frames = np.zeros((3, 84, 84), np.uint8)
    frames[:, 10, 30] = 1
    store_episodes(store, "dot", [episode(frames, [0] * 3, [0] * 3)])

    def places(**plan):
        batch = augmented(CPU.load(feed(store, "dot", **plan).batch(0, 1000)))
        moved = [np.argwhere(each)[:, 1:] for each in batch.frames.numpy()]
        assert all((each == each[0]).all() for each in moved)
        return {tuple(each[0]) for each in moved}

    assert places(shift=4) == {(r, c) for r in range(6, 15) for c in range(26, 35)}
    assert places(rotate=True) == {(10, 30), (53, 10), (73, 53), (30, 73)}


def test_augmentation_is_a_move_over_black_and_then_a_turn():
    rng = np.random.default_rng(0)
    frames = rng.integers(1, 256, (50, 2, 6, 6), np.uint8)
    changes = rng.integers([-3, -3, 0], 4, (50, 3))
    batch = augmented(CPU.load(Windows(frames, *[None] * 6, changes)))
    for made, given, (down, right, turns) in zip(batch.frames, frames, changes, strict=True):
        moved = np.roll(np.pad(given, [(0, 0), (3, 3), (3, 3)]), (down, right), (1, 2))
        assert np.array_equal(made, np.rot90(moved[:, 3:-3, 3:-3], turns, (1, 2)))


@pytest.mark.parametrize(
    ("sources", "steps"),
    [
        (["a:games=Crazy Climber"], [6] * 4),
        (["a:games=pong:runs=seed-1"], [2, 5, 9, 13, 40]),
        (["a: TOP = 0.1"], [6, 70]),
        (["a:games=pong:top=0.3"], [40, 64, 70]),
        (["a:stage=expert:top=0.5", "b"], [3, 6, 6]),
        (["a:top=0.1", "a:games=pong:top=0.2"], [6, 64, 70]),
    ],
)
def test_sources_select_episodes(data, sources, steps):
    assert sorted(select_episodes(data, sources, "atari").index["steps"].to_pylist()) == steps


def test_a_fraction_is_seeded_and_takes_from_each_game(data):
    first, again, other = (
        select_episodes(data, [f"a:fraction=0.3:seed={seed}"], "atari") for seed in (0, 0, 1)
    )
    assert first.content_id == again.content_id != other.content_id
    assert Counter(first.index["game"].to_pylist()) == {"pong": 3, "crazy_climber": 2}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a:games=pnog", 'Did you mean "pong"'),
        ("a:games=", "no game"),
        ("a:game=pong", 'Did you mean "games"'),
        ("a:top=10%", "data.top"),
        ("a:top=0.1,fraction=0.5", "Write it like"),
        ("a:games=pong:games=boxing", "Write it like"),
        ("b:stage=expert", "no stage"),
    ],
)
def test_a_bad_source_is_refused(data, source, message):
    with pytest.raises(UserError, match=message):
        select_episodes(data, [source], "atari")


def test_a_rank_that_cannot_read_a_shard_asks_nothing_more_of_the_others(data):
    def sharing(read, names):
        asked.append(names)
        raise UserError("damaged")

    asked, failing = [], feed(data, sharing=sharing)
    with pytest.raises(UserError, match="damaged"):
        failing.batch(0, 4)
    failing._thread.shutdown()
    assert len(asked) == 1
