"""The server under strain. A check fails if its promise is broken. A lower ratio is better."""

import asyncio
import gc
import sys
import time
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from scripts.bench.inputs import Result, random_fens
from scripts.bench.load import Timings, bench_seconds, keep_busy
from scripts.bench.servers import SERVE, Server, write_model
from scripts.bench.slowed import RATE

from tabiya.client import AsyncClient, ServerError
from tabiya.core.processes import ProcessGroup
from tabiya.core.store import Store, open_store
from tabiya.inference.batching import MAX_WAIT_S
from tabiya.learn.build import build_objective
from tabiya.learn.checkpoints import save_checkpoint
from tabiya.learn.hardware import choose_hardware
from tabiya.learn.loop import new_learner
from tabiya.runner.recipe import load_recipe

_NETWORK = "chess-demo"
_SWAP_EVERY_S, _IN_FLIGHT = 3, 64
_OFFERED = 5 * RATE
_GROWTH = 1.05  # that still counts as flat
_OWN_PASS_S = 1  # the limit is on the wait for a pass
_AT_ONCE_S = 0.1  # for 99 refusals of 100; a full collection stalls either side for a while


class _Run:
    """Publishes checkpoints as a trainer does, each with new random weights."""

    name = "swapped"

    def __init__(self, store: Store) -> None:
        settings = load_recipe(_NETWORK, []).run_settings()
        self.store = store
        self.origin = {
            "spec": settings.spec.model_dump(mode="json"),
            "train": settings.train.model_dump(mode="json"),
            "seed": 0,
            "data": {"name": "none", "content": "0"},
            "online": None,
            "from": None,
        }
        hardware = choose_hardware(use_gpu=False)
        self.learner = new_learner(build_objective(settings.spec), settings.train, hardware)

    def publish(self) -> None:
        self.learner.step += 1
        for weights in self.learner.objective.parameters():
            torch.nn.init.normal_(weights, std=0.02)
        save_checkpoint(self.store, self.name, self.learner, self.origin, [])


def swap(folder: Path) -> Result:
    torch.set_num_threads(1)
    run = _Run(open_store(str(folder)))
    run.publish()
    with ProcessGroup() as group:
        server = Server(group, [*SERVE, run.name, "--port", "PORT"], TABIYA_STORE=str(folder))
        server.wait_until_listening()
        return asyncio.run(_swap(server, run, bench_seconds(300)))


async def _swap(server: Server, run: _Run, seconds: float) -> Result:
    timings, versions, failures, megabytes = Timings(), set(), Counter[str](), []

    async def ask(fen: str) -> None:
        try:
            versions.add((await client.act(run.name, fen)).model_version)
        except ServerError as error:
            failures[error.code] += 1

    async with AsyncClient(server.address) as client:
        fens = cycle(random_fens(4096))
        load = asyncio.create_task(keep_busy([ask] * _IN_FLIGHT, fens, seconds, timings))
        while not (await asyncio.wait([load], timeout=_SWAP_EVERY_S))[0]:
            megabytes.append(server.megabytes())
            await asyncio.to_thread(run.publish)
        await load
    # In the first fifth, the server's checkpoints and compiled kernels fill their bounded caches.
    fifths = [round(max(part)) for part in np.array_split(megabytes, 5) if len(part)]
    if len(fifths) < 5:
        sys.exit(f"Set BENCH_SECONDS to at least {6 * _SWAP_EVERY_S}.")
    result = {"ours": fifths[-1], "baseline": fifths[1], "unit": "MB, last fifth against second"}
    result |= {"mb_by_fifth": fifths, "requests": len(timings.latencies_s), "failed": failures}
    result |= {"checkpoints": run.learner.step, "served": len(versions), **timings.summary()}
    swapped = len(versions) >= run.learner.step - 1  # the last may come too late
    return _checked(result, swapped and not failures and fifths[-1] <= _GROWTH * fifths[1])


def overload(folder: Path) -> Result:
    command = ["scripts.bench.slowed", "serve", write_model(folder, _NETWORK), "--port", "PORT"]
    with ProcessGroup() as group:
        server = Server(group, command)
        server.wait_until_listening()
        gc.freeze()  # else the load would stall while Python walks through torch
        return asyncio.run(_overload(server, bench_seconds(60)))


async def _overload(server: Server, seconds: float) -> Result:
    waits: dict[str, list[float]] = {"OK": [], "RESOURCE_EXHAUSTED": []}

    async def ask(fen: str, due: float) -> None:
        """Timed from when it was due, so that a late sender hides nothing."""
        code = "OK"
        try:
            await client.act(_NETWORK, fen)
        except ServerError as error:
            code = error.code
        waits.setdefault(code, []).append(time.monotonic() - due)

    fens = islice(cycle(random_fens(4096)), round(seconds * _OFFERED))
    async with AsyncClient(server.address) as client, asyncio.TaskGroup() as calls:
        started = time.monotonic()
        for number, fen in enumerate(fens):
            due = started + number / _OFFERED
            await asyncio.sleep(due - time.monotonic())
            calls.create_task(ask(fen, due))
    accepted, refused = waits.pop("OK"), waits.pop("RESOURCE_EXHAUSTED")
    if not (accepted and refused):
        sys.exit("The queue never filled. Raise BENCH_SECONDS.")
    refusal_s = float(np.percentile(refused, 99))
    result = {
        "ours": max(accepted),
        "baseline": MAX_WAIT_S,
        "unit": "s, longest wait against limit",
    }
    result |= {"accepted": len(accepted), "rate": len(accepted) / (time.monotonic() - started)}
    result |= {"refused": len(refused), "refusal_p99_ms": refusal_s * 1000}
    result |= {"refusal_p50_ms": float(np.median(refused)) * 1000}
    result |= {"failed": {code: len(each) for code, each in waits.items()}}
    prompt = max(accepted) <= MAX_WAIT_S + _OWN_PASS_S and refusal_s <= _AT_ONCE_S
    return _checked(result, prompt and not waits)


def _checked(result: Result, kept: bool) -> Result:
    if not kept:
        sys.exit(f"The check failed: {result}")
    return result
