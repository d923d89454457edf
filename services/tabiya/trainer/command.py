"""The command that trains, for those who start it without loading torch."""

from collections.abc import Sequence

from tabiya.core.processes import TABIYA
from tabiya.core.store import Store

SHUTDOWN_TIMEOUT_S = 120  # between SIGTERM and SIGKILL, for the trainer to write a checkpoint


def trainer_command(store: Store, requests: Sequence[str], gpus: int | None = None) -> list[str]:
    """`requests` are TrainRequests as JSON."""
    return [*TABIYA, "rank", store.url, *requests, *([] if gpus is None else [f"--gpus={gpus}"])]
