import chess
import numpy as np
import pytest
from torch.nn.modules.module import register_module_parameter_registration_hook

from tabiya.core.errors import UserError
from tabiya.domains.chess.encoding import encode_states
from tabiya.learn import flops
from tabiya.learn.build import build_objective
from tabiya.runner.costs import estimate_costs
from tabiya.runner.recipe import load_recipe

# One recipe for each built-in network, at a reduced size.
RECIPES = {
    "chess-squares": "chess-demo model.layers=1",
    "chess-causal": "chess-generative model.layers=1",
    "chess-paper": "chess-baseline model.layers=1",
    "chess-paper-policy": "chess-paper-bc model.layers=1 model.width=32",
    "atari-conv": "atari-demo model.layers=1",
    "atari-patches": "atari-paper-10m model.layers=1 model.width=32",
    "atari-impala": "atari-cql",
    "atari-nature": "atari-c51",
    "grid-coordinates": "gridworld-demo",
    "grid-steps": "gridworld-dt model.layers=1",
    "tokens": "gridworld-paper model.layers=1",
    "mlp": "cartpole",
}


@pytest.fixture
def allocated_sizes():
    """Return a list that receives the element count of each parameter that has memory."""
    sizes = []

    def record_size(module, name, parameter):
        if parameter.untyped_storage().device.type != "meta":
            sizes.append(parameter.numel())

    with register_module_parameter_registration_hook(record_size):
        yield sizes


def load_spec(network):
    name, *assignments = RECIPES[network].split()
    return load_recipe(name, assignments).run_settings().spec


def make_states(spec):
    if spec.domain == "chess":
        return encode_states([chess.STARTING_FEN])
    if spec.environment:
        return np.zeros((1, *spec.environment.shape), spec.environment.dtype)
    return np.zeros((1, 84, 84), np.uint8)


@pytest.mark.parametrize("network", RECIPES)
def test_cost_without_weights_equals_cost_with_weights(network, allocated_sizes):
    spec = load_spec(network)
    states = make_states(spec)
    assert spec.model["name"] == network
    parameter_count, flop_count = flops.model_cost(spec, states, 1)
    assert flops.count_parameters(spec) == parameter_count
    assert allocated_sizes == []
    objective = build_objective(spec)
    assert parameter_count == sum(p.numel() for p in objective.parameters() if p.requires_grad)
    assert flop_count == flops._count_flops(objective, spec, states, 1)


def test_dry_run_allocates_no_weights_and_writes_nothing(store, allocated_sizes):
    recipe = load_recipe("cartpole", ["model.layers=2", "model.width=4096", "objective.buckets=16"])
    training = estimate_costs(store, recipe, "run")["stages"][0]
    weight_count = 4 * 4096 + 4096 * 4096 + 4096 * 2 * 16  # 4 inputs, 2 actions
    assert training["flops"] == training["samples"] * 3 * 2 * weight_count
    assert allocated_sizes == []
    assert not store.root.exists()


def test_network_that_reads_its_weights_is_allocated_up_to_a_limit(monkeypatch):
    def build_with_branch(spec):
        objective = build_objective(spec)
        weight = next(objective.parameters())
        predict = objective.predict
        objective.predict = lambda batch: predict(batch) if weight.abs().sum() >= 0 else None
        return objective

    spec = load_spec("mlp")
    expected = flops.model_cost(spec, make_states(spec), 1)
    monkeypatch.setattr(flops, "build_objective", build_with_branch)
    assert flops.model_cost(spec, make_states(spec), 1) == expected
    monkeypatch.setattr(flops, "MAX_ALLOCATED_PARAMETERS", 1000)
    with pytest.raises(UserError, match="cannot run without its weights"):
        flops.model_cost(spec, make_states(spec), 1)
