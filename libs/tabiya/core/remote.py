"""A model on an inference server as a Policy, and the messages that carry its calls."""

import os
import time
from collections.abc import Iterable, Sequence

import numpy as np

from tabiya.client import Client, ServerError
from tabiya.client.connection import DEFAULT_ADDRESS
from tabiya.client.messages import (
    observation_of,
    read_array,
    session_fields,
    split_observations,
    values_by_action,
)
from tabiya.client.sessions import pinned
from tabiya.core.errors import NotFoundError, TabiyaError, UserError
from tabiya.core.policy import Decision, Observation, ReturnDistribution
from tabiya.core.waiting import PATIENCE_S
from tabiya.v1 import inference_pb2 as messages

_OBSERVATIONS_A_CALL = 512
_PASSING_FAULTS = ("UNAVAILABLE", "RESOURCE_EXHAUSTED", "CANCELLED", "ABORTED")
_ERRORS = dict.fromkeys(
    ["INVALID_ARGUMENT", "FAILED_PRECONDITION", "UNAUTHENTICATED", "UNAVAILABLE"], UserError
)
_ERRORS["NOT_FOUND"] = NotFoundError


def worker_client() -> Client:
    """Patient, because a large model on a CPU takes minutes over a full request."""
    return Client(os.environ.get("TABIYA_SERVER") or DEFAULT_ADDRESS, timeout_s=1800)


class RemotePolicy:
    """Waits up to `patience_s` for a server that is starting, restarting or full.

    With `weights_sha256`, the server answers only from the checkpoint that has those weights.
    """

    def __init__(
        self, client: Client, model: str, patience_s: float = PATIENCE_S, weights_sha256: str = ""
    ) -> None:
        self.client, self.model, self.patience_s = client, model, patience_s
        self.weights_sha256 = weights_sha256

    def act(
        self, observations: Sequence[Observation], distributions: bool = False
    ) -> list[Decision]:
        decisions = []
        serialized = [observation_of(o.state, o.history, o.in_game, o.turn) for o in observations]
        for part in split_observations(serialized, _OBSERVATIONS_A_CALL):
            request = messages.ActRequest(
                model=self.model,
                observations=part,
                distributions=distributions,
                weights_sha256=self.weights_sha256,
            )
            reply = self._call(request)
            decisions += _decisions_of(reply)
            if part[0].HasField("turn"):
                self.model = pinned(self.model, reply.model_version)
        return decisions

    def _call(self, request: messages.ActRequest) -> messages.ActResponse:
        deadline = time.monotonic() + self.patience_s
        while True:
            try:
                return self.client.call(request)
            except ServerError as error:
                if error.code not in _PASSING_FAULTS or time.monotonic() >= deadline:
                    raise _ERRORS.get(error.code, TabiyaError)(str(error)) from None
            time.sleep(0.1)


def decode_observations(observations: Iterable[messages.Observation]) -> list[Observation]:
    """Convert the observations of a request to those that a Policy takes."""
    return [
        Observation(
            o.text or read_array(o) or "",
            tuple(o.history),
            o.in_game,
            o.turn if o.HasField("turn") else None,
        )
        for o in observations
    ]


def response_of(decisions: Sequence[Decision], distributions: bool) -> messages.ActResponse:
    response = messages.ActResponse()
    append_decisions(response, decisions, distributions)
    return response


def append_decisions(
    response: messages.ActResponse, decisions: Sequence[Decision], distributions: bool
) -> None:
    """Serialize `decisions` after those that `response` already has."""
    for decision in decisions:
        message = response.decisions.add(
            action=decision.action, legal_actions=decision.values, values=decision.values.values()
        )
        response.model_version = decision.model_version
        if decision.history_steps:
            message.MergeFrom(messages.Decision(**session_fields(decision)))
        if decision.attention is not None:
            message.attention.extend(decision.attention.tolist())
        if distributions and decision.distribution:
            message.probabilities.extend(decision.distribution.probabilities.ravel().tolist())
            response.bucket_edges[:] = decision.distribution.edges.tolist()
        if distributions and decision.state_log_likelihoods is not None:
            message.state_log_likelihoods.extend(decision.state_log_likelihoods.ravel().tolist())


def _decisions_of(response: messages.ActResponse) -> list[Decision]:
    edges = np.array(response.bucket_edges, np.float32)
    decisions = []
    for message in response.decisions:
        distribution = likelihoods = None
        if message.probabilities:
            probabilities = np.array(message.probabilities[:], np.float32)
            distribution = ReturnDistribution(edges, probabilities.reshape(-1, len(edges) + 1))
        if message.state_log_likelihoods:
            likelihoods = np.array(message.state_log_likelihoods[:]).reshape(-1, len(edges) + 1)
        values, version = values_by_action(message), response.model_version
        extra = session_fields(message) if message.history_steps else {}
        if message.attention:
            extra["attention"] = np.array(message.attention[:])
        decisions.append(
            Decision(message.action, values, version, distribution, likelihoods, **extra)
        )
    return decisions
