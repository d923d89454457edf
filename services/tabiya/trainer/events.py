"""Writes a run's logs to the store as TensorBoard's event files."""

import tempfile
import time
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter

from tabiya.core.runs import run_prefix
from tabiya.core.store import Store
from tabiya.learn.loop import Log

_LEAST_GAP_S = 10  # between files, since an online run has several checkpoints a second


class Events:
    """Objects cannot grow, so each stretch of the run is a file of its own."""

    def __init__(self, store: Store, run: str) -> None:
        self._store, self._folder = store, f"{run_prefix(run)}/tensorboard"
        self._waiting: list[Event] = []
        self._written = time.monotonic()

    def add(self, log: Log) -> None:
        event = Event(wall_time=time.time(), step=int(log["step"]))
        speed = {"samples_per_second": log["states"] / log["seconds"]}
        for name, value in (log | speed).items():
            if name not in ("step", "states", "actions", "seconds"):
                event.summary.value.add(tag=name, simple_value=value)
        self._waiting.append(event)

    def write(self, last: bool) -> None:
        if not self._waiting or not (last or time.monotonic() - self._written > _LEAST_GAP_S):
            return
        name = f"events.out.tfevents.{self._waiting[-1].step:09d}"
        with tempfile.TemporaryDirectory() as folder:
            writer = RecordWriter(str(file := Path(folder, name)))
            for event in self._waiting:
                writer.write(event.SerializeToString())
            writer.close()
            self._store.create(f"{self._folder}/{name}", file.read_bytes())
        self._waiting, self._written = [], time.monotonic()
