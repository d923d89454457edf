"""What the rules say of a board and its moves, as tensors, seen from the mover's side.

B boards, M moves, T squares, V kinds of piece.
"""

from typing import NamedTuple

import chess
import torch
from torch import Tensor, nn
from torch.nn import functional

from tabiya.domains.chess import encoding
from tabiya.learn.networks.transformer import compute_dtype

PIECE_KINDS = len(encoding.PIECES)
_BLACK_KING = encoding.PIECES.index("k")


def bits(bitboards: list[int]) -> Tensor:
    """[N, 64] booleans."""
    return (_signed(bitboards)[:, None] >> torch.arange(64) & 1).bool()


def _signed(bitboards: list[int]) -> Tensor:
    return torch.tensor(bitboards, dtype=torch.uint64).view(torch.int64)


def _reach_on_an_empty_board() -> Tensor:
    """[V, 64, 64]: the squares that a piece attacks from each square."""
    board, masks = chess.BaseBoard.empty(), [0] * 64
    for symbol in encoding.PIECES[1:]:
        for square in chess.SQUARES:
            board.set_piece_map({square: chess.Piece.from_symbol(symbol)})
            masks.append(board.attacks_mask(square))
    return bits(masks).view(PIECE_KINDS, 64, 64)


class Board(NamedTuple):
    black: Tensor  # [B, 1], 1 if Black is to move
    turned: Tensor  # [B, T] the real square behind each square, and the other way round
    pieces: Tensor  # [B, T]; the mover's count as White's
    kinds: Tensor  # [B, T, V] the same, one-hot
    clear: Tensor  # [B, T, T] True if nothing stands between the two squares
    attacks: Tensor  # [B, T, T] 1 if the piece on the first attacks the second


class Moves(NamedTuple):
    source: Tensor  # [B, M]
    target: Tensor  # [B, M]
    promotion: Tensor  # [B, M, 5], one-hot
    threats: Tensor  # [B, M, T] True where the piece will attack


class Geometry(nn.Module):
    """A smaller board is the corner at a1. Its states are few enough to list."""

    squares: Tensor
    reach: Tensor
    between: Tensor
    flipped: Tensor
    swap_colour: Tensor
    actions: Tensor

    def __init__(self, ranks: int = 8, files: int = 8) -> None:
        super().__init__()
        self.ranks, self.files, self.size = ranks, files, ranks * files
        squares = [chess.square(file, rank) for rank in range(ranks) for file in range(files)]
        actions = [
            (squares.index(move.from_square), squares.index(move.to_square), move.promotion or 1)
            for move in encoding.MOVES
            if move.from_square in squares and move.to_square in squares
        ]
        between = [chess.between(first, second) for first in squares for second in squares]
        tables = {
            "squares": torch.tensor(squares),
            "reach": _reach_on_an_empty_board()[:, squares][..., squares].flatten(0, 1),
            "between": _signed(between).view(self.size, self.size),
            "flipped": torch.arange(self.size).view(ranks, files).flip(0).flatten(),
            "swap_colour": torch.tensor(
                [encoding.PIECES.index(p.swapcase()) for p in encoding.PIECES]
            ),
            "actions": torch.tensor(actions),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def board(self, states: Tensor, mirror: bool = False) -> Board:
        """With `mirror`, a whole board is also seen so that the mover's king is on files e to h."""
        dtype, states = compute_dtype(states), states.long()
        black, places = states[:, self.size, None], torch.arange(self.size, device=states.device)
        turned = torch.where(black.bool(), self.flipped, places)
        if mirror:
            king = torch.where(black.bool(), _BLACK_KING, chess.KING)
            on_left = ((states[:, : self.size] == king) & (places % 8 < 4)).any(1, keepdim=True)
            turned = turned ^ (7 * on_left)
        pieces = states.gather(1, turned)
        pieces = torch.where(black.bool(), self.swap_colour[pieces], pieces)
        occupied = ((pieces > 0) << self.squares).sum(1)
        clear = (self.between & occupied[:, None, None]) == 0
        attacks = functional.embedding(pieces * self.size + places, self.reach) & clear
        kinds = functional.one_hot(pieces, PIECE_KINDS).to(dtype)
        return Board(black, turned, pieces, kinds, clear, attacks.to(dtype))

    def moves(self, board: Board, actions: Tensor) -> Moves:
        source, target, promotion = self.actions[actions].unbind(-1)
        source, target = board.turned.gather(1, source), board.turned.gather(1, target)
        piece = torch.where(promotion > 1, promotion, board.pieces.gather(1, source))
        reach = functional.embedding(piece * self.size + target, self.reach)
        promotions = functional.one_hot(promotion - 1, 5).to(board.kinds.dtype)
        return Moves(source, target, promotions, reach & rows_at(board.clear, target))


def rows_at(table: Tensor, squares: Tensor) -> Tensor:
    """[B, T, N] and [B, M] -> [B, M, N]. Copying whole rows is faster than `gather`."""
    starts = torch.arange(len(table), device=table.device)[:, None] * table.shape[1]
    return functional.embedding(starts + squares, table.flatten(0, 1))
