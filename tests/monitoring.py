"""The chart's alert rules and dashboards, for the tests that put them to Prometheus."""

import json
from pathlib import Path
from typing import Any

from tabiya.core.programs import Program, from_debian

FILES = Path(__file__).parents[1] / "deploy/chart/files"
ALERTS = FILES / "alerts.yml"


# Debian has it inside the package of Prometheus. That of conda-forge lacks it.
PROMTOOL = Program(
    "promtool", "TABIYA_PROMTOOL", from_debian("promtool", "prometheus"), "prometheus", "prometheus"
)


def dashboards() -> dict[str, dict[str, Any]]:
    paths = sorted(FILES.glob("dashboards/*.json"))
    return {path.stem: json.loads(path.read_text()) for path in paths}


def panel_queries(rate_interval: str = "20s", namespace: str = ".*") -> dict[str, str]:
    """By names such as "stages/Queue depth/A", with the variables filled in as Grafana would.

    Grafana's rate interval is at least four scrapes.
    """
    return {
        f"{name}/{panel['title']}/{target['refId']}": target["expr"]
        .replace("$__rate_interval", rate_interval)
        .replace("$namespace", namespace)
        for name, dashboard in dashboards().items()
        for panel in dashboard["panels"]
        for target in panel["targets"]
    }
