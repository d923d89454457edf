"""An objective on an Encoder as a Policy. A session is the last few frames."""

import time
from collections.abc import Sequence

import numpy as np

from tabiya.core.errors import UserError
from tabiya.core.policy import Decision, Observation, ReturnDistribution
from tabiya.core.sampling import DrawSettings
from tabiya.learn.draws import draw, tempered, uniform_draws
from tabiya.learn.finiteness import validate_outputs
from tabiya.learn.hardware import Hardware
from tabiya.learn.objectives.encoded import EncodedObjective
from tabiya.learn.policy import usual_size
from tabiya.learn.session_policy import Row, SessionPolicy, numbers
from tabiya.learn.sessions import Remembered
from tabiya.learn.settings import ModelSpec


class StackPolicy(SessionPolicy):
    Sampling = DrawSettings

    def __init__(
        self, objective: EncodedObjective, spec: ModelSpec, hardware: Hardware, version: str
    ) -> None:
        super().__init__(objective, spec, hardware, version)
        self._stack, self._useful = objective.encoder.stack, numbers(objective.encoder.useful) > 0
        self._names = np.array(self.encoding.action_names)[self._useful].tolist()
        self.history = max(1, self._stack - 1)

    def act(
        self, observations: Sequence[Observation], distributions: bool = False
    ) -> list[Decision]:
        if not self.objective.acts:
            raise UserError(
                f"{self.version} is only pretrained, and chooses no action. "
                "Train a recipe that clones --from it."
            )
        return super().act(observations, distributions)

    def _decide(self, rows: list[Row], distributions: bool) -> list[Decision]:
        frames = np.zeros(
            (usual_size(len(rows)), self._stack, *rows[0].frame.shape), rows[0].frame.dtype
        )
        now = time.monotonic()
        for stack, row in zip(frames, rows, strict=False):
            seen = [*(past.frame for past in row.past), row.frame]
            stack[:] = ([seen[0]] * self._stack + seen)[-self._stack :]
            session = Remembered(row.turn.step + 1, row.past, row.frame.copy(), None, now)
            self.sessions.keep(row.turn.session, session)
        logits, prediction = self.objective.judge(self._tensor(frames))
        logits, values = (
            numbers(part)[: len(rows), self._useful] for part in (logits, prediction.values)
        )
        validate_outputs(self.version, logits, values)
        chances = tempered(logits, np.array([[row.sampling.temperature] for row in rows]))
        chances += self.objective.settings.epsilon * (1 / len(self._names) - chances)
        actions = draw(chances, uniform_draws(row.turn for row in rows)[:, 1])
        spreads: list[ReturnDistribution | None] = [None] * len(rows)
        if distributions and prediction.probabilities is not None:
            edges, probabilities = numbers(prediction.edges), numbers(prediction.probabilities)
            spreads = [ReturnDistribution(edges, each[self._useful]) for each in probabilities]
        return [
            Decision(
                self._names[action],
                dict(zip(self._names, own, strict=True)),
                self.version,
                spread,
                history_steps=self.history,
            )
            for action, own, spread in zip(actions, values.tolist(), spreads, strict=False)
        ]
