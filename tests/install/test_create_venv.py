"""`make install` finds or fetches the Python of `.python-version`, whatever `python3` is."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from helpers import ROOT
from packaging.requirements import Requirement

VERSION = (ROOT / ".python-version").read_text().strip()
PRINT_PREFIX_PROGRAM = "import sys; print('%d.%d' % sys.version_info[:2], sys.base_prefix)"


@pytest.fixture
def path_directory(tmp_path):
    """The only directory on the script's PATH."""
    (directory := tmp_path / "bin").mkdir()
    return directory


@pytest.fixture
def create_venv(tmp_path, path_directory):
    def run(**variables):
        environment = {key: value for key, value in os.environ.items() if key != "PYTHON"}
        environment |= {"PATH": str(path_directory), "XDG_CACHE_HOME": str(tmp_path / "cache")}
        command = [sys.executable, ROOT / "scripts/create_venv.py", tmp_path / "venv"]
        return subprocess.run(command, env=environment | variables, capture_output=True, text=True)

    return run


def write_shell_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def read_version_and_prefix(venv):
    command = [venv / "bin/python", "-c", PRINT_PREFIX_PROGRAM]
    version, prefix = subprocess.check_output(command, text=True).split()
    return version, Path(prefix).resolve()


def test_an_older_environment_is_replaced_and_a_current_one_is_kept(
    tmp_path, path_directory, create_venv
):
    write_shell_script(path_directory / f"python{VERSION}", "exit 127")  # an inactive pyenv shim
    (path_directory / "python3").symlink_to(Path(sys.executable).resolve())
    write_shell_script(tmp_path / "venv/bin/python", "echo 3.11")
    (tmp_path / "venv/bin/pip").touch()
    assert create_venv().returncode == 0
    assert read_version_and_prefix(tmp_path / "venv") == (VERSION, Path(sys.base_prefix).resolve())

    (package := tmp_path / "venv/installed-package").touch()
    assert create_venv().returncode == 0
    assert package.exists()


def test_python_is_installed_from_conda_forge_if_path_has_another_version(
    tmp_path, path_directory, create_venv
):
    write_shell_script(path_directory / "python3", "echo 3.99")
    result = create_venv()
    assert result.returncode == 0, result.stderr
    expected_prefix = tmp_path / "cache/tabiya" / f"python{VERSION}"
    assert read_version_and_prefix(tmp_path / "venv") == (VERSION, expected_prefix)
    assert (tmp_path / "venv/bin/pip").exists()


def test_a_failed_installation_prints_one_message_that_says_what_to_install(create_venv):
    result = create_venv(PIP_NO_INDEX="1", PIP_FIND_LINKS="")
    assert result.returncode == 2
    assert result.stderr.count("error: ") == 1
    assert f"Install Python {VERSION}" in result.stderr
    assert "Traceback" not in result.stderr


def test_make_refuses_a_requested_interpreter_of_another_version(tmp_path):
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "scripts").symlink_to(ROOT / "scripts")
    write_shell_script(tmp_path / "python3.11", "echo 3.11")
    command = ["make", "install", "PYTHON=./python3.11"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert f"PYTHON=./python3.11 is not Python {VERSION}" in result.stderr
    assert not (tmp_path / ".venv").exists()


def test_every_file_names_the_same_python_version():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert settings["project"]["requires-python"] == f">={VERSION}"
    assert settings["tool"]["mypy"]["python_version"] == VERSION
    assert f"ARG PYTHON_VERSION={VERSION}\n" in (ROOT / "deploy/Dockerfile").read_text()


def test_every_direct_dependency_has_a_constraint_that_it_allows():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (line.partition("#")[0] for line in (ROOT / "constraints.txt").read_text().splitlines())
    versions = dict(line.strip().split("==") for line in lines if line)
    for group in (project["dependencies"], *project["optional-dependencies"].values()):
        for requirement in map(Requirement, group):
            if requirement.name != "tabiya":
                assert versions[requirement.name] in requirement.specifier
