"""Our server against LitServe and mosec, and against the model with no server at all."""

import asyncio
import gc
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import msgpack
import orjson
import torch
import uvloop
from scripts.bench.bare_grpc import GrpcConnection
from scripts.bench.inputs import Result, random_fens, seconds
from scripts.bench.load import Ask, HttpConnection, Timings, bench_seconds, keep_busy
from scripts.bench.servers import NETWORKS, SERVE, Server, write_model

from tabiya.client import AsyncClient
from tabiya.core.policy import Observation
from tabiya.core.processes import ProcessGroup, usable_cores
from tabiya.core.store import open_store
from tabiya.inference.lanes import Lanes
from tabiya.inference.requests import QueueKey
from tabiya.learn.checkpoints import policy_of, read_weights

IN_FLIGHT = 1, 16, 256
ALONE = "in-process"
_QUEUE_KEY = QueueKey("", "", distributions=False, is_stateless=True, is_large=False)
_WARM_UP_S, _TURN_S, _FIRST_REPLY_S, _STUCK_S = 1, 1.5, 8, 64
_ROW = "{:<12}{:>8}{:>8}{:>6}{:>8}{:>12}{:>9}{:>9}"
_FORMATS = {
    "mosec": ("application/msgpack", msgpack.packb, msgpack.unpackb),
    "litserve": ("application/json", orjson.dumps, orjson.loads),
}


class Setup(NamedTuple):
    server: str
    workers: int = 1
    threads: int = 1  # of each worker
    batch: int = 1
    wait_ms: int = 0


OURS = Setup("tabiya")  # as `tabiya serve` sets itself up
OUR_CLIENT = Setup("AsyncClient")  # the same server, with the client that users call
Turn = Callable[[float, Timings], Awaitable[None]]  # lasts the seconds given


def start(group: ProcessGroup, setup: Setup, model: Path) -> Server:
    if setup == OURS:
        return Server(group, [*SERVE, model, "--port", "PORT"])
    module = f"scripts.bench.peers.on_{setup.server}"
    command = [module, "PORT", setup.workers, setup.batch, setup.wait_ms]
    return Server(group, command, TABIYA_MODEL=str(model), OMP_NUM_THREADS=str(setup.threads))


@asynccontextmanager
async def callers(setup: Setup, server: Server, model: str, count: int) -> AsyncIterator[list[Ask]]:
    if setup == OUR_CLIENT:
        async with AsyncClient(server.address) as client:
            yield [partial(client.act, model)] * count
        return
    connect = asyncio.get_running_loop().create_connection
    if setup == OURS:
        wire, bare = await connect(partial(GrpcConnection, model, count), "127.0.0.1", server.port)
        yield [partial(bare.ask, stream) for stream in bare.streams]
        wire.close()
        return
    content_type, pack, unpack = _FORMATS[setup.server]

    async def ask(connection: HttpConnection, fen: str) -> Any:
        return unpack(await connection.post(pack({"fen": fen})))

    protocol = partial(HttpConnection, "/act", content_type)
    opened = [await connect(protocol, "127.0.0.1", server.port) for _ in range(count)]
    yield [partial(ask, connection) for _, connection in opened]
    for transport, _ in opened:
        transport.close()


def peer_setups(in_flight: int) -> list[Setup]:
    """Batches are sized so that the load fills them, and they seldom sit out their wait."""
    cores = usable_cores()
    if in_flight == 1:
        return [Setup(peer, 1, threads) for peer in _FORMATS for threads in sorted({1, cores})]
    share, patient_ms = max(1, in_flight // cores), max(5, in_flight // 8)
    return [
        Setup("mosec", cores, 1, share, patient_ms),
        Setup("mosec", cores, 1, max(1, share // 2), 2),  # the next batch is ready at once
        Setup("litserve", cores, 1, min(share, 64), 2 * patient_ms),
        Setup("litserve", 1, 1, in_flight // 2, 2 * patient_ms),
    ]


class Contest:
    """One model on every server. They take turns, so that a slow spell falls on all alike."""

    def __init__(self, group: ProcessGroup, model: Path) -> None:
        self.model, self.fens = model, cycle(random_fens(4096))
        self.ours = start(group, OURS, model)  # for every load, since it has nothing to set
        self.policy = policy_of(read_weights(open_store(str(model.parent)), model))
        self.lanes = Lanes(lambda *_: self.policy, torch.get_num_threads())
        gc.freeze()  # else the load would stall while Python walks through torch

    async def run(self, in_flight: int) -> dict[Setup, Timings]:
        async with AsyncExitStack() as stack:
            group = stack.enter_context(ProcessGroup())
            peers = {setup: start(group, setup, self.model) for setup in peer_setups(in_flight)}
            servers, turns = {OURS: self.ours, OUR_CLIENT: self.ours} | peers, dict[Setup, Turn]()
            for server in servers.values():
                server.wait_until_listening()
            for setup, server in servers.items():
                with server.resumed():
                    opening = partial(callers, setup, server, self.model.stem, in_flight)
                    asks = await self._answered_callers(opening, stack)
                turns[setup] = partial(self._served, server, asks)
            # With the most in flight, a larger batch too: the better is the model's ceiling.
            for batch in [in_flight, 1024] if in_flight == max(IN_FLIGHT) else [in_flight]:
                turns[Setup(ALONE, 1, torch.get_num_threads(), batch)] = partial(self._alone, batch)
            if in_flight > 1:
                lanes, share = self.lanes.count, in_flight // self.lanes.count
                setup = Setup(ALONE, lanes, torch.get_num_threads() // lanes, share)
                turns[setup] = partial(self._in_lanes, share)
            for turn in turns.values():
                await turn(_WARM_UP_S, Timings())
            timings = {setup: Timings() for setup in turns}
            for setup in [*turns, *reversed(turns)]:
                await turns[setup](bench_seconds(_TURN_S), timings[setup])
            for server in servers.values():
                server.ports()  # in case one has opened another since
            return timings

    async def _answered_callers(self, opening: Callable, stack: AsyncExitStack) -> list[Ask]:
        """A peer may lose the requests that come while its workers start."""
        for _ in range(_STUCK_S // _FIRST_REPLY_S):
            asks = await stack.enter_async_context(opening())
            with suppress(TimeoutError):
                await self._check_replies(asks)
                return asks
        sys.exit(f"A server does not answer: {opening}")

    async def _check_replies(self, asks: list[Ask]) -> None:
        fens = list(islice(self.fens, len(asks)))
        replies = asyncio.gather(*(ask(fen) for ask, fen in zip(asks, fens, strict=True)))
        first, *_ = await asyncio.wait_for(replies, _FIRST_REPLY_S)
        reply = first if isinstance(first, dict) else vars(first)
        [expected] = self.policy.act([Observation(fens[0])])
        errors = [abs(reply["values"][move] - value) for move, value in expected.values.items()]
        if max(errors) > 0.01 or reply["action"] not in expected.values:
            sys.exit(f"A server's reply is not the model's: {reply}")

    async def _served(
        self, server: Server, asks: list[Ask], turn_s: float, timings: Timings
    ) -> None:
        with server.resumed():
            await asyncio.wait_for(keep_busy(asks, self.fens, turn_s, timings), turn_s + _STUCK_S)

    async def _alone(self, batch: int, turn_s: float, timings: Timings) -> None:
        end = timings.seconds + turn_s
        while timings.seconds < end:
            observations = list(map(Observation, islice(self.fens, batch)))
            taken = seconds(partial(self.policy.act, observations))
            timings.latencies_s += [taken] * batch
            timings.seconds += taken

    async def _in_lanes(self, batch: int, turn_s: float, timings: Timings) -> None:
        async def ask(fen: str) -> None:
            observations = list(map(Observation, [fen, *islice(self.fens, batch - 1)]))
            [outcome] = (await self.lanes.start(1, _QUEUE_KEY, [observations])).outcomes
            if isinstance(outcome, Exception):
                raise outcome

        passes = Timings()
        await keep_busy([ask] * self.lanes.count, self.fens, turn_s, passes)
        timings.latencies_s += passes.latencies_s * batch
        timings.seconds += passes.seconds


def _report(title: str, timed: dict[Setup, Timings]) -> dict[str, dict[str, float]]:
    """Prints every setup's figures, and gives each server's at its best rate."""
    lines = [f"\n{title}", _ROW.format(*Setup._fields, "requests/s", "p50 ms", "p99 ms")]
    best: dict[str, dict[str, float]] = {}
    for setup in sorted(timed, key=lambda setup: -timed[setup].rate):
        figures, settings = (
            timed[setup].summary(),
            [""] * 4 if setup in (OURS, OUR_CLIENT) else setup[1:],
        )
        lines.append(_ROW.format(setup.server, *settings, *figures.values()))
        best.setdefault(setup.server, figures)
    print(*lines, sep="\n", file=sys.stderr)
    return best


def serve(folder: Path) -> Result:
    table, results = {}, {}
    for network in NETWORKS:
        with ProcessGroup() as group:
            contest = Contest(group, write_model(folder, network))
            table[network] = {
                count: _report(f"{network}, {count} in flight", uvloop.run(contest.run(count)))
                for count in IN_FLIGHT
            }
        rates = {name: each["rate"] for name, each in table[network][max(IN_FLIGHT)].items()}
        results[network] = {
            "ours": rates[OURS.server],
            "baseline": max(rates[peer] for peer in _FORMATS),
            "share_of_in_process": round(rates[OURS.server] / rates[ALONE], 2),
            "share_with_our_client": round(rates[OUR_CLIENT.server] / rates[ALONE], 2),
        }
    first = results.pop(NETWORKS[0])
    return {**first, "unit": "requests/s", **results, "table": table}
