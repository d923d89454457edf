"""Finds the services that `tabiya up` keeps running on this machine."""

import fcntl
import json
import os
from pathlib import Path
from typing import Any

STANDING = "TABIYA_STANDING"  # set if all six services wait at TABIYA_REDIS_URL
LOCK, RECORD = "lock", "stack.json"


def stack_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "tabiya"


def supervisor_id() -> int | None:
    """Its process holds a lock, so one that has died is never mistaken for another."""
    try:
        with (stack_folder() / LOCK).open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(lock.read() or 0) or None
    except OSError:
        pass
    return None


def running_stack() -> dict[str, Any] | None:
    """Its record, once all of it is ready."""
    record = stack_folder() / RECORD
    return json.loads(record.read_text()) if supervisor_id() and record.exists() else None
