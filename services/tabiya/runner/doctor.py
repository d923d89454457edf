"""Checks what is installed. It changes nothing, and works with some libraries missing."""

import os
import platform
import sys
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, requires, version
from re import match
from typing import Any

from tabiya.core.errors import TabiyaError, UserError
from tabiya.core.programs import REDIS, Program, install_command


def _libraries() -> str:
    missing = []
    for requirement in requires("tabiya") or []:
        marker = requirement.partition(";")[2]
        if (not marker or "'all'" in marker) and (name := match(r"[\w-]+", requirement)):
            try:
                version(name[0])
            except PackageNotFoundError:
                missing.append(name[0])
    if missing:
        raise UserError(f"{', '.join(missing)} missing. Run: {install_command('all')}")
    return f"tabiya {version('tabiya')}, torch {version('torch')}"


def _found(program: Program) -> str:
    if path := program.find():
        return path
    raise UserError(f"Not installed. It is fetched on first use; or run: {program.cure}")


def _stockfish() -> str:
    from tabiya.domains.chess.stockfish import STOCKFISH, engine_name

    path = _found(STOCKFISH)
    return f"{engine_name(path)} at {path}"


def _store() -> str:
    from tabiya.core.store import open_store

    return open_store().url


def _redis() -> str:
    if not (url := os.environ.get("TABIYA_REDIS_URL")):
        return _found(REDIS)
    from tabiya.core.redis_client import check_server, create_client, parse_redis_url

    with create_client(parse_redis_url(url)) as client:
        check_server(client)
    return "answers at TABIYA_REDIS_URL"


def _hardware() -> str:
    import torch

    from tabiya.core.processes import usable_cores
    from tabiya.learn.hardware import choose_hardware

    precision = "bf16" if choose_hardware().dtype == torch.bfloat16 else "fp32"
    return f"{usable_cores()} cores, {torch.cuda.device_count()} GPUs, {precision}"


def diagnose() -> dict[str, Any]:
    probes: dict[str, Callable[[], str]] = {
        "python": lambda: f"{platform.python_version()} at {sys.executable}",
        "libraries": _libraries,
        "redis": _redis,
        "stockfish": _stockfish,
        "store": _store,
        "hardware": _hardware,
    }
    checks = []
    for name, probe in probes.items():
        try:
            checks.append({"name": name, "ok": True, "detail": probe()})
        except (TabiyaError, ImportError) as error:
            checks.append({"name": name, "ok": False, "detail": str(error)})
    return {"ok": all(check["ok"] for check in checks), "checks": checks}
