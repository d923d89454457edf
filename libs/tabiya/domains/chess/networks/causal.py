"""The fast state model: p(board | move, return), with one pass of a causal trunk for each board.

The board is told in this order, from the mover's side: who moves, the move's two squares, and the
other squares from a1 to h8. Each is a distribution over the 13 things that can stand there, given
only what was told before, so the model sums to 1. The trunk sees neither move nor return. The
return then tilts every square's logits, and the move joins in at the last square of each rank.

B boards, M moves, K return buckets, T squares, R ranks, V kinds of piece, D width.
"""

import math
from typing import Any, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from tabiya.core.errors import UserError
from tabiya.domains.chess import encoding
from tabiya.domains.chess.networks.geometry import PIECE_KINDS, Board, Geometry
from tabiya.domains.chess.networks.rank_ends import RankEnds
from tabiya.domains.chess.networks.squares import SquareSettings
from tabiya.learn.networks.base import Network
from tabiya.learn.networks.language import LanguageTrunk, read_architecture
from tabiya.learn.networks.transformer import GridBias, Transformer, zeros

_FEATURES = 4 * PIECE_KINDS + 1
_COUNT_SCALES = (0.03, *(0.3, 0.6, 0.6, 0.6, 1, 1) * 2)  # bring each kind's count near 1


class CausalSettings(SquareSettings):
    head_width: int = Field(default=64, ge=4, le=4096)
    language_model: str | None = None  # as the trunk, in place of the sizes above
    language_architecture: dict[str, Any] | None = None  # filled in from that model


def _with_architecture(settings: CausalSettings) -> CausalSettings:
    if not settings.language_model or settings.language_architecture:
        return settings
    architecture = read_architecture(settings.language_model)
    return settings.model_copy(update={"language_architecture": architecture})


class _Trunk(nn.Module):
    """[B, T, features] -> [B, T, D]."""

    future: Tensor

    def __init__(self, settings: CausalSettings, geometry: Geometry) -> None:
        super().__init__()
        self.width, size = settings.width, geometry.size
        self.embed = nn.Linear(_FEATURES, self.width, bias=False)
        self.place = nn.Parameter(0.05 * torch.randn(size, self.width))
        self.bias = GridBias(settings, geometry.ranks, geometry.files)
        self.transformer = Transformer(settings)
        self.register_buffer("future", torch.full((size, size), -torch.inf).triu(1), False)

    def forward(self, features: Tensor) -> Tensor:
        inputs = self.embed(features) + self.place.to(features.dtype)
        return self.transformer(inputs, self.bias() + self.future)


class PlainCausalModel(nn.Module):
    """log p(board), as [B]. It tells the squares from a1 to h8."""

    trunk: _Trunk | LanguageTrunk
    earlier: Tensor
    count_scales: Tensor

    def __init__(self, settings: CausalSettings, geometry: Geometry) -> None:
        super().__init__()
        self.geometry = geometry
        name, architecture = settings.language_model, settings.language_architecture
        if name and not architecture:
            raise UserError(f'The model lacks the architecture of "{name}". Export it again.')
        if name and architecture:
            self.trunk = LanguageTrunk(name, architecture, _FEATURES, encoding.PIECES)
        else:
            self.trunk = _Trunk(settings, geometry)
        self.out = nn.Linear(self.trunk.width, PIECE_KINDS)
        self.register_buffer("earlier", torch.ones(geometry.size, geometry.size).tril(-1), False)
        self.register_buffer("count_scales", torch.tensor(_COUNT_SCALES), False)

    def forward(self, states: Tensor, *conditions: Tensor) -> Tensor:
        board = self.geometry.board(states)
        log_probabilities = self.out(self.read(board)).float().log_softmax(-1)
        return log_probabilities.gather(-1, board.pieces[..., None]).sum((1, 2)) - math.log(2)

    def read(self, board: Board) -> Tensor:
        """[B, T, D], each from the earlier squares alone.

        What lies between two squares is told before the later one, so an attack is known by then.
        """
        kinds, earlier = board.kinds, self.earlier.to(board.kinds.dtype)
        features = [
            _delayed(kinds),
            (board.attacks.mT * earlier) @ kinds,  # what attacks this square
            _delayed((board.attacks * earlier) @ kinds) * 0.5,  # what the last piece attacks
            (earlier @ kinds) * self.count_scales.to(kinds.dtype),
            board.black[:, None].expand_as(kinds[..., :1]).to(kinds.dtype),
        ]
        return self.trunk(torch.cat(features, -1))


class Terms(NamedTuple):
    """The log-probability of each thing that is told."""

    side: Tensor  # [B, M]
    move_squares: list[Tensor]  # two of [B, M, K]
    squares: Tensor  # [B, T, K], for those that do not end a rank
    rank_ends: Tensor  # [B, R, M, K]
    untold: Tensor  # [B, M, T], 0 at the move's squares: they are not told again


class CausalModel(PlainCausalModel):
    """log p(board | move, return), as [B, M, K]."""

    levels: Tensor

    def __init__(self, settings: CausalSettings, buckets: int, geometry: Geometry) -> None:
        super().__init__(settings, geometry)
        width, head = self.trunk.width, settings.head_width
        self.action_count = len(geometry.actions)
        self.black_moves = nn.Parameter(torch.zeros(self.action_count))
        self.embed_move = nn.Linear(2 * geometry.size + 5, head)
        self.move_squares = nn.ModuleList(zeros(head, 2 * PIECE_KINDS) for _ in range(2))
        self.embed_pieces = nn.ModuleList(nn.Linear(PIECE_KINDS, head, False) for _ in range(2))
        self.tilt = zeros(width, PIECE_KINDS)
        self.rank_ends = RankEnds(geometry, width, head, buckets)
        self.register_buffer("levels", torch.linspace(-2, 2, buckets), False)

    def begin_unconditioned(self) -> None:
        """It does already: the conditions start with no say."""

    def forward(self, states: Tensor, *conditions: Tensor) -> Tensor:
        terms, ends = self.terms(states, actions=conditions[0]), self.rank_ends.squares
        with torch.autocast(states.device.type, enabled=False):
            total = terms.untold.index_fill(2, ends, 0) @ terms.squares
        total = total + (terms.rank_ends * terms.untold[..., ends].mT[..., None]).sum(1)
        return total + sum(terms.move_squares, terms.side[..., None])

    def terms(self, states: Tensor, actions: Tensor) -> Terms:
        board = self.geometry.board(states)
        moves, hidden = self.geometry.moves(board, actions), self.read(board)
        side = functional.logsigmoid(self.black_moves[actions] * (2 * board.black - 1))
        places = torch.arange(self.geometry.size, device=states.device)
        picks = [
            (end[..., None] == places).to(hidden.dtype) for end in (moves.source, moves.target)
        ]
        move, move_squares = self.embed_move(torch.cat([*picks, moves.promotion], -1)), []
        for pick, head, embed in zip(picks, self.move_squares, self.embed_pieces, strict=True):
            kind = pick @ board.kinds
            move_squares.append(_told(self._tilted(*head(move.relu()).chunk(2, -1)), kind))
            move = move + embed(kind)  # only now that it is told
        logits = self._tilted(self.out(hidden), self.tilt(hidden))
        rank_ends = self.rank_ends(board, moves, move, hidden, logits)
        untold = (1 - picks[0] - picks[1]).float()
        return Terms(side, move_squares, _told(logits, board.kinds), rank_ends, untold)

    def _tilted(self, logits: Tensor, tilts: Tensor) -> Tensor:
        """[..., V] -> [..., V, K]. In fp32: Bayes' rule takes small differences of large sums."""
        return torch.addcmul(logits.float()[..., None], tilts.float()[..., None], self.levels)


def _told(logits: Tensor, kinds: Tensor) -> Tensor:
    """[..., V, K] and one-hot [..., V] -> [..., K]."""
    return (logits.log_softmax(-2) * kinds[..., None]).sum(-2)


def _delayed(values: Tensor) -> Tensor:
    return functional.pad(values[:, :-1], (0, 0, 1, 0))


CAUSAL = Network(
    CausalSettings,
    ("chess",),
    None,
    lambda settings, buckets, _: CausalModel(settings, buckets, Geometry()),
    lambda settings, *_: PlainCausalModel(settings, Geometry()),
    _with_architecture,
)
