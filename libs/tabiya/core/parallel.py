"""Spreads a command's own work over the cores, with no broker."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future

from tabiya.core.errors import TabiyaError
from tabiya.core.processes import ProcessGroup, usable_cores

_AHEAD = 4  # items for each process


def in_processes[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], most: int
) -> Iterator[Result]:
    """Like `map`, in up to `most` processes, which end with this one."""
    if (count := min(most, usable_cores())) == 1:
        yield from map(function, items)
        return
    import loky  # unlike multiprocessing, it does not run the user's script again

    threads = {"OMP_NUM_THREADS": str(usable_cores() // count)}
    waiting: deque[Future[Result]] = deque()
    with (
        ProcessGroup() as group,
        loky.ProcessPoolExecutor(
            count, initializer=_join, initargs=(group.id, os.getpid()), env=threads
        ) as pool,
    ):
        try:
            for item in items:
                waiting.append(pool.submit(function, item))
                if len(waiting) == _AHEAD * count:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        except loky.BrokenProcessPool:
            raise TabiyaError("A process was killed, perhaps for lack of memory.") from None
        except Exception, KeyboardInterrupt, SystemExit:
            pool.shutdown(kill_workers=True)
            raise


def _join(group: int, parent: int) -> None:
    os.setpgid(0, group)
    if os.getppid() != parent:  # it died first, so the group has had its signal
        os._exit(1)
