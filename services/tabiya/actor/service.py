"""The actor: plays for online runs, and takes recording jobs."""

import threading
from functools import partial

from tabiya.actor.online import FRAMES, play_for, play_for_all
from tabiya.core.store import Store
from tabiya.core.streams import Broker


def main(broker: Broker, store: Store, run: str | None = None) -> None:
    """Until SIGTERM."""
    if run:
        play_for(broker, store, run)
    else:  # one run's actor starts without the emulator, Arrow and Celery
        from tabiya.actor.collecting import ROLE, record
        from tabiya.core.worker import work

        threading.Thread(target=play_for_all, args=(broker, store), daemon=True).start()
        work(ROLE, {"record": partial(record, broker, store, FRAMES.inc)}, broker, store)
