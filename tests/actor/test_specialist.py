import os
import signal

import numpy as np
import pytest
from helpers import Tabiya, finish, processes_of, wait_for

from tabiya.actor.recorder import Recorder
from tabiya.actor.settings import SpecialistSettings
from tabiya.actor.specialist import lambda_returns, record_specialist
from tabiya.core.errors import UserError
from tabiya.core.store import open_store
from tabiya.data.datasets import open_dataset
from tabiya.data.frames import read_frames
from tabiya.data.recordings import read_index
from tabiya.domains.atari.consoles import Consoles
from tabiya.runner.collecting import load_collections, plan_collection

TINY = ["steps=600", "consoles=2", "expert_steps=250", "max_episode_steps=100", "width=16"]


def test_lambda_returns_mix_the_n_step_returns():
    rewards, values = np.array([[1.0], [2], [4]]), np.array([[10.0], [20], [40]])
    one, two, three = 1 + 0.9 * 10, 1 + 0.9 * 2 + 0.81 * 20, 1 + 0.9 * 2 + 0.81 * 4 + 0.729 * 40
    returns = lambda_returns(rewards, np.full((3, 1), 0.9), values, 0.5)
    assert returns[0, 0] == pytest.approx(one / 2 + two / 4 + three / 4)
    cut = lambda_returns(rewards, np.array([[0.9], [0], [0.9]]), values, 0.5)
    assert cut[:, 0].tolist() == pytest.approx([1 + 0.9 * (2 + 10) / 2, 2, 40])


def test_a_recording_replays_in_the_emulator():
    def consoles(count):
        return Consoles("asterix", count, np.random.default_rng(0), idle_frames=0)

    episodes, rng = [], np.random.default_rng(1)
    recorder = Recorder(consoles(2), "asterix", "run", 27_000, episodes.append)
    recorder.wind_down(expert_steps=1)
    while len(recorder.playing):
        recorder.step(rng.integers(18, size=len(recorder.playing)))
    assert sorted(each.stage for each in episodes) == ["expert", "learning", "learning"]
    assert recorder.steps == sum(len(each.actions) for each in episodes)
    episode, again, first = episodes[0], consoles(1), np.array([0])
    frames = read_frames(episode.frames, (84, 84))
    for frame, action, reward in zip(frames, episode.actions, episode.rewards, strict=True):
        assert np.array_equal(again.frames(first)[0], frame)
        step = again.step(first, action[None])
        assert step.rewards[0] == reward
    assert (step.over[0], episode.ending, episode.rewards.max()) == (True, "terminal", 50)


def test_a_specialist_learns():
    episodes = []
    settings = SpecialistSettings(steps=15_000, max_episode_steps=60, expert_steps=960)
    record_specialist("asterix", 0, settings, episodes.append)
    scores = [each.rewards.sum() for each in episodes]
    assert np.mean(scores[-16:]) > 1.5 * np.mean(scores[:16])


def test_collecting_survives_a_killed_actor_and_gives_the_same_data(tmp_path):
    changes = [f"collect.{each}" for each in (*TINY, "games=Pong, breakout", "runs=2")]
    command = ["collect", "atari-data", *(word for each in changes for word in ("--set", each))]
    cli, store = Tabiya(tmp_path), open_store(str(tmp_path))
    process = cli.start(*command, "--out", "a", "--json")
    wait_for(lambda: store.children("datasets/a/jobs"), "a first specialist")
    for pid, line in processes_of(tmp_path).items():
        if "worker actor" in line:
            os.kill(pid, signal.SIGKILL)
    result = finish(process)
    index = read_index(open_dataset(store, "a")).to_pylist()
    experts = [(each["game"], each["run"]) for each in index if each["stage"] == "expert"]
    assert experts == [
        (g, f"seed-{n}") for g in ("breakout", "pong") for n in (0, 1) for _ in "abcd"
    ]
    assert {(each["steps"], each["ending"]) for each in index} == {(100, "timeout")}
    assert (result["episodes"], result["steps"]) == (4 * (8 + 4), 4 * 1200)
    assert store.children("datasets/a") == ["index", "manifest.json", "train"]
    assert cli.json(*command, "--out", "b")["content"] == result["content"]
    assert "seed was 0, now 1" in cli.refusal(*command, "--out", "a", "--set", "seed=1")
    assert not processes_of(tmp_path)


@pytest.mark.parametrize(
    ("recipe", "change", "message"),
    [
        ("atari-data", "collect.games=pnog", 'Did you mean "pong"'),
        ("atari-data", "collect.games=[]", "at least 1"),
        ("atari-data", "collect.step=5", 'Did you mean "steps"'),
        ("chess-demo", "seed=0", r"no \[collect\]"),
    ],
)
def test_a_bad_collection_is_refused(recipe, change, message):
    with pytest.raises(UserError, match=message):
        plan_collection(load_collections(recipe, [change])[0])
