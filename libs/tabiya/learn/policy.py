"""A trained objective as a Policy."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch

from tabiya.core.errors import UserError
from tabiya.core.policy import Decision, Observation, ReturnDistribution
from tabiya.core.registry import find
from tabiya.data.batches import Batch, pad, take
from tabiya.learn.conversion import convert_observations
from tabiya.learn.finiteness import NonFiniteModelError, validate_outputs
from tabiya.learn.graphs import ReplayedPrediction, can_replay
from tabiya.learn.hardware import Hardware
from tabiya.learn.objectives.base import Objective, Prediction
from tabiya.learn.settings import ModelSpec

_ACTIONS_A_PASS = {"cpu": 4096, "cuda": 32_768}  # on a CPU, what stays in its cache
# A CPU compiles bf16 kernels for each new number of states, in about 8 ms and 9 MB.
_PASS_SIZES = sorted(factor << power for factor in (1, 3) for power in range(16))
_SPARE_ACTIONS = 128  # padding that costs less than another pass


class NetworkPolicy:
    def __init__(
        self, objective: Objective, spec: ModelSpec, hardware: Hardware, version: str
    ) -> None:
        self.objective = objective.to(hardware.device)
        self.hardware, self.version = hardware, version
        self._environment = spec.environment
        self.encoding = find("domain", spec.domain).encoding(spec.environment)
        # Not a method: in a cycle, the weights would outlive the policy until a full collection.
        self._predict: Callable[[Batch], Prediction] = partial(_predict, objective, hardware)
        if can_replay(objective, hardware):
            self._predict = ReplayedPrediction(self._predict)
        self._names = np.array(self.encoding.action_names, object)

    def act(
        self, observations: Sequence[Observation], distributions: bool = False
    ) -> list[Decision]:
        if not observations:
            return []
        if not (self.objective.acts or distributions):
            raise UserError(
                f"{self.version} is a plain state model, which chooses no action. "
                "Train a generative recipe --from it."
            )
        if environment := self._environment:
            observations = convert_observations(observations, environment.dtype, environment.shape)
        rows = self.encoding.encode_observations(observations)
        order = np.argsort(rows.counts, kind="stable")  # so that each pass needs little padding
        decisions: dict[int, Decision] = {}
        each = max(1, len(rows.actions) // len(order))
        most = max(1, _ACTIONS_A_PASS[self.hardware.device.type] // each)
        for size in pass_sizes(len(order), most, _SPARE_ACTIONS // each):
            indices, order = order[:size], order[size:]
            batch = pad(take(rows, np.resize(indices, size)))
            with torch.inference_mode():
                prediction = self._predict(self.hardware.load(batch))
            names, numbers = self._names[batch.actions].tolist(), prediction.values.tolist()
            probabilities, edges, likelihoods = (
                part.cpu().numpy() if distributions and part is not None else None
                for part in prediction[1:]
            )
            for row, index in enumerate(indices.tolist()):
                count, spread = rows.counts[index], None
                by_action = dict(zip(names[row][:count], numbers[row], strict=False))
                if not math.isfinite(sum(by_action.values())):
                    raise NonFiniteModelError(self.version)
                if probabilities is not None and edges is not None:
                    spread = ReturnDistribution(edges, probabilities[row, :count])
                    validate_outputs(self.version, spread.probabilities)
                if likelihoods is not None:
                    validate_outputs(self.version, likelihoods[row, :count])
                decisions[index] = Decision(
                    self.encoding.choose_action(observations[index], by_action)
                    if by_action
                    else "",
                    by_action,
                    self.version,
                    spread,
                    None if likelihoods is None else likelihoods[row, :count],
                )
        return [decisions[index] for index in range(len(observations))]


def _predict(objective: Objective, hardware: Hardware, batch: Batch[torch.Tensor]) -> Prediction:
    with hardware.autocast():
        return objective.predict(batch)


def usual_size(count: int) -> int:
    """The smallest that holds `count`."""
    return next(size for size in _PASS_SIZES if size >= count)


def pass_sizes(count: int, most: int, spare: int) -> Iterator[int]:
    """Usual sizes that cover `count`: 151, with at most 100 and 2 to spare, gives 96, 48 and 8."""
    while count > 0:
        fitting = [size for size in _PASS_SIZES if size <= min(most, count + spare)]
        size = next((size for size in fitting if size >= count), fitting[-1])
        yield size
        count -= size
