"""Reads the positions in users' files: games in PGN, and lists of FEN or EPD."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby, islice, pairwise

import chess

from tabiya.core.errors import UserError
from tabiya.core.inputs import content_suffix, display_name, read_lines
from tabiya.core.parallel import in_processes
from tabiya.domains.chess.label_columns import COMMENT_PREFIXES, reject_label_columns
from tabiya.domains.chess.pgn import (
    Game,
    Replay,
    normalize_typography,
    read_games,
    replay,
    replay_all,
)
from tabiya.domains.chess.pgn_tags import TAG_START, parse_tag
from tabiya.domains.chess.positions import parse_fen, position_of
from tabiya.domains.chess.puzzles import has_puzzles, parse_puzzles
from tabiya.domains.chess.tables import read_head

log = logging.getLogger(__name__)

SUFFIXES = (".pgn", ".fen", ".epd")
_CAUSES_KEPT = 100
_GAMES_ALONE = 500  # a shorter file is read before other processes would have started
_GAMES_A_BATCH = 50
_MAX_BATCH_CHARACTERS = 100_000  # 50 ordinary games have about 30,000
_MOST_READERS = 4  # more would only wait for the one that stores the positions
FEN_START = re.compile(r'\s*"?(?:\w+/){5}')
# Before a FEN: a table's other columns, or its number in a list.
_BEFORE_FEN = re.compile(r'(?:^\s*\d+[.):]?\s|[,;\t|]) *"?(?=(?:\w+/){7}\w+ +[wb]\b)')
_NUMBER_OR_RESULT = re.compile(r"\d\s*\.\s*[a-hKQRBNO]|\s(?:1-0|0-1|1/2-1/2|\*)\s*$")
_MOVE_ONE = re.compile(r"\s*1\s*\.\s*[a-hN]")
_FEN_FIELDS = re.compile(r"[^\s,;|\"]+(?:\s+[^\s,;|\"]+){0,3}")


@dataclass
class Tally:
    games: int = 0
    games_skipped: int = 0
    causes: list[str] = field(default_factory=list)  # the first few

    def use(self) -> None:
        if not self.games:  # held back until now: if nothing is usable, one error says it all
            for cause in self.causes:
                log.warning("Skipped %s", cause)
        self.games += 1

    def skip(self, cause: str) -> None:
        self.games_skipped += 1
        if len(self.causes) < _CAUSES_KEPT:
            self.causes.append(cause)
            if not self.games:
                return
        log.warning("Skipped %s", cause)

    def require_games(self, where: str, cure: str) -> None:
        if not self.games:
            first = f"{self.games_skipped} skipped, first {self.causes[0]}. " if self.causes else ""
            raise UserError(f"There is no usable game in {where}. {first}{cure}".strip())


def read_positions(source: str, tally: Tally, reject_labels: bool = False) -> Iterator[list[str]]:
    """Yield the positions of each usable game. In a list, each position is a game of its own.

    With `reject_labels`, a list that has scores or other labels raises UserError.
    """
    name = display_name(source)
    head, lines = peek(read_lines(source))
    if not is_list(source, head):
        return game_positions(name, with_endings(source, head, lines), tally)
    if reject_labels:
        lines = reject_label_columns(name, lines)
    return _listed_positions(name, lines, tally)


def read_held_out(source: str) -> Iterator[list[str]]:
    """Yield every position of a file of puzzles, games or positions, final positions included."""
    name = display_name(source)
    head, lines = peek(read_lines(source))
    if has_puzzles(head):
        yield from (puzzle.positions() for puzzle in parse_puzzles(source, lines))
        return
    tally = Tally()
    if is_list(source, head):
        positions = (position_of(board) for _, board, _ in listed_boards(name, lines))
        for position, _ in groupby(positions):  # an exported dataset has a row for each move
            tally.use()
            yield [position]
    else:
        lines = with_endings(source, head, lines)
        yield from game_positions(name, lines, tally, include_final=True)
    tally.require_games(name, "Exclude puzzles, PGN, FEN, EPD or a dataset exported as CSV.")


def game_positions(
    name: str, lines: Iterable[str], tally: Tally, include_final: bool = False
) -> Iterator[list[str]]:
    for number, line, outcome in _replayed(read_games(lines), include_final):
        if isinstance(outcome, str):
            tally.skip(f"{name}, game {number} (line {line}): {outcome.rstrip('.')}")
        else:
            tally.use()
            yield outcome


def _replayed(games: Iterator[Game], include_final: bool) -> Iterator[Replay]:
    """It reads ahead. A file that is cut off is an error only once the games before are used."""
    failures: list[UserError] = []

    def until_failure() -> Iterator[Game]:
        try:
            yield from games
        except UserError as error:
            failures.append(error)

    readable = until_failure()
    yield from (replay(game, include_final) for game in islice(readable, _GAMES_ALONE))
    batches = _batch_games(readable)
    if first := next(batches, None):
        replay_batch = partial(replay_all, include_final=include_final)
        for replays in in_processes(replay_batch, chain([first], batches), _MOST_READERS):
            yield from replays
    if failures:
        raise failures[0]


def _batch_games(games: Iterable[Game]) -> Iterator[list[Game]]:
    """Group `games` into batches that are bounded in both game count and text size."""
    batch: list[Game] = []
    character_count = 0
    for game in games:
        batch.append(game)
        character_count += game.character_count
        if len(batch) == _GAMES_A_BATCH or character_count >= _MAX_BATCH_CHARACTERS:
            yield batch
            batch = []
            character_count = 0
    if batch:
        yield batch


def peek(lines: Iterator[str]) -> tuple[list[str], Iterator[str]]:
    head = read_head(lines)
    return head, chain(head, lines)


def has_tags(head: list[str]) -> bool:
    """Return whether a line starts with a PGN tag. A title such as "[Chapter 1]" is not one."""
    return any(TAG_START.match(normalize_typography(line).lstrip()) for line in head)


def with_endings(source: str, head: list[str], lines: Iterator[str]) -> Iterator[str]:
    """With neither tags nor results, the lines "1. e4 e5" and "1. d4 d5" would make one game."""
    if has_tags(head):
        yield from lines
        return
    tagged = False  # tags may yet begin further down
    one_a_line = content_suffix(source) != ".pgn" and not any(map(_NUMBER_OR_RESULT.search, head))
    for line, below in pairwise(chain(lines, [""])):
        tagged = tagged or has_tags([line])
        ends = not tagged and (one_a_line or _MOVE_ONE.match(below))
        yield f"{line.rstrip()} *" if ends else line


def is_list(source: str, head: list[str]) -> bool:
    """Of FEN or EPD, and not of games."""
    if any(map(FEN_START.match, head)):
        return not any(map(_starts_with_standard_tag, head))
    has_fens = any(map(_BEFORE_FEN.search, head))
    return (has_fens or content_suffix(source) in (".fen", ".epd")) and not has_tags(head)


def _starts_with_standard_tag(line: str) -> bool:
    """Return whether `line` starts with a well-formed tag that has a one-word name."""
    tag = parse_tag(normalize_typography(line).strip(), 0)
    return tag is not None and len(tag.name.split()) == 1


def listed_boards(name: str, lines: Iterable[str]) -> Iterator[tuple[int, chess.Board, str]]:
    """With each board, its line's number and the rest of that line."""
    started = False
    for number, line in enumerate(lines, 1):
        text = line.strip().lstrip('"\ufeff')
        if text.startswith(COMMENT_PREFIXES):
            continue
        if not FEN_START.match(text) and (before := _BEFORE_FEN.search(text)):
            text = text[before.end() :]
        fields = _FEN_FIELDS.match(text)  # what follows them is counters, operations or notes
        if not fields:
            continue
        if _is_title(text, started):
            log.warning("Passed over %s, line %d, as a title", name, number)
            continue
        started = True
        try:
            board = parse_fen(fields[0])
        except UserError as error:
            raise UserError(f"{name}, line {number}: {error} Mend or remove it.") from None
        yield number, board, text[fields.end() :]


def _is_title(text: str, after_first_position: bool) -> bool:
    """Return whether a list's line is a title. Between positions, a title must be in brackets."""
    if text.count("/") >= 3 or (text.startswith("[Event") and has_tags([text])):
        return False
    return not after_first_position or (text.startswith("[") and text.endswith("]"))


def _listed_positions(name: str, lines: Iterable[str], tally: Tally) -> Iterator[list[str]]:
    for number, board, _ in listed_boards(name, lines):
        if any(board.generate_legal_moves()):
            tally.use()
            yield [position_of(board)]
        else:
            tally.skip(f"{name}, line {number}: the position has no legal move")
