"""The paper's Figure 4: greedy return against frames, for each environment and method."""

import json
from collections import defaultdict
from collections.abc import Sequence

from tabiya.report.figures import Point, line_chart, pool_seeds
from tabiya.report.results import RunResults
from tabiya.report.wording import method_title


def _curve(run: RunResults) -> dict[float, Point]:
    return {
        at["step"]: Point(
            at["training"]["frames"], at["mean_return"], *at["intervals"]["mean_return"]
        )
        for at in run.curve
    }


def return_lines(runs: Sequence[RunResults]) -> dict[str, dict[str, list[Point]]]:
    """By environment, then method. Runs that differ in nothing but their seed make one line."""
    alike = defaultdict(list)
    for run in runs:
        if run.origin["online"]:
            settings = [run.origin[part] for part in ("spec", "train", "online", "from")]
            alike[json.dumps(settings, sort_keys=True)].append(run)
    charts: dict[str, dict[str, list[Point]]] = defaultdict(dict)
    for seeds in alike.values():
        lines = charts[seeds[0].origin["spec"]["environment"]["title"]]
        method = method_title(seeds[0].origin["spec"]["objective"])
        label = method + f" ({len(seeds)} seeds)" * (len(seeds) > 1)
        lines[f"{label}: {seeds[0].name}" if label in lines else label] = pool_seeds(
            list(map(_curve, seeds))
        )
    return charts


def return_charts(runs: Sequence[RunResults]) -> dict[str, str | None]:
    titled = {f"Greedy return: {name}": lines for name, lines in return_lines(runs).items()}
    return {title: line_chart(title, "frames", lines) for title, lines in titled.items()}
