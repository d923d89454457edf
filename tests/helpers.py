"""What the tests share, other than fixtures."""

import json
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import chess
import numpy as np

from tabiya.core.store import open_store
from tabiya.data.datasets import DatasetWriter
from tabiya.data.frames import compress_frames
from tabiya.data.recordings import Episode, EpisodeWriter, finish_recording

ROOT = Path(__file__).resolve().parents[1]
TINY_RECIPE = """
[model]
name = "chess-squares"
layers = 1
width = 16
heads = 2

[objective]
name = "discriminative"

[train]
steps = 30
batch_size = 16
checkpoint_every = 10
warmup_steps = 5
precision = "fp32"
"""
MATE_IN_ONE = "6k1/5ppp/8/8/8/8/8/R3K3 w Q - 0 1"


class Tabiya:
    """The command line, on one store."""

    def __init__(self, store, **environment):
        self.environment = {"TABIYA_STORE": str(store), **environment}

    def start(self, *arguments, **options):
        command = [sys.executable, "-m", "tabiya.cli", *map(str, arguments)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        environment = os.environ | self.environment
        return subprocess.Popen(command, env=environment, text=True, **pipes, **options)

    def json(self, *arguments, stdin=None):
        return finish(self.start(*arguments, "--json"), stdin)

    def refusal(self, *arguments):
        process = self.start(*arguments)
        stdout, stderr = process.communicate(timeout=120)
        assert (process.returncode, stdout) == (2, ""), stderr
        assert "Traceback" not in stderr
        assert stderr.count("error: ") == 1
        return stderr.partition("error: ")[2]


def finish(process, stdin=None):
    stdout, stderr = process.communicate(stdin, timeout=300)
    assert process.returncode == 0, stderr
    return json.loads(stdout)


def readme_commands():
    """The lines of its shell blocks, and the commands that it quotes."""
    text = (ROOT / "README.md").read_text()
    lines = "".join(re.findall(r"```(?:sh|bash|shell)\n(.*?)```", text, re.DOTALL)).splitlines()
    lines += re.findall(r"`((?:make |tabiya |\.venv/)[^`]+)`", text)
    return {shlex.join(shlex.split(line, comments=True)) for line in lines} - {""}


def readme_command(part):
    """The words of the README's shortest command that has this part."""
    found = [command for command in readme_commands() if part in command]
    assert found, f"README.md has no command with {part!r}"
    return shlex.split(min(found, key=len))


def make(command, *options, environment, cwd=ROOT):
    """Runs a `make` command on what is installed already."""
    here = [f"--file={ROOT / 'Makefile'}", f"BIN={Path(sys.executable).parent}"]
    words = [*command, *here, *make_options(*options)]
    done = subprocess.run(
        words, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done


def make_options(*options):
    return ["--old-file=.venv/installed", f"OPTIONS={shlex.join(options)}"]


def overrides(*assignments):
    return [f"--set={each}" for each in assignments]


@contextmanager
def serving(cli, *models):
    cli = Tabiya("", **cli.environment | {"OMP_NUM_THREADS": "2"})  # for two lanes
    with cli.start("serve", *models, "--port", 0, "--json") as process:
        try:
            address = json.loads(process.stdout.readline())["address"]
            yield address, re.search(r"http://\S+", process.stderr.readline())[0]
        finally:
            process.terminate()
    assert process.returncode == 0


def wait_for(condition, what, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while True:
        asked = time.monotonic()
        if found := condition():
            return found
        assert asked < deadline, f"gave up waiting for {what}"
        # A costly look, taken often, would slow what it waits for.
        time.sleep(0.01 + min(0.3, 4 * (time.monotonic() - asked)))


def processes_of(store):
    """The command lines, by id, of all live processes that were started on this store."""
    return processes_with(f"TABIYA_STORE={store}")


def processes_with(variable):
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if f"{variable}\0".encode() in (folder / "environ").read_bytes():
                found[int(folder.name)] = (folder / "cmdline").read_text().replace("\0", " ")
        except OSError:
            continue
    return found


def random_board(rng, plies):
    board = chess.Board()
    while board.ply() < plies and (moves := list(board.legal_moves)):
        board.push(rng.choice(moves))
    return board


def random_boards(count, seed=0):
    rng = random.Random(seed)
    boards = (random_board(rng, rng.randrange(150)) for _ in range(2 * count))
    return [board for board in boards if any(board.legal_moves)][:count]


def random_pgn(games, seed=0, plies=40):
    rng = random.Random(seed)
    lines = (chess.Board().variation_san(random_board(rng, plies).move_stack) for _ in range(games))
    return "".join(f'[Event "test"]\n\n{line} *\n\n' for line in lines)


def copy_trained_store(trained, directory):
    """Copy the dataset "games" and the run "tiny", without what other tests add to that store."""
    for prefix in ("datasets/games", "runs/tiny"):
        ignore = shutil.ignore_patterns("results")
        shutil.copytree(Path(trained.url, prefix), directory / prefix, ignore=ignore)
    return open_store(str(directory))


def write_script(path, body):
    path.write_text(f"#!{sys.executable}\n{body}")
    path.chmod(0o755)
    return path


def online_recipe(*assignments):
    """The demo's overrides for the open room, with a network that learns it in seconds."""
    small = ["environment.level=open", "model.width=32", "train.batch_size=128"]
    small += ["online.replay_ratio=2", "online.episodes=32"]
    small += ["online.epsilon_steps=200", "train.precision=fp32"]
    return [*small, *assignments]


def episode(frames, actions, rewards, game="pong", run="run", stage=None, raw=True):
    steps = np.asarray(actions), np.asarray(rewards)
    return Episode(game, run, stage, "terminal", *steps, raw, compress_frames(frames))


def store_episodes(store, name, episodes, shape=(84, 84)):
    writer = EpisodeWriter(DatasetWriter(store, name))
    for each in episodes:
        writer.add(each)
    return finish_recording(writer.writer, writer.finish(), "atari", {}, {"shape": shape})
