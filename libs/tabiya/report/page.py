"""Writes a report: one HTML page that needs no other file."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from tabiya.core.files import check_output_path, write_whole
from tabiya.core.objects import read_manifest
from tabiya.core.runs import is_plain, run_prefix
from tabiya.core.store import FolderStore, Store
from tabiya.data.datasets import Dataset
from tabiya.report import distributions, figures, game_studies, games, grids, scores, wording
from tabiya.report.figures import Point, line_chart, pool_seeds
from tabiya.report.results import Details, RunResults, gather_with_pretraining
from tabiya.report.returns import return_charts
from tabiya.report.studies import measured, row_label, study_rows, sweep_charts

_MOST_POINTS = 400
_REPORT_HEAD_BYTES = 4096


def _loss_points(run: RunResults) -> list[Point]:
    stride = len(run.logs) // _MOST_POINTS + 1
    return [Point(log["step"], log["loss"]) for log in run.logs[::stride]]


def _curve_points(run: RunResults, key: str) -> list[Point]:
    return [Point(at["step"], at[key], *at["intervals"][key]) for at in run.curve if key in at]


def _band_points(run: RunResults) -> list[Point]:
    bands: list[Any] = next(
        (test["puzzle_bands"] for test in run.tests if "puzzle_bands" in test), []
    )
    return [Point((b["from"] + b["to"]) / 2, b["value"], b["low"], b["high"]) for b in bands]


def _charts(runs: Sequence[RunResults], labels: Mapping[str, str]) -> dict[str, str | None]:
    """`labels` stand for the runs' names in the legends. Runs with one label make one line."""

    def lines(points: Callable[[RunResults], list[Point]], runs: list[RunResults]) -> Any:
        curves = defaultdict(list)
        for run in runs:
            curves[labels.get(run.name, run.name)].append({each.x: each for each in points(run)})
        return {label: pool_seeds(seeds) for label, seeds in curves.items()}

    offline = [run for run in runs if not run.origin["online"]]
    agents = [run for run in offline if not is_plain(run.origin)]
    plans = [("Training loss", "step", lines(_loss_points, agents or offline), False)]
    for key in ("action_accuracy", "return_log_loss", "value_rmse", "state_bits"):
        metric, curves = (
            wording.METRICS[key],
            lines(partial(_curve_points, key=key), agents or offline),
        )
        plans.append((f"{metric.title}, validation", "step", curves, "%" in metric.format))
    plans.append(("Puzzles solved", "rating", lines(_band_points, agents), True))
    return return_charts(runs) | {plan[0]: line_chart(*plan) for plan in plans}


def _evaluate_command(test: dict[str, Any]) -> str:
    if "episodes" in test:
        what = ["--episodes", str(test["episodes"]), "--seed", str(test["seed"])]
        for key, value in test.get("sampling", {}).items():
            what += [f"--{key}", str(value)]
        if "games" in test:
            what += [
                "--games",
                ",".join(test["games"]),
                "--max-episode-steps",
                str(test["max_steps"]),
            ]
            what += ["--baselines"] * test["baselines"]
    elif "suite_accuracy" in test:
        what = ["--suite", test["source"], "--limit", str(test["positions"])]
    elif "source" in test:
        what = ["--puzzles", test["source"], "--limit", str(test["puzzles"])]
    else:
        limit = max(test["boards"], test.get("played_boards", 0))
        what = ["--data", test["data"], "--split", test["split"], "--limit", str(limit)]
    return shlex.join(["tabiya", "evaluate", test["model"], *what])


def _arena_command(arena: dict[str, Any]) -> str:
    settings = arena["settings"]
    words = [arena["models"].get(name, name) for name in arena["players"]]
    words += ["--games", str(settings["games"]), "--seed", str(settings["seed"])]
    words += ["--adjudicate"] * settings["adjudicate"]
    words += ["--gauntlet"] * settings.get("gauntlet", False)
    if settings.get("book"):
        words += ["--book", settings["book"], "--book-plies", str(settings["book_plies"])]
    if settings.get("time_control"):
        words += ["--time-control", settings["time_control"]]
    if settings.get("sprt"):
        words += ["--sprt={:g},{:g}".format(*settings["sprt"])]
    if settings["anchor"]:
        name, _, elo = settings["anchor"].rpartition("=")
        words += ["--anchor", f"{arena['models'].get(name, name)}={elo}"]
    for name in settings.get("rematch", []):
        words += ["--rematch", arena["models"].get(name, name)]
    return shlex.join(["tabiya", "arena", *words])


def _render(template: str, **values: Any) -> bytes:
    environment = Environment(
        loader=PackageLoader("tabiya.report", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.globals |= {
        "wording": wording,
        "figures": figures,
        "games": games,
        "grids": grids,
        "scores": scores,
        "distributions": distributions,
        "evaluate_command": _evaluate_command,
        "arena_command": _arena_command,
    }
    return environment.get_template(template).render(values).encode()


def _write(store: Store, name: str, page: bytes, path: Path | None) -> Path:
    """By default the page goes in reports/ of a folder store, or else of the working folder."""
    folder = store.root if isinstance(store, FolderStore) else Path()
    path = path or folder / "reports" / f"{name[:200]}.html"
    check_output_path(path, is_report)
    return write_whole(path, page)


def is_report(path: Path) -> bool:
    """Return whether the file begins as the template base.html does."""
    with path.open("rb") as file:
        head = file.read(_REPORT_HEAD_BYTES)
    return head.startswith(b"<!doctype html>") and " · tabiya</title>".encode() in head


def write_report(store: Store, names: Sequence[str], path: Path | None = None) -> Path:
    runs = gather_with_pretraining(store, names)
    title = f"{len(names)} runs" if len(names) > 3 else ", ".join(names)
    page = _render("runs.html", title=title, runs=runs, charts=_charts(runs, {}))
    return _write(store, "+".join(names), page, path)


def write_study_report(store: Store, name: str, study: Details, path: Path | None = None) -> Path:
    """A run that was deleted since keeps its place in the table."""
    labels = {run["model"].partition("@")[0]: run["label"] for run in study["runs"]}
    runs = gather_with_pretraining(
        store, [r for r in labels if read_manifest(store, run_prefix(r))]
    )
    rows = study_rows(study["runs"])
    plain = [row._asdict() for row in rows]
    lines = {run["model"].partition("@")[0]: row_label(run) for run in study["runs"]}
    page = _render(
        "study.html",
        title=name,
        study=study,
        rows=rows,
        keys=measured(rows),
        runs=runs,
        labels=labels,
        tables=game_studies.tables(plain),
        charts=games.study_charts(plain) | sweep_charts(rows) | _charts(runs, lines),
    )
    return _write(store, f"{name}.study", page, path)


def write_dataset_report(
    dataset: Dataset, survey: Details, states: Details | None, path: Path | None = None
) -> Path:
    """`states` is a plain state model's result on the dataset."""
    page = _render(
        "dataset.html", title=dataset.name, dataset=dataset, survey=survey, states=states
    )
    return _write(dataset.store, f"{dataset.name}.dataset", page, path)
