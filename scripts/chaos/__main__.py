"""make chaos SEED=n"""

import argparse
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from scripts.chaos.faults import KINDS, schedule
from scripts.chaos.runs import BrokenPromiseError, ChessRun, OnlineRun, expect
from scripts.chaos.trial import Trial

from tabiya.core.processes import TABIYA, ProcessGroup
from tabiya.core.store import open_store
from tabiya.runner.stack import Stack

RESUME_S = 30
_MINIO_DOWN_S = 30
_SIZE = 3


def chaos(folder: Path, seed: int, count: int) -> dict[str, Any]:
    started, chess = time.monotonic(), ChessRun(_SIZE, seed)
    # The same threads give the same bits, and the runs share the machine with all the services.
    os.environ["OMP_NUM_THREADS"] = "1"
    logging.info("A chess run with no fault, to compare with")
    calm = {"TABIYA_STORE": str(folder / "calm"), "TABIYA_REDIS_URL": ""}
    command = [*TABIYA, "run", str(chess.write_recipe(folder)), "--json"]
    result = json.loads(subprocess.check_output(command, env=os.environ | calm))
    wanted = chess.check(open_store(calm["TABIYA_STORE"]), result)
    with ProcessGroup(logs=folder) as group:
        stack = Stack(group, folder, workers=1)
        stack.await_ready()
        trial = Trial(stack, [chess, OnlineRun(_SIZE)], seed)
        trial.run(schedule(seed, count), _MINIO_DOWN_S)
    for outcome in trial.outcomes["chess"]:
        expect("the data and the weights", outcome, wanted)
    times = {kind: [s for struck, s in trial.recoveries if struck == kind] for kind in KINDS}
    slowest = {kind: round(max(seconds), 1) for kind, seconds in times.items() if seconds}
    expect("slow to resume", {kind: s for kind, s in slowest.items() if s > RESUME_S}, {})
    return {
        "seed": seed,
        "faults": len(trial.recoveries),
        "runs": {name: len(outcomes) for name, outcomes in trial.outcomes.items()},
        "slowest_resume_s": slowest,
        "online_frames": trial.frames,
        "online_frames_lost": trial.frames_lost,
        "seconds": round(time.monotonic() - started),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--faults", type=int, default=60)
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    folder = Path(tempfile.mkdtemp(prefix="tabiya-chaos-"))
    try:
        print(json.dumps(chaos(folder, options.seed, options.faults)))
    except BrokenPromiseError as error:
        sys.exit(f"Failed. {error}\nThe logs and the store are in {folder}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
