"""The one-pass network: (states [B, 67], actions [B, M], legal [B, M]) to logits [B, M, K].

B boards, M moves, K outputs.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from tabiya.domains.chess import encoding
from tabiya.domains.chess.networks.geometry import PIECE_KINDS, Geometry, bits
from tabiya.learn.networks.base import Network
from tabiya.learn.networks.transformer import GridBias, Transformer, TransformerSettings


class SquareSettings(TransformerSettings):
    widening: int = Field(default=2, ge=1, le=16)
    mirror: bool = False  # a position and its mirror image are then one to the network


class SquareNetwork(nn.Module):
    """One pass over the 64 squares scores every move.

    The board is turned to the mover's side. A square's token says what stands there, what attacks
    it and what it attacks. A move is read from its two squares, and from the squares that its
    piece will attack.
    """

    has_fixed_shapes = True
    rights: Tensor

    def __init__(self, settings: SquareSettings, outputs: int, environment: None) -> None:
        super().__init__()
        width, self.mirror = settings.width, settings.mirror
        self.embed = nn.Linear(3 * PIECE_KINDS + 2, width, bias=False)
        self.place = nn.Parameter(0.05 * torch.randn(64, width))
        self.bias = GridBias(settings, 8, 8)
        self.trunk = Transformer(settings)
        self.promote = nn.Parameter(0.1 * torch.randn(5, width))
        self.read = nn.Linear(3 * width, width, bias=False)
        self.mix = nn.Linear(width, width)
        self.out = nn.Linear(width, outputs)
        self.geometry = Geometry()
        rooks = list(encoding.CASTLING_ROOKS.values())
        rights = [sum(1 << s for bit, s in enumerate(rooks) if n >> bit & 1) for n in range(16)]
        self.register_buffer("rights", bits(rights), persistent=False)

    def forward(self, states: Tensor, actions: Tensor, legal: Tensor) -> Tensor:
        board = self.geometry.board(states, self.mirror)
        kinds, attacks, dtype = board.kinds, board.attacks, board.kinds.dtype
        castles = self.rights[states[:, encoding.CASTLING].long()].gather(1, board.turned)
        en_passant = board.turned == states[:, encoding.EN_PASSANT, None]
        flags = torch.stack([castles, en_passant], -1).to(dtype)
        features = torch.cat([kinds, attacks.mT @ kinds, (attacks @ kinds) * 0.5, flags], -1)
        hidden = self.trunk(self.embed(features) + self.place.to(dtype), self.bias())

        moves, squares = self.geometry.moves(board, actions), self.geometry.squares
        picks = [
            moves.source[..., None] == squares,
            moves.target[..., None] == squares,
            moves.threats & (board.pieces > 0)[:, None],
        ]
        picked = (torch.stack(picks, 2).flatten(1, 2).to(dtype) @ hidden).view(*actions.shape, -1)
        promotes = moves.promotion @ self.promote
        return self.out(self.mix((self.read(picked) + promotes).relu_()).relu_())


SQUARES = Network(SquareSettings, ("chess",), SquareNetwork)
