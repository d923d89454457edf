import hashlib
import io
import tarfile

import pytest
from helpers import write_script

from tabiya.core.errors import UserError
from tabiya.core.programs import REDIS, Program
from tabiya.domains.chess.stockfish import engine_name, from_release


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def program(fetch):
    return Program("no-such-tool", "TABIYA_TOOL", fetch, "tool", "tool")


def install(folder):
    (folder / "bin").mkdir()
    (folder / "bin/no-such-tool").touch(0o755)


def fail_halfway(folder):
    install(folder)
    raise OSError("no network")


def test_a_program_is_fetched_once(tmp_path):
    path = str(tmp_path / "tabiya/no-such-tool/bin/no-such-tool")
    assert program(install).require() == path
    assert program(fail_halfway).require() == path


def test_a_failed_fetch_gives_the_line_to_run_and_is_not_taken_for_an_install():
    with pytest.raises(UserError, match=r"no network.*Run: .*install tool"):
        program(fail_halfway).require()
    assert program(install).find() is None


def test_the_variable_overrides_and_is_checked(monkeypatch):
    monkeypatch.setenv("TABIYA_TOOL", "/bin/sh")
    assert program(install).require() == "/bin/sh"
    monkeypatch.setenv("TABIYA_TOOL", "/nowhere")
    with pytest.raises(UserError, match="TABIYA_TOOL"):
        program(install).require()


def test_a_program_that_is_no_engine_is_refused():
    with pytest.raises(UserError, match="does not answer as a UCI engine"):
        engine_name("/bin/true")


def test_a_release_is_unpacked_only_if_its_checksum_matches(tmp_path, website):
    member = tarfile.TarInfo("stockfish/build")
    member.size = 6
    with tarfile.open(tmp_path / "build.tar", "w") as tar:
        tar.addfile(member, io.BytesIO(b"engine"))
    checksum = hashlib.sha256((tmp_path / "build.tar").read_bytes()).hexdigest()
    assert from_release(website, "build", checksum) == b"engine"
    with pytest.raises(OSError, match="checksum"):
        from_release(website, "build", "0" * 64)


@pytest.mark.parametrize(("version", "used"), [("6.0.16", False), ("7.0.15", True)])
def test_an_old_redis_is_passed_over(tmp_path, monkeypatch, version, used):
    write_script(tmp_path / "redis-server", f"print('Redis server v={version} sha=0')")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("TABIYA_REDIS_SERVER", raising=False)
    assert bool(REDIS.find()) == used
