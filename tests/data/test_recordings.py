import tracemalloc

import numpy as np
import pyarrow.parquet as pq
from hypothesis import given
from hypothesis import strategies as st

from tabiya.data import recordings
from tabiya.data.datasets import DatasetWriter
from tabiya.data.frames import compress_frames, read_frames
from tabiya.data.recordings import Episode, EpisodeWriter, episode_returns, finish_recording


@given(st.integers(1, 100), st.data())
def test_any_stretch_of_frames_comes_back_as_it_was(count, data):
    frames = np.random.default_rng(count).integers(256, size=(count, 3, 5), dtype=np.uint8)
    start = data.draw(st.integers(0, count - 1))
    stop = data.draw(st.integers(start + 1, count))
    blocks = compress_frames(frames)
    assert np.array_equal(read_frames(blocks, (3, 5), start, stop), frames[start:stop])
    assert np.array_equal(read_frames(blocks, (3, 5)), frames)


def record(store, *episodes):
    writer = EpisodeWriter(DatasetWriter(store, "d"))
    for game, rewards, raw in episodes:
        steps = np.zeros(len(rewards)), np.array(rewards)
        writer.add(Episode(game, "run", None, "terminal", *steps, raw, [b"frames"]))
    return finish_recording(DatasetWriter(store, "d"), writer.finish(), "atari", {}, {})


def test_shards_hold_whole_episodes_and_the_index_finds_each(store, monkeypatch):
    monkeypatch.setattr(recordings, "SHARD_STEPS", 3)
    played = [("b", [5, 0], True), ("a", [-7, 2], True), *[("b", [1, 1, 1], True)] * 2]
    dataset = record(store, *played)
    assert [shard.rows for shard in dataset.shards("train")] == [2, 1, 1]
    assert episode_returns(dataset) == [5, -5, 3, 3]
    assert dataset.summary["games"][1] == {
        "game": "a",
        "episodes": 1,
        "steps": 2,
        "mean_return": -5,
    }
    assert (dataset.summary["episodes"], dataset.summary["steps"]) == (4, 10)
    folder = store.root / "datasets/d"
    for entry, episode in zip(pq.read_table(folder / "index").to_pylist(), played, strict=True):
        assert pq.read_table(folder / entry["shard"])["rewards"][entry["row"]].as_py() == episode[1]


def test_raw_returns_are_never_listed_with_clipped_ones(store):
    dataset = record(store, ("a", [50, -3, 10], True), ("a", [1, 1], False))
    assert (dataset.summary["rewards"], episode_returns(dataset)) == ("clipped", [1, 2])


def test_compressed_frames_hold_no_more_memory_than_they_need():
    frames = np.zeros((640, 84, 84), np.uint8)
    tracemalloc.start()
    blocks = compress_frames(frames)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(blocks) == 20
    assert held < frames.nbytes / 20
