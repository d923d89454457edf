"""The arena's players: models, a random mover, Stockfish, an oracle, and any UCI engine."""

import logging
import random
import shlex
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, Protocol, Self

import chess
import chess.engine
from pydantic import Field, model_validator
from stockfish import Stockfish, StockfishException

from tabiya.arena.clocks import Clock, TimeControl
from tabiya.core.errors import UserError
from tabiya.core.policy import Policy
from tabiya.core.redaction import redact_secrets
from tabiya.core.settings import Settings, parse
from tabiya.domains.chess.engine import Budget, Engine, EngineError, merit
from tabiya.domains.chess.positions import game_observation, position_of
from tabiya.domains.chess.stockfish import STOCKFISH

log = logging.getLogger(__name__)

_START_S, _LOAD_S = 10, 60


class StockfishOptions(Settings):
    depth: int | None = Field(default=None, ge=1, le=30)
    move_ms: int | None = Field(default=None, ge=1, le=600_000)
    elo: int | None = Field(default=None, ge=1350, le=2850)  # what every recent version accepts
    skill: int | None = Field(default=None, ge=0, le=20)

    @model_validator(mode="after")
    def _do_not_clash(self) -> Self:
        if (self.depth and self.move_ms) or (self.elo and self.skill is not None):
            raise ValueError("give depth or move_ms, and elo or skill, but not both")
        return self


class OracleOptions(Budget):
    """A search ends at the first of the limits that it reaches."""

    limits_combine = True


def options_of[S: Settings](kind: type[S], name: str) -> S:
    """From a player's name, such as "oracle:depth=5,move_ms=50"."""
    player, _, options = name.partition(":")
    values = dict(pair.strip().partition("=")[::2] for pair in options.split(",") if pair)
    return parse(kind, values, player)


class PlayerSpec(Settings):
    name: str
    kind: Literal["model", "random", "stockfish", "oracle", "uci"]
    identity: list[str] = Field(default_factory=list)  # changes if the player behind the name does
    model: str = ""  # as the inference server knows it
    is_file: bool = False
    options: StockfishOptions = StockfishOptions()
    # A UCI engine's arguments. They may hold a secret, so no dump, key or repr includes them.
    command: list[str] = Field(default_factory=list, exclude=True, repr=False)

    def get_command(self) -> list[str]:
        return self.command or uci_command(self.name)


class Forfeit(Exception):
    """Why a player gave no move."""


class OutOfTime(Forfeit):
    pass


class Player(Protocol):
    def moves(self, boards: Sequence[chess.Board]) -> Sequence[str | Forfeit]:
        """A move in UCI for each board. The arena checks that it is legal."""

    def close(self) -> None: ...


class ModelPlayer:
    """A server's failure is not the model's fault: it fails the job, and is no forfeit."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    def moves(self, boards: Sequence[chess.Board]) -> list[str]:
        observations = list(map(game_observation, boards))
        return [decision.action for decision in self.policy.act(observations)]

    def close(self) -> None:
        pass


class RandomPlayer:
    def __init__(self, seed: str) -> None:
        self.rng = random.Random(seed)

    def moves(self, boards: Sequence[chess.Board]) -> list[str]:
        return [self.rng.choice(list(board.legal_moves)).uci() for board in boards]

    def close(self) -> None:
        pass


class _EnginePlayer:
    """One process for all the boards. After a forfeit, a new one takes the next board."""

    def moves(self, boards: Sequence[chess.Board]) -> list[str | Forfeit]:
        answers: list[str | Forfeit] = []
        for board in boards:
            try:
                answers.append(self.move(board))
            except Forfeit as forfeit:
                answers.append(forfeit)
                self.close()
        return answers

    def move(self, board: chess.Board) -> str:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class StockfishPlayer(_EnginePlayer):
    def __init__(self, options: StockfishOptions, move_ms: int, stall_s: float) -> None:
        self.options, self.move_ms = options, options.move_ms or move_ms
        thinking_s = 0.0005 * 2**options.depth if options.depth else self.move_ms / 1000
        self.timeout_s = thinking_s + stall_s
        self.path = STOCKFISH.require()
        self._engine: Stockfish | None = None

    def move(self, board: chess.Board) -> str:
        recent = game_observation(board)
        position = f"{recent.state!s} moves {' '.join(recent.history)}"
        # The wrapper has no timeouts, not even in its constructor, and no public way to its
        # process. So it is made in two steps, with a watchdog started in between.
        starting = self._engine is None
        engine = self._engine = self._engine or Stockfish.__new__(Stockfish)
        limit_s = self.timeout_s + _START_S * starting
        deadline = time.monotonic() + limit_s
        watchdog = threading.Timer(limit_s, lambda: engine._stockfish.kill())
        watchdog.start()
        try:
            if starting:
                self._start(engine)
            engine.set_fen_position(position, do_validation=False)
            if self.options.depth:
                return engine.get_best_move() or ""
            return engine.get_best_move_time(self.move_ms) or ""
        except StockfishException, BrokenPipeError, IndexError:
            raise Forfeit("it stalled" if time.monotonic() > deadline else "it crashed") from None
        finally:
            watchdog.cancel()

    def _start(self, engine: Stockfish) -> None:
        engine.__init__(self.path, depth=self.options.depth or 1)
        if self.options.elo:
            engine.set_elo_rating(self.options.elo)
        if self.options.skill is not None:
            engine.set_skill_level(self.options.skill)

    def close(self) -> None:
        if self._engine:
            with suppress(BrokenPipeError), self._engine._stockfish as process:
                process.kill()
        self._engine = None


class OraclePlayer(_EnginePlayer):
    """Scores each legal move as the labeller does, and plays the best: the paper's opponents."""

    def __init__(self, budget: Budget, stall_s: float) -> None:
        self.budget, self._engine = budget, Engine(STOCKFISH.require(), stall_s)

    def move(self, board: chess.Board) -> str:
        try:
            [scores] = self._engine.score([position_of(board)], self.budget)
        except EngineError:
            raise Forfeit("it crashed") from None
        return max(sorted(scores), key=lambda move: merit(scores[move]))

    def close(self) -> None:
        self._engine.close()


def uci_command(name: str) -> list[str]:
    try:
        return shlex.split(name.removeprefix("uci:")) or [""]
    except ValueError as error:
        # With unbalanced quotes the end of a secret is unknown, so only the first word is shown.
        first_word = redact_secrets(name.split()[0])
        raise UserError(f'Cannot read the command "{first_word} …": {error}.') from None


class _TolerantUciProtocol(chess.engine.UciProtocol):
    """Ignore invalid `option` lines, as UCI requires, and redact the engine's stderr."""

    def _line_received(self, line: str) -> None:
        if not (self.command and line.lstrip().startswith("option")):
            super()._line_received(line)
            return
        try:
            self.command.line_received(line)
        except chess.engine.EngineError as error:
            log.info("Ignored an invalid UCI option: %s", redact_secrets(str(error)))

    def error_line_received(self, line: str) -> None:
        super().error_line_received(redact_secrets(line))


class UciPlayer(_EnginePlayer):
    def __init__(
        self, command: list[str], move_ms: int, stall_s: float, control: TimeControl | None = None
    ) -> None:
        self.command, self.stall_s, self.control = command, stall_s, control
        self._clocks: dict[int, Clock] = {}  # by game
        self.limit = chess.engine.Limit(time=move_ms / 1000)
        self._engine: chess.engine.SimpleEngine | None = None

    def move(self, board: chess.Board) -> str:
        try:
            if not self._engine:
                self._engine = chess.engine.SimpleEngine.popen(
                    _TolerantUciProtocol, self.command, timeout=_START_S
                )
                self._engine.timeout = _LOAD_S
                self._engine.ping()  # an engine may load now, and no clock runs yet
                self._engine.timeout = self.stall_s  # on top of the move's own time
            if self.control:
                clock = self._clocks.setdefault(id(board), Clock(self.control))
                move = _move_in_time(self._engine, board, clock)
            else:
                move = self._engine.play(board, self.limit, game=id(board)).move
        except TimeoutError:
            raise Forfeit("it stalled") from None
        except chess.engine.EngineTerminatedError, OSError:
            raise Forfeit("it crashed") from None
        except chess.engine.EngineError as error:
            if isinstance(error.args[0], ValueError):  # python-chess rejected the `bestmove`
                raise Forfeit("it played an illegal move") from None
            message = f'The UCI engine "{shlex.join(self.command)}" cannot play: {error}.'
            raise UserError(f"{redact_secrets(message)} Correct it, or remove it.") from None
        return move.uci() if move else ""

    def close(self) -> None:
        if self._engine:
            self._engine.close()
        self._engine = None


def _move_in_time(
    engine: chess.engine.SimpleEngine, board: chess.Board, clock: Clock
) -> chess.Move | None:
    # With clocks, python-chess would wait for ever.
    watchdog, started = threading.Timer(clock.left_s + 1, engine.close), time.monotonic()
    watchdog.start()
    try:
        return engine.play(board, clock.limit(), game=id(board)).move
    finally:
        watchdog.cancel()
        if not clock.spend(time.monotonic() - started):
            raise OutOfTime("it ran out of time")
