"""One suite for the folder and for MinIO."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tabiya.core.errors import NotFoundError, UserError
from tabiya.core.objects import Manifest, get_file, list_objects, publish, put_file, read_manifest
from tabiya.core.store import open_store


@pytest.fixture(params=["store", "s3_store"])
def any_store(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("data", [b"", b"\x00\xff\r\n", bytes(6_000_000)], ids=len)
def test_bytes_come_back_unchanged(any_store, data):
    assert any_store.create("a/b.bin", data)
    assert any_store.get("a/b.bin") == data


def test_a_missing_key_is_named(any_store):
    with pytest.raises(NotFoundError, match="a/missing"):
        any_store.get("a/missing")


def test_exactly_one_of_many_writers_wins(any_store):
    def write(number):
        return any_store.create("race/key", bytes([number]) * 100_000)

    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(write, range(8)))
    assert sum(won) == 1
    assert any_store.get("race/key") == bytes([won.index(True)]) * 100_000
    assert any_store.children("race") == ["key"]


def test_children_and_delete_stop_at_a_whole_name(any_store):
    for key in ("runs/a/x", "runs/a/deep/y", "runs/ab/z", "runs/file"):
        any_store.create(key, b"1")
    assert any_store.children("runs") == ["a", "ab", "file"]
    assert any_store.children("runs/a") == ["deep", "x"]
    for key in ("runs/a", "runs/file", "runs/never"):
        any_store.delete(key)
    assert any_store.children("runs") == ["ab"]
    assert any_store.children("nothing") == []


@pytest.mark.parametrize("key", ["../x", "a/../../x", "/etc/x", "a//b", "", "a\\b", "a\n"])
def test_no_key_reaches_outside(any_store, key):
    for call in (any_store.get, any_store.children, any_store.delete):
        with pytest.raises(UserError, match="cannot be a name"):
            call(key)
    with pytest.raises(UserError, match="cannot be a name"):
        any_store.create(key, b"")


def test_an_object_exists_only_once_its_manifest_does(any_store):
    file = put_file(any_store, "things/a", b"data", ".bin")
    assert list_objects(any_store, "things") == {}
    assert publish(any_store, "things/a", Manifest(kind="thing", files=[file]))
    assert list_objects(any_store, "things")["a"].files == [file]


def test_the_loser_of_two_writers_leaves_the_winner_whole(any_store):
    shared, ours, theirs = (put_file(any_store, "o", data, ".bin") for data in (b"s", b"1", b"2"))
    assert publish(any_store, "o", Manifest(kind="thing", files=[shared, ours]))
    assert not publish(any_store, "o", Manifest(kind="thing", files=[shared, theirs]))
    assert read_manifest(any_store, "o").files == [shared, ours]
    assert set(any_store.children("o")) == {"manifest.json", shared, ours}


def test_a_changed_file_is_refused(any_store):
    file = put_file(any_store, "o", b"data", ".bin")
    any_store.delete(f"o/{file}")
    any_store.create(f"o/{file}", b"dat")
    with pytest.raises(UserError, match="checksum"):
        get_file(any_store, "o", file)


def test_a_later_format_asks_for_an_upgrade(any_store):
    any_store.create("o/manifest.json", json.dumps({"format": 99, "kind": "thing"}).encode())
    with pytest.raises(UserError, match="Upgrade"):
        read_manifest(any_store, "o")


def test_a_missing_bucket_and_a_wrong_key_are_explained(s3_store, monkeypatch):
    with pytest.raises(UserError, match='no bucket "absent"'):
        open_store("s3://absent/x")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-password")
    with pytest.raises(UserError, match="AWS_SECRET_ACCESS_KEY"):
        open_store(s3_store.url)


def test_a_write_that_is_sent_twice_is_still_ours(any_store):
    manifest = Manifest(kind="thing", details={"interval": (0.1, 0.2)})
    assert publish(any_store, "o", manifest)
    assert publish(any_store, "o", manifest)
