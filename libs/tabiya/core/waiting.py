"""Waits for a service that is starting or restarting."""

import logging
import threading
import time
from collections.abc import Callable

log = logging.getLogger(__name__)

PATIENCE_S = 600  # enough for a Pod to move to another node
EXITING = threading.Event()  # once set, no thread keeps the process alive by waiting
Faults = type[Exception] | tuple[type[Exception], ...]


def patiently[T](attempt: Callable[[], T], faults: Faults, patience_s: float = PATIENCE_S) -> T:
    """Tries again after each of `faults`, and raises the last one when patience runs out."""
    started, pause_s, speak_at_s = time.monotonic(), 0.02, 5.0
    while True:
        try:
            return attempt()
        except faults as error:
            if (waited_s := time.monotonic() - started) >= patience_s or EXITING.is_set():
                raise
            if waited_s > speak_at_s:
                speak_at_s = waited_s + 30
                log.warning("Waiting, for %.0f s so far: %s", waited_s, error)
        time.sleep(pause_s)
        pause_s = min(1.5 * pause_s, 1)
