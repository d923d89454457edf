"""A model as a UCI engine. It does not search, so any limit of time or depth gives one move."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from importlib.metadata import version
from itertools import takewhile

import chess
import numpy as np

from tabiya.core.errors import TabiyaError, UserError, printable
from tabiya.core.policy import Decision, Observation, Policy
from tabiya.domains.chess.domain import choose_action
from tabiya.domains.chess.labels import centipawns_of
from tabiya.domains.chess.positions import game_observation, parse_fen, play_moves

OpenPolicy = Callable[[str, str | None], AbstractContextManager[Policy]]  # a MODEL, and a server
_EMPTY = "<empty>"
_MOST_LINES = 256
# Bots and tournament managers set these unasked. They change nothing.
_IDLE_OPTIONS = {
    "Move Overhead": "spin default 10 min 0 max 60000",
    "Threads": "spin default 1 min 1 max 1024",
    "Hash": "spin default 16 min 1 max 33554432",
    "SyzygyPath": f"string default {_EMPTY}",
    "UCI_ShowWDL": "check default false",
    "Ponder": "check default false",
}
_MOVE = re.compile(r"[a-h][1-8][a-h][1-8][qrbn]?")


class UciEngine:
    def __init__(
        self, open_policy: OpenPolicy, model: str, server: str | None, say: Callable[[str], None]
    ) -> None:
        self.open_policy, self.say = open_policy, lambda line: say(printable(line))
        self.model, self.server, self.lines, self.temperature = model, server, 1, 0.0
        self.rng = np.random.default_rng()
        self._board: chess.Board | None = chess.Board()  # None after a bad position
        self._policy: Policy | None = None
        self._opened = ExitStack()
        self._held_move: str | None = None
        self._infinite = False

    def run(self, lines: Iterable[str]) -> None:
        """Until `quit`, or the end of the input."""
        commands: dict[str, Callable[[str], object]] = {
            "uci": self._introduce,
            "isready": self._get_ready,
            "setoption": self._set_option,
            "position": self._set_position,
            "go": self._go,
            "stop": self._release,
            "ponderhit": lambda _: None if self._infinite else self._release(),
        }
        # As the protocol asks, unknown words before a command are skipped.
        known = re.compile(rf"(?:^|\s)({'|'.join(commands)}|quit)(?:\s+|$)(.*)")
        with self._opened:
            for found in filter(None, map(known.search, lines)):
                if found[1] == "quit":
                    return
                commands[found[1]](found[2].strip())

    def _introduce(self, _: str) -> None:
        self.say(f"id name tabiya {version('tabiya')}")
        self.say("id author The tabiya project")
        options = {
            "Model": f"string default {self.model}",
            "Server": f"string default {self.server or _EMPTY}",
            "MultiPV": f"spin default 1 min 1 max {_MOST_LINES}",
            "Temperature": "string default 0",  # UCI has no type for a fraction
        }
        for name, kind in (options | _IDLE_OPTIONS).items():
            self.say(f"option name {name} type {kind}")
        self.say("uciok")

    def _get_ready(self, _: str) -> None:
        try:
            self._loaded()
        except (TabiyaError, OSError) as error:  # the GUI may yet set another model
            self.say(f"info string {error}")
        self.say("readyok")

    def _loaded(self) -> Policy:
        if not self._policy:
            self._opened.close()
            policy = self._opened.enter_context(self.open_policy(self.model, self.server))
            policy.act([Observation(chess.STARTING_FEN)])  # the first call is slow, or is refused
            self._policy = policy
        return self._policy

    def _set_option(self, text: str) -> None:
        found = re.fullmatch(r"name\s+(.+?)(?:\s+value(?:\s+(.*))?)?", text, re.IGNORECASE)
        name, value = (found[1].lower(), found[2] or "") if found else (text, "")
        value = "" if value == _EMPTY else value.strip('"')
        try:
            if name == "model" and value not in ("", self.model):
                self.model, self._policy = value, None
            elif name == "server" and (value or None) != self.server:
                self.server, self._policy = value or None, None
            elif name == "multipv":
                self.lines = round(_number(value, 1, _MOST_LINES))
            elif name == "temperature":
                self.temperature = _number(value, 0, 100)
            elif name not in ("model", "server", *map(str.lower, _IDLE_OPTIONS)):
                raise UserError("There is no such option.")
        except UserError as error:
            self.say(f"info string {name}: {error}")

    def _set_position(self, text: str) -> None:
        start, _, moves = text.partition("moves")
        try:
            fen = chess.STARTING_FEN if start.strip() == "startpos" else start.removeprefix("fen")
            self._board = play_moves(parse_fen(fen.strip()), moves.split())
        except UserError as error:
            self._board = None
            self.say(f"info string {error}")

    def _go(self, text: str) -> None:
        self._release()
        words, board = text.split(), self._board
        self._held_move = "0000"
        if board and any(board.legal_moves):
            named = words[words.index("searchmoves") + 1 :] if "searchmoves" in words else []
            try:
                self._held_move = self._choose(board, set(takewhile(_MOVE.fullmatch, named)))
            except (
                TabiyaError,
                OSError,
            ) as error:  # a move that is not the model's would pass for its own
                self.say(f"info string {error}")
                raise
        elif board:
            self.say(f"info depth 0 score {'mate' if board.is_check() else 'cp'} 0")
        self._infinite = "infinite" in words
        if not self._infinite and "ponder" not in words:
            self._release()

    def _release(self, _: str = "") -> None:
        if self._held_move:
            self.say(f"bestmove {self._held_move}")
        self._held_move = None

    def _choose(self, board: chess.Board, allowed: set[str]) -> str:
        observation = game_observation(board)
        [decision] = self._loaded().act([observation], distributions=True)
        values = {move: v for move, v in decision.values.items() if move in allowed}
        values = values or decision.values
        chosen = choose_action(observation, self._jittered(values, bool(decision.distribution)))
        ranked = sorted(values, key=lambda move: (move != chosen, -values[move]))
        for place, move in enumerate(ranked[: self.lines], 1):
            self.say(
                f"info depth 1 multipv {place}{_score(board, move, decision)} nodes 1 pv {move}"
            )
        return chosen

    def _jittered(self, values: dict[str, float], are_returns: bool) -> dict[str, float]:
        """The best of these is a draw from the softmax at the temperature."""
        if not self.temperature:
            return values
        noise = self.temperature * self.rng.gumbel(size=len(values))
        scores = values.values() if are_returns else np.log(np.add([*values.values()], 1e-30))
        return dict(zip(values, np.add([*scores], noise).tolist(), strict=True))


def _number(text: str, low: float, high: float) -> float:
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not low <= number <= high:
        raise UserError(f'"{text}" is not a number from {low} to {high}.')
    return number


def _score(board: chess.Board, move: str, decision: Decision) -> str:
    """A cloned policy has none: its values are chances of a move, and not of a win."""
    after = board.copy(stack=False)
    after.push_uci(move)
    if after.is_checkmate():
        return " score mate 1"
    return f" score cp {centipawns_of(decision.values[move])}" if decision.distribution else ""
