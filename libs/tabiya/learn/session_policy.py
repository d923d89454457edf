"""What the policies that play whole episodes share: checking turns, and recalling sessions."""

import math
from collections.abc import Sequence
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabiya.client.messages import read_array
from tabiya.core.errors import UserError
from tabiya.core.policy import Decision, Observation
from tabiya.core.registry import find
from tabiya.core.sampling import DrawSettings
from tabiya.core.settings import parse
from tabiya.learn.conversion import convert_observations
from tabiya.learn.hardware import Hardware
from tabiya.learn.sessions import Past, Sessions
from tabiya.learn.settings import ModelSpec

_MAX_NAME = 64
_ROWS_A_PASS = 256


class Row(NamedTuple):
    """One observation, with all that is known of its episode."""

    turn: Any
    sampling: Any
    frame: np.ndarray
    past: list[Past]
    keys: Tensor | None = None


class SessionPolicy:
    """It takes over the objective: its matrices are converted for good."""

    Sampling: type[DrawSettings]  # what a session may change
    history: int  # the past steps that bear on a decision
    buckets = 0  # of the returns that it aims for

    def __init__(self, objective: Any, spec: ModelSpec, hardware: Hardware, version: str) -> None:
        self.objective = objective.to(hardware.device)
        self.hardware, self.version, self.sessions = hardware, version, Sessions()
        self.encoding = find("domain", spec.domain).encoding(spec.environment)
        # A model without an environment was trained on recorded frames, which are uint8.
        self._dtype = spec.environment.dtype if spec.environment else "uint8"
        self._shape = spec.environment.shape if spec.environment else None
        self._defaults = objective.settings.model_dump(include=set(self.Sampling.model_fields))
        self._usual = self.Sampling(**self._defaults)
        for layer in objective.modules():  # else each call would convert them again
            if isinstance(layer, torch.nn.Linear):
                layer.to(hardware.dtype)

    def act(
        self, observations: Sequence[Observation], distributions: bool = False
    ) -> list[Decision]:
        asked = self._checked(observations)  # a refusal must leave every session as it was
        self.sessions.tidy()
        rows = list(map(self._recall, asked))
        lost = Decision("", {}, self.version, history_steps=self.history, session_lost=True)
        decisions = [lost] * len(rows)
        for cached in (False, True):
            alike = {n: r for n, r in enumerate(rows) if r and (r.keys is not None) == cached}
            for chosen in batched(alike, _ROWS_A_PASS, strict=False):
                with torch.inference_mode(), self.hardware.autocast():
                    made = self._decide([alike[n] for n in chosen], distributions)
                for number, decision in zip(chosen, made, strict=True):
                    decisions[number] = decision
                self.sessions.tidy()
        return decisions

    def _checked(self, observations: Sequence[Observation]) -> list[Row]:
        rows = []
        for observation, frame in zip(observations, self._frames(observations), strict=True):
            if (turn := observation.turn) is None or not 0 < len(turn.session) <= _MAX_NAME:
                raise UserError(
                    f"{self.version} plays whole episodes. Give each a session, as Client.play "
                    f"does, with a name of up to {_MAX_NAME} characters."
                )
            if not min(1, turn.step) <= len(turn.past) <= turn.step:
                raise UserError(f"Step {turn.step} cannot have {len(turn.past)} steps before it.")
            past = list(map(self._checked_past, turn.past[-self.history :]))
            own = {field.name: value for field, value in turn.sampling.ListFields()}
            sampling = parse(self.Sampling, self._defaults | own) if own else self._usual
            rows.append(Row(turn, sampling, frame, past))
        return rows

    def _checked_past(self, step: Any) -> Past:
        actions, buckets = len(self.encoding.action_names), self.buckets or 1
        if step.action >= actions or step.return_bucket >= buckets or math.isnan(step.reward):
            raise UserError(
                f"A past step needs an action below {actions}, a return bucket below {buckets}, "
                "and a reward that is a number."
            )
        frame: Any = self._frames([Observation(read_array(step))])[0] if step.array else None
        return Past(frame, step.return_bucket, step.action, step.reward)

    def _frames(self, observations: Sequence[Observation]) -> Any:
        observations = convert_observations(observations, self._dtype, self._shape)
        return self.encoding.encode_observations(observations).states if observations else []

    def _recall(self, row: Row) -> Row | None:
        """None if the session is lost, and the client has not sent enough to rebuild it."""
        session, step = self.sessions.take(row.turn.session), row.turn.step
        if session and session.step == step:
            past = [*session.past, row.past[-1]._replace(frame=session.frame)]
            return row._replace(past=past[-self.history :], keys=session.keys)
        whole = len(row.past) == min(step, self.history)
        return row if whole and all(past.frame is not None for past in row.past) else None

    def _decide(self, rows: list[Row], distributions: bool) -> list[Decision]:
        """Also keeps each row's session. All the rows have keys, or none has."""
        raise NotImplementedError

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.hardware.device)


def numbers(tensor: Tensor) -> Any:
    return tensor.double().cpu().numpy()
