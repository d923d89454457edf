"""The two runs, and what each must leave in the store."""

import io
import json
import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import chess
import chess.pgn

from tabiya.core.objects import get_file, list_objects
from tabiya.core.runs import list_checkpoints, results_folder
from tabiya.core.store import Store
from tabiya.data.datasets import SPLITS, open_dataset

CHESS_RECIPE = """
[label]
games = {games}
hold_out_every = 4

[model]
name = "chess-squares"
layers = 1
width = 32
heads = 2

[objective]
name = "discriminative"

[train]
steps = {steps}
batch_size = 16
checkpoint_every = {every}

[evaluate]
validation_boards = 300

[arena]
opponents = ["random", "stockfish:depth=1"]
games = {arena_games}
"""
ONLINE_RECIPE = """
extends = "gridworld-demo"
environment.level = "open"
model.width = 32

[online]
episodes = 32
epsilon_steps = 200
keep_checkpoints = 100_000  # so that all can be counted

[train]
steps = {steps}
batch_size = 128
checkpoint_every = {every}

[evaluate]
curve_points = {points}
"""
_EVERY, _CURVE_POINTS = 50, 5
_LEARNED = 0.9  # a random player gets 0.32


class BrokenPromiseError(Exception):
    pass


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise BrokenPromiseError(f"{what}: found {str(found)[:300]}, wanted {str(wanted)[:300]}")


@dataclass
class ChessRun:
    size: int
    seed: int
    name = "chess"

    def write_recipe(self, folder: Path) -> Path:
        rng, games, self.positions = random.Random(self.seed), [], set[str]()
        for _ in range(40 * self.size):
            board = chess.Board()
            while board.ply() < 60 and not board.is_game_over():
                self.positions.add(board.epd())
                board.push(rng.choice(list(board.legal_moves)))
            games.append(f"{chess.pgn.Game.from_board(board)}\n\n")
        (pgn := folder / "games.pgn").write_text("".join(games))
        self.steps, self.arena_games = 250 * self.size, 8 * self.size
        sizes = {"steps": self.steps, "every": _EVERY, "arena_games": self.arena_games}
        text = CHESS_RECIPE.format(games=json.dumps(str(pgn)), **sizes)
        (recipe := folder / "chess.toml").write_text(text)
        return recipe

    def check(self, store: Store, result: dict[str, Any]) -> dict[str, Any]:
        """Gives what every run of this recipe must agree on, bit for bit."""
        dataset = open_dataset(store, f"{self.name}-data")
        tables = (table for split in SPLITS for table in dataset.tables(split, ["fen"]))
        boards = Counter(chess.Board(fen).epd() for t in tables for fen in t["fen"].to_pylist())
        expect("boards lost or doubled", boards - Counter(self.positions), Counter())
        expect("boards lost", self.positions - set(boards), set())
        weights = _check_checkpoints(store, self.name, range(_EVERY, self.steps + 1, _EVERY))
        results = list_objects(store, results_folder(self.name))
        curve = [
            m.details["model"] for m in results.values() if m.details.get("split") == "validation"
        ]
        checkpoint_names = [checkpoint.name for checkpoint in list_checkpoints(store, self.name)]
        expect("checkpoints evaluated", sorted(curve), sorted(checkpoint_names))
        [(key, arena)] = [(key, each) for key, each in results.items() if each.kind == "arena"]
        pgn = io.StringIO(
            get_file(store, f"{results_folder(self.name)}/{key}", arena.files[0]).decode()
        )
        tags = iter(lambda: chess.pgn.read_headers(pgn), None)
        games = Counter((tag["White"], tag["Black"], tag["Round"]) for tag in tags)
        expect("games", (len(games), games.total()), (3 * self.arena_games,) * 2)
        expect("forfeits", result["metrics"]["forfeits"], [])
        return {"data": dataset.content_id, "weights": weights}


@dataclass
class OnlineRun:
    size: int
    name = "online"

    def write_recipe(self, folder: Path) -> Path:
        self.steps = 750 * self.size
        text = ONLINE_RECIPE.format(steps=self.steps, every=_EVERY, points=_CURVE_POINTS)
        (recipe := folder / "online.toml").write_text(text)
        return recipe

    def check(self, store: Store, result: dict[str, Any]) -> dict[str, Any]:
        """Its actors are unseeded, so no two runs agree."""
        _check_checkpoints(store, self.name, range(0, self.steps + 1, _EVERY))
        names = [name for name in store.children(results_folder(self.name)) if "curve" in name]
        points = range(0, self.steps + 1, self.steps // _CURVE_POINTS)
        expect("points of the curve", [int(name.partition("-")[2]) for name in names], list(points))
        mean_return = result["metrics"]["mean_return"]
        expect(f"a return of {mean_return} is learned", mean_return >= _LEARNED, True)
        return {}


def _check_checkpoints(store: Store, run: str, steps: range) -> dict[str, str]:
    """Check that the checkpoints form one intact chain, and return the weights' hashes at `steps`.

    A trainer whose runner is killed writes an additional checkpoint at the step that it reached.
    """
    checkpoints = list_checkpoints(store, run)
    scheduled = [checkpoint for checkpoint in checkpoints if checkpoint.step in steps]
    expect("checkpoints", [checkpoint.step for checkpoint in scheduled], list(steps))
    parents = [each.manifest.origin["parent"] for each in checkpoints]
    expect("their parents", parents, [None, *(each.name for each in checkpoints[:-1])])
    logged = [log["step"] for each in checkpoints for log in each.manifest.details["logs"]]
    saved_steps = {checkpoint.step for checkpoint in checkpoints if checkpoint.step}
    expect("steps logged", logged, sorted(saved_steps.union(range(25, steps[-1] + 1, 25))))
    for checkpoint in checkpoints:
        for file in checkpoint.manifest.files:
            get_file(store, checkpoint.prefix, file)
    return {each.name: each.weights_sha256 for each in scheduled}
