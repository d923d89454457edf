"""Peak memory on ten times the data. Here a lower ratio is better."""

from pathlib import Path

from scripts.bench.commands import measure
from scripts.bench.inputs import Result, write_random_games

_BOARDS = 20_000


def memory(folder: Path) -> Result:
    result: Result = {"unit": "peak MB of the worse stage"}
    for boards in (_BOARDS, 10 * _BOARDS):
        name, pgn = f"boards-{boards}", folder / "games.pgn"
        write_random_games(pgn, boards)
        one_pass = f"--set=train.steps={boards // 128}"
        for stage, arguments in (
            ("label", [pgn, "--out", name]),
            ("train", ["chess-demo", "--data", name, "--name", name, one_pass]),
        ):
            usage = measure(folder, stage, *arguments)
            result.setdefault(f"{stage}_mb", []).append(round(usage.peak_mb))
            result.setdefault(f"{stage}_s", []).append(round(usage.seconds, 1))
    small, large = max(result["label_mb"], result["train_mb"], key=lambda pair: pair[1] / pair[0])
    return {"ours": large, "baseline": small} | result
