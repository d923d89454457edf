"""The builders here are scripts that record their calls: a real build takes minutes."""

import configparser
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from helpers import ROOT, make, readme_command
from scripts import image

from tabiya.core.errors import UserError
from tabiya.core.programs import write_program

BUILDER = """#!{python}
import json, pathlib, sys
if sys.argv[1] in {failing!r}:
    sys.exit("cannot reach the engine")
secrets = [word.partition(",src=")[2] for word in sys.argv if word.startswith("--secret")]
texts = {{path: pathlib.Path(path).read_text() for path in secrets}}
pathlib.Path(__file__).with_suffix(".json").write_text(json.dumps([sys.argv[1:], texts]))
print("progress")
"""


@pytest.fixture(autouse=True)
def no_options(monkeypatch):
    pip = ["PIP_CERT", "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", "PIP_NO_INDEX"]
    for name in ["BASE", "BUILDER", "CUDA", "IMAGE", "TABIYA_BUILDAH", "WHEELS", *pip]:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a builder on an empty PATH, and gives a function that reads its last call."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def install(name, failing=()):
        script = BUILDER.format(python=sys.executable, failing=failing)
        write_program(tmp_path, name, script.encode())
        return lambda: json.loads((tmp_path / "bin" / f"{name}.json").read_text())

    return install


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A new clone's files, with what the working tree has changed in them."""
    listed = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(ROOT / name, tmp_path / name)
    monkeypatch.setattr(image, "ROOT", tmp_path)
    return tmp_path


def write(path, text="new"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_the_context_holds_what_the_wheel_needs_and_nothing_of_the_users(checkout):
    build = tomllib.loads((checkout / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    needed = {checkout / name for name in ("pyproject.toml", "constraints.txt", "LICENSE")}
    needed.add(checkout / "scripts/create_venv.py")
    for folder in build["targets"]["wheel"]["only-include"]:
        needed.update(filter(Path.is_file, (checkout / folder).rglob("*")))
    for name in (
        ".env",
        "values.yaml",
        "runs/models/mine.safetensors",
        "libs/games.pgn",
        "libs/tabiya/.env",
        "libs/tabiya/core/__pycache__/store.pyc",
    ):
        write(checkout / name)
    assert {checkout / path for path in image.context()} == needed


def test_dockerignore_has_only_rules_that_the_tag_understands():
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    first, *rules = (line for line in lines if not line.startswith("#"))
    allowed = [rule for rule in rules if rule[0] == "!" and (ROOT / rule[1:]).exists()]
    ignored = [rule for rule in rules if rule.startswith("**/") and "/" not in rule[3:]]
    # The last rule that matches decides, so the order counts.
    assert [first, *rules] == ["*", *allowed, *ignored]


def test_the_tag_changes_with_all_that_goes_into_the_image(checkout, monkeypatch):
    tags = [image.default_image(cuda=True), image.default_image(cuda=False)]
    for name in ("libs/tabiya/core/store.py", "constraints.txt", "deploy/Dockerfile"):
        write(checkout / name)
        tags.append(image.default_image(cuda=False))
    (checkout / "libs/tabiya/core/store.py").rename(checkout / "libs/tabiya/core/stores.py")
    tags.append(image.default_image(cuda=False))
    monkeypatch.setenv("BASE", "registry.example/debian:12")
    tags.append(image.default_image(cuda=False))
    assert len(set(tags)) == len(tags)


def test_the_tag_changes_with_nothing_else(checkout, monkeypatch, tmp_path_factory):
    before = image.default_image(cuda=False)
    for name in ("README.md", "runs/log", "libs/tabiya/core/__pycache__/store.pyc"):
        write(checkout / name)
    (checkout / "pyproject.toml").touch()
    monkeypatch.setattr(image, "ROOT", checkout.rename(tmp_path_factory.mktemp("moved") / ".src"))
    assert image.default_image(cuda=False) == before


def test_a_docker_with_no_engine_is_passed_over(install):
    install("podman")
    install("docker")
    assert image.find_builder() == "docker"
    install("docker", failing=["info"])
    assert image.find_builder() == "podman"


def test_the_chosen_builder_is_used_and_no_other(install, monkeypatch):
    install("docker")
    install("podman")
    monkeypatch.setenv("BUILDER", "podman")
    assert image.find_builder() == "podman"
    install("podman", failing=["info"])
    with pytest.raises(UserError, match="podman: cannot reach the engine"):
        image.find_builder()


@pytest.mark.parametrize(("system", "user"), [("darwin", 0), ("linux", 1000)])
def test_buildah_is_not_fetched_where_it_could_not_work(
    install, monkeypatch, tmp_path, system, user
):
    install("docker", failing=["info"])
    monkeypatch.setattr("sys.platform", system)
    monkeypatch.setattr("os.geteuid", lambda: user)
    faults = "docker: cannot reach the engine\n.*podman: not installed\n.*buildah: not installed"
    with pytest.raises(UserError, match=faults):
        image.find_builder()
    assert not (tmp_path / "cache").exists()


def test_an_index_reaches_pip_in_a_secret_that_is_then_removed(install, monkeypatch):
    last_call = install("docker")
    index = "https://me:p%40ss@index.example/simple"
    monkeypatch.setenv("PIP_INDEX_URL", index)
    image.build("mine", cuda=False)
    arguments, secrets = last_call()
    assert "index.example" not in " ".join(arguments)
    [(path, text)] = secrets.items()
    settings = configparser.RawConfigParser()  # as pip reads it
    settings.read_string(text)
    assert dict(settings["global"]) == {"index-url": index}
    assert not Path(path).exists()


def test_wheels_are_found_from_the_users_folder(install, monkeypatch, tmp_path):
    last_call = install("docker")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WHEELS", "my wheels")
    with pytest.raises(UserError, match='WHEELS is "my wheels", which is no folder'):
        image.build("mine", cuda=False)
    (tmp_path / "my wheels").mkdir()
    image.build("mine", cuda=False)
    assert f"--build-context=wheels={tmp_path}/my wheels" in last_call()[0]


@pytest.mark.parametrize(("cuda", "argument"), [("", ""), ("0", ""), ("1", "1")])
def test_make_image_prints_only_the_name_of_what_it_built(install, cuda, argument):
    last_call = install("docker")
    own = {"CUDA": cuda, "PATH": f"{os.environ['PATH']}:{os.defpath}"}
    done = make(readme_command("make image"), environment=os.environ | own)
    name = image.default_image(bool(argument))
    assert done.stdout == f"{name}\n"
    assert {f"--tag={name}", f"--build-arg=CUDA={argument}"} <= set(last_call()[0])


def test_a_failed_build_exits_2_after_the_builders_own_message(install, capfd):
    install("docker", failing=["build"])
    with pytest.raises(SystemExit, match="2"):
        image.main()
    printed = capfd.readouterr()
    assert printed.err.startswith("cannot reach the engine\ndocker could not build")
    assert not printed.out
