"""Times a command whole, as a user runs it, on the usual input and on ten times as much."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from scripts.bench.inputs import Result, start_tabiya


class Usage(NamedTuple):
    seconds: float
    peak_mb: float  # resident, in all its processes. Linux only.
    printed: Result


class Turn(NamedTuple):
    done: int  # of boards, games or steps
    usage: Usage
    baseline_s: float
    other_s: Mapping[str, float] = {}


def _megabytes(pid: str) -> float:
    with suppress(OSError, IndexError):
        own = int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return own + sum(map(_megabytes, children))
    return 0


def measure(store: Path, *arguments: object) -> Usage:
    started, peak, ended = time.perf_counter(), [0.0], threading.Event()
    process = start_tabiya(store, *arguments, "--json", stdout=subprocess.PIPE)

    def watch() -> None:
        while not ended.wait(0.05):
            peak[0] = max(peak[0], _megabytes(str(process.pid)))

    threading.Thread(target=watch, daemon=True).start()
    printed = process.communicate()[0]
    ended.set()
    if process.returncode:
        sys.exit("tabiya failed")
    return Usage(time.perf_counter() - started, peak[0], json.loads(printed))


def at_two_sizes(
    turn: Callable[[Path, int], Turn], usual: int, unit: str
) -> Callable[[Path], Result]:
    """The larger size counts."""

    def benchmark(folder: Path) -> Result:
        turns = []
        for size in (usual, 10 * usual):
            (own := folder / str(size)).mkdir()
            turns.append(turn(own, size))
        small, large = turns
        return {
            "ours": large.done / large.usage.seconds,
            "baseline": large.done / large.baseline_s,
            "unit": f"{unit}/s",
            "ratio_small": small.baseline_s / small.usage.seconds,
            "counts": [each.done for each in turns],
            "seconds": [round(each.usage.seconds, 2) for each in turns],
            "peak_mb": [round(each.usage.peak_mb) for each in turns],
        } | {name: [round(each.other_s[name], 2) for each in turns] for name in large.other_s}

    return benchmark
