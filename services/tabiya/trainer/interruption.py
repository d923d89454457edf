"""Request checkpoints between the scheduled ones: on SIGTERM, on Ctrl-C and by elapsed time."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import torch
import torch.distributed as dist

from tabiya.learn.hardware import rank_and_world
from tabiya.learn.loop import FeedInterrupt, LoopAction
from tabiya.trainer.ranks import create_cpu_group

CHECKPOINT_INTERVAL_S = 600
_STDERR_DESCRIPTOR = 2
_STOPPING_NOTICE = b"trainer: writing a checkpoint before exiting. Ctrl-C now exits without it.\n"


class StopSignalHandler:
    """Inside `with`, record the first SIGTERM or SIGINT in `signal_number` instead of exiting.

    A later SIGINT raises KeyboardInterrupt. A later SIGTERM is ignored, because a process manager
    and a parent process may both send one.
    """

    def __init__(self) -> None:
        self.signal_number = 0
        self._is_interruptible = False
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                # A shell's background job inherits SIG_IGN for SIGINT.
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous_handlers[number] = signal.signal(number, self._handle_signal)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def call_interruptibly[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function`, and raise FeedInterrupt if a signal arrives before it returns."""
        self._is_interruptible = True
        try:
            if self.signal_number:
                raise FeedInterrupt
            return function()
        finally:
            self._is_interruptible = False

    def _handle_signal(self, number: int, frame: object) -> None:
        if self.signal_number:
            if number == signal.SIGINT:
                raise KeyboardInterrupt
            return
        self.signal_number = number
        # Buffered streams are not reentrant, and Ctrl-C may have closed the reader of a pipe.
        with suppress(OSError):
            os.write(_STDERR_DESCRIPTOR, _STOPPING_NOTICE)
        if self._is_interruptible:
            raise FeedInterrupt


class CheckpointTrigger:
    """Give every rank the same LoopAction at each step boundary.

    The ranks combine their requests in an asynchronous all-reduce of CPU tensors, which overlaps
    the following step and never synchronises with a GPU. With several ranks, a request therefore
    takes effect one step later than with one.
    """

    def __init__(self, signal_handler: StopSignalHandler) -> None:
        rank, world_size = rank_and_world()
        self._signal_handler = signal_handler
        self._has_timer = rank == 0
        self._group = create_cpu_group() if world_size > 1 else None
        self._requests = torch.zeros(2, dtype=torch.int32)  # signal number, timer expired
        self._pending_reduction: dist.Work | None = None
        self.restart_timer()

    def restart_timer(self) -> None:
        """Count CHECKPOINT_INTERVAL_S from now."""
        self._deadline = time.monotonic() + CHECKPOINT_INTERVAL_S

    def poll_action(self) -> LoopAction:
        """Return the action for this step boundary. Every rank must call it after every step."""
        if self._group:
            signal_number, has_expired = self._finish_reduction()
            self._start_reduction()
        else:
            signal_number, has_expired = self._poll_local_requests()
        if signal_number:
            return LoopAction.STOP
        return LoopAction.CHECKPOINT if has_expired else LoopAction.CONTINUE

    def gather_signal_number(self) -> int:
        """Wait for all ranks, and return the signal that any of them received, or 0."""
        if not self._group:
            return self._signal_handler.signal_number
        self._finish_reduction()
        self._start_reduction()
        signal_number, _ = self._finish_reduction()
        return signal_number

    def _poll_local_requests(self) -> list[int]:
        has_expired = self._has_timer and time.monotonic() >= self._deadline
        if has_expired:
            self.restart_timer()
        return [self._signal_handler.signal_number, int(has_expired)]

    def _start_reduction(self) -> None:
        self._requests = torch.tensor(self._poll_local_requests(), dtype=torch.int32)
        self._pending_reduction = dist.all_reduce(
            self._requests, dist.ReduceOp.MAX, self._group, async_op=True
        )

    def _finish_reduction(self) -> list[int]:
        if self._pending_reduction:
            self._pending_reduction.wait()
        return self._requests.tolist()
