"""A decision transformer as a Policy.

B observations, T steps, N tokens of a step.
"""

import time
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabiya.core.policy import Decision
from tabiya.core.sampling import SamplingSettings
from tabiya.data.pools import window_steps
from tabiya.learn.draws import draw, uniform_draws
from tabiya.learn.finiteness import validate_outputs
from tabiya.learn.hardware import Hardware
from tabiya.learn.networks.decisions import Cache, Steps
from tabiya.learn.objectives.decisions import DecisionTransformer, action_chances, expert_returns
from tabiya.learn.session_policy import Row, SessionPolicy, numbers
from tabiya.learn.sessions import Past, Remembered
from tabiya.learn.settings import ModelSpec


class DecisionPolicy(SessionPolicy):
    Sampling = SamplingSettings

    def __init__(
        self, objective: DecisionTransformer, spec: ModelSpec, hardware: Hardware, version: str
    ) -> None:
        super().__init__(objective, spec, hardware, version)
        self.network = objective.network
        self.history, self.buckets = self.network.history, self.network.buckets
        self._layout = cache(self.network.layout)  # the weights no longer change

    def _decide(self, rows: list[Row], distributions: bool) -> list[Decision]:
        """With `distributions`, each decision has its attention over the frame."""
        network = self.network
        begin = self._recount if rows[0].keys is None else self._go_on
        cache, present, tokens, attention = begin(rows)
        layout = self._layout(present.shape[1])
        hidden = network.run(tokens, layout, present, cache)[:, -1]
        kappa, temperature, notebook = np.array(
            [(s.kappa, s.temperature, s.sampler == "notebook") for _, s, *_ in rows]
        ).T[..., None]
        draws, buckets = uniform_draws(row.turn for row in rows), np.zeros(len(rows), int)
        if network.buckets:
            return_logits = numbers(network.return_head(hidden))
            validate_outputs(self.version, return_logits)
            aims = expert_returns(return_logits, kappa, notebook > 0)
            buckets = draw(aims, draws[:, 0])
            token = network.return_token(self._tensor(buckets[:, None]), tokens[:, None, -1:])
            hidden = network.run(token[:, 0], layout, present, cache)[:, -1]
        action_logits = numbers(network.action_head(hidden))
        validate_outputs(self.version, action_logits)
        chances = action_chances(action_logits, temperature, notebook > 0)
        if distributions and attention is None:
            attention = network.attention(layout, present, cache)
        maps = numbers(attention) if distributions else [None] * len(rows)
        self._remember(rows, cache)
        names = self.encoding.action_names
        return [
            Decision(
                names[action],
                dict(zip(names, values, strict=True)),
                self.version,
                return_bucket=bucket,
                history_steps=network.history,
                attention=cells,
            )
            for action, values, bucket, cells in zip(
                draw(chances, draws[:, 1]), chances.tolist(), buckets.tolist(), maps, strict=True
            )
        ]

    def _recount(self, rows: list[Row]) -> tuple[Cache, Tensor, Tensor, Any]:
        """All the tokens up to the new frame's, laid out as a window is in training."""
        network = self.network
        size = max(network.history, network.settings.context + network.slides)
        last = np.array([len(row.past) for row in rows])
        places, present = window_steps(last, last + 1, size)
        episodes = [[*row.past, Past(row.frame, 0, 0, 0)] for row in rows]
        picked = [e[place] for e, own in zip(episodes, places, strict=True) for place in own]
        frames, *rest = (
            self._tensor(np.array(part)).unflatten(0, places.shape)
            for part in zip(*picked, strict=True)
        )
        steps = Steps._make([frames, *(part[:, 1:] for part in rest), self._tensor(present)])
        tokens, attention = network.embed(steps)
        unknown = network.step_tokens - network.stem.tokens
        known = tokens.flatten(1, 2)[:, :-unknown]
        return Cache(network.settings.layers), steps.present, known, attention

    def _go_on(self, rows: list[Row]) -> tuple[Cache, Tensor, Tensor, Any]:
        """Only the tokens that the keys lack: the last action and reward, and the new frame's."""
        network, last = self.network, np.array([row.turn.step for row in rows])
        present = window_steps(last, last + 1, network.settings.context + 1)[1]
        frames = np.array([(row.past[-1].frame, row.frame) for row in rows])
        seen, attention = network.frame_tokens(self._tensor(frames))
        actions = self._tensor(np.array([[row.past[-1].action] for row in rows]))
        rewards = self._tensor(np.array([[row.past[-1].reward] for row in rows]))
        parts = network.outcome_tokens(actions, rewards), seen
        keys = torch.stack([row.keys for row in rows if row.keys is not None])
        cache = Cache(network.settings.layers, keys)
        return cache, self._tensor(present), torch.cat(parts, 2)[:, 0], attention

    def _remember(self, rows: list[Row], cache: Cache) -> None:
        network, now = self.network, time.monotonic()
        kept = network.settings.context * network.step_tokens - 2
        keys = cache.newest(kept) if network.slides else None
        for number, row in enumerate(rows):
            # Copies: a view would keep the whole batch in memory.
            past, own = (row.past, None) if keys is None else ([], keys[number].clone())
            session = Remembered(row.turn.step + 1, past, row.frame.copy(), own, now)
            self.sessions.keep(row.turn.session, session)
