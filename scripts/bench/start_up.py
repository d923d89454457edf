"""How long commands take to give their first answer, beside the imports that they cannot avoid."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import chess
from scripts.bench.inputs import Result, seconds, start_tabiya, tabiya

_ROUNDS = 5


def start_up(folder: Path) -> Result:
    """In seconds, so a lower ratio is better. `act` counts, against importing torch."""

    def python(code: str) -> Callable[[], object]:
        return partial(subprocess.run, [sys.executable, "-c", code], check=True)

    def until(answer: bytes, *arguments: object, asking: bytes = b"") -> None:
        pipe = subprocess.PIPE
        with start_tabiya(folder, *arguments, stdin=pipe, stdout=pipe) as process:
            assert process.stdin and process.stdout
            process.stdin.write(asking)
            process.stdin.flush()
            next(line for line in process.stdout if answer in line)
            process.kill()

    def train() -> None:
        tabiya(folder, "train", "cartpole", "--name", next(names), "--set", "train.steps=1")

    names = map("run-{}".format, range(1 + _ROUNDS))
    starts: dict[str, Callable[[], object]] = {
        "python": python("pass"),
        "help": partial(tabiya, folder, "--help", stdout=subprocess.DEVNULL),
        "list": partial(tabiya, folder / "empty", "list"),
        "import_client": python("import tabiya.client"),
        "uci_ok": partial(until, b"uciok", "uci", asking=b"uci\n"),
        "import_torch": python("import os, torch; os._exit(0)"),
        "act": partial(
            until, b"action", "act", "chess-mini", "--fen", chess.STARTING_FEN, "--json"
        ),
        "uci_move": partial(until, b"bestmove", "uci", asking=b"go\n"),
        "serve": partial(until, b"address", "serve", "chess-mini", "--port", 0, "--json"),
        "train_one_step": train,
    }
    rounds = [{name: seconds(work) for name, work in starts.items()} for _ in range(1 + _ROUNDS)]
    times = {name: median(each[name] for each in rounds[1:]) for name in starts}
    return {"ours": times["act"], "baseline": times["import_torch"], "unit": "s"} | times
