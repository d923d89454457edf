"""A tournament: who plays, the jobs that it takes, and the ratings that come of it."""

import math
import shutil
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from itertools import combinations, islice, takewhile, tee
from typing import Annotated, Any

from pydantic import Field, field_validator, model_validator

from tabiya.arena.cancellation import CancellationFlag
from tabiya.arena.clocks import parse_time_control
from tabiya.arena.identity import (
    COMMAND_HASH_PREFIX,
    RULES_VERSION,
    get_stockfish_version,
    hash_command_files,
)
from tabiya.arena.openings import openings
from tabiya.arena.players import (
    OracleOptions,
    PlayerSpec,
    StockfishOptions,
    options_of,
    uci_command,
)
from tabiya.core.errors import UserError
from tabiya.core.files import user_path
from tabiya.core.inputs import identify
from tabiya.core.jobs import Dispatcher, Job, new_job
from tabiya.core.objects import get_file
from tabiya.core.progress import Progress
from tabiya.core.redaction import MASK, redact_secrets
from tabiya.core.runs import Checkpoint, open_model
from tabiya.core.settings import Settings, suggest
from tabiya.core.store import Store
from tabiya.core.worker import Output
from tabiya.domains.chess.books import Opening, read_book
from tabiya.domains.chess.player_names import hash_command, redact_player_name
from tabiya.domains.chess.ratings import MAX_NAME_CHARACTERS, check_anchor, parse_anchor, rate_games
from tabiya.stats import sprt

ROLE = "arena"
MAX_PLAYERS, MAX_GAMES = 64, 100_000
_SPRT_AHEAD = 8  # jobs under way, which are cancelled at the verdict
_OPENINGS_A_JOB = 16
_OPENINGS_A_JOB_OF_ENGINES = 2  # nothing to batch, so spread the games over the workers


class Rules(Settings):
    move_ms: int = Field(default=100, ge=1, le=600_000)  # for engines with no limit of their own
    time_control: str | None = None  # for UCI engines, in place of that
    stall_s: float = Field(default=10, gt=0)  # how far past its time an engine may go
    adjudicate: bool = False  # end games early by the next two, as the paper does
    max_plies: int = Field(default=150, ge=1)
    winning_centipawns: int = Field(default=1500, ge=1)

    @field_validator("time_control")
    @classmethod
    def _can_be_read(cls, text: str | None) -> str | None:
        return text if text is None or parse_time_control(text) else None


class ArenaSettings(Rules):
    opponents: list[str] = Field(default_factory=lambda: ["random"], min_length=1)
    games: int = Field(default=20, ge=2, le=MAX_GAMES)  # for each pair of players
    anchor: str | None = None  # NAME=ELO
    rematch: list[str] = Field(default_factory=list)  # two players who meet twice as often
    gauntlet: bool = False  # only the first player meets the others
    book: str | None = None
    book_plies: int = Field(default=16, ge=1, le=200)  # where a book's lines are cut
    # The Elo by which the first of two players leads, if it is no better and if it is better.
    sprt: list[Annotated[float, Field(ge=-1000, le=1000)]] = Field(default_factory=list)

    def games_among(self, players: int) -> int:
        pairs = players - 1 if self.gauntlet else math.comb(players, 2)
        return self.games * (pairs + bool(self.rematch))

    @model_validator(mode="before")
    @classmethod
    def _an_sprt_plays_until_its_verdict(cls, values: Any) -> Any:
        testing = isinstance(values, dict) and values.get("sprt")
        return {"games": MAX_GAMES} | values if testing else values

    @field_validator("anchor")
    @classmethod
    def _redact_anchor(cls, anchor: str | None) -> str | None:
        if not anchor:
            return anchor
        try:
            parse_anchor(anchor)
        except UserError:  # `check_field` reports it
            return redact_secrets(anchor)
        name, _, elo = anchor.rpartition("=")
        return f"{redact_player_name(name.strip())}={elo}"

    @field_validator("rematch")
    @classmethod
    def _redact_rematch(cls, names: list[str]) -> list[str]:
        return list(map(redact_player_name, names))

    @field_validator("sprt")
    @classmethod
    def _is_a_range(cls, elos: list[float]) -> list[float]:
        if elos and not (len(elos) == 2 and elos[0] < elos[1]):
            raise ValueError("give two Elo differences, the lower first, such as 0,20")
        return elos

    @field_validator("games")
    @classmethod
    def _is_even(cls, games: int) -> int:
        if games % 2:
            raise ValueError("each opening is played with both colours, so give an even number")
        return games


def parse_player(store: Store, text: str) -> PlayerSpec:
    """Resolve `text` to a player. Only the result's `command` can hold a secret."""
    kind = text.partition(":")[0]
    if not text.isprintable():
        raise UserError(f"The player {redact_secrets(text)!r} has a control character. Remove it.")
    if text == "random":
        return PlayerSpec(name=text, kind="random")
    if kind == "stockfish":
        options, identity = options_of(StockfishOptions, text), [get_stockfish_version()]
        return PlayerSpec(name=text, kind="stockfish", options=options, identity=identity)
    if text.startswith("oracle:"):  # with no colon, it may be a run's name
        options_of(OracleOptions, text)
        return PlayerSpec(name=text, kind="oracle", identity=[get_stockfish_version()])
    if kind == "uci":
        return _parse_uci_player(text)
    model = open_model(store, text)
    if isinstance(model, Checkpoint):
        return PlayerSpec(
            name=text, kind="model", model=model.name, identity=[model.weights_sha256]
        )
    return PlayerSpec(
        name=text, kind="model", model=text, is_file=True, identity=[identify(str(model))]
    )


def _parse_uci_player(text: str) -> PlayerSpec:
    name = redact_player_name(text)
    command = uci_command(text)
    # A shell would accept NAME=VALUE first, and VALUE may be a secret.
    variable, is_assignment, _ = command[0].partition("=")
    if is_assignment and not shutil.which(command[0]):
        raise UserError(f'No shell runs "{name}". Begin it with "uci:env {variable}=".')
    if (program := _find_missing_program(command)) is not None:
        raise UserError(f'"{redact_secrets(program)}" in "{name}" is no program. Give its path.')
    identity = [content_hash for _, content_hash in hash_command_files(command)]
    if name != text:  # masking may remove more than a secret
        identity.append(COMMAND_HASH_PREFIX + hash_command(command))
    return PlayerSpec(name=name, kind="uci", identity=identity, command=command)


def _find_missing_program(command: Sequence[str]) -> str | None:
    """Return the command's program, or the one that its `env` starts, if that does not exist."""
    if not shutil.which(command[0]):
        return command[0]
    if command[0] != "env" or any(word.startswith("PATH=") for word in command):
        return None
    program = next((word for word in command[1:] if "=" not in word or word[0] == "-"), "")
    is_option = program.startswith("-")  # an option of `env` may change the search
    return None if is_option or shutil.which(program) else program


def check_field(entries: Sequence[str], settings: ArenaSettings) -> None:
    """Raise UserError unless `entries`, the players as typed, are consistent with `settings`."""
    names = list(map(redact_player_name, entries))
    if not 2 <= len(names) <= MAX_PLAYERS:
        raise UserError(f"A tournament takes 2 to {MAX_PLAYERS} players, such as MODEL random.")
    if long_name := next((name for name in names if len(name) > MAX_NAME_CHARACTERS), None):
        raise UserError(
            f'The player "{long_name[:60]}…" has over {MAX_NAME_CHARACTERS:,} characters, so it '
            "cannot be rated. Put the command in a script."
        )
    if twice := next((name for name in names if names.count(name) > 1), None):
        hint = "Enter each player once."
        if MASK in twice:
            hint += " Masked values do not distinguish players: add a variable such as PLAYER=2."
        raise UserError(f'"{twice}" is entered twice. {hint}')
    if settings.anchor:
        check_anchor(parse_anchor(settings.anchor), names)
    if stranger := next((name for name in settings.rematch if name not in names), None):
        raise UserError(f'"{stranger}" in the rematch is not a player. {suggest(stranger, names)}')
    if settings.rematch and not len(settings.rematch) == len(set(settings.rematch)) == 2:
        raise UserError("A rematch is between two players. Name both.")
    if settings.gauntlet and settings.rematch and names[0] not in settings.rematch:
        raise UserError(f'In a gauntlet only "{names[0]}" meets the others. Change the rematch.')
    if settings.sprt and len(names) > 2:
        raise UserError("An SPRT is between two players: the new one, and then the old.")
    if settings.time_control and not any(name.startswith("uci:") for name in names):
        raise UserError("Only a uci:COMMAND player has a clock. Enter one, or use --move-ms.")
    if settings.book and not user_path(settings.book).is_file():
        raise UserError(f"There is no book file {settings.book}. Check the path.")
    _book(settings)


def _book(settings: ArenaSettings) -> list[Opening]:
    if not settings.book:
        return []
    return _read_once(settings.book, identify(str(user_path(settings.book))), settings.book_plies)


@lru_cache(1)
def _read_once(source: str, content: str, plies: int) -> list[Opening]:
    return read_book(source, plies)


def tournament_key(players: Sequence[PlayerSpec], settings: ArenaSettings, seed: int) -> Any:
    """Return everything that determines the tournament's result, as a JSON value."""
    # `players` stands for the opponents, whose text may hold a secret.
    excluded_keys = {"opponents"} if settings.book else {"opponents", "book_plies"}
    rules = settings.model_dump(exclude=excluded_keys) | _get_versions(settings)
    if settings.book:
        rules["book"] = identify(str(user_path(settings.book)))
    return [[player.model_dump() for player in players], rules, seed]


def _get_versions(settings: ArenaSettings) -> dict[str, Any]:
    adjudicator = get_stockfish_version() if settings.adjudicate else None
    return {"rules_version": RULES_VERSION, "adjudicator": adjudicator}


def play_tournament(
    players: Sequence[PlayerSpec],
    settings: ArenaSettings,
    seed: int,
    dispatcher: Dispatcher,
    scratch: str,
) -> Output:
    """The ratings, and the games as PGN. The pairings' results are left under `scratch`."""
    parts, forfeits = [], []
    test = _Sprt(settings.sprt[0], settings.sprt[1]) if settings.sprt else None
    cancellation_id = uuid.uuid4().hex if test else None
    jobs = _jobs(players, settings, seed, scratch, cancellation_id)
    jobs = takewhile(lambda _: not (test and test.verdict), jobs)
    with Progress("arena", "games", settings.games_among(len(players))) as progress:
        for job, manifest in dispatcher.run(jobs, _SPRT_AHEAD if test else 64):
            # A cancelled job is awaited, or it would write under `scratch` after the deletion.
            if test and test.verdict:
                continue
            parts.append(get_file(dispatcher.store, job.prefix, manifest.files[0]))
            forfeits += manifest.details["forfeits"]
            progress.done += manifest.details["games"]
            if test and cancellation_id:
                test.add(manifest.details["points"])
                progress.note = f"LLR {test.llr:.2f}"
                if test.verdict:
                    CancellationFlag(dispatcher.broker, cancellation_id).set()
    pgn = b"".join(parts)
    anchor = parse_anchor(settings.anchor) if settings.anchor else None
    result = rate_games("the arena", pgn.decode().splitlines(), anchor)
    about = {
        "players": {player.name: player.identity for player in players},
        "models": {player.name: player.model for player in players if player.model},
        "settings": settings.model_dump(exclude={"opponents"}) | {"seed": seed},
        "forfeits": forfeits,
    }
    if test:
        result["sprt"] = asdict(test) | {"players": [player.name for player in players]}
    return Output(result | about | _get_versions(settings), pgn, ".pgn")


@dataclass
class _Sprt:
    elo0: float
    elo1: float
    pairs: list[int] = field(default_factory=lambda: [0] * 5)  # with 0, ½, 1, 1½ and 2 points
    llr: float = 0
    verdict: str | None = None

    def add(self, points: Sequence[float]) -> None:
        """Count each pair of games in `points`, up to the one that gives the verdict."""
        for first, second in zip(points[::2], points[1::2], strict=True):
            if self.verdict:
                return
            self.pairs[round(2 * (first + second))] += 1
            self.llr = sprt.log_likelihood_ratio(self.pairs, self.elo0, self.elo1)
            self.verdict = sprt.verdict(self.llr)


def needs_no_engine(players: Sequence[PlayerSpec]) -> bool:
    return all(player.kind in ("model", "random") for player in players)


def _pairs(players: Sequence[PlayerSpec], settings: ArenaSettings) -> list[tuple[PlayerSpec, ...]]:
    pairs: list[tuple[PlayerSpec, ...]] = list(combinations(players, 2))
    return pairs[: len(players) - 1] if settings.gauntlet else pairs


def _jobs(
    players: Sequence[PlayerSpec],
    settings: ArenaSettings,
    seed: int,
    scratch: str,
    cancellation_id: str | None,
) -> Iterator[Job]:
    versions = _get_versions(settings)
    rules, pairs = settings.model_dump(include=set(Rules.model_fields)), _pairs(players, settings)
    for pair, lines in zip(pairs, tee(openings(seed, _book(settings)), len(pairs)), strict=True):
        rematch = {player.name for player in pair} == set(settings.rematch)
        count, kinds = settings.games // (1 if rematch else 2), {player.kind for player in pair}
        size = _OPENINGS_A_JOB if "model" in kinds else _OPENINGS_A_JOB_OF_ENGINES
        if "model" in kinds and needs_no_engine(pair) and not settings.sprt:
            size = min(max(size, count // 8), 4 * size)  # only the server works, so fill its passes
        if "uci" in kinds:
            size = 1  # such games are slow
        shared = {"players": [player.model_dump() for player in pair], "rules": rules, "seed": seed}
        # These reach the worker without being part of the job's key.
        unhashed_arguments = {
            "players": [player.model_dump() | {"command": player.command} for player in pair],
            "cancellation_id": cancellation_id,
        }
        for first in range(0, count, size):
            own = list(islice(lines, min(size, count - first)))
            job = new_job(ROLE, "pairing", scratch, **shared, **versions, first=first, openings=own)
            yield job._replace(arguments=job.arguments | unhashed_arguments)
