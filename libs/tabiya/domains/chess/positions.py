"""Turns a user's FEN into a board that is safe to give to an engine or a network."""

import re
from collections.abc import Iterable
from itertools import combinations
from operator import itemgetter

import chess

from tabiya.core.errors import UserError
from tabiya.core.policy import Observation
from tabiya.domains.chess.encoding import CASTLING_ROOKS

MAX_HISTORY_PLIES = 2_000

# Editors often leave a right in the FEN that the board rules out. It is dropped, not refused.
_STALE_RIGHTS = chess.STATUS_INVALID_CASTLING_RIGHTS | chess.STATUS_INVALID_EP_SQUARE

_DASHES = str.maketrans("–—−", "---")  # as word processors and web pages set them
_PASTED_FEN = re.compile(
    r"""(?:^[\s"']*|\bfen[\s:="]+|/(?:analysis|editor)/(?:standard/)?)"""
    r"""((?:\w+/){7}\w+(?:\s+[^\s"';?]+){3}(?:\s+\d+){0,2})"""
    r"""(?=\s*(?:$|["';?]|(?:bm|am|id)\s))""",
    re.IGNORECASE,
)

_EXPAND = str.maketrans({str(n): "." * n for n in range(1, 9)})
_EIGHT_ROWS = re.compile(r"(?:[.pnbrqkPNBRQK]{8}/){7}[.pnbrqkPNBRQK]{8}")
_TO_BITS = [
    bytes(b"01"[code in symbols] for code in range(256))
    for symbols in (b"pP", b"nN", b"bB", b"rR", b"qQ", b"kK", b"PNBRQK", b"pnbrqk")
]
_SYMBOLS = str.maketrans("01234569abcde", ".PNBRQKpnbrqk")
_ROWS = itemgetter(*(slice(n + 7, n - 1 if n else None, -1) for n in range(0, 64, 8)))  # from h8
_CASTLING = {
    sum(1 << CASTLING_ROOKS[right] for right in rights): "".join(rights) or "-"
    for count in range(5)
    for rights in combinations(CASTLING_ROOKS, count)
}
_GAPS = [("." * length, str(length)) for length in range(8, 0, -1)]


class _QuickBoard(chess.Board):
    """Sets whole bitboards at once. Placing piece by piece costs a third as much as the network."""

    def _set_board_fen(self, fen: str) -> None:
        rows = fen.translate(_EXPAND)
        if "." in fen or re.search(r"\d\d", fen) or not _EIGHT_ROWS.fullmatch(rows):
            return super()._set_board_fen(fen)  # which names the fault
        squares = "".join(rows[::-1].split("/")[::-1]).encode()  # h8 first, a1 last
        *pieces, white, black = [int(squares.translate(table), 2) for table in _TO_BITS]
        self.pawns, self.knights, self.bishops, self.rooks, self.queens, self.kings = pieces
        self.occupied_co[chess.WHITE], self.occupied_co[chess.BLACK] = white, black
        self.occupied, self.promoted = white | black, chess.BB_EMPTY
        return None


def typed_fen(text: str) -> str:
    """The FEN in what was pasted: a PGN tag, a line of EPD, or a Lichess address."""
    if text.strip().lower() == "startpos":
        return chess.STARTING_FEN
    found = _PASTED_FEN.search(text.replace("_", " "))
    return found[1] if found else text


def parse_fen(fen: str) -> chess.Board:
    fen = fen if fen.isascii() else fen.translate(_DASHES)
    if len(fen.split()) < 2:
        raise UserError(f'"{fen[:100]}" is not a FEN: it needs a board and the side to move.')
    try:
        board = _QuickBoard(fen)
    except ValueError as error:
        raise UserError(f'"{fen[:100]}" is not a FEN: {str(error).partition(":")[0]}.') from None
    board.promoted = chess.BB_EMPTY
    if status := board.status():
        if faults := status & ~_STALE_RIGHTS:
            cause = ", ".join(str(fault.name).lower().replace("_", " ") for fault in faults)
            raise UserError(f'"{fen[:100]}" is an impossible position: {cause}.')
        if board.has_chess960_castling_rights():
            raise UserError(f'"{fen[:100]}" has castling rights that only Chess960 allows.')
        board.castling_rights = board.clean_castling_rights()
        if status & chess.STATUS_INVALID_EP_SQUARE:
            board.ep_square = None
    return board


def observed_board(observation: Observation) -> chess.Board:
    if len(observation.history) > MAX_HISTORY_PLIES:
        raise UserError(f"A history has at most {MAX_HISTORY_PLIES} moves. Send a later FEN.")
    if not isinstance(observation.state, str):
        raise UserError("This model plays chess: send a FEN.")
    return play_moves(parse_fen(observation.state), observation.history)


def play_moves(board: chess.Board, moves: Iterable[str]) -> chess.Board:
    for move in moves:
        try:
            if not board.push_uci(move):
                raise ValueError("null move")
        except ValueError:
            raise UserError(f'"{move[:10]}" is not a legal UCI move in {board.fen()}.') from None
    return board


def game_observation(board: chess.Board) -> Observation:
    """With the moves since the last capture or pawn move: no earlier position can be repeated."""
    recent = board.copy(stack=min(board.halfmove_clock, MAX_HISTORY_PLIES))
    history = tuple(move.uci() for move in recent.move_stack)
    return Observation(recent.root().fen(), history, in_game=True)


def position_of(board: chess.Board) -> str:
    """The FEN with its counters reset: equal for repeats, and what the labels depend on."""
    return f"{epd_of(board)} 0 1"


def epd_of(board: chess.Board) -> str:
    """As `board.epd()`, which asks each square for its piece."""
    planes = (
        board.pawns | board.bishops | board.queens,
        board.knights | board.bishops | board.kings,
        board.rooks | board.queens | board.kings,
        board.occupied_co[chess.BLACK],
    )
    # Read as hexadecimal, a plane's binary digits fall one to a square.
    codes = sum(int(f"{plane:b}", 16) << bit for bit, plane in enumerate(planes))
    rows = "/".join(_ROWS(f"{codes:064x}".translate(_SYMBOLS)))
    for gap, length in _GAPS:
        rows = rows.replace(gap, length)
    target = board.ep_square if board.has_legal_en_passant() else None
    en_passant = "-" if target is None else chess.SQUARE_NAMES[target]
    castling = _CASTLING[board.clean_castling_rights()]
    return f"{rows} {'bw'[board.turn]} {castling} {en_passant}"
