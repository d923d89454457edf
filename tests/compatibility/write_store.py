"""Archive a small store that the installed release writes, with the outputs that it gives.

Run it once for each released format, in that release's environment, on a CPU without bf16:

    PYTHONPATH=tests python -m compatibility.write_store tests/compatibility/format-N.tar.xz

The archive holds the inputs, the store `runs/` and `expected.json`. All paths in it are relative.
A committed archive is never written again.
"""

import contextlib
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from compatibility.probes import hash_episodes, hash_split, probe_model
from compatibility.write_inputs import PIPELINE_RECIPES, TRAINING_RECIPES, write_inputs

from tabiya import api
from tabiya.core.store import open_store
from tabiya.core.uploads import upload

DATASET_COMMANDS = [
    "label games.pgn --out labelled --depth 1",
    "label positions.fen --out listed --depth 2 --lines 2 --side-lines --exclude puzzles.csv",
    "label --boards 40 --out generated",
    "import games.pgn --out unlabelled",
    "import action-values.bag --out action-values",
    "import best-moves.bag --out best-moves",
    "import state-values.bag --out state-values",
    "import dqn --out dqn",
    "import minari --out minari",
]
EXPORT_COMMANDS = [
    "export chess chess.safetensors",
    "export generative generative-half.safetensors --half",
    "export atari-dt atari-dt.safetensors",
]
EVALUATION_COMMANDS = [
    "evaluate mirrored --data labelled --puzzles puzzles.csv --suite suite.epd",
    "evaluate states --data unlabelled",
    "evaluate cartpole --episodes 4",
    "evaluate cql --episodes 2 --max-episode-steps 12",
]
OTHER_COMMANDS = [
    "act chess --fen startpos",
    "arena chess random --games 2 --pgn arena.pgn",
    "rate arena.pgn",
    "export labelled labelled.csv",
    "export dqn dqn.csv",
    "collect grid-dt.toml --out grid-dt-data",
    "run chess.toml --dry-run",
    "report chess",
]
SESSION_OBJECTIVES = ("decision-transformer", "c51", "cql", "imitation")
NON_ACTING_OBJECTIVES = ("cpc", "bert", "acl")
SPLITS = ("train", "validation", "test", "played", "index")


def run_command(command):
    """Return the command's JSON output, with paths relative to the working directory."""
    print(command, file=sys.stderr)
    arguments = [sys.executable, "-m", "tabiya.cli", *command.split(), "--json"]
    stdout = subprocess.run(arguments, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(stdout.replace(f"{Path.cwd()}/", ""))


def record_model(name, spec):
    objective = spec["objective"]["name"]
    probe = {"domain": spec["domain"], "uses_sessions": objective in SESSION_OBJECTIVES}
    outputs = None if objective in NON_ACTING_OBJECTIVES else probe_model(name, **probe)
    parts = {"network": spec["model"]["name"], "objective": objective}
    return parts | {"probe": probe, "outputs": outputs}


def record_dataset(name):
    splits = {}
    for split in SPLITS:
        with contextlib.suppress(api.UserError):  # the dataset has no such split
            columns = [key for key in api.read_dataset(name, split).column_names if key != "frames"]
            splits[split] = {"columns": columns, "sha256": hash_split(name, split, columns)}
    return {"splits": splits, "episodes": hash_episodes(name) if "index" in splits else None}


def write_store():
    """Write the store into the working directory, and return the contents of `expected.json`."""
    write_inputs()
    commands = [*DATASET_COMMANDS, *(f"run {name}.toml" for name in PIPELINE_RECIPES)]
    commands += EXPORT_COMMANDS
    commands += [f"train {name}.toml --name {name}" for name in TRAINING_RECIPES]
    commands += [*EVALUATION_COMMANDS, *OTHER_COMMANDS]
    outputs = {command: run_command(command) for command in commands}
    upload(open_store(), Path("suite.epd"))  # as `tabiya submit` does

    listing = run_command("list")
    specs = {
        run["name"]: run_command(f"show {run['name']}")["origin"]["spec"] for run in listing["runs"]
    }
    models = {name: record_model(name, spec) for name, spec in specs.items()}
    for command in EXPORT_COMMANDS:
        _, run, file, *_ = command.split()
        models[file] = record_model(file, specs[run])
    run_command("delete half-finished@8")  # what a trainer that is killed in step 5 leaves

    listing = run_command("list")
    names = [entry["name"] for kind in ("runs", "datasets", "inputs") for entry in listing[kind]]
    shown = {name: run_command(f"show {name}") for name in [*names, *listing["studies"], "chess@4"]}
    datasets = {entry["name"]: record_dataset(entry["name"]) for entry in listing["datasets"]}
    shutil.rmtree("runs/reports")
    return {
        "commands": outputs,
        "list": listing,
        "show": shown,
        "models": models,
        "datasets": datasets,
    }


def remove_owner(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def main():
    archive_path = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        Path("expected.json").write_text(json.dumps(write_store(), indent=1))
        with tarfile.open(archive_path, "x:xz") as archive:
            archive.add(".", filter=remove_owner)


if __name__ == "__main__":
    main()
