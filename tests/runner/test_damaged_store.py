import io
import json
import shutil

import pytest
from typer.testing import CliRunner

from tabiya.cli.app import app
from tabiya.cli.printing import listing_text
from tabiya.core.errors import UserError
from tabiya.core.objects import Manifest, list_objects, publish
from tabiya.core.runs import checkpoint_prefix, open_checkpoint
from tabiya.data.datasets import DatasetWriter, find_made_from, list_datasets
from tabiya.runner import catalogue, deletion
from tabiya.runner.recipe import load_recipe

MANIFEST_DAMAGE = {
    "truncated": lambda fields: json.dumps(fields)[:40],
    "not an object": lambda fields: "[]",
    "only a kind": lambda fields: json.dumps({"kind": fields["kind"]}),
    "empty sections": lambda fields: json.dumps(fields | {"origin": {}, "details": {}}),
    "newer format": lambda fields: json.dumps({"format": 99}),
}
# The prefix of an object, the entry that `list` reports for it, and its name for `delete`.
OBJECTS = [
    ("datasets/bad", "datasets/bad", "datasets/bad"),
    ("runs/bad", "runs/bad", "runs/bad"),
    ("runs/bad/checkpoints/000000020", "runs/bad", "bad@20"),
    ("studies/bad/study-1", "studies/bad", "studies/bad/study-1"),
    ("inputs/bad", "inputs/bad", "inputs/bad"),
]


def write_raw(store, key, data):
    """Write a file as another program would: under any name, and over any existing file."""
    if store.url.startswith("s3://"):
        store._client.put_object(store.bucket, store.prefix + key, io.BytesIO(data), len(data))
    else:
        (store.root / key).parent.mkdir(parents=True, exist_ok=True)
        (store.root / key).write_bytes(data)


def damage_manifest(store, prefix, damage):
    key = f"{prefix}/manifest.json"
    write_raw(store, key, MANIFEST_DAMAGE[damage](json.loads(store.get(key))).encode())


def list_names(listing, kind):
    return [row if isinstance(row, str) else row["name"] for row in listing[kind]]


@pytest.fixture(scope="module")
def origin():
    settings = load_recipe("chess-demo").run_settings().model_dump()
    return settings | {"data": {"name": "good", "content": "0"}, "from": None}


@pytest.fixture(params=["store", "s3_store"])
def populated(request, origin):
    """Return a store with an object named "good" and one named "bad" of each kind."""
    store = request.getfixturevalue(request.param)
    for name in ("good", "bad"):
        DatasetWriter(store, name).finish("chess", {}, {})
        publish(store, f"runs/{name}", Manifest(kind="run", origin=origin))
        for step in (10, 20):
            details = {"step": step, "logs": []}
            checkpoint = Manifest(kind="checkpoint", files=["a"], origin=origin, details=details)
            publish(store, checkpoint_prefix(name, step), checkpoint)
        publish(store, f"studies/{name}/study-1", Manifest(kind="study", details={"runs": []}))
        publish(store, f"studies/{name}/plan-1", Manifest(kind="plan"))
        publish(store, f"inputs/{name}", Manifest(kind="input", details={"file": "a", "bytes": 1}))
    return store


def test_damaged_manifest_is_listed_raised_and_deletable(populated):
    for (prefix, entry, name), damage in zip(OBJECTS[::-1], MANIFEST_DAMAGE, strict=True):
        damage_manifest(populated, prefix, damage)
        assert list_names(catalogue.list_store(populated), "unusable") == [entry]
        with pytest.raises(UserError, match=prefix):
            catalogue.show(populated, name)
        deletion.delete(populated, name)
        assert catalogue.list_store(populated)["unusable"] == []


@pytest.mark.parametrize("populated", ["store"], indirect=True)
@pytest.mark.parametrize("damage", MANIFEST_DAMAGE)
@pytest.mark.parametrize(("prefix", "entry", "name"), OBJECTS)
def test_list_continues_past_each_kind_of_damage(populated, prefix, entry, name, damage):
    damage_manifest(populated, prefix, damage)
    listing = catalogue.list_store(populated)
    [unusable] = listing["unusable"]
    assert unusable["name"] == entry
    assert ("Upgrade" if damage == "newer format" else f"delete {name}`") in unusable["error"]
    assert list_names(listing, entry.partition("/")[0]) == ["good"]
    assert list(listing_text(listing))[-1] == f"unusable: {unusable['error']}"
    deletion.delete(populated, entry)
    assert catalogue.list_store(populated)["unusable"] == []


def test_stray_entries_are_listed_with_how_to_remove_them(populated):
    manifest = populated.get("datasets/good/manifest.json")
    invalid_names = ["runs/données", "studies/a b", "datasets/good copy"]
    for name in invalid_names:
        write_raw(populated, f"{name}/manifest.json", manifest)
    for key in ("datasets/notes.txt", "datasets/.DS_Store", "studies/good/study-1 copy/a"):
        write_raw(populated, key, b"text")
    listing = catalogue.list_store(populated)
    assert list_names(listing, "unusable") == [*invalid_names, "datasets/notes.txt"]
    for kind in ("runs", "studies", "datasets", "inputs"):
        assert list_names(listing, kind) == ["bad", "good"]
    assert [dataset.name for dataset in list_datasets(populated)] == ["bad", "good"]
    with pytest.raises(UserError, match=f'{populated.url}/datasets/good copy".*Remove or rename'):
        deletion.delete(populated, "good copy")
    assert deletion.delete(populated, "notes.txt") == {"deleted": "datasets/notes.txt"}


def test_damaged_object_is_never_replaced_by_an_older_or_a_new_one(populated):
    publish(populated, "runs/bad/results/boards-1", Manifest(kind="boards"))
    damaged = ["datasets/bad", "runs/bad/checkpoints/000000020", "runs/bad/results/boards-1"]
    for prefix in damaged:
        damage_manifest(populated, prefix, "only a kind")
    with pytest.raises(UserError, match="delete datasets/bad`"):
        find_made_from(populated, "bad", {}, "label")
    with pytest.raises(UserError, match="delete bad@20`"):
        open_checkpoint(populated, "bad")
    with pytest.raises(UserError, match="delete runs/bad/results/boards-1`"):
        list_objects(populated, "runs/bad/results")


def test_dataset_is_finished_beside_a_stray_file(store):
    write_raw(store, "datasets/a/train/shard copy.parquet", b"")
    assert DatasetWriter(store, "a").finish("chess", {}, {}).rows("train") == 0


def test_evaluate_and_report_skip_unrelated_damage(trained, store, caplog):
    for prefix in ("datasets/games", "runs/tiny"):
        for suffix in ("", " copy", "-damaged"):
            shutil.copytree(trained.root / prefix, store.root / f"{prefix}{suffix}")
        damage_manifest(store, f"{prefix}-damaged", "truncated")
    for command in ("evaluate tiny --data games --limit 4", "report tiny", "list"):
        result = CliRunner().invoke(
            app, command, env={"TABIYA_STORE": store.url}, catch_exceptions=False
        )
        assert result.exit_code == 0
    assert "datasets/games-damaged/manifest.json" in caplog.text
