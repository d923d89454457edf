"""Reads opening books: lists of FEN or EPD, games in PGN, or tables like Lichess's."""

import logging
import re
import sys
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import chess

from tabiya.core.errors import UserError
from tabiya.core.inputs import content_suffix, display_name, read_lines
from tabiya.domains.chess.pgn import read_games
from tabiya.domains.chess.positions import play_moves, position_of
from tabiya.domains.chess.sources import (
    FEN_START,
    Tally,
    has_tags,
    is_list,
    listed_boards,
    peek,
    with_endings,
)

log = logging.getLogger(__name__)

MAX_OPENINGS = 200_000
MAX_MOVE_NUMBER = 9_999  # no game can be longer
_FORMS = "A book is EPD, PGN, or a table with a column of moves named pgn."
# A cell's padding excludes the tab, which is a separator: a run of tabs would take quadratic time.
_PADDING = r'(?:[^\S\t]|")*+'
_MOVES_CELL = re.compile(rf'(?:^|[\t,;]){_PADDING}(1\s*\.\s*[a-hN][^\t,;"]*)')
_UNNUMBERED_CELL = re.compile(r'(?:^|[\t,;])[ "]*((?:N[a-h]3|(?:[a-h][12])?[a-h][34])\b[^\t,;"]*)')
_MOVES_HEADING = re.compile(rf'[\t,;]{_PADDING}pgn\b|^[\s"]*pgn[\s"]*[\t,;]', re.IGNORECASE)
# Fields 5 and 6 of a FEN. A result or a score, such as 1-0 or 0.5, does not match.
_FEN_COUNTERS = re.compile(r'\s+([0-9]+)(?:\s+([0-9]+))?(?![^\s,;"|])')
_EPD_COUNTER = re.compile(r'(?<!\w)(hmvc|fmvn)\s+([0-9]+)(?![^\s,;"])')
# An EPD string follows its opcode. A quote that closes a CSV cell does not open one.
_EPD_STRING = re.compile(r'(?<=\s)"[^"]*"')


class Opening(NamedTuple):
    fen: str
    moves: list[str]  # in UCI

    def board(self) -> chess.Board:
        return play_moves(chess.Board(self.fen), self.moves)


def opening_of(board: chess.Board) -> Opening:
    moves = [sys.intern(move.uci()) for move in board.move_stack]  # a book repeats few moves
    return Opening(board.root().fen(), moves)


def is_finished(board: chess.Board) -> bool:
    """Return whether no game can start from `board`. The arena draws after fifty moves."""
    return board.halfmove_clock >= 100 or board.is_game_over()


def read_book(source: str, plies: int) -> list[Opening]:
    """The distinct positions that leave a game to play. Lines of moves are cut at `plies`."""
    tally, name = Tally(), display_name(source)
    if content_suffix(source) in (".bin", ".abk", ".ctg"):
        raise UserError(f"{name} is a binary book, such as Polyglot's. {_FORMS}")
    book: dict[str, Opening] = {}
    boards = _boards(source, plies, tally)
    for where, board in islice(boards, MAX_OPENINGS):
        if is_finished(board):
            tally.skip(f"{name}, {where}: the game is over")
        elif board.fullmove_number > MAX_MOVE_NUMBER:
            tally.skip(f"{name}, {where}: the move number is over {MAX_MOVE_NUMBER:,}")
        else:
            tally.use()
            book.setdefault(position_of(board), opening_of(board))
    if next(boards, None):
        log.warning("Only the first %s openings of %s are used", f"{MAX_OPENINGS:,}", name)
    tally.require_games(name, _FORMS)
    return list(book.values())


def _boards(source: str, plies: int, tally: Tally) -> Iterator[tuple[str, chess.Board]]:
    head, lines = peek(read_lines(source))
    name = display_name(source)
    table = content_suffix(source) in (".tsv", ".csv") or any(map(_MOVES_HEADING.search, head))
    # Lichess's tables may also have the position that the moves lead to, in a later column.
    moves_first = (
        table and any(map(_MOVES_CELL.search, head)) and not any(map(FEN_START.match, head))
    )
    if is_list(source, head) and not moves_first:
        for line_number, board, remainder in listed_boards(name, lines):
            _set_move_counters(board, remainder)
            yield f"line {line_number}", board
        return
    is_table = table and not has_tags(head)
    lines = map(_moves_in, lines) if is_table else with_endings(source, head, lines)
    for game in read_games(lines):
        try:
            yield f"line {game.line}", game.board(plies)
        except UserError as error:
            tally.skip(f"{name}, line {game.line}: {str(error).rstrip('.')}")


def _set_move_counters(board: chess.Board, remainder: str) -> None:
    """Set the counters from the text after a FEN's fourth field: " 98 70" or " hmvc 98;"."""
    counters = {}
    if match := _FEN_COUNTERS.match(remainder):
        counters = {"hmvc": match[1], "fmvn": match[2] or "1"}
    counters.update(_EPD_COUNTER.findall(_EPD_STRING.sub("", remainder)))
    # Nine digits exceed every limit, and `int` refuses a string of thousands.
    values = {opcode: int(digits.lstrip("0")[:9] or 0) for opcode, digits in counters.items()}
    board.halfmove_clock = values.get("hmvc", 0)
    board.fullmove_number = max(1, values.get("fmvn", 1))


def _moves_in(row: str) -> str:
    """The last cell that looks like moves, since a name before it may quote some."""
    cells = _MOVES_CELL.findall(row) or _UNNUMBERED_CELL.findall(row)
    return f"{cells[-1].strip().rstrip('*')} *" if cells else ""
