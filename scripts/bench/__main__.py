"""Runs the benchmarks named, or all of them. Each ends with one line of JSON."""

import json
import sys
import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from scripts.bench import (
    atari,
    atari_c51,
    atari_commands,
    atari_models,
    chess_files,
    chess_models,
    doors,
    labelling,
    memory,
    online,
    start_up,
    training,
)
from scripts.bench.commands import at_two_sizes
from scripts.bench.inputs import Result


def _with_extra(module: str, name: str) -> Callable[[Path], Result]:
    """Imported late, so that the other benchmarks run without the bench extra."""
    return lambda folder: getattr(import_module(f"scripts.bench.{module}"), name)(folder)


BENCHMARKS = {
    "arena": at_two_sizes(doors.arena, 100, "moves"),
    "atari-act": atari_models.act,
    "atari-c51": atari_c51.train,
    "atari-collect": at_two_sizes(atari_commands.collect, 20_000, "steps"),
    "atari-evaluate": at_two_sizes(atari_commands.evaluate, 4, "steps"),
    "atari-import": at_two_sizes(atari_commands.import_replay, 10_000, "steps"),
    "atari-record": atari.record,
    "atari-step": atari_commands.step,
    "chess-train": chess_models.train,
    "chess-play": chess_models.play,
    "doors": doors.doors,
    "evaluate": at_two_sizes(doors.evaluate, 2_000, "boards"),
    "export": at_two_sizes(chess_files.export, 10_000, "rows"),
    "fp32-chess": training.chess_paper,
    "fp32-dt": training.dt_10m,
    "generative-play": chess_models.generative_play,
    "import-chessbench": at_two_sizes(chess_files.import_chessbench, 4_000, "records"),
    "import-games": at_two_sizes(chess_files.import_games, 50_000, "boards"),
    "label": labelling.label,
    "label-depth-6": labelling.label_deeply,
    "memory": memory.memory,
    "online-loop": online.online_loop,
    "rate": at_two_sizes(chess_files.rate, 10_000, "games"),
    "report": at_two_sizes(chess_files.report, 10_000, "boards"),
    "serve": _with_extra("serving", "serve"),
    "serve-overload": _with_extra("serving_checks", "overload"),
    "serve-swap": _with_extra("serving_checks", "swap"),
    "start-up": start_up.start_up,
}

if __name__ == "__main__":
    names = sys.argv[1:] or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"Unknown benchmark {min(unknown)}. Choose from: {', '.join(BENCHMARKS)}.")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            result = BENCHMARKS[name](Path(folder))
        result |= {"ratio": result["ours"] / result["baseline"]}
        rounded = {k: round(v, 2) if isinstance(v, float) else v for k, v in result.items()}
        print(json.dumps({"name": name, **rounded}), flush=True)
