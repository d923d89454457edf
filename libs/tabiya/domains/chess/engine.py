"""Drives one Stockfish as fast as it can search, and restarts it when it dies or hangs."""

import logging
import os
import re
import select
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar, NamedTuple, Self

from prometheus_client import Counter
from pydantic import Field, model_validator

from tabiya.core.errors import TabiyaError
from tabiya.core.settings import Settings

log = logging.getLogger(__name__)

RESTARTS = Counter("tabiya_engine_restarts", "Times that Stockfish died or hung")
ALL_MOVES = 256  # as MultiPV: no position has more than 218
MOVES_A_BOARD = 30.5  # in the paper's games, about
_ATTEMPTS = 3
_SEARCHES_AHEAD = 64  # their commands must fit in the pipe, or writing them could block
_NAP_S = 0.002
_SCORE = re.compile(r" score (cp|mate) (-?\d+) nodes [^\n]*? pv (\w+)")  # bounds do not match
_DEPTH_2 = "info depth 2 "

# For each move, as the engine printed it: "cp" or "mate", and the number, for the mover.
Scores = dict[str, tuple[str, str]]


class Budget(Settings):
    """How hard to look at a position: by one of these, or at depth 1."""

    limits_combine: ClassVar[bool] = False
    depth: int | None = Field(default=None, ge=1, le=30)
    nodes: int | None = Field(default=None, ge=1, le=100_000_000)  # for each legal move
    move_ms: int | None = Field(default=None, ge=1, le=60_000)  # for each legal move
    lines: int | None = Field(default=None, ge=1, le=ALL_MOVES)  # only so many get the full depth

    @model_validator(mode="after")
    def _has_one_limit(self) -> Self:
        limits = sum(limit is not None for limit in (self.depth, self.nodes, self.move_ms))
        if limits > 1 and not self.limits_combine:
            raise ValueError("give only one of depth, nodes and move_ms")
        if self.lines and (self.each_move or not self.depth):
            raise ValueError("lines needs a depth, and neither nodes nor move_ms")
        return self

    @property
    def each_move(self) -> bool:
        """Whether each move gets a search of its own. Otherwise one search scores them all."""
        return bool(self.nodes or self.move_ms)

    @property
    def limit(self) -> str:
        """As UCI's `go` takes it."""
        limits = {"depth": self.depth, "nodes": self.nodes, "movetime": self.move_ms}
        return " ".join(f"{name} {value}" for name, value in limits.items() if value) or "depth 1"

    @property
    def board_seconds(self) -> float:
        """A rough cost, to size jobs and timeouts."""
        if self.move_ms:
            return MOVES_A_BOARD * self.move_ms / 1000
        if self.nodes:
            return 0.005 + 4e-5 * self.nodes
        share = min(1, (self.lines or ALL_MOVES) / 20)
        return 0.0005 * (1 + share * (2.0 ** ((self.depth or 1) - 1) - 1))


class EngineError(TabiyaError):
    """The engine died, or stopped answering."""


class _Search(NamedTuple):
    fen: str
    limit: str


class Engine:
    """Positions must have passed `parse_fen` and have a legal move: others can crash it."""

    def __init__(self, path: str, patience_s: float = 10) -> None:
        self.path = path
        self.patience_s = patience_s
        self._process: subprocess.Popen[bytes] | None = None
        self._unread = ""
        self._options = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._process:
            with suppress(BrokenPipeError), self._process:
                self._process.kill()
        self._process, self._unread, self._options = None, "", ""

    def name(self) -> str:
        """Such as "Stockfish 15.1"."""
        self._send("uci\n")
        found = re.search(r"id name (.+)", self._receive("uciok", self.patience_s))
        return found[1].strip() if found else "unknown"

    def score(self, fens: Sequence[str], budget: Budget) -> list[Scores]:
        """Scores every legal move. The hash is cleared for each search, so order is irrelevant."""
        silence_s = self.patience_s + 20 * budget.board_seconds
        hash_mb = 1 if budget.board_seconds < 0.1 else 16  # clearing it costs 0.1 ms a MB
        limit = "depth 1" if budget.each_move or budget.lines else budget.limit
        searches = [_Search(fen, limit) for fen in fens]
        boards = list(map(_last_lines, self._run(searches, ALL_MOVES, hash_mb, silence_s)))
        if budget.lines:
            searches = [_Search(fen, budget.limit) for fen in fens]
            best = map(_last_lines, self._run(searches, budget.lines, hash_mb, silence_s))
            return list(map(_deepened, boards, best, strict=True))
        if budget.each_move:
            for fen, scores in zip(fens, boards, strict=True):
                searches = [_Search(fen, f"{budget.limit} searchmoves {move}") for move in scores]
                for output in self._run(searches, 1, hash_mb, silence_s):
                    # A search stopped within depth 1 prints a placeholder: keep the real score.
                    scores.update(_scores(output.partition(_DEPTH_2)[2]))
        return boards

    def best_moves(self, fen: str, depth: int, count: int) -> Scores:
        [output] = self._run([_Search(fen, f"depth {depth}")], count, 1, self.patience_s)
        return _last_lines(output)

    def _run(
        self, searches: list[_Search], lines: int, hash_mb: int, silence_s: float
    ) -> list[str]:
        outputs: list[str] = []
        failed_at, failures, last_s = -1, 0, 0.0
        while batch := searches[len(outputs) : len(outputs) + _SEARCHES_AHEAD]:
            try:
                self._set_options(lines, hash_mb)
                # `ucinewgame` waits for the search before it, so searches can be queued.
                self._send(
                    "".join(f"ucinewgame\nposition fen {p}\ngo {limit}\n" for p, limit in batch)
                )
                for queued in reversed(range(len(batch))):
                    started = time.monotonic()
                    nap = queued > 8 or last_s > 2 * _NAP_S  # the engine has enough to do
                    outputs.append(self._receive("bestmove", silence_s, nap))
                    last_s = time.monotonic() - started
            except EngineError as error:
                failures = failures + 1 if failed_at == len(outputs) else 1
                failed_at = len(outputs)
                if failures == _ATTEMPTS:
                    position = searches[failed_at].fen
                    raise EngineError(f"{error} {_ATTEMPTS} times on {position}.") from None
                log.warning("%s; restarting it", error)
                RESTARTS.inc()
        return outputs

    def _set_options(self, lines: int, hash_mb: int) -> None:
        options = f"setoption name MultiPV value {lines}\nsetoption name Hash value {hash_mb}\n"
        if options != self._options:
            self._send(options)
            self._options = options

    def _send(self, commands: str) -> None:
        if self._process is None:
            self._process = subprocess.Popen(
                [self.path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
            )
        assert self._process.stdin
        with suppress(BrokenPipeError):  # the read that follows reports the death
            self._process.stdin.write(commands.encode())

    def _receive(self, marker: str, silence_s: float, nap: bool = False) -> str:
        """The output up to `marker`."""
        assert self._process and self._process.stdout
        pipe = self._process.stdout.fileno()
        while marker not in self._unread:
            if nap:
                time.sleep(_NAP_S)  # waking for each line would take the core from the engine
            answered = select.select([pipe], [], [], silence_s)[0]
            data = os.read(pipe, 1 << 16) if answered else b""
            if not data:
                self.close()
                raise EngineError(f"{self.path} {'died' if answered else 'hung'}")
            self._unread += data.decode(errors="replace")
        output, _, self._unread = self._unread.partition(marker)
        return output


def _scores(output: str) -> Scores:
    """Later lines come from deeper searches, and replace the earlier."""
    return {move: (kind, value) for kind, value, move in _SCORE.findall(output)}


def _last_lines(output: str) -> Scores:
    return _scores(output[output.rfind(" multipv 1 ") :])


def _deepened(shallow: Scores, best: Scores) -> Scores:
    """The deeper search passed over the other moves, so none is better than its last line."""
    kind, value = min(best.values(), key=merit)
    ceiling = (kind, str(int(value) - 1)) if kind == "cp" else (kind, value)
    highest = merit(ceiling)
    return {move: s if merit(s) <= highest else ceiling for move, s in shallow.items()} | best


def merit(score: tuple[str, str]) -> int:
    """Orders scores: a quick mate, a slow mate, centipawns, a slow loss, a quick loss."""
    kind, value = score[0], int(score[1])
    return value if kind == "cp" else (100_000 if value > 0 else -100_000) - value
