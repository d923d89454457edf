import itertools

import numpy as np
import pytest
from helpers import online_recipe

from tabiya.core.errors import UserError
from tabiya.core.objects import Manifest, publish
from tabiya.core.policy import Observation
from tabiya.core.runs import checkpoint_steps, curve_prefix, open_checkpoint
from tabiya.evaluator.episodes import evaluate_episodes
from tabiya.learn.checkpoints import policy_of, read_weights
from tabiya.learn.hardware import choose_hardware
from tabiya.runner.recipe import load_recipe
from tabiya.trainer.pruning import prune
from tabiya.trainer.request import TrainRequest
from tabiya.trainer.run import train


def trained_policy(store, recipe, assignments, **request):
    settings = load_recipe(recipe, assignments).run_settings()
    asked = TrainRequest(run="r", settings=settings, **request)
    train(store, asked, choose_hardware("fp32", use_gpu=False))
    return policy_of(read_weights(store, open_checkpoint(store, "r")), "fp32"), settings


def exact_q():
    """Q of the uniform policy in the open room, by dynamic programming: {(agent, object): [4]}.

    A state does not tell the time, so each time's Q is weighted by how often the state occurs then.
    """
    moves = np.zeros((4, 16, 16))
    for action, (down, right) in enumerate([(-1, 0), (0, 1), (1, 0), (0, -1)]):
        for row, column in itertools.product(range(4), repeat=2):
            to = 4 * np.clip(row + down, 0, 3) + np.clip(column + right, 0, 3)
            moves[action, 4 * row + column, to] = 1
    exact = {}
    for goal in range(16):
        elsewhere, value, q_by_time = np.arange(16) != goal, np.zeros(16), []
        for _ in range(10):
            q_by_time.insert(0, moves @ np.where(elsewhere, value, 1))
            value = q_by_time[0].mean(0)
        visits = [elsewhere / 15]
        for _ in range(9):
            visits.append(visits[-1] @ moves.mean(0) * elsewhere)
        for agent in np.flatnonzero(elsewhere):
            weights = np.array(visits)[:, agent]
            exact[agent, goal] = weights @ np.array(q_by_time)[:, :, agent] / weights.sum()
    return exact


@pytest.mark.parametrize("network", ["grid-coordinates", "tokens"])
@pytest.mark.parametrize("objective", ["discriminative", "generative"])
def test_q_under_a_fixed_policy_matches_dynamic_programming(store, network, objective):
    fixed = ["online.epsilon=1", "online.first_persistence=0"]
    fixed += ["online.discount=1", "online.replay_frames=0"]
    sizes = ["train.steps=1600", "train.checkpoint_every=400", "train.batch_size=256"]
    parts = [f"model.name={network}", f"objective.name={objective}"]
    policy, _ = trained_policy(store, "gridworld-demo", online_recipe(*fixed, *sizes, *parts))
    exact = exact_q()
    grids = np.zeros((len(exact), 16), np.uint8)
    for grid, cells in zip(grids, exact, strict=True):
        grid[list(cells)] = 2, 3
    decisions = policy.act([Observation(grid.tobytes()) for grid in grids])
    truth = np.array(list(exact.values()))
    error = np.abs([list(decision.values.values()) for decision in decisions] - truth).mean()
    print(f"mean absolute error: {error:.4f}")
    assert error < 0.05
    assert np.abs(truth - truth.mean(1, keepdims=True)).mean() > 0.08  # ignoring actions would fail


def test_an_environment_that_is_not_ours_is_learned(store):
    policy, settings = trained_policy(
        store, "cartpole", ["train.steps=1000", "train.precision=fp32"]
    )
    # A random policy lasts about 22 steps.
    assert evaluate_episodes(policy, settings.spec.environment, 20, 0)["mean_return"] > 100


def test_an_environment_with_discrete_observations_trains(store):
    changes = ["environment.id=FrozenLake-v1", "train.steps=25", "objective.high=1"]
    policy, settings = trained_policy(store, "cartpole", changes)
    assert settings.spec.environment.shape == [16]
    assert 0 <= evaluate_episodes(policy, settings.spec.environment, 5, 0)["mean_return"] <= 1


def test_the_papers_recipe_trains_on_each_frame_once(store):
    _, settings = trained_policy(store, "gridworld-paper", ["train.steps=20"])
    log = open_checkpoint(store, "r").manifest.details["logs"][-1]
    assert 20 * 64 <= log["frames"] < 20 * 64 + 10 * settings.online.episodes
    paper = load_recipe("gridworld-paper")
    assert paper.train.steps * paper.train.batch_size == 12_800_000


def test_old_checkpoints_are_pruned_unless_they_wait_for_their_evaluation(store):
    changes = ["train.steps=20", "train.checkpoint_every=2", "online.keep_checkpoints=2"]
    trained_policy(store, "gridworld-demo", online_recipe(*changes), spare_every=6)
    assert checkpoint_steps(store, "r") == [0, 6, 12, 18, 20]
    publish(store, curve_prefix("r", 6), Manifest(kind="episodes"))
    prune(store, "r", 2, 6)
    assert checkpoint_steps(store, "r") == [0, 12, 18, 20]


@pytest.mark.parametrize(
    ("recipe", "change", "message"),
    [
        ("cartpole", "environment.id=Pendulum-v1", "Discrete actions"),
        ("cartpole", "environment.id=CartPol-v1", "CartPole"),
        ("cartpole", "environment.options.colour=1", "colour"),
        ("cartpole", "environment.id=os:Thing-v0", "names a module"),
        ("cartpole", "objective.name=generative", "cannot model states"),
        ("gridworld-demo", "environment.level=detur", 'Did you mean "detour"'),
        ("gridworld-demo", "model.name=chess-squares", "not for gridworld"),
        ("gridworld-demo", "label.boards=5", r"no \[label\]"),
        ("chess-demo", "model.name=tokens", "not for chess"),
    ],
)
def test_mistakes_are_named(recipe, change, message):
    with pytest.raises(UserError, match=message):
        load_recipe(recipe, [change]).run_settings()


def test_returns_that_the_model_cannot_tell_stop_the_run(store):
    with pytest.raises(UserError, match=r"run from -33.* objective\.low"):
        trained_policy(store, "cartpole", ["environment.id=Acrobot-v1"])


def test_a_trainer_that_falls_behind_a_pruning_rival_stops(store):
    changes = online_recipe(
        "train.steps=20", "train.checkpoint_every=2", "online.keep_checkpoints=2"
    )
    asked = TrainRequest(run="r", settings=load_recipe("gridworld-demo", changes).run_settings())
    hardware = choose_hardware("fp32", use_gpu=False)
    with pytest.raises(UserError, match="Another trainer wrote step 2 "):
        train(store, asked, hardware, on_checkpoint=lambda _: train(store, asked, hardware))
