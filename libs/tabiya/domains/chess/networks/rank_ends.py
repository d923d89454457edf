"""The fast state model's squares that depend on the move: the last of each rank.

B boards, M moves, K return buckets, T squares, R ranks, V kinds of piece, D and H widths.
"""

import torch
from torch import Tensor, nn

from tabiya.domains.chess.encoding import PIECES
from tabiya.domains.chess.networks.geometry import PIECE_KINDS, Board, Geometry, Moves, rows_at
from tabiya.learn.networks.transformer import zeros

_PRODUCTS = 2
_LINES = [PIECES.index(symbol) for symbol in "PNBRKp"]  # the ways to attack a square
_FACTS = 3 * (PIECE_KINDS - 1) + 2 * (len(_LINES) + 2)
_TINY = 1e-15  # its square is still a float


class RankEnds(nn.Module):
    """A piece's odds are a sum of products, each of a factor for the move and one for the return.

    So one matrix product normalises every pair of move and return, with no logits for each.
    """

    squares: Tensor  # [R]
    told: Tensor  # [T, R] True if the square comes before the rank's end
    lines: Tensor  # [T, R, 6] the kinds of piece that would attack the square from the rank's end

    def __init__(self, geometry: Geometry, width: int, head: int, buckets: int) -> None:
        super().__init__()
        places = torch.arange(geometry.size)
        ends = places[geometry.files - 1 :: geometry.files].clone()
        reach = geometry.reach.view(PIECE_KINDS, geometry.size, -1)[_LINES]
        self.register_buffer("squares", ends, False)
        self.register_buffer("told", places[:, None] < ends, False)
        self.register_buffer("lines", reach[:, ends].permute(2, 1, 0).contiguous(), False)
        self.facts = nn.Linear(_FACTS, head, bias=False)
        nn.init.normal_(self.facts.weight, std=0.2)
        self.context, self.mix = nn.Linear(width, head), nn.Linear(head, head)
        self.by_move = zeros(head, _PRODUCTS * PIECE_KINDS)
        self.by_return = zeros(width, _PRODUCTS * PIECE_KINDS * buckets)
        # One product starts out for high returns and the other for low, or they would never part.
        slopes = torch.linspace(-1, 1, _PRODUCTS)[:, None, None] * torch.linspace(-2, 2, buckets)
        self.by_return.bias.detach().copy_(slopes.repeat(1, PIECE_KINDS, 1).flatten())

    def forward(
        self, board: Board, moves: Moves, move: Tensor, hidden: Tensor, logits: Tensor
    ) -> Tensor:
        """[B, R, M, K], from `move` [B, M, H], `hidden` [B, T, D] and `logits` [B, T, V, K]."""
        here = hidden[:, self.squares]
        mixed = self.facts(self._facts(board, moves))  # [B, M, R, H]
        mixed = (mixed + move[:, :, None]).add_(self.context(here)[:, None]).relu_()
        by_move = self.by_move(self.mix(mixed).relu()).permute(0, 2, 3, 1)
        by_move = by_move.to(torch.float32, memory_format=torch.contiguous_format)
        by_return = self.by_return(here).float().unflatten(2, (_PRODUCTS, PIECE_KINDS, -1))
        by_return = (by_return + logits[:, self.squares, None]).flatten(2, 3)
        by_move, by_return = by_move.softmax(2) + _TINY, by_return.softmax(2) + _TINY
        truth = board.kinds[:, self.squares].repeat(1, 1, _PRODUCTS)[..., None]
        with torch.autocast(hidden.device.type, enabled=False):
            odds, total = (by_return * truth).mT @ by_move, by_return.mT @ by_move
        return (odds.log() - total.log()).mT

    def _facts(self, board: Board, moves: Moves) -> Tensor:
        """[B, M, R, F]: what attacks the move's squares, and what it will attack, so far."""
        pieces = (self.told[..., None] * board.kinds[:, :, None, 1:]).flatten(2)  # [B, T, R * 12]
        attackers, source = board.attacks.mT.contiguous(), moves.source[..., None]
        on_target = (rows_at(attackers, moves.target), moves.threats.to(pieces.dtype))
        facts = []
        for square, links in (
            (moves.source, [rows_at(attackers, moves.source)]),
            (moves.target, [link.scatter(2, source, 0) for link in on_target]),
        ):
            told = self.told[square][..., None]  # until then, a line to it may yet be blocked
            clear = rows_at(board.clear[..., self.squares], square)[..., None] & told
            facts += [(link @ pieces).view(*told.shape[:3], -1) * told for link in links]
            facts.append(torch.cat([self.lines[square], told, clear], -1).to(pieces.dtype))
        return torch.cat(facts, -1)
