import json
import shlex
import shutil
import tarfile

import pytest
from compatibility.archive import ARCHIVE
from typer.testing import CliRunner

from tabiya.cli.app import app
from tabiya.learn import checkpoints
from tabiya.learn.hardware import choose_hardware


@pytest.fixture(scope="session")
def unpacked_archive(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format-1")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(autouse=True)
def workspace(unpacked_archive, tmp_path, monkeypatch):
    """Copy the archive into the working directory, so that its `runs/` is the default store."""
    shutil.copytree(unpacked_archive, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    # The outputs were recorded in fp32 on a CPU.
    monkeypatch.setattr(checkpoints, "choose_hardware", lambda _: choose_hardware("fp32", False))
    return tmp_path


@pytest.fixture
def run_command(workspace):
    """Return a function that runs a command in this process and returns its JSON output."""

    def run(command):
        result = CliRunner().invoke(app, [*shlex.split(command), "--json"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout.replace(f"{workspace}/", ""))

    return run
