"""Each rank fetches its share of the shards from the store, and gets the rest from the others."""

from collections.abc import Callable, Iterator, Sequence
from itertools import batched

import numpy as np
import torch
import torch.distributed as dist

from tabiya.trainer.ranks import create_cpu_group


class AmongRanks:
    """So the store sends each shard once, and batches do not depend on the number of ranks."""

    def __init__(self) -> None:
        # A group of its own: it carries bytes in memory, and a feed's thread may use it mid-step.
        self._group = create_cpu_group()
        self._turn = 0  # goes round, since a window may have fewer shards than there are ranks

    def __call__[T](self, read: Callable[[T], bytes], items: Sequence[T]) -> Iterator[bytes]:
        rank, world = dist.get_rank(), dist.get_world_size()
        for some in batched(items, world, strict=False):
            owners = [(self._turn + n) % world for n in range(len(some))]
            self._turn += len(some)
            own = read(some[owners.index(rank)]) if rank in owners else b""
            sizes = torch.zeros(world, dtype=torch.int64)
            sizes[rank] = len(own)
            dist.all_reduce(sizes, group=self._group)
            for owner in owners:
                data = np.empty(int(sizes[owner]), np.uint8)
                if owner == rank:
                    data[:] = np.frombuffer(own, np.uint8)
                dist.broadcast(torch.from_numpy(data), owner, group=self._group)
                yield data.tobytes()
