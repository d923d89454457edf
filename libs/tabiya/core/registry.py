"""Finds domains, networks and objectives by name, so that another package can add one."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any, Literal

from tabiya.core.errors import UserError
from tabiya.core.settings import suggest


@cache
def find(kind: Literal["domain", "network", "objective"], name: str) -> Any:
    known = entry_points(group=f"tabiya.{kind}s")
    if name not in known.names:
        raise UserError(f'Unknown {kind} "{name}". {suggest(name, known.names)}')
    return known[name].load()
