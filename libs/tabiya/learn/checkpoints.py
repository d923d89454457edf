"""Saves and loads weights: checkpoints in the store, and exported files. All are safetensors."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
from torch import Tensor, float32

from tabiya.core.errors import UserError
from tabiya.core.files import write_whole
from tabiya.core.objects import (
    Manifest,
    get_file,
    publish,
    put_file,
)
from tabiya.core.policy import Policy
from tabiya.core.runs import Checkpoint, checkpoint_prefix, is_plain, newest_checkpoint
from tabiya.core.settings import parse
from tabiya.core.store import Store
from tabiya.learn.build import build_objective, build_policy
from tabiya.learn.hardware import Precision, choose_hardware
from tabiya.learn.loop import Learner, Log
from tabiya.learn.model_files import read_model_file, read_model_origin, serialize_model
from tabiya.learn.objectives.base import Objective
from tabiya.learn.settings import ModelSpec

_SUFFIX = ".safetensors"


class Weights(NamedTuple):
    spec: ModelSpec
    tensors: dict[str, Tensor]
    version: str  # RUN@STEP
    origin: dict[str, Any]


def save_checkpoint(
    store: Store,
    run: str,
    learner: Learner,
    origin: dict[str, Any],
    logs: list[Log],
    previous_step: int | None = None,
) -> Checkpoint:
    """Publish the learner's state, unless another trainer has written since `previous_step`.

    `previous_step` is the step that this trainer last wrote or resumed from, or -1 in a new run.
    By default, only a checkpoint at or after the learner's step is a conflict.
    """
    if previous_step is None:
        previous_step = learner.step - 1
    # Two trainers need not checkpoint at the same steps, so `publish` alone would miss a conflict.
    newest = newest_checkpoint(store, run)
    if newest and newest.step > previous_step:
        raise _build_conflict_error(run, min(newest.step, learner.step))
    prefix = checkpoint_prefix(run, learner.step)
    parts = learner.objective.state_dict(), learner.optimiser.tensors()
    files = [put_file(store, prefix, safetensors.torch.save(part), _SUFFIX) for part in parts]
    details = {"step": learner.step, "logs": logs}
    manifest = Manifest(kind="checkpoint", files=files, origin=origin, details=details)
    if not publish(store, prefix, manifest):
        raise _build_conflict_error(run, learner.step)
    return Checkpoint(run, manifest)


def _build_conflict_error(run: str, step: int) -> UserError:
    return UserError(
        f'Another trainer wrote step {step} of "{run}", or a later step, first, so this one stops. '
        "Let it finish, or train under another --name."
    )


def restore(store: Store, checkpoint: Checkpoint, learner: Learner) -> None:
    learner.objective.load_state_dict(_read_tensors(store, checkpoint, 0))
    learner.optimiser.load(_read_tensors(store, checkpoint, 1))
    learner.step = checkpoint.step


def read_origin(model: Checkpoint | Path) -> tuple[str, dict[str, Any]]:
    """RUN@STEP, and what the model was made from."""
    if isinstance(model, Checkpoint):
        return model.name, model.manifest.origin
    return read_model_origin(model)


def read_weights(store: Store, model: Checkpoint | Path) -> Weights:
    if isinstance(model, Checkpoint):
        version, origin = read_origin(model)
        tensors = _read_tensors(store, model, 0)
    else:
        tensors, version, origin = read_model_file(model)
    return Weights(parse(ModelSpec, origin.get("spec", {})), tensors, version, origin)


def export_weights(weights: Weights, path: Path, half: bool = False) -> Path:
    """Write `weights` to a model file. With `half`, store the matrices that fit fp16 in fp16."""
    tensors = weights.tensors
    if half:
        tensors = {name: _to_half_precision(tensor) for name, tensor in tensors.items()}
    return write_whole(path, serialize_model(tensors, weights.version, weights.origin))


def _to_half_precision(tensor: Tensor) -> Tensor:
    """Return `tensor` in fp16, or unchanged if it is a vector, is not fp32 or would overflow."""
    if tensor.ndim < 2 or tensor.dtype != float32:
        return tensor
    converted = tensor.half()
    return converted if converted.isfinite().equal(tensor.isfinite()) else tensor


def load_into(objective: Objective, weights: Weights, to_tune: bool = False) -> Objective:
    load: Callable[[dict[str, Tensor]], Any] = objective.load_state_dict
    if to_tune:
        load = objective.start_from_plain if is_plain(weights.origin) else objective.start_from
    try:
        load(weights.tensors)
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()[:200]
        raise UserError(f"The weights of {weights.version} do not fit the model: {cause}") from None
    return objective


def policy_of(weights: Weights, precision: Precision = "auto") -> Policy:
    objective = load_into(build_objective(weights.spec), weights)
    return build_policy(objective, weights.spec, choose_hardware(precision), weights.version)


def _read_tensors(store: Store, checkpoint: Checkpoint, index: int) -> dict[str, Tensor]:
    data = get_file(store, checkpoint.prefix, checkpoint.manifest.files[index])
    try:
        return safetensors.torch.load(data)
    except safetensors.SafetensorError:
        raise UserError(f"{checkpoint.name} is damaged. Use an earlier step of the run.") from None
