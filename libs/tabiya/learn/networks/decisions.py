"""The decision transformer's network. A step's tokens are: frame, return, action, reward.

B windows, T steps, M tokens of a frame, N tokens of a step, S tokens in all, D width, H heads,
L layers, K return buckets.
"""

from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from tabiya.learn.networks.transformer import (
    BIAS_GAIN,
    Transformer,
    TransformerSettings,
    attend,
    zeros,
)

_UNSEEN = -1e9
_SCALE = 0.2  # of the embeddings, at first


class ContextSettings(TransformerSettings):
    context: int = Field(default=4, ge=1, le=64)  # steps that a token sees, its own included
    # With relative positions a step's keys stay right as the context slides, so they are kept.
    positions: Literal["relative", "absolute"] = "relative"
    # If a step sees the return before it, its own follows by subtraction, and κ has little say.
    past_returns: bool = False
    # If it sees the action before it, a small model learns to repeat that, and not to look.
    past_actions: bool = False


class Stem(nn.Module):
    """Maps [B, T + 1, ...] frames to the tokens of the last T, [B, T, M, D].

    It also gives its own attention over the last frame, [B, cells], if it has one.
    """

    tokens = 1


class Steps(NamedTuple):
    frames: Tensor  # [B, T + 1, ...]
    buckets: Tensor  # [B, T], as are the rest
    actions: Tensor
    rewards: Tensor
    present: Tensor


class Logits(NamedTuple):
    returns: Tensor | None  # [B, T, K]
    actions: Tensor
    rewards: Tensor  # of −1, 0 and 1


class Cache:
    """Each layer's keys and values, [B, H, S, D / H], and its newest query."""

    def __init__(self, layers: int, held: Tensor | None = None) -> None:
        self.pairs: list[Any] = (
            [None] * layers if held is None else list(held.permute(1, 2, 0, 3, 4, 5))
        )
        self.queries: list[Any] = [None] * layers

    @property
    def length(self) -> int:
        return 0 if self.pairs[0] is None else self.pairs[0][0].shape[2]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        if (held := self.pairs[layer]) is not None:
            key, value = torch.cat([held[0], key], 2), torch.cat([held[1], value], 2)
        self.pairs[layer], self.queries[layer] = (key, value), query[:, :, -1:]
        return attend(query, key, value, bias)

    def newest(self, tokens: int) -> Tensor:
        """[B, L, 2, H, tokens, D / H]."""
        parts = [part[:, :, -tokens:] for pair in self.pairs for part in pair]
        return torch.stack(parts, 1).unflatten(1, (-1, 2))


class DecisionNetwork(nn.Module):
    """With no buckets it has no return tokens, and clones."""

    def __init__(self, settings: ContextSettings, buckets: int, stem: Stem, actions: int) -> None:
        super().__init__()
        self.settings, self.stem, self.buckets = settings, stem, buckets
        self.step_tokens = tokens = stem.tokens + bool(buckets) + 2
        self.slides = settings.positions == "relative"
        width, context = settings.width, settings.context

        def table(*rows: int) -> nn.Parameter:
            return nn.Parameter(_SCALE * torch.randn(*rows, width))

        self.place = table(1 if self.slides else context, tokens)
        self.embed_action, self.embed_reward = table(actions), table(3)
        self.trunk = Transformer(settings)
        self.action_head, self.reward_head = zeros(width, actions), zeros(width, 3)
        if buckets:
            # Begun as smooth waves, so that near returns are alike.
            # Once transformers has loaded a model, linspace can ignore the default device.
            shares = torch.linspace(0, 1, buckets, device=self.place.device)
            angles = 4 * torch.randn(width) * shares[:, None]
            self.embed_return = nn.Parameter(2 * _SCALE * (angles + 7 * torch.rand(width)).sin())
            self.return_head = zeros(width, buckets)
        if self.slides:
            shape = (settings.layers, 1, settings.heads, context * tokens * tokens)
            self.offset_bias = nn.Parameter(torch.zeros(shape))

    @property
    def history(self) -> int:
        """The past steps that bear on a decision. The oldest counts only for its frame."""
        return (self.settings.layers if self.slides else 1) * (self.settings.context - 1) + 1

    def forward(self, steps: Steps) -> Logits:
        tokens, _ = self.embed(steps)
        biases = self.layout(steps.present.shape[1])
        hidden = self.run(tokens.flatten(1, 2), biases, steps.present).view(tokens.shape)
        returns = self.return_head(hidden[:, :, -4]) if self.buckets else None
        return Logits(
            returns, self.action_head(hidden[:, :, -3]), self.reward_head(hidden[:, :, -2])
        )

    def embed(self, steps: Steps) -> tuple[Tensor, Tensor | None]:
        """[B, T, N, D], and the stem's attention."""
        seen, attention = self.frame_tokens(steps.frames)
        aimed = [self.return_token(steps.buckets, seen)] if self.buckets else []
        done = self.outcome_tokens(steps.actions, steps.rewards)
        return torch.cat([seen, *aimed, done], 2), attention

    def frame_tokens(self, frames: Tensor) -> tuple[Tensor, Tensor | None]:
        tokens, attention = self.stem(frames)
        return tokens + self.place[:, : self.stem.tokens], attention

    def return_token(self, buckets: Tensor, seen: Tensor) -> Tensor:
        """[B, T] and the frames' tokens -> [B, T, 1, D], for the last T steps of a window."""
        token = nn.functional.embedding(buckets, self.embed_return)
        token = (token + self.place[-buckets.shape[1] :, -3])[:, :, None]
        # The action is read from this token. A frame that is a single token can join it at once.
        return token + seen if self.stem.tokens == 1 else token

    def outcome_tokens(self, actions: Tensor, rewards: Tensor) -> Tensor:
        """[B, T] each -> [B, T, 2, D]."""
        action = nn.functional.embedding(actions, self.embed_action)
        reward = nn.functional.embedding(rewards.sign().long() + 1, self.embed_reward)
        return torch.stack([action, reward], 2) + self.place[:, -2:]

    def layout(self, steps: int) -> Tensor:
        """Which tokens see which, as attention biases [L, 1, H or 1, S, S]."""
        settings, tokens, frame = self.settings, self.step_tokens, self.stem.tokens
        order = torch.arange(steps * tokens, device=self.place.device)
        kind, age = order % tokens, order[:, None] // tokens - order // tokens
        one_frame = (age == 0) & (kind < frame)  # its patches all see each other
        sees = ((order[:, None] >= order) | one_frame) & (age < settings.context)
        private = (kind == tokens - 2) & (not settings.past_actions)
        private |= (kind == frame) & bool(self.buckets and not settings.past_returns)
        sees &= ~private | (order[:, None] == order)
        mask = torch.where(sees, 0, _UNSEEN)
        if not self.slides:
            return mask.expand(settings.layers, 1, 1, -1, -1)
        offsets = (age.clamp(0, settings.context - 1) * tokens + kind[:, None]) * tokens + kind
        learned = self.offset_bias.index_select(-1, offsets.flatten()).unflatten(-1, offsets.shape)
        return BIAS_GAIN * learned + mask

    def run(
        self, tokens: Tensor, layout: Tensor, present: Tensor, cache: Cache | None = None
    ) -> Tensor:
        """Passes [B, n, D] tokens that follow those in the cache, and adds them to it."""
        start = cache.length if cache else 0
        biases = self._biases(layout, present, start, start + tokens.shape[1])
        mixers = [partial(cache.attend, layer) for layer in range(len(biases))] if cache else []
        return self.trunk(tokens, biases, mixers)

    def attention(self, layout: Tensor, present: Tensor, cache: Cache) -> Tensor:
        """[B, M]: how the newest token shares its attention among the newest frame's tokens."""
        end, first = cache.length, (present.shape[1] - 1) * self.step_tokens
        biases = self._biases(layout, present, end - 1, end)
        weights = [
            (query @ key.mT * query.shape[-1] ** -0.5 + bias).float().softmax(-1)
            for query, (key, _), bias in zip(cache.queries, cache.pairs, biases, strict=True)
        ]
        mean = torch.stack(weights).mean((0, 2, 3))[:, first : first + self.stem.tokens]
        return mean / mean.sum(1, keepdim=True)

    def _biases(self, layout: Tensor, present: Tensor, start: int, end: int) -> Tensor:
        absent = torch.where(present, 0, _UNSEEN).repeat_interleave(self.step_tokens, 1)
        return layout[..., start:end, :end] + absent[:, None, None, :end]
