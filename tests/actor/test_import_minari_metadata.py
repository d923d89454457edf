"""Minari's metadata determines the actions, the frame skip and the game of an import."""

import json

import ale_py
import gymnasium
import h5py
import minari
import numpy as np
import pytest
from gymnasium.wrappers import MaxAndSkipObservation, RecordEpisodeStatistics, RepeatAction
from minari.data_collector import EpisodeBuffer

from tabiya.actor.importing import import_recordings
from tabiya.core.errors import UserError
from tabiya.data.frames import read_frames
from tabiya.domains.atari.importers.sources import Source, find_sources

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
gymnasium.register_envs(ale_py)
GREY_FRAME = np.full((84, 84), 100, np.uint8)


@pytest.fixture
def write_dataset(tmp_path, monkeypatch):
    """Return a function that has Minari write one episode, and returns the data directory."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))

    def write(actions, env=None, frame=GREY_FRAME, action_count=6, **options):
        count = len(actions)
        flags = [False] * (count - 1) + [True]
        frames = [frame] * (count + 1)
        episode = EpisodeBuffer(0, 0, None, frames, actions, [1.0] * count, flags, flags, {})
        minari.create_dataset_from_buffers(
            "sample-v0",
            [episode],
            env,
            observation_space=gymnasium.spaces.Box(0, 255, frame.shape, np.uint8),
            action_space=env.action_space if env else gymnasium.spaces.Discrete(action_count),
            **options,
        )
        return tmp_path / "minari/sample-v0/data"

    return write


@pytest.fixture(scope="module")
def single_frame_pong():
    return gymnasium.make("ALE/Pong-v5", frameskip=1)


def import_episode(store, directory, game=None):
    dataset = import_recordings(store, "d", find_sources([str(directory)]), game)
    [table] = dataset.tables("train")
    [episode] = table.to_pylist()
    return episode


@pytest.mark.parametrize("game", ["Skiing", "LostLuggage"])
def test_a_full_action_space_of_nine_actions_is_mapped_by_meaning(store, write_dataset, game):
    env = gymnasium.make(f"ALE/{game}-v5", full_action_space=True)
    expected = [getattr(ale_py.Action, name).value for name in env.unwrapped.get_action_meanings()]
    episode = import_episode(store, write_dataset(list(range(9)), env))
    assert episode["actions"] == expected
    assert expected == [0, 2, 3, 4, 5, 6, 7, 8, 9]


def test_an_earlier_import_of_nine_actions_is_not_reused(store, write_dataset, monkeypatch):
    directory = write_dataset([1, 2], gymnasium.make("ALE/Skiing-v5", full_action_space=True))
    with monkeypatch.context() as patch:
        patch.setattr(Source, "get_import_key", lambda *_: [])  # the key of release 0.1.0
        import_episode(store, directory)
    with pytest.raises(UserError, match="tabiya delete d"):
        import_episode(store, directory)


@pytest.mark.parametrize(
    ("wrap", "frame_skip"),
    [
        (RecordEpisodeStatistics, 1),
        (lambda env: MaxAndSkipObservation(env, skip=2), 2),
        (lambda env: RepeatAction(MaxAndSkipObservation(env, skip=4), 2), 8),
    ],
)
def test_another_frame_skip_is_rejected(store, write_dataset, single_frame_pong, wrap, frame_skip):
    directory = write_dataset([0, 1], wrap(single_frame_pong))
    with pytest.raises(UserError, match=f"frame skip is {frame_skip}, and must be 4") as error:
        import_episode(store, directory)
    assert "Fetch it again" not in str(error.value)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("AtariPreprocessing", {"frame_skip": 4}, None),
        ("AtariPreprocessing", {"frame_skip": 2}, "frame skip is 2"),
        ("MaxAndSkipEnv", None, None),
    ],
)
def test_a_wrapper_supplies_the_frame_skip(
    store, write_dataset, single_frame_pong, name, options, message
):
    directory = write_dataset([0, 2], single_frame_pong)
    metadata = json.loads((directory / "metadata.json").read_text())
    spec = json.loads(metadata["env_spec"])
    spec["additional_wrappers"] = [{"name": name, "kwargs": options}]
    (directory / "metadata.json").write_text(json.dumps(metadata | {"env_spec": json.dumps(spec)}))
    if message:
        with pytest.raises(UserError, match=message):
            import_episode(store, directory)
    else:
        assert import_episode(store, directory)["actions"] == [0, 3]


@pytest.mark.parametrize(("action_count", "expected"), [(6, [0, 3, 12]), (18, [0, 2, 5])])
def test_without_env_spec_the_size_selects_the_action_set(
    store, write_dataset, action_count, expected
):
    episode = import_episode(store, write_dataset([0, 2, 5], action_count=action_count), "pong")
    assert episode["game"] == "pong"
    assert episode["actions"] == expected


def test_without_env_spec_the_game_is_required_and_checked(store, write_dataset):
    directory = write_dataset([0, 1])
    with pytest.raises(UserError, match="--game"):
        import_episode(store, directory)
    with pytest.raises(UserError, match="has 6 actions, but breakout has 4"):
        import_episode(store, directory, "breakout")


@pytest.mark.parametrize("jpeg_encoding", [False, True])
def test_a_grey_frame_may_have_a_channel_axis(store, write_dataset, jpeg_encoding):
    directory = write_dataset([0, 1], frame=GREY_FRAME[..., None], jpeg_encoding=jpeg_encoding)
    episode = import_episode(store, directory, "pong")
    assert np.array_equal(read_frames(episode["frames"], (84, 84)), [GREY_FRAME] * 2)


@pytest.mark.parametrize(
    ("column", "shape", "message"),
    [
        ("actions", (10**13,), "10,000,000,000,000 actions"),
        ("observations", (3, 10**6, 10**6), "not one screen"),
    ],
)
def test_a_declared_shape_is_checked_before_reading(store, write_dataset, column, shape, message):
    directory = write_dataset([0, 1])
    with h5py.File(directory / "main_data.hdf5", "a") as file:
        del file["episode_0"][column]
        file["episode_0"].create_dataset(column, shape, np.uint8, chunks=True)
    with pytest.raises(UserError, match=message):
        import_episode(store, directory, "pong")


def test_only_a_truncated_file_should_be_fetched_again(store, write_dataset):
    path = write_dataset([0, 1]) / "main_data.hdf5"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match="Fetch it again"):
        import_episode(store, path, "pong")
    path.write_text("Not HDF5")
    with pytest.raises(UserError, match=r"not an HDF5 file\. Leave it out"):
        import_episode(store, path, "pong")
