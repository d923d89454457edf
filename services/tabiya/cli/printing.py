"""Prints a command's result: as JSON, or as text for people."""

import json
import math
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tabiya.core.errors import printable
from tabiya.report import game_studies, scores
from tabiya.report.wording import METRICS, metric_text, overlap_notes, rating_notes, short_text

Result = dict[str, Any]


def format_json(value: Any) -> str:
    """Serialize `value` as valid JSON, with null for NaN and the infinities."""
    return json.dumps(_replace_non_finite(value), allow_nan=False)


def _replace_non_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_replace_non_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def key_values(result: Result) -> Iterator[str]:
    return (f"{k}: {v if isinstance(v, str) else json.dumps(v)}" for k, v in result.items())


def emit(
    result: Result, as_json: bool, text: Callable[[Result], Iterable[str]] = key_values
) -> None:
    if as_json:
        print(format_json(result), flush=True)
        return
    for line in text(result):
        print(printable(line), flush=True)


def table(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    cells = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)


def label_text(result: Result) -> Iterator[str]:
    splits = ", ".join(f"{count:,} {split}" for split, count in result["splits"].items())
    yield f"{result['data']}: {result['boards']:,} boards ({splits}), {result['moves']:,} moves"
    yield f"from {result['games']:,} games; {result['games_skipped']:,} skipped"
    left_out = result["positions_read"] - result["boards"]
    reasons = "repeated, excluded, near another split, or past the limit"
    yield f"{left_out:,} positions left out: {reasons}"


def episodes_text(result: Result) -> Iterator[str]:
    yield f"{result['data']}: {result['episodes']:,} episodes, {result['steps']:,} steps"
    rows = [
        (game["game"], f"{game['episodes']:,}", f"{game['steps']:,}", f"{game['mean_return']:,.1f}")
        for game in result["games"]
    ]
    yield from table([("game", "episodes", "steps", f"mean {result['rewards']} return"), *rows])
    if later := result.get("finetune"):
        yield from ["", *episodes_text(later)]
        yield f"To train on both: --data {result['data']} --set finetune.data={later['data']}"


def metrics_text(result: Result) -> Iterator[str]:
    if "players" in result and "games" in result:
        for rows in scores.tables(result):
            yield from [*table(rows), ""]
        yield from scores.notes(result)
        return
    measured = [key for key in METRICS if result.get(key) is not None]
    bands = [
        (f"  rated {band['from']}–{band['to']}", f"{band['value']:.1%} of {band['puzzles']:,}")
        for band in result.get("puzzle_bands", [])
    ]
    lines = []
    for key in measured:
        lines.append((METRICS[key].title, metric_text(key, result)))
        lines += bands if key == "puzzle_accuracy" else []
    yield from table(lines)
    yield from overlap_notes(result)


def ratings_text(result: Result) -> Iterator[str]:
    rows = [
        (
            r["name"],
            round(r["elo"]),
            round(r["plus"]),
            round(r["minus"]),
            r["games"],
            f"{r['score']:.0%}",
        )
        for r in result["ratings"]
    ]
    yield from table([("name", "elo", "+", "-", "games", "score"), *rows])
    yield from rating_notes(result)


def program() -> str:
    """As the user typed it, for a command to run next."""
    return shlex.quote(sys.argv[0]) if Path(sys.argv[0]).name == "tabiya" else "tabiya"


def outcome_text(result: Result) -> Iterator[str]:
    """Of a run or a study."""
    if "runs" in result:
        yield from _study_text(result)
        return
    yield from metrics_text(result["metrics"])
    if pretrained := result["metrics"].get("pretrained"):
        yield ""
        yield f"The plain state model that it started from, {pretrained.get('model', 'untested')}:"
        yield from metrics_text(pretrained)
    if "ratings" in result["metrics"]:
        yield ""
        yield from ratings_text(result["metrics"])


def run_text(result: Result) -> Iterator[str]:
    yield from outcome_text(result)
    yield ""
    yield f"Report: {result['report']}"
    if "runs" in result:
        return
    if "episodes" in result["metrics"]:
        again = f"evaluate {result['run']} --episodes {result['metrics']['episodes']}"
        yield f"Test it again: {program()} {again}"
        return
    only_pretrained = result["metrics"].keys() & {"state_bits", "training"}
    if only_pretrained and result["metrics"]["action_accuracy"] is None:
        return
    yield "Ask the agent for a move:"
    fen = "r1bqkb1r/pppp1ppp/2n2n2/4p2Q/2B1P3/8/PPPP1PPP/RNB1K1NR w KQkq - 4 4"
    yield f'  {program()} act {result["run"]} --fen "{fen}"'


def _study_text(result: Result) -> Iterator[str]:
    if tables := game_studies.tables(result.get("rows", [])):
        for rows in tables:
            yield from [*table(rows), ""]
        yield "Intervals are 95%: over the seeds where there are several, and else over episodes."
        return
    runs = result["runs"]
    keys = [key for key in METRICS if any(run["metrics"].get(key) is not None for run in runs)]
    rows = [[run["label"], *(short_text(key, run["metrics"]) for key in keys)] for run in runs]
    yield from table([["", *(METRICS[key].short_title for key in keys)], *rows])
    if result["arena"]:
        yield ""
        yield from ratings_text(result["arena"])


def costs_text(result: Result) -> Iterator[str]:
    def describe(costs: Result) -> str:
        return ", ".join(
            f"unknown {key.replace('_', '-')}" if costs[key] is None else form(costs[key])
            for key, form in _COSTS.items()
            if costs.get(key, 0) != 0
        )

    yield from table(
        [(stage["stage"], stage["run"], describe(stage)) for stage in result["stages"]]
    )
    yield f"In all, from an empty store, about: {describe(result)}."
    if result["flops"]:
        seconds = result["flops"] / 1e14
        time = f"{_rounded(seconds / 3600)} hours" if seconds >= 60 else "under a minute"
        yield f"Training takes {time} at 100 TFLOP/s. Evaluation and games are not counted."


def _rounded(number: float) -> str:
    """15,250 gives "15,200", and 0.02778 gives "0.0278"."""
    rounded = float(f"{number:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


_COSTS: dict[str, Callable[[Any], str]] = {
    "boards": "{:,} boards".format,
    "moves": "{:,} moves".format,
    "episodes": "{:,} episodes".format,
    "frames": "{:,} frames".format,
    "bytes": lambda count: f"{_rounded(count / 1e9)} GB",
    "core_hours": lambda hours: f"{_rounded(hours)} core-hours of labelling",
    "parameters": "{:,} parameters".format,
    "steps": "{:,} steps".format,
    "samples": "{:,} samples".format,
    "flops": "{:.1e} FLOPs".format,
    "games": "{:,} games".format,
}


def decision_text(result: Result) -> Iterator[str]:
    yield result["action"]
    best = sorted(result["values"].items(), key=lambda item: -item[1])[:5]
    yield from table([("", move, f"{value:.3f}") for move, value in best])


def listing_text(result: Result) -> Iterator[str]:
    rows = [("run", r["name"], f"step {r['step']:,}, on {r['data']}") for r in result["runs"]]
    rows += [
        ("dataset", d["name"], f"{d['rows']:,} rows of {d['domain']}") for d in result["datasets"]
    ]
    notes = dict.fromkeys(result["unfinished_studies"], "unfinished: run it again to carry on")
    rows += [("study", name, notes.get(name, "")) for name in result["studies"]]
    rows += [("input", i["name"], f"{i['bytes']:,} bytes of {i['file']}") for i in result["inputs"]]
    yield from table(rows)
    yield from (f"unusable: {entry['error']}" for entry in result["unusable"])
    if not rows and not result["unusable"]:
        yield f"{result['store']} is empty."


def doctor_text(result: Result) -> Iterator[str]:
    return table([("ok" if c["ok"] else "NO", c["name"], c["detail"]) for c in result["checks"]])
