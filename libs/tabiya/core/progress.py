"""Shows progress on stderr: a bar in a terminal, and a line every few seconds in a log."""

import sys
import threading
import time
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar

_LINE_EVERY_S = 10


class Progress:
    """Set `done` and `note` as the work goes; another thread draws them."""

    def __init__(self, title: str, unit: str, total: int | None = None, done: int = 0) -> None:
        self.title, self.unit, self.total, self.done = title, unit, total, done
        self.note = ""
        self._started = time.monotonic()
        self._ended = threading.Event()
        draw = self._draw_bar if sys.stderr.isatty() else self._print_lines
        self._thread = threading.Thread(target=draw, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        self._ended.set()
        self._thread.join()
        if not failure:
            self._print_line()

    def advance(self, count: int) -> None:
        self.done += count

    def _describe(self) -> str:
        total = f"/{self.total:,}" if self.total else ""
        return f"{self.done:,}{total} {self.unit}" + (f", {self.note}" if self.note else "")

    def _print_line(self) -> None:
        seconds = time.monotonic() - self._started
        print(f"{self.title}: {self._describe()} ({seconds:.0f} s)", file=sys.stderr, flush=True)

    def _print_lines(self) -> None:
        while not self._ended.wait(_LINE_EVERY_S):
            self._print_line()

    def _draw_bar(self) -> None:
        columns: list[Any] = [
            self.title,
            BarColumn(),
            TextColumn("{task.description}", markup=False),
        ]
        console = Console(stderr=True)
        with Bar(
            *columns, TimeElapsedColumn(), console=console, transient=True, auto_refresh=False
        ) as bar:
            task = bar.add_task("", total=self.total)
            while not self._ended.wait(0.2):
                bar.update(task, completed=self.done, description=self._describe(), refresh=True)
