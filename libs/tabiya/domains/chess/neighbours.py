"""Find the positions that follow one another within two plies, in time linear in their number.

Each position's pseudo-legal continuations are looked up by Zobrist hash. Castling rights, the en
passant square and checks are ignored, so the pairs found include every legal one. Colour and
mirror images count as the same position.

N positions, M moves. A board is [2, 64] piece types: the mover's and then the opponent's, each
with its own first rank first.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import chess
import numpy as np

_SQUARES = np.arange(64)
_PIECE_TYPE_COUNT = 8  # 0 is an empty square, and the XOR of two types is below 8
_MAX_PIECES = 16
_ZOBRIST = np.random.default_rng(0).integers(1 << 64, size=(_PIECE_TYPE_COUNT, 64), dtype=np.uint64)
_ZOBRIST[0] = 0
_MOVER_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that it loses no bits
_OPPOSITE_RANK, _OPPOSITE_FILE = 56, 7  # XOR a square with these
_FILTER_SLOTS_PER_KEY = 16
_WHITE_TYPES, _BLACK_TYPES = (
    bytes(symbols.find(code) + 1 for code in range(256)) for symbols in (b"PNBRQK", b"pnbrqk")
)


class _MoveTable(NamedTuple):
    """Every move on an empty board, sorted by piece type and origin."""

    offsets: np.ndarray  # [8 * 64 + 1] the first move of each piece type and origin
    empty_masks: np.ndarray  # [M] the squares that must be empty
    mover_masks: np.ndarray  # [M] the squares that must have no piece of the mover
    capture_masks: np.ndarray  # [M] the squares that must have a piece of the opponent
    capture_squares: np.ndarray  # [M] as the opponent sees the board
    board_deltas: np.ndarray  # [M, 64] to XOR with the mover's pieces
    hash_deltas: np.ndarray  # [M] to XOR with the mover's hash
    placed_hashes: np.ndarray  # [M] of the moved piece on its target


class _Move(NamedTuple):
    target: int
    capture_square: int
    empty_mask: int = 0
    capture_mask: int = 0
    rook_squares: tuple[int, ...] = ()


def _list_moves(piece_type: int, origin: int) -> Iterator[_Move]:
    """Yield the moves of a white piece on an otherwise empty board."""
    board = chess.Board(None)
    board.set_piece_at(origin, chess.Piece(piece_type, chess.WHITE))
    if piece_type != chess.PAWN:
        for target in board.attacks(origin):
            yield _Move(target, target, chess.between(origin, target))
        if (piece_type, origin) == (chess.KING, chess.E1):
            # Without that rook the result has two extra rooks, and so matches no neighbour.
            for target, *rook in ((chess.G1, chess.H1, chess.F1), (chess.C1, chess.A1, chess.D1)):
                yield _Move(target, target, chess.between(origin, rook[0]), 0, tuple(rook))
        return
    for target in sorted({move.to_square for move in board.pseudo_legal_moves}):
        yield _Move(target, target, chess.between(origin, target) | 1 << target)
    for target in board.attacks(origin):
        yield _Move(target, target, 0, 1 << target)
        if chess.A5 <= origin <= chess.H5:  # en passant
            yield _Move(target, target - 8, 1 << target, 1 << target - 8)


@cache
def _build_move_table() -> _MoveTable:
    moves: list[_Move] = []
    origins, piece_types, placed_types = [], [], []
    for piece_type in chess.PIECE_TYPES:
        for origin in chess.SQUARES:
            for move in _list_moves(piece_type, origin):
                promotes = piece_type == chess.PAWN and move.target >= chess.A8
                for placed_type in range(chess.KNIGHT, chess.KING) if promotes else [piece_type]:
                    moves.append(move)
                    origins.append(origin)
                    piece_types.append(piece_type)
                    placed_types.append(placed_type)
    targets = np.array([move.target for move in moves])
    board_deltas = np.zeros((len(moves), 64), np.uint8)
    board_deltas[np.arange(len(moves)), origins] = piece_types
    board_deltas[np.arange(len(moves)), targets] = placed_types
    for delta, move in zip(board_deltas, moves, strict=True):
        delta[list(move.rook_squares)] = chess.ROOK
    sort_keys = np.array(piece_types) * 64 + origins
    return _MoveTable(
        offsets=np.searchsorted(sort_keys, np.arange(_PIECE_TYPE_COUNT * 64 + 1)),
        empty_masks=np.array([move.empty_mask for move in moves], np.uint64),
        mover_masks=np.array([move.empty_mask | 1 << move.target for move in moves], np.uint64),
        capture_masks=np.array([move.capture_mask for move in moves], np.uint64),
        capture_squares=np.array([move.capture_square for move in moves]) ^ _OPPOSITE_RANK,
        board_deltas=board_deltas,
        hash_deltas=_hash_pieces(board_deltas),
        placed_hashes=_ZOBRIST[placed_types, targets],
    )


def _parse_boards(fens: Sequence[str]) -> np.ndarray:
    """Return [N, 2, 64] boards. A position and its colour image give the same one."""
    fields = [fen.split(" ", 2) for fen in fens]
    symbols = "".join(pieces for pieces, *_ in fields).encode().replace(b"/", b"")
    for length in range(2, 9):
        symbols = symbols.replace(b"%d" % length, b"1" * length)
    white = np.frombuffer(symbols.translate(_WHITE_TYPES), np.uint8).reshape(-1, 64)
    black = np.frombuffer(symbols.translate(_BLACK_TYPES), np.uint8).reshape(-1, 64)
    boards = np.stack([white[:, _SQUARES ^ _OPPOSITE_RANK], black], axis=1)
    is_black_to_move = np.array([turn == "b" for _, turn, _ in fields])
    return np.where(is_black_to_move[:, None, None], boards[:, ::-1], boards)


def _look_up_hashes(pieces: np.ndarray) -> np.ndarray:
    """Return the hash of each square of [..., 64] piece types."""
    return _ZOBRIST.take(pieces.astype(np.int64) * 64 + _SQUARES)


def _hash_pieces(pieces: np.ndarray) -> np.ndarray:
    """Return the Zobrist hashes of [..., 64] piece types."""
    return np.bitwise_xor.reduce(_look_up_hashes(pieces), axis=-1)


def _combine_hashes(side_hashes: np.ndarray) -> np.ndarray:
    """Return the position keys for [..., 2] hashes of the mover's and the opponent's pieces."""
    return side_hashes[..., 0] * _MOVER_MULTIPLIER + side_hashes[..., 1]


def hash_positions(fens: Sequence[str]) -> np.ndarray:
    """Return [N, 2, 2] hashes: for each position and its mirror image, of each side's pieces."""
    boards = _parse_boards(fens)
    return _hash_pieces(np.stack([boards, boards[..., _SQUARES ^ _OPPOSITE_FILE]], axis=1))


class _KeyIndex:
    """A sorted array of keys, behind a bitmap that rejects most absent keys in one access."""

    def __init__(self, keys: np.ndarray) -> None:
        self._keys, self._indices = np.unique(keys, return_index=True)
        bit_count = (_FILTER_SLOTS_PER_KEY * len(self._keys)).bit_length()
        self._shift = np.uint64(64 - bit_count)
        self._filter = np.zeros(1 << bit_count, bool)
        self._filter[self._keys >> self._shift] = True

    def find(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the `queries` that are present, and of their equals in `keys`."""
        candidates = np.flatnonzero(self._filter[(queries >> self._shift).view(np.int64)])
        slots = np.searchsorted(self._keys, queries[candidates]).clip(max=len(self._keys) - 1)
        is_match = self._keys[slots] == queries[candidates]
        return candidates[is_match], self._indices[slots[is_match]]


class _Successors(NamedTuple):
    parents: np.ndarray  # [M] indices of boards
    moves: np.ndarray  # [M] indices into the move table
    side_hashes: np.ndarray  # [M, 2] after the move, with the next mover first


def _generate_successors(boards: np.ndarray, side_hashes: np.ndarray) -> _Successors:
    """Return every pseudo-legal move of [N, 2, 64] `boards`, whose hashes are [N, 2]."""
    table = _build_move_table()
    bitboards = np.packbits(boards, axis=-1, bitorder="little").view("<u8")[..., 0]
    mover, opponent = bitboards[:, 0], bitboards[:, 1].byteswap()
    owners, origins = np.nonzero(boards[:, 0])
    sort_keys = boards[owners, 0, origins].astype(np.int64) * 64 + origins
    starts = table.offsets[sort_keys]
    counts = table.offsets[sort_keys + 1] - starts
    parents = np.repeat(owners, counts)
    moves = np.arange(len(parents)) + np.repeat(starts - (np.cumsum(counts) - counts), counts)

    unblocked = np.flatnonzero((mover[parents] & table.mover_masks[moves]) == 0)
    parents, moves = parents[unblocked], moves[unblocked]
    blockers = opponent[parents] & table.empty_masks[moves]
    missing_victims = ~opponent[parents] & table.capture_masks[moves]
    possible = np.flatnonzero((blockers | missing_victims) == 0)
    parents, moves = parents[possible], moves[possible]

    squares = table.capture_squares[moves]
    victims = boards.take(parents * 128 + 64 + squares).astype(np.int64)
    next_mover = side_hashes[:, 1][parents] ^ _ZOBRIST.take(victims * 64 + squares)
    last_mover = side_hashes[:, 0][parents] ^ table.hash_deltas[moves]
    return _Successors(parents, moves, np.stack([next_mover, last_mover], axis=1))


def _apply_moves(boards: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Return the boards after one move each, with the next mover first."""
    table = _build_move_table()
    result = boards[:, ::-1].copy()
    result[:, 1] ^= table.board_deltas[moves]
    result[np.arange(len(moves)), 0, table.capture_squares[moves]] = 0
    return result


class NeighbourIndex:
    """A set of positions, given as the result of `hash_positions`.

    `nodes` has a number for each position: the index of the first one that is equal to it, or to
    an image of it.
    """

    def __init__(self, hashes: np.ndarray) -> None:
        keys = _combine_hashes(hashes)  # [N, 2]
        _, first_indices, classes = np.unique(
            keys.min(axis=1), return_index=True, return_inverse=True
        )
        self.nodes = first_indices[classes]
        self._positions = _KeyIndex(keys.ravel())
        self._movers = _KeyIndex(hashes[..., 0].ravel())

    def find_successors(self, fens: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the pairs that are one ply apart, and those that are two plies apart.

        A pair is an index into `fens`, and the node that follows from that position.
        """
        boards = _parse_boards(fens)
        first = _generate_successors(boards, _hash_pieces(boards))
        selected = self._select_continuable(boards, first)
        parents = first.parents[selected]
        next_boards = _apply_moves(boards[parents], first.moves[selected])
        second = _generate_successors(next_boards, first.side_hashes[selected])
        return (
            self._find_pairs(first.parents, first.side_hashes),
            self._find_pairs(parents[second.parents], second.side_hashes),
        )

    def _select_continuable(self, boards: np.ndarray, first: _Successors) -> np.ndarray:
        """Return the indices of the first plies that a reply might turn into a known position.

        A reply changes the first mover's pieces only by capturing one, so few need generating.
        """
        piece_hashes = np.sort(_look_up_hashes(boards[:, 0]), axis=1)
        # The first two columns are 0. One stands for no capture, and one for the moved piece.
        losses = piece_hashes[first.parents, -_MAX_PIECES - 2 :]  # [M, 18]
        losses[:, 1] = _build_move_table().placed_hashes[first.moves]
        losses ^= first.side_hashes[:, 1:]
        matches, _ = self._movers.find(losses.ravel())
        return np.flatnonzero(np.bincount(matches // losses.shape[1]))

    def _find_pairs(self, parents: np.ndarray, side_hashes: np.ndarray) -> np.ndarray:
        matches, key_indices = self._positions.find(_combine_hashes(side_hashes))
        codes = np.unique(parents[matches] * len(self.nodes) + self.nodes[key_indices // 2])
        return np.stack(np.divmod(codes, len(self.nodes)), axis=1)
