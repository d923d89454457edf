import gzip
import shutil
import struct

import ale_py
import gymnasium
import minari
import numpy as np
import pytest
from helpers import Tabiya
from minari.data_collector import EpisodeBuffer

from tabiya.actor.importing import import_recordings
from tabiya.core.errors import UserError
from tabiya.data.frames import read_frames
from tabiya.data.recordings import episode_returns
from tabiya.domains.atari.frames import shrink
from tabiya.domains.atari.importers.sources import find_sources
from tabiya.runner.catalogue import list_store

SHARD = "atari/rl-unplugged/Asterix/run_1-00000-of-00001"
PAD = [(0, 0, 0, 0)] * 3


def load(store, *paths, game=None, name="d"):
    sources = find_sources(list(map(str, paths)), any_name=bool(game))
    return import_recordings(store, name, sources, game)


def episodes(dataset):
    rows = [row for table in dataset.tables("train") for row in table.to_pylist()]
    return [row | {"frames": read_frames(row["frames"], (84, 84))} for row in rows]


def refused(store, message, *paths, **options):
    with pytest.raises(UserError, match=message):
        load(store, *paths, **options)
    assert not list_store(store)["datasets"]


def test_the_asterix_shard_has_its_known_episodes(store, real_data):
    first, second = episodes(dataset := load(store, real_data / SHARD))
    assert (len(first["actions"]), len(second["actions"])) == (1093, 600)
    assert (dataset.summary["rewards"], episode_returns(dataset)) == ("clipped", [66, 29])
    assert (first["frames"].sum(), second["frames"].sum()) == (93_210_571, 50_317_922)
    assert (first["game"], first["run"], first["rewards"]) == ("asterix", "run_1", None)
    assert set(first["actions"]) == {0, *range(2, 10)}
    assert np.flatnonzero(second["clipped_rewards"])[:2].tolist() == [6, 8]  # as the emulator pays


def test_the_commands_take_a_real_shard(tmp_path, real_data):
    cli, renamed = Tabiya(tmp_path / "store"), shutil.copy(real_data / SHARD, tmp_path / "mine")
    result = cli.json("import", renamed, "--out", "a", "--game", "Asterix")
    assert (result["episodes"], result["steps"]) == (2, 1693)
    assert cli.json("show", "a")["returns"] == [66, 29]
    assert "for chess only" in cli.refusal("import", real_data / SHARD, "--out", "b", "--boards", 5)


def flip(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: gzip.compress(data, 1)[:-99], "ended before"),
        (lambda data: gzip.compress(data[:-2], 1), "record 2: it is cut off"),
        (lambda data: gzip.compress(flip(data, 3), 1), "record 1: its checksum is wrong"),
        (lambda data: gzip.compress(flip(data, len(data) - 9), 1), "record 2: its checksum"),
        (lambda data: b"<html>Access denied</html>", "not compressed with gzip"),
        (lambda data: b"", "no whole episode"),
    ],
)
def test_a_damaged_shard_is_refused_by_name(store, tmp_path, real_data, damage, message):
    path = tmp_path / "run_2-00000-of-00050"
    path.write_bytes(damage(gzip.decompress((real_data / SHARD).read_bytes())))
    refused(store, f"run_2-00000-of-00050.*{message}", path, game="asterix")


def test_a_shard_needs_its_game(store, tmp_path, real_data):
    path = shutil.copy(real_data / SHARD, tmp_path)
    refused(store, "Say which with --game", path)
    refused(store, r"it has action \d, and freeway has 0 to 2", path, game="freeway")


def buffer(folder, rows, added=None, number=0):
    """Each row is (the frame's brightness, action, reward, flag)."""
    folder = folder / "dqn/Breakout/3/replay_logs"
    folder.mkdir(parents=True, exist_ok=True)
    shades, actions, rewards, flags = zip(*rows, strict=True)
    arrays = {
        "$store$_observation": np.multiply.outer(shades, np.ones((84, 84))).astype(np.uint8),
        "$store$_action": np.array(actions, np.int32),
        "$store$_reward": np.array(rewards, np.float32),
        "$store$_terminal": np.array(flags, np.uint8),
        "add_count": np.array(len(rows) if added is None else added),
    }
    for name, array in arrays.items():
        with gzip.open(folder / f"{name}_ckpt.{number}.gz", "wb") as file:
            np.save(file, array)
    return folder


def played(*shades, flag=1):
    return [(shade, shade % 4, shade % 2, flag * (shade == shades[-1])) for shade in shades]


def shades(dataset):
    return [episode["frames"][:, 0, 0].tolist() for episode in episodes(dataset)]


def test_a_replay_buffer_gives_its_whole_episodes(store, tmp_path):
    rows = [*PAD, *played(1, 2, 3), *PAD, *played(4, 0, 5, flag=0), *PAD, *played(6, 7, flag=0)]
    folder = buffer(tmp_path, [*rows, *played(8, 9)], added=len(rows))
    (folder / "episode_end_indices_ckpt.0.gz").write_bytes(b"a pickle, which is never opened")
    first, second = episodes(dataset := load(store, tmp_path / "dqn"))
    assert shades(dataset) == [[1, 2, 3], [4, 0, 5]]
    assert (first["game"], first["run"], first["actions"]) == ("breakout", "3", [1, 3, 4])
    assert (first["clipped_rewards"], first["rewards"]) == ([1, 0, 1], None)
    assert (first["ending"], second["ending"]) == ("terminal", "timeout")


@pytest.mark.parametrize("cursor", range(16))
def test_a_full_buffer_is_read_from_its_cursor(store, tmp_path, cursor):
    rows = [*played(9), *PAD, *played(1, 2, 3), *PAD, *played(4, 5), *PAD, *played(6, flag=0)]
    buffer(tmp_path, np.roll(rows, cursor, 0).tolist(), added=5 * len(rows) + cursor)
    assert shades(load(store, tmp_path / "dqn")) == [[1, 2, 3], [4, 5]]


def test_checkpoints_come_in_their_numbers_order_and_once(store, tmp_path):
    for number in (10, 2, 1):
        folder = buffer(tmp_path, [*PAD, *played(number)], number=number)
    dataset = load(store, *folder.iterdir(), tmp_path / "dqn")
    assert shades(dataset) == [[1], [2], [10]]
    assert load(store, folder).manifest == dataset.manifest
    with pytest.raises(UserError, match="was made otherwise"):
        load(store, folder, game="pong")


def test_a_damaged_buffer_is_refused_by_name(store, tmp_path):
    folder = buffer(tmp_path, [*PAD, *played(1, 2)])
    actions, frames = (folder / f"$store$_{name}_ckpt.0.gz" for name in ("action", "observation"))
    whole = frames.read_bytes()
    frames.write_bytes(gzip.compress(gzip.decompress(whole)[:-1]))
    refused(store, "observation_ckpt.0.gz: its frames are cut off", folder)
    frames.write_bytes(whole[:-8] + struct.pack("<II", 0, 0))
    refused(store, "observation_ckpt.0.gz: CRC check failed", folder)
    frames.write_bytes(whole)
    with gzip.open(actions, "wb") as file:
        np.save(file, np.array([print] * 5), allow_pickle=True)
    refused(store, "action_ckpt.0.gz: it has dtype object", folder)
    actions.unlink()
    refused(store, r"There is no file .*action_ckpt.0.gz", folder)
    (tmp_path / "games.pgn").touch()
    refused(store, "games.pgn is missing, or is no DQN Replay", folder, tmp_path / "games.pgn")


def minari_dataset(folder, monkeypatch, jpeg=True, **options):
    """Written by Minari itself, with what the emulator showed and paid."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(folder))
    gymnasium.register_envs(ale_py)
    game = gymnasium.make("ALE/Asterix-v5", max_episode_steps=60, **options)
    observations, screens, steps = [game.reset(seed=0)[0]], [], []
    actions = [step // 10 % 3 for step in range(60)]
    for action in actions:
        screens.append(game.unwrapped.ale.getScreenGrayscale())
        observation, *outcome, _ = game.step(action)
        observations.append(observation)
        steps.append(outcome)
    rewards, ended, timed_out = map(list, zip(*steps, strict=True))
    episode = EpisodeBuffer(0, 0, None, observations, actions, rewards, ended, timed_out, {})
    minari.create_dataset_from_buffers("atari/asterix/test-v0", [episode], game, jpeg_encoding=jpeg)
    return shrink(np.array(screens)), rewards


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("jpeg", "full"), [(True, False), (False, True)])
def test_minaris_own_files_are_read(store, tmp_path, monkeypatch, jpeg, full):
    frames, rewards = minari_dataset(tmp_path / "in", monkeypatch, jpeg, full_action_space=full)
    [episode] = episodes(dataset := load(store, tmp_path / "in"))
    assert episode["rewards"] == rewards
    assert episode_returns(dataset) == [50 * sum(episode["clipped_rewards"])] != [0]
    assert episode["actions"][:30:10] == ([0, 1, 2] if full else [0, 2, 3])
    assert (episode["game"], episode["ending"]) == ("asterix", "timeout")
    assert np.abs(episode["frames"].astype(int) - frames).mean() < (1.5 if jpeg else 0.01)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_data_of_another_kind_is_refused(store, tmp_path, monkeypatch):
    minari_dataset(tmp_path / "fine", monkeypatch, frameskip=1)
    refused(store, "frame skip is 1", tmp_path / "fine")
    minari_dataset(tmp_path / "ram", monkeypatch, obs_type="ram")
    refused(store, "not one screen", tmp_path / "ram")
    refused(store, "which is not pong", tmp_path / "ram", game="pong")
    [data] = (tmp_path / "ram").rglob("*.hdf5")
    data.write_bytes(data.read_bytes()[:-100])
    refused(store, "main_data.hdf5.*truncated", tmp_path / "ram")
    data.with_name("metadata.json").write_text("{")
    refused(store, "metadata.json is not valid JSON", tmp_path / "ram")
