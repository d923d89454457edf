"""The wheel in a clean environment, for a user who is not root and has nothing in their home."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from contextlib import contextmanager, suppress
from importlib.metadata import PathDistribution, distribution
from importlib.util import cache_from_source
from pathlib import Path

import pytest
from helpers import MATE_IN_ONE, ROOT, make_options, online_recipe, overrides, readme_command
from packaging.requirements import Requirement

ROOTS = "protos/tabiya", "libs", "services"
LATEST_PYTHON = "python3.15"
NOBODY = 65534
IS_ROOT = os.geteuid() == 0
SHORT_CHESS = ["--workers=1", *overrides("model.layers=1", "model.width=16", "train.steps=10")]
SHORT_CHESS += overrides("train.batch_size=16", "train.precision=fp32")
# Of every import statement, those inside functions too.
UNRESOLVED_IMPORTS = """
import ast, importlib.util, pathlib, tabiya
names = set()
for path in pathlib.Path(*tabiya.__path__).rglob("*.py"):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names |= {each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names.add(node.module)
names = {name.partition(".")[0] for name in names}
print(*sorted(name for name in names if not importlib.util.find_spec(name)))
"""
CLIENT = """
import importlib.util, sys
from tabiya.client import Client
assert not importlib.util.find_spec("torch")
with Client(sys.argv[1]) as client:
    print(client.act("chess-mini", sys.argv[2]).action)
"""


class User:
    """Has `.venv` in a home of their own, with the wheel and no library that it does not ask for.

    Those are linked from the tests' own environment: to unpack them again would take a minute.
    """

    def __init__(self, home, wheel, extra=""):
        self.home = home
        network = {k: v for k, v in os.environ.items() if re.match(r"(?i)SSL_CERT_|\w+_proxy", k)}
        own = {"HOME": str(home), "PATH": os.defpath, "LANG": "C.UTF-8", "OMP_NUM_THREADS": "1"}
        self.environment = network | own
        home.mkdir()
        self._own_folders()
        self.run(self._python(), "-m", "venv", "--without-pip", ".venv")
        [packages] = home.glob(".venv/lib/*/site-packages")
        [metadata] = [each for each in zipfile.Path(wheel).iterdir() if "dist-info" in each.name]
        for name in {"pip", *needs(PathDistribution(metadata), extra)}:
            link(distribution(name), packages)
        self._own_folders()
        wanted = f"{wheel}[{extra}]" if extra else wheel
        self.run(".venv/bin/python", "-m", "pip", "install", "--no-compile", wanted)

    def start(self, *command):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        ids = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if IS_ROOT else {}
        return subprocess.Popen(
            command, cwd=self.home, env=self.environment, text=True, **pipes, **ids
        )

    def run(self, *command, stdin=None, status=0):
        process = self.start(*command)
        stdout, stderr = process.communicate(stdin, timeout=300)
        assert process.returncode == status, stderr
        return stderr if status else stdout

    def json(self, *command):
        return json.loads(self.run(*command, "--json"))

    def _python(self):
        """Root's own may be in a folder that is closed to others."""
        name = f"python{sysconfig.get_python_version()}"
        for python in (Path(sys.executable).resolve(), name):
            with suppress(OSError):
                self.run(python, "--version")
                return python
        return pytest.skip(f"this needs a {name} that any user may run")

    def _own_folders(self):
        """Not the files, which are the links' originals too."""
        for folder, _, _ in os.walk(self.home) if IS_ROOT else []:
            os.chown(folder, NOBODY, NOBODY)


def needs(package, extra):
    """The names of all that pip would install with it."""
    seen, left = set(), [(package, extra)]
    while left:
        package, extra = left.pop()
        for each in map(Requirement, package.requires or []):
            if not each.marker or each.marker.evaluate({"extra": extra}):
                new = {(each.name, extra) for extra in ("", *each.extras)} - seen
                seen |= new
                left += [(distribution(name), extra) for name, extra in new]
    return {name for name, _ in seen}


def link(package, folder):
    source = package.locate_file("")
    for file in package.files:
        names = [file, cache_from_source(file)] if file.suffix == ".py" else [file]
        for name in names if file.parts[0] != ".." else []:  # which leaves out its commands
            if (source / name).exists() and not (folder / name).exists():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                try:
                    os.link(source / name, folder / name)
                except OSError:  # as on another file system
                    shutil.copy2(source / name, folder / name)


@contextmanager
def serve_built_in_model(user):
    with user.start(".venv/bin/tabiya", "serve", "chess-mini", "--port=0", "--json") as server:
        try:
            yield json.loads(server.stdout.readline())["address"]
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def wheel():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are closed to other users
        build = [sys.executable, "-m", "pip", "wheel", "--no-deps", f"--wheel-dir={folder}", ROOT]
        subprocess.run(build, check=True)
        [wheel] = Path(folder).glob("*.whl")
        wheel.parent.chmod(0o755)
        wheel.chmod(0o644)
        yield wheel


@pytest.fixture(scope="module")
def user(wheel):
    return User(wheel.parent / "user", wheel, "all")


@pytest.fixture(scope="module")
def demo(user):
    """The first run, which fetches Redis and Stockfish unless the system has them."""
    shutil.copy(ROOT / "Makefile", user.home)
    options = overrides("label.boards=600", "label.hold_out_every=3", "arena.games=2")
    command = readme_command("make demo")
    return json.loads(user.run(*command, *make_options(*SHORT_CHESS, *options, "--json")))


def test_the_wheel_holds_every_file_of_the_source(wheel):
    listed = subprocess.check_output(["git", "ls-files", *ROOTS], cwd=ROOT, text=True)
    source = {name.partition("/")[2] for name in listed.splitlines() if (ROOT / name).exists()}
    assert len(source) > 100
    assert source - set(zipfile.ZipFile(wheel).namelist()) == set()


def test_the_extra_brings_all_that_is_imported_but_the_language_models_library(user):
    assert user.run(".venv/bin/python", "-c", UNRESOLVED_IMPORTS).split() == ["transformers"]


def test_the_built_in_model_mates_from_the_command_line_and_as_an_engine(user):
    assert user.json(*readme_command("act chess-mini"))["action"] == "a1a8"
    lines = f"uci\nisready\nposition fen {MATE_IN_ONE}\ngo\nquit\n"
    assert "bestmove a1a8" in user.run(*readme_command("tabiya-uci"), stdin=lines)


def test_the_demo_goes_from_generated_games_to_ratings_and_a_report(user, demo):
    games = {rating["name"]: rating["games"] for rating in demo["metrics"]["ratings"]}
    assert (demo["model"], games["chess-demo"], len(games)) == ("chess-demo@10", 6, 4)
    assert "<img" in (report := Path(demo["report"])).read_text()
    assert report.stat().st_uid != 0


def test_the_doctor_then_misses_nothing(user, demo):
    result = user.json(*readme_command("tabiya doctor"))
    assert result["ok"], result


def test_a_generative_agent_is_pretrained_and_trained(user, demo):
    changes = ["data=chess-demo-data", "pretrain.steps=5", "pretrain.batch_size=16", "arena=false"]
    result = user.json(*readme_command("run chess-generative"), *SHORT_CHESS, *overrides(*changes))
    metrics = result["metrics"]
    assert result["model"] == "chess-generative@10"
    assert min(metrics["state_bits"], metrics["pretrained"]["state_bits"]) > 0


def test_the_gridworld_agent_trains_on_its_own_play(user):
    changes = online_recipe("train.steps=25", "evaluate.curve_points=1", "evaluate.episodes=50")
    result = user.json(*readme_command("run gridworld-demo"), *overrides(*changes), "--workers=1")
    assert (result["model"], result["metrics"]["episodes"]) == ("gridworld-demo@25", 50)
    assert "<img" in Path(result["report"]).read_text()


def test_the_base_install_is_a_client_with_no_torch_and_says_how_to_get_the_rest(wheel, user):
    base = User(wheel.parent / "base", wheel)
    with serve_built_in_model(user) as address:
        assert base.run(".venv/bin/python", "-c", CLIENT, address, MATE_IN_ONE) == "a1a8\n"
    cure = f'Run: {base.home}/.venv/bin/python -m pip install --only-binary=:all: "tabiya[all]"\n'
    assert base.run(".venv/bin/tabiya", "doctor", status=2).endswith(cure)


def test_the_client_installs_and_works_on_the_latest_python(wheel, user, tmp_path):
    if not (python := shutil.which(LATEST_PYTHON)):
        pytest.skip(f"{LATEST_PYTHON} is not on PATH")
    # Outside the checkout, where pyenv does not follow `.python-version`.
    subprocess.run([python, "-m", "venv", tmp_path], check=True, cwd=tmp_path)
    subprocess.run([tmp_path / "bin/pip", "install", "--only-binary=:all:", wheel], check=True)
    with serve_built_in_model(user) as address:
        command = [tmp_path / "bin/python", "-c", CLIENT, address, MATE_IN_ONE]
        assert subprocess.check_output(command, text=True) == "a1a8\n"
