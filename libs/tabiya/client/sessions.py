"""The client's half of a session: an episode's latest steps, in case the server loses them."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any

from tabiya.client.messages import write_array
from tabiya.v1 import inference_pb2 as messages


class Session:
    """One episode. Settings left out are the model's own. A `seed` makes its draws repeatable."""

    def __init__(
        self,
        seed: int | None = None,
        kappa: float | None = None,
        temperature: float | None = None,
        sampler: str | None = None,
    ) -> None:
        self.name, self.step, self.model_version = secrets.token_hex(12), 0, ""
        self.seed = secrets.randbits(63) if seed is None else seed
        self.sampling = messages.Sampling(kappa=kappa, temperature=temperature, sampler=sampler)
        self._past: list[messages.PastStep] = []

    def turn(self, reward: float, with_history: bool) -> messages.Turn:
        if self._past:
            self._past[-1].reward = reward
        turn = messages.Turn(
            session=self.name,
            step=self.step,
            seed=self.seed,
            sampling=self.sampling,
            past=self._past if with_history else self._past[-1:],
        )
        if self._past and not with_history:
            turn.past[0].ClearField("array")
            turn.past[0].ClearField("array_type")
        return turn

    def record(self, state: bytes, decision: Any) -> None:
        bucket, self.model_version = decision.return_bucket, decision.model_version
        step = messages.PastStep(action=int(decision.action), return_bucket=bucket)
        write_array(step, state)
        self._past = [*self._past, step][-(decision.history_steps or 1) :]
        self.step += 1


Asked = tuple[Session, bytes, messages.Turn]


def pinned(model: str, version: str) -> str:
    """What to ask for, to keep to the checkpoint that answered: "run" and "run@5" give "run@5"."""
    return version if version.startswith(f"{model}@") else model


def play_step[Decision](
    act: Callable[[list[Asked]], list[Decision]],
    sessions: Sequence[Session],
    states: Sequence[Any],
    rewards: Sequence[float],
) -> list[Decision]:
    """Return a decision for each session. Resend a lost session with its history.

    Each of `states` is bytes, or an array that already has the model's dtype.
    """
    if not len(sessions) == len(states) == len(rewards):
        raise ValueError("Give one state and one reward for each session.")
    arrays = [state if isinstance(state, bytes) else state.tobytes() for state in states]
    decisions: list[Any] = [None] * len(sessions)
    waiting = list(range(len(sessions)))
    for with_history in (False, True):
        if not waiting:
            break
        asked = [
            (sessions[n], arrays[n], sessions[n].turn(rewards[n], with_history)) for n in waiting
        ]
        for number, decision in zip(waiting, act(asked), strict=True):
            decisions[number] = decision
        waiting = [number for number in waiting if decisions[number].session_lost]
    if waiting:
        raise ValueError("A session was begun with another model. Start a new one.")
    for session, array, decision in zip(sessions, arrays, decisions, strict=True):
        session.record(array, decision)
    return decisions
