"""What `export` refuses to write or replace, and the integrity of exported models."""

import json
import random
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch
from helpers import episode, random_pgn, store_episodes

from tabiya.core.errors import UserError
from tabiya.core.runs import open_checkpoint
from tabiya.domains.chess.export import SCHEMA
from tabiya.learn.checkpoints import export_weights, read_origin, read_weights
from tabiya.runner.exporting import export


@pytest.fixture
def weights(trained):
    return read_weights(trained, open_checkpoint(trained, "tiny"))


@pytest.fixture
def model_file(weights, tmp_path):
    return export_weights(weights, tmp_path / "m.safetensors")


def serialize_parquet(table):
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    "suffix", [".onnx", ".ONNX", ".pt", ".pgn", ".json", ".safetensors.gz", ".zip", ".txt", ".npz"]
)
def test_a_suffix_of_another_format_is_refused(trained, tmp_path, suffix):
    with pytest.raises(UserError, match=r"names another format.* Use .*\.safetensors\.$"):
        export(trained, "tiny", tmp_path / f"m{suffix}")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("file_name", ["model", "model.v2", "lr-0.003", "model.bin"])
def test_a_suffix_of_no_format_is_accepted(trained, tmp_path, file_name):
    export(trained, "tiny", tmp_path / file_name)
    assert read_weights(trained, tmp_path / file_name).version == "tiny@30"


@pytest.mark.parametrize(
    ("name", "file_name", "content"),
    [
        ("tiny", "games.pgn", random_pgn(1).encode()),
        ("tiny", "games", random_pgn(1).encode()),
        ("tiny", "m.safetensors", safetensors.torch.save({"weight": torch.ones(2)})),
        ("tiny", "m.safetensors", safetensors.torch.save({}, {"format": "pt"})),
        ("games", "d.csv", b"fen,move,score,centipawns,mate,split,game\n"),
        ("games", "d.csv", b'"fen","move","score","centipawns","mate","split","game","note"\n'),
        ("games", "d.parquet", b"not Parquet"),
        ("games", "d.parquet", serialize_parquet(pa.table({"fen": ["8/8"]}))),
        ("games", "d.parquet", serialize_parquet(SCHEMA.with_metadata({"a": "b"}).empty_table())),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_a_file_that_export_did_not_write_is_kept(trained, tmp_path, name, file_name, content):
    path = tmp_path / file_name
    path.write_bytes(content)
    with pytest.raises(UserError, match=file_name):
        export(trained, name, path)
    assert path.read_bytes() == content


def test_a_model_file_is_not_exported_over_itself(trained, model_file, tmp_path):
    content = model_file.read_bytes()
    (tmp_path / "link").symlink_to(model_file)
    for output_path in (model_file, tmp_path / "link"):
        with pytest.raises(UserError, match="is an input"):
            export(trained, str(model_file), output_path, half=True)
    assert model_file.read_bytes() == content


def test_an_exported_model_is_replaced_by_other_weights(trained, model_file):
    export(trained, "tiny@10", model_file)
    assert read_weights(trained, model_file).version == "tiny@10"


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_an_exported_table_is_replaced(store, trained, tmp_path, suffix):
    store_episodes(store, "episodes", [episode(np.zeros((2, 84, 84), np.uint8), [0, 1], [0, 3])])
    path = tmp_path / f"table{suffix}"
    export(trained, "games", path)
    first_content = path.read_bytes()
    assert export(store, "episodes", path)["rows"] == 1
    export(trained, "games", path)
    assert path.read_bytes() == first_content


def test_a_shard_in_the_store_is_not_replaced(store):
    store_episodes(store, "episodes", [episode(np.zeros((2, 84, 84), np.uint8), [0, 1], [0, 3])])
    [index_shard] = store.root.glob("datasets/episodes/index/*.parquet")
    with pytest.raises(UserError, match="did not write it"):
        export(store, "episodes", index_shard)


def test_a_file_without_checksums_loads_and_is_replaced(trained, weights, tmp_path):
    path = tmp_path / "old.safetensors"
    metadata = {"format": 1, "version": "old@1", "origin": weights.origin}
    safetensors.torch.save_file(weights.tensors, path, {"tabiya": json.dumps(metadata)})
    assert read_weights(trained, path).version == "old@1"
    export(trained, "tiny", path)
    assert read_weights(trained, path).version == "tiny@30"


def test_half_precision_keeps_a_tensor_that_would_overflow_exact(trained, weights, tmp_path):
    tensors = {
        "largest": torch.tensor([[65504.0, 0.5]]),  # the maximum of fp16
        "overflowing": torch.tensor([[-65520.0, 0.1]]),
        "scalar": torch.tensor(3),
        "mask": torch.tensor([True, False]),
        "empty": torch.zeros(0, 2),
    }
    path = export_weights(weights._replace(tensors=tensors), tmp_path / "m.safetensors", half=True)
    loaded = read_weights(trained, path).tensors
    assert loaded["largest"].dtype == torch.float16
    assert loaded["largest"].tolist() == [[65504.0, 0.5]]
    assert torch.equal(loaded["overflowing"], tensors["overflowing"])


def test_an_export_with_half_its_bytes_zeroed_is_refused(trained, model_file):
    content = model_file.read_bytes()
    model_file.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(UserError, match="the checksum of its tensors is wrong"):
        read_weights(trained, model_file)


def test_changed_metadata_is_refused_without_reading_the_tensors(model_file):
    model_file.write_bytes(model_file.read_bytes().replace(b"tiny@30", b"tiny@31"))
    with pytest.raises(UserError, match="the checksum of its metadata is wrong"):
        read_origin(model_file)


def test_any_flipped_bit_is_refused(trained, model_file, tmp_path):
    rng = random.Random(0)
    content = model_file.read_bytes()
    header_size = 8 + int.from_bytes(content[:8], "little")
    offsets = rng.sample(range(header_size), 200) + rng.sample(range(len(content)), 50)
    for offset in offsets:
        damaged = bytearray(content)
        damaged[offset] ^= 1 << rng.randrange(8)
        model_file.write_bytes(damaged)
        with pytest.raises(UserError, match=r"is damaged|Upgrade tabiya"):
            read_weights(trained, model_file)


def test_equal_weights_export_to_equal_bytes(trained, model_file, tmp_path):
    copy = shutil.copy(model_file, tmp_path / "copy.safetensors")
    export(trained, str(copy), model_file)
    assert model_file.read_bytes() == copy.read_bytes()
