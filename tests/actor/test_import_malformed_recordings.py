"""Malformed TFRecord and DQN Replay files raise UserError, in bounded memory."""

import gzip
import io
import random
import struct
import tracemalloc
from contextlib import suppress

import google_crc32c
import numpy as np
import pytest
from numpy.lib import format as npy
from PIL import Image

from tabiya.core.errors import UserError
from tabiya.data.frames import read_frames
from tabiya.domains.atari.importers.sources import find_sources

FRAMES_FILE = "$store$_observation_ckpt.0.gz"
ACTIONS_FILE = "$store$_action_ckpt.0.gz"
REWARDS_FILE = "$store$_reward_ckpt.0.gz"
COUNT_FILE = "add_count_ckpt.0.gz"


def encode_field(number, content):
    length, varint = len(content), b""
    while length > 127:
        varint += bytes([length & 127 | 128])
        length >>= 7
    return bytes([number << 3 | 2]) + varint + bytes([length]) + content


def encode_png(shade):
    Image.new("L", (84, 84), shade).save(file := io.BytesIO(), "png")
    return file.getvalue()


def encode_example(**features):
    """Return an episode of two steps, with `features` in place of its own."""
    defaults = {
        "observations": encode_field(1, b"".join(encode_field(1, encode_png(n)) for n in (7, 9))),
        "actions": encode_field(3, encode_field(1, bytes([1, 2]))),
        "clipped_rewards": encode_field(2, encode_field(1, struct.pack("<2f", 1, 0))),
        "discounts": encode_field(2, encode_field(1, struct.pack("<2f", 1, 0))),
    }
    entries = [
        encode_field(1, encode_field(1, key.encode()) + encode_field(2, feature))
        for key, feature in (defaults | features).items()
    ]
    return encode_field(1, b"".join(entries))


def append_checksum(data):
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def encode_record(example):
    return append_checksum(struct.pack("<Q", len(example))) + append_checksum(example)


def encode_array(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def encode_header(dtype, shape):
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue()


def build_replay_files():
    """Return the uncompressed files of a buffer with three rows of padding and two steps."""
    frames = np.zeros((5, 84, 84), np.uint8)
    frames[3:] = 7
    return {
        FRAMES_FILE: encode_array(frames),
        ACTIONS_FILE: encode_array(np.array([0, 0, 0, 1, 2], np.int32)),
        REWARDS_FILE: encode_array(np.array([0, 0, 0, 1, 0], np.float32)),
        "$store$_terminal_ckpt.0.gz": encode_array(np.array([0, 0, 0, 0, 1], np.uint8)),
        COUNT_FILE: encode_array(np.array(5)),
    }


def write_files(directory, files):
    """Compress and write `files`, and return the path of the first."""
    for name, data in files.items():
        (directory / name).write_bytes(gzip.compress(data, 1))
    return directory / next(iter(files))


def read_episodes(path):
    [source] = find_sources([str(path)], any_name=True)
    return list(source.episodes("breakout"))


def get_error_message(path):
    with pytest.raises(UserError) as error:
        read_episodes(path)
    return str(error.value)


def mutate_bytes(rng, data, max_index):
    mutated = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        index = rng.randrange(min(len(mutated), max_index))
        mutated[index] = rng.choice([rng.randrange(256), *b"\0\xff-9(,'fUO"])
    return bytes(mutated[: rng.choice([None, None, None, rng.randrange(len(data))])])


def test_a_valid_example_is_decoded(tmp_path):
    [episode] = read_episodes(write_files(tmp_path, {"shard": encode_record(encode_example())}))
    assert episode.actions.tolist() == [1, 3]
    assert episode.rewards.tolist() == [0, 1]
    assert episode.ending == "terminal"
    assert read_frames(episode.frames, (84, 84))[:, 0, 0].tolist() == [7, 9]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"1. e4 e5 2. Nf3 Nc6 *", "not a TFRecord file"),
        (encode_record(b"\x08\x01"), "not a tf.train.Example"),
        (encode_record(encode_example(o_t=b"")), "holds a transition"),
        (encode_record(encode_example(actions=encode_field(3, b"\x08\x01\x08\x09"))), "action 9"),
    ],
    ids=["text", "other-message", "transitions", "other-game"],
)
def test_an_intact_shard_should_not_be_fetched_again(tmp_path, data, message):
    actual_message = get_error_message(write_files(tmp_path, {"shard": data}))
    assert message in actual_message
    assert "Fetch" not in actual_message


def test_an_uncompressed_shard_should_not_be_fetched_again(tmp_path):
    (tmp_path / "shard").write_bytes(encode_record(encode_example()))
    message = get_error_message(tmp_path / "shard")
    assert "not compressed with gzip" in message
    assert "Fetch" not in message


@pytest.mark.parametrize("name", ["shard", FRAMES_FILE, ACTIONS_FILE, COUNT_FILE])
def test_a_truncated_or_corrupt_file_should_be_fetched_again(tmp_path, name):
    write_files(tmp_path, build_replay_files() | {"shard": encode_record(encode_example())})
    path = tmp_path / name
    data = path.read_bytes()
    for length in range(1, len(data), 7):
        path.write_bytes(data[:length])
        assert "Fetch it again" in get_error_message(path)
    for index in range(12, len(data) - 10, 7):
        path.write_bytes(data[:index] + bytes([data[index] ^ 255]) + data[index + 1 :])
        assert "Fetch it again" in get_error_message(path)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        (ACTIONS_FILE, encode_header("<i4", (10**13,)), "has shape (10000000000000,)"),
        (FRAMES_FILE, encode_header("|u1", (10**13, 84, 84)), "frames are cut off"),
        (FRAMES_FILE, encode_header("|u1", (0, 84, 84)), "no frames"),
        (REWARDS_FILE, encode_array(np.array(list("abcde"))), "must hold numbers"),
        (REWARDS_FILE, encode_array(np.array([0, 0, 0, 1e300, 0])), "float32"),
        (COUNT_FILE, encode_array(np.array(np.inf)), "not a number of steps"),
        (COUNT_FILE, encode_array(np.array(2**64 - 1)), "not a number of steps"),
    ],
    ids=["actions", "frames", "no-frames", "strings", "overflow", "infinite", "huge"],
)
def test_an_invalid_replay_array_is_named(tmp_path, name, data, message):
    assert message in get_error_message(write_files(tmp_path, build_replay_files() | {name: data}))


@pytest.mark.parametrize(
    "build_files",
    [
        lambda: {"shard": append_checksum(struct.pack("<Q", 1 << 27))},
        lambda: {
            "shard": encode_record(
                encode_example(actions=encode_field(3, encode_field(1, bytes(4 << 20))))
            )
        },
        lambda: build_replay_files() | {ACTIONS_FILE: encode_array(np.zeros(32 << 20, np.uint8))},
    ],
    ids=["declared-record-length", "packed-actions", "long-array"],
)
def test_a_small_file_causes_no_large_allocation(tmp_path, build_files):
    path = write_files(tmp_path, build_files())
    tracemalloc.start()
    try:
        get_error_message(path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 16 << 20


def test_a_mutated_example_raises_only_user_errors(tmp_path):
    rng, example = random.Random(0), encode_example()
    for _ in range(200):
        record = encode_record(mutate_bytes(rng, example, len(example)))
        with suppress(UserError):
            read_episodes(write_files(tmp_path, {"shard": record}))


def test_a_mutated_replay_buffer_raises_only_user_errors(tmp_path):
    rng, files = random.Random(0), build_replay_files()
    for _ in range(100):
        name = rng.choice(list(files))
        mutated = mutate_bytes(rng, files[name], rng.choice([70, 150]))
        with suppress(UserError):
            read_episodes(write_files(tmp_path, files | {name: mutated}))
