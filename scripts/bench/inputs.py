"""What the benchmarks share."""

import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import chess

Result = dict[str, Any]  # at least "ours", "baseline" and "unit"


def start_tabiya(store: Path, *arguments: object, **options: Any) -> subprocess.Popen[bytes]:
    """The command as a user runs it, on a store of its own and a private Redis."""
    environment = {key: value for key, value in os.environ.items() if key != "TABIYA_REDIS_URL"}
    command = [sys.executable, "-m", "tabiya.cli", *map(str, arguments)]
    environment["TABIYA_STORE"] = str(store)
    options.setdefault("stdout", 2)
    return subprocess.Popen(command, env=environment, **options)


def tabiya(store: Path, *arguments: object, **options: Any) -> None:
    if start_tabiya(store, *arguments, **options).wait():
        sys.exit("tabiya failed")


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def random_fens(count: int) -> list[str]:
    rng, board, fens = random.Random(0), chess.Board(), list[str]()
    while len(fens) < count:
        if board.ply() < 100 and (moves := list(board.legal_moves)):
            fens.append(board.fen())
            board.push(rng.choice(moves))
        else:
            board.reset()
    return rng.sample(fens, count)


def random_boards(plies: int) -> Iterator[chess.Board]:
    """At the ends of games."""
    rng = random.Random(0)
    while True:
        board = chess.Board()
        while board.ply() < plies and (moves := list(board.legal_moves)):
            board.push(rng.choice(moves))
        yield board


def write_random_games(path: Path, positions: int) -> None:
    boards = random_boards(100)
    with path.open("w") as file:
        while positions > 0:
            moves = next(boards).move_stack
            file.write(f'[Event "random"]\n\n{chess.Board().variation_san(moves)} *\n\n')
            positions -= len(moves)
