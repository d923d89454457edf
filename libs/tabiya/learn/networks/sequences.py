"""The paper's networks, for any state that is a sequence of tokens.

B states, M actions, N legal pairs of them, K return buckets, T tokens, D width.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tabiya.core.domain import Environment
from tabiya.core.errors import UserError
from tabiya.learn.networks.base import Network
from tabiya.learn.networks.transformer import Transformer, TransformerSettings

_GPU_TOKENS_A_PASS = 1 << 18  # a few GB at width 512
_CPU_TOKENS_A_PASS = 8448  # what stays in the cache
_SCALE = 0.2  # of the embeddings, at first
_QUIET = 0.1  # of that, for conditions that join a pretrained model


class Tokens(NamedTuple):
    vocabulary: int
    length: int
    actions: int
    tokenise: Callable[[Tensor], Tensor]  # states [B, ...] -> [B, T]
    numeric: bool = False  # each place holds its own kind of number, such as a row


class _Embedding(nn.Module):
    offsets: Tensor

    def __init__(self, tokens: Tokens, width: int) -> None:
        super().__init__()
        kinds, length = tokens.vocabulary + 1, tokens.length  # the last kind starts a sequence
        table, place = torch.randn(kinds, width), torch.randn(length, width)
        if tokens.numeric:
            # A table for each place, begun as smooth waves so that near numbers are alike.
            frequency, phase = 5 * torch.randn(length, 1, width), torch.rand(length, 1, width)
            angles = frequency * torch.arange(kinds)[:, None] / kinds + math.tau * phase
            table, place = math.sqrt(2) * angles.sin().flatten(0, 1), torch.zeros_like(place)
        self.table, self.place = nn.Parameter(_SCALE * table), nn.Parameter(_SCALE * place)
        self.register_buffer("offsets", torch.arange(length) * kinds * tokens.numeric, False)

    def forward(self, tokens: Tensor) -> Tensor:
        return functional.embedding(tokens + self.offsets, self.table) + self.place


class _PairNetwork(nn.Module):
    """Runs once for each legal pair of a state and an action."""

    def __init__(self, settings: TransformerSettings, tokens: Tokens, tokens_a_pair: int) -> None:
        super().__init__()
        self.tokenise, self.action_count = tokens.tokenise, tokens.actions
        self.pairs_a_pass = max(1, _CPU_TOKENS_A_PASS // tokens_a_pair)
        self._gpu_pairs_a_pass = max(1, _GPU_TOKENS_A_PASS // tokens_a_pair)
        self.embed = _Embedding(tokens, settings.width)
        self.embed_action = nn.Embedding(tokens.actions, settings.width)
        nn.init.normal_(self.embed_action.weight, std=_SCALE)
        self.trunk = Transformer(settings)

    def forward(self, states: Tensor, actions: Tensor, legal: Tensor) -> Tensor:
        if actions.shape[1] == 1:  # as in the paper's training. Counting pairs waits for a GPU.
            return self._in_passes(self.tokenise(states), actions[:, 0])[:, None]
        tokens = self.tokenise(states).repeat_interleave(legal.sum(1), 0)
        scores = self._in_passes(tokens, actions[legal])
        return scores.new_zeros(*legal.shape, scores.shape[1]).index_put_((legal,), scores)

    def _in_passes(self, tokens: Tensor, actions: Tensor) -> Tensor:
        size = self._gpu_pairs_a_pass if tokens.is_cuda else self.pairs_a_pass
        return torch.cat(
            list(map(self.score, tokens.split(size), actions.split(size), strict=True))
        )

    def score(self, tokens: Tensor, actions: Tensor) -> Tensor:
        """[N, T] and [N] -> [N, K]."""
        raise NotImplementedError


class ReturnModel(_PairNetwork):
    """Reads the state, then the action, and gives the logits of the return."""

    def __init__(self, settings: TransformerSettings, outputs: int, tokens: Tokens) -> None:
        super().__init__(settings, tokens, tokens.length + 1)
        self.out = nn.Linear(settings.width, outputs)

    def score(self, tokens: Tensor, actions: Tensor) -> Tensor:
        sequence = [self.embed(tokens), self.embed_action(actions)[:, None]]
        return self.out(self.trunk(torch.cat(sequence, 1))[:, -1])


class StateModel(_PairNetwork):
    """log p(state | action, return), token by token. Both conditions are added to every token."""

    def __init__(self, settings: TransformerSettings, buckets: int, tokens: Tokens) -> None:
        super().__init__(settings, tokens, tokens.length * buckets)
        self.embed_return = nn.Parameter(torch.randn(buckets, 1, settings.width))
        self.out = nn.Linear(settings.width, tokens.vocabulary)
        nn.init.zeros_(self.out.weight)  # at first, the state says nothing of the return

    def score(self, tokens: Tensor, actions: Tensor) -> Tensor:
        conditions = self.embed_action(actions)[:, None, None] + self.embed_return
        return _log_likelihoods(self, tokens, conditions)

    @torch.no_grad()
    def begin_unconditioned(self) -> None:
        self.embed_action.weight.mul_(_QUIET)
        self.embed_return.mul_(_QUIET * _SCALE)


class PlainStateModel(nn.Module):
    """log p(state) as [B]. Its weights are a part of StateModel's."""

    def __init__(self, settings: TransformerSettings, tokens: Tokens) -> None:
        super().__init__()
        self.tokenise = tokens.tokenise
        self.embed = _Embedding(tokens, settings.width)
        self.trunk = Transformer(settings)
        self.out = nn.Linear(settings.width, tokens.vocabulary)

    def forward(self, states: Tensor) -> Tensor:
        return _log_likelihoods(self, self.tokenise(states), 0)[:, 0]


def _log_likelihoods(
    model: StateModel | PlainStateModel, tokens: Tensor, conditions: Tensor | int
) -> Tensor:
    """[N, T] and [N, K, 1, D] -> [N, K]."""
    earlier = functional.pad(tokens[:, :-1], (1, 0), value=model.out.out_features)
    inputs = model.embed(earlier)[:, None] + conditions  # [N, K, T, D]
    hidden = model.trunk(inputs.flatten(0, 1)).view(inputs.shape)
    # In fp32: Bayes' rule takes small differences of these large sums.
    with torch.autocast(tokens.device.type, enabled=False):
        log_probabilities = model.out(hidden.float()).log_softmax(-1)
    truth = tokens[:, None, :, None].expand(*inputs.shape[:3], 1)
    return log_probabilities.gather(-1, truth).sum((2, 3))


def sequence_network(
    tokens_of: Callable[[Any], Tokens], domains: tuple[str, ...] | None
) -> Network:
    return Network(
        TransformerSettings,
        domains,
        lambda settings, outputs, env: ReturnModel(settings, outputs, tokens_of(env)),
        lambda settings, buckets, env: StateModel(settings, buckets, tokens_of(env)),
        lambda settings, _, env: PlainStateModel(settings, tokens_of(env)),
    )


def _cell_tokens(environment: Environment) -> Tokens:
    if not environment.kinds:
        raise UserError(f'{environment.title} does not observe uint8. Use model.name="mlp".')
    length = math.prod(environment.shape)
    return Tokens(environment.kinds, length, environment.actions, lambda s: s.flatten(1).long())


TOKENS = sequence_network(_cell_tokens, None)
