"""Builds an objective and its networks from their names, and its policy."""

from typing import Any, Literal

from tabiya.core.errors import UserError
from tabiya.core.policy import Policy
from tabiya.core.registry import find
from tabiya.core.settings import parse
from tabiya.data.pools import WindowSpec
from tabiya.learn.decision_policy import DecisionPolicy
from tabiya.learn.hardware import Hardware
from tabiya.learn.networks.base import Build
from tabiya.learn.objectives.base import Objective
from tabiya.learn.policy import NetworkPolicy
from tabiya.learn.settings import ModelSpec
from tabiya.learn.stack_policy import StackPolicy


def _part(kind: Literal["network", "objective"], values: dict[str, Any]) -> tuple[Any, Any]:
    section = "model" if kind == "network" else kind
    if not isinstance(values.get("name"), str):
        raise UserError(f'The setting "{section}.name" is missing. Add it to the recipe.')
    part = find(kind, values["name"])
    own = {key: value for key, value in values.items() if key != "name"}
    return part, parse(part.Settings, own, section)


def _builder(spec: ModelSpec) -> Build:
    network, name = _part("network", spec.model)[0], spec.model["name"]
    if not (spec.domain in network.domains if network.domains else spec.environment):
        raise UserError(f'The network "{name}" is not for {spec.domain}. Change model.name.')
    objective = _part("objective", spec.objective)[0]
    if objective.needs_encoder:
        build, lack = network.build_encoder, "gives no features"
    elif network.build_encoder and not network.build:
        build, lack = None, "only gives features"
    elif objective.needs_history:
        build, lack = network.build_sequence_model, "sees one state at a time"
    elif not objective.needs_state_model:
        build = network.build
        lack = "reads whole episodes" if network.build_sequence_model else "only models states"
    else:
        build = network.build_state_model if objective.acts else network.build_plain_state_model
        lack = "cannot model states"
    if not build:
        raise UserError(f'The network "{name}" {lack}. Change it, or the objective.')
    return build


def resolve(spec: ModelSpec) -> ModelSpec:
    """Checks the parts' settings and fills in their defaults, which a later release may change."""
    _builder(spec)
    network, settings = _part("network", spec.model)
    model = spec.model | network.complete(settings).model_dump()
    return with_defaults(spec.model_copy(update={"model": model}))


def with_defaults(spec: ModelSpec) -> ModelSpec:
    """A stored spec lacks the settings that were added after it was written."""
    model = spec.model | _part("network", spec.model)[1].model_dump()
    objective = spec.objective | _part("objective", spec.objective)[1].model_dump()
    return spec.model_copy(update={"model": model, "objective": objective})


def build_objective(spec: ModelSpec) -> Objective:
    build, network_settings = _builder(spec), _part("network", spec.model)[1]
    objective, settings = _part("objective", spec.objective)
    return objective(settings, lambda outputs: build(network_settings, outputs, spec.environment))


def build_policy(objective: Any, spec: ModelSpec, hardware: Hardware, version: str) -> Policy:
    in_sessions = StackPolicy if objective.needs_encoder else DecisionPolicy
    kind = in_sessions if objective.needs_history else NetworkPolicy
    return kind(objective, spec, hardware, version)


def window_of(spec: ModelSpec) -> WindowSpec | None:
    """The windows that it learns from. None if it takes single states."""
    objective = find("objective", spec.objective["name"])
    window = objective.window_spec(spec.objective)
    if not objective.needs_encoder:
        return window
    return window._replace(frames_before=find("network", spec.model["name"]).stack - 1)
