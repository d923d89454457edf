"""Starts the ranks of a run on this machine, or joins those that torchrun started."""

import gc
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import cast

import torch
import torch.distributed as dist
import torch.distributed.nn  # imported later, by DDP, its default arguments would keep the group

from tabiya.core.errors import TabiyaError, UserError
from tabiya.core.processes import ProcessGroup, usable_cores

_RENDEZVOUS = "TABIYA_RENDEZVOUS"
TIMEOUT = timedelta(minutes=10)


def count_gpus(wanted: int | None) -> int:
    visible = torch.cuda.device_count()
    if wanted is not None and wanted > visible:
        cure = "Check the driver, or leave it out to use all."
        if not torch.version.cuda:
            cure = "This torch has no CUDA. Install one that has; on a cluster, deploy with CUDA=1."
        raise UserError(f"--gpus is {wanted}, but {visible} are visible. {cure}")
    return visible if wanted is None else wanted


@contextmanager
def ranks(count: int, use_gpu: bool, command: Sequence[str]) -> Iterator[None]:
    """Inside, this process is one of the ranks. `command` runs each of the others."""
    with ExitStack() as stack:
        if "RANK" in os.environ:
            rank, count = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
            rendezvous = os.environ.get(_RENDEZVOUS, "env://")
        elif count > 1:
            group = stack.enter_context(ProcessGroup())
            rank, rendezvous = 0, f"file://{group.folder}/rendezvous"
            _start_others(group, count, rendezvous, command)
            stack.enter_context(_watching(group))
        else:
            rank, rendezvous = 0, ""
        if use_gpu:
            local_rank = int(os.environ.get("LOCAL_RANK", 0))
            if local_rank >= torch.cuda.device_count():
                raise UserError("This machine has more ranks than GPUs. Lower --nproc-per-node.")
            torch.cuda.set_device(local_rank)
        if "OMP_NUM_THREADS" not in os.environ:
            sharing = int(os.environ.get("LOCAL_WORLD_SIZE", count))
            torch.set_num_threads(max(1, min(torch.get_num_threads(), usable_cores()) // sharing))
        if count > 1:
            backend = "nccl" if use_gpu else "gloo"
            dist.init_process_group(backend, rendezvous, TIMEOUT, count, rank)
        yield
        if count > 1:
            # While DDP's garbage holds the group its threads live on, and can abort Python's exit.
            gc.collect()
            dist.destroy_process_group()


def create_cpu_group() -> dist.ProcessGroup:
    """Create a process group of all ranks for CPU tensors. Every rank must call this."""
    return cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=TIMEOUT))


def is_child_rank() -> bool:
    """Return whether rank 0 started this process, rather than the user, a runner or torchrun."""
    return _RENDEZVOUS in os.environ


def _start_others(group: ProcessGroup, count: int, rendezvous: str, command: Sequence[str]) -> None:
    # A file for the rendezvous, and loopback for the traffic: nothing listens beyond the machine.
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    for rank in map(str, range(1, count)):
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": str(count)}
        group.start(f"rank-{rank}", command, place | {_RENDEZVOUS: rendezvous}, may_end=True)


@contextmanager
def _watching(group: ProcessGroup) -> Iterator[None]:
    """If another rank fails, this one may be stuck waiting for it. So a thread ends the process."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(0.1):
            try:
                group.supervise()
            except TabiyaError as error:
                print(f"error: {error}", file=sys.stderr, flush=True)
                os._exit(error.exit_code)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except RuntimeError:
        time.sleep(2)  # a broken connection: the other rank's own error says more
        raise
    finally:
        ended.set()
