"""The paper's networks, over its 65 tokens."""

import torch
from torch import Tensor, nn

from tabiya.core.errors import UserError
from tabiya.domains.chess import encoding
from tabiya.domains.chess.networks.geometry import PIECE_KINDS
from tabiya.learn.networks.base import Network
from tabiya.learn.networks.sequences import Tokens, sequence_network
from tabiya.learn.networks.transformer import Transformer, TransformerSettings


def paper_tokens(states: Tensor) -> Tensor:
    """The paper's 65: the side to move, then the squares in a FEN's order."""
    side = states[:, encoding.BLACK_TO_MOVE, None] + PIECE_KINDS
    return torch.cat([side, states[:, :64].unflatten(1, (8, 8)).flip(1).flatten(1)], 1).long()


_PAPER = Tokens(PIECE_KINDS + 2, 65, len(encoding.ACTIONS), paper_tokens)


class PaperPolicyNetwork(nn.Module):
    """For cloning: one sequence for each board, with a logit for each of the 1,968 actions."""

    def __init__(self, settings: TransformerSettings, outputs: int, environment: None) -> None:
        if outputs != 1:
            raise UserError('"chess-paper-policy" can only clone. Use model.name="chess-paper".')
        super().__init__()
        self.embed = nn.Embedding(_PAPER.vocabulary, settings.width)
        self.place = nn.Parameter(torch.randn(_PAPER.length, settings.width))
        self.trunk = Transformer(settings)
        self.out = nn.Linear(settings.width, _PAPER.actions)

    def forward(self, states: Tensor, actions: Tensor, legal: Tensor) -> Tensor:
        hidden = self.trunk(self.embed(paper_tokens(states)) + self.place)
        return self.out(hidden[:, -1]).gather(1, actions)[..., None]


PAPER = sequence_network(lambda environment: _PAPER, ("chess",))
PAPER_POLICY = Network(TransformerSettings, ("chess",), PaperPolicyNetwork)
