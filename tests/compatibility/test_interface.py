"""The names that the user docs of release 0.1.0 show still work."""

import inspect
import pkgutil
import re
import shlex
import subprocess
import sys
import tomllib
from annotationlib import Format
from pathlib import Path

import pytest
import typer
from compatibility.archive import EXPECTED
from helpers import ROOT

from tabiya import api
from tabiya.cli.app import app
from tabiya.runner.recipe_files import built_in_recipes
from tabiya.v1 import inference_pb2

INTERFACE = tomllib.loads(Path(__file__).with_name("interface-0.1.0.toml").read_text())
# test_format_1.py repeats the other recorded commands, and compares their output.
QUICK_COMMANDS = ("act", "arena", "collect", "evaluate", "export", "rate", "report")


def list_key_paths(value, path=""):
    """Return the path of every key: {"a": [{"b": 1}]} gives {".a", ".a.b"}."""
    if isinstance(value, list):
        return {key_path for item in value for key_path in list_key_paths(item, path)}
    if not isinstance(value, dict):
        return set()
    nested = (list_key_paths(item, f"{path}.{key}") for key, item in value.items())
    return {f"{path}.{key}" for key in value}.union(*nested)


def test_every_command_accepts_its_flags():
    commands = typer.main.get_command(app).commands
    for name, expected_flags in INTERFACE["flags"].items():
        flags = {flag for parameter in commands[name].params for flag in parameter.opts}
        assert set(expected_flags) - flags == set(), name


@pytest.mark.parametrize(
    "command",
    [
        *(command for command in EXPECTED["commands"] if command.startswith(QUICK_COMMANDS)),
        "run chess.toml --dry-run",
        "train mirrored.toml --name mirrored",
    ],
)
def test_a_command_prints_its_json_keys(run_command, command):
    expected_paths = list_key_paths(EXPECTED["commands"][command])
    # The output files that the archive already holds are written again.
    if command.startswith(("export", "arena")):
        Path(next(word for word in command.split() if "." in word)).unlink()
    assert expected_paths - list_key_paths(run_command(command)) == set()


def test_doctor_prints_its_json_keys(run_command, stockfish, redis_url):
    assert run_command("doctor").keys() >= {"ok", "checks"}


@pytest.mark.parametrize("case", INTERFACE["recipe_keys"], ids=lambda case: case["recipe"])
def test_a_recipe_accepts_its_keys(run_command, case):
    options = shlex.join(f"--set={assignment}" for assignment in case["set"])
    assert run_command(f"run {case['recipe']} --dry-run {options}")["stages"]


def test_every_built_in_recipe_exists():
    assert set(INTERFACE["recipes"]) - set(built_in_recipes()) == set()


def test_python_callables_keep_their_leading_parameters():
    for name, expected_parameters in INTERFACE["python_parameters"].items():
        signature = inspect.signature(pkgutil.resolve_name(name), annotation_format=Format.STRING)
        parameters = list(signature.parameters)
        assert parameters[: len(expected_parameters)] == expected_parameters, name


def test_python_modules_and_classes_keep_their_attributes():
    for name, expected_attributes in INTERFACE["python_attributes"].items():
        owner = pkgutil.resolve_name(name)
        attributes = {*dir(owner), *getattr(owner, "__dataclass_fields__", ())}
        assert set(expected_attributes) - attributes == set(), name
    assert issubclass(api.UserError, api.TabiyaError)


def test_importing_the_gridworld_module_registers_its_environments():
    program = "import gymnasium, tabiya.domains.gridworld.envs; print(*gymnasium.registry)"
    registered = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    expected = {f"tabiya/{level}-v0" for level in ("Open", "Cue", "Detour", "Slippery")}
    assert expected - set(registered) == set()


def test_proto_fields_keep_their_names_and_numbers():
    descriptor = inference_pb2.DESCRIPTOR
    for name, expected_fields in INTERFACE["proto_fields"].items():
        fields = descriptor.message_types_by_name[name].fields_by_number
        assert [
            fields[number + 1].name for number in range(len(expected_fields))
        ] == expected_fields
    service = descriptor.services_by_name["InferenceService"]
    assert service.full_name == "tabiya.v1.InferenceService"
    assert set(service.methods_by_name) >= {"Act", "ActStream"}


def test_the_makefile_has_its_targets():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(INTERFACE["make_targets"]) - set(targets) == set()


def test_the_source_names_every_environment_variable():
    paths = [*ROOT.glob("libs/**/*.py"), *ROOT.glob("services/**/*.py")]
    variables = {name for path in paths for name in re.findall(r'"(TABIYA_\w+)"', path.read_text())}
    assert set(INTERFACE["environment_variables"]) - variables == set()
