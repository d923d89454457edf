"""Each baseline learns, on a problem whose answer is known."""

from functools import reduce
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tabiya.core.domain import Environment
from tabiya.core.episodes import SessionPlayer
from tabiya.core.runs import open_checkpoint
from tabiya.data.frames import compress_frames
from tabiya.data.pools import Augmentation, Pool
from tabiya.learn.build import build_objective, build_policy, resolve, window_of
from tabiya.learn.checkpoints import policy_of, read_weights
from tabiya.learn.hardware import choose_hardware
from tabiya.learn.loop import fit, new_learner
from tabiya.learn.objectives.categorical import look_ahead, project
from tabiya.learn.settings import ModelSpec, TrainSettings
from tabiya.runner.recipe import parse_recipe
from tabiya.trainer.request import TrainRequest
from tabiya.trainer.run import train

CPU = choose_hardware("fp32", use_gpu=False)
MLP = {"name": "mlp", "layers": 1, "width": 32}
ATOMS = torch.tensor([-1.0, 0, 1, 2])


def projected(reward, discount, probabilities):
    parts = (
        torch.tensor([each], dtype=torch.float32) for each in (reward, discount, probabilities)
    )
    return project(*parts, ATOMS)[0].tolist()


@pytest.mark.parametrize(
    ("reward", "discount", "before", "after"),
    [
        (0, 1, [0.1, 0.2, 0.3, 0.4], [0.1, 0.2, 0.3, 0.4]),  # each lands on its own atom
        (1, 1, [0.1, 0.2, 0.3, 0.4], [0, 0.1, 0.2, 0.7]),
        (-1, 1, [0.1, 0.2, 0.3, 0.4], [0.3, 0.3, 0.4, 0]),
        (99, 1, [0.1, 0.2, 0.3, 0.4], [0, 0, 0, 1]),
        (-99, 1, [0.1, 0.2, 0.3, 0.4], [1, 0, 0, 0]),
        (2, 0, [0.1, 0.2, 0.3, 0.4], [0, 0, 0, 1]),  # the end of a game, on the last atom
        (-1, 0, [0.1, 0.2, 0.3, 0.4], [1, 0, 0, 0]),
        (0.25, 0, [0.1, 0.2, 0.3, 0.4], [0, 0.75, 0.25, 0]),
        (0, 0.5, [1, 0, 0, 0], [0.5, 0.5, 0, 0]),
    ],
)
def test_the_projection_at_its_edges(reward, discount, before, after):
    assert projected(reward, discount, before) == pytest.approx(after, abs=1e-6)


@given(st.floats(-4, 4), st.floats(0, 1), st.lists(st.floats(0.01, 1), min_size=4, max_size=4))
def test_the_projection_keeps_the_mass_and_the_clipped_mean(reward, discount, weights):
    before, atoms = np.divide(weights, sum(weights)), ATOMS.numpy()
    after = np.array(projected(reward, discount, before.tolist()))
    assert after.sum() == pytest.approx(1, abs=1e-5)
    assert after @ atoms == pytest.approx(
        before @ (reward + discount * atoms).clip(-1, 2), abs=1e-5
    )


@pytest.mark.parametrize(
    ("discounts", "present", "expected"),
    [
        ([0.5] * 5, 5, (1 + 10 / 2 + 100 / 4 + 1000 / 8, 1 / 16, 4)),
        ([0.5, 0, 0, 0, 0], 2, (1 + 10 / 2, 0, 2)),  # the game ends
        ([0.5, 0, 0.5, 0.5, 0.5], 5, (1 + 10 / 2, 0, 4)),  # a life is lost
        ([0.5] * 5, 3, (1 + 10 / 2, 1 / 4, 2)),  # a time-out is no end
        ([0.5] * 5, 1, (0, 1, 0)),
    ],
)
def test_four_rewards_are_summed_unless_the_episode_ends(discounts, present, expected):
    rewards = torch.tensor([[1.0, 10, 100, 1000, 10_000]])
    found = look_ahead(rewards, torch.tensor([discounts]), torch.arange(5)[None] < present)
    assert tuple(each.item() for each in found) == expected


# By step and action: the chances of a reward of 0, 1 and 2. Actions matter only at steps 0 and 4.
COIN, CHOICE = [0.5, 0.5, 0], [[0.75, 0, 0.25], [0, 1, 0]]
PAYS = [[[0.9, 0, 0.1], [0.2, 0, 0.8]], [COIN] * 2, [[1, 0, 0]] * 2, [COIN] * 2, CHOICE, [COIN] * 2]


class Chances(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (6,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.eye(6, dtype="f4")[0], {}

    def step(self, action):
        reward = np.searchsorted(np.cumsum(PAYS[self.time][action]), self.np_random.random())
        self.time += 1
        return np.eye(6, dtype="f4")[self.time % 6], reward, self.time == 6, False, {}


def judge(policy, state):
    player = SessionPlayer(policy, 1, np.random.default_rng(0), {})
    return player.decide(np.arange(1), [state], np.zeros(1), attention=True)[0]


def test_c51_learns_the_exact_distribution_of_the_best_policy_from_random_play(store):
    gymnasium.register("Chances-v0", Chances)
    recipe = {
        "domain": "gym",
        "environment": {"id": "Chances-v0"},
        "model": MLP,
        "objective": {"name": "c51", "low": 0, "high": 8, "buckets": 9, "target_every": 50},
        "online": {"discount": 1, "epsilon": 1, "replay_ratio": 4, "replay_frames": 30_000},
        "train": {"steps": 500, "batch_size": 192, "optimiser": "adamw", "weight_decay": 0},
    }
    train(store, TrainRequest(run="r", settings=parse_recipe(recipe).run_settings()), CPU)
    policy = policy_of(read_weights(store, open_checkpoint(store, "r")), "fp32")
    for time in (0, 4):
        decision = judge(policy, np.eye(6, dtype="f4")[time])
        assert decision.action == "1"
        for action, learned in enumerate(decision.distribution.probabilities):
            later = [pays[1] for pays in PAYS[time + 1 :]]
            exact = np.pad(reduce(np.convolve, later, PAYS[time][action]), (0, 9))[:9]
            # The random policy's own distributions are 0.11 or more away from those of step 0.
            assert np.abs(learned - exact).sum() / 2 < 0.06


def pool_of(states, actions, rewards):
    """Episodes of one length, [E, T, ...], which all end."""
    discounts = np.tile(np.float32([0.9] * (actions.shape[1] - 1) + [0]), len(actions))
    lengths, rewards = np.full(len(actions), actions.shape[1]), np.float32(rewards).ravel()
    frames = [compress_frames(np.float32(each)) for each in states]
    steps = actions.ravel(), rewards, rewards, discounts
    return Pool(states.shape[2:], "float32", frames, lengths, *steps)


def fitted(objective, pool, steps, batch_size, start=None):
    spaces = {"shape": pool.shape, "dtype": "float32", "kinds": None, "actions": 3}
    environment = Environment(title="", id="", options={}, **spaces)
    spec = resolve(ModelSpec(domain="gym", environment=environment, model=MLP, objective=objective))
    torch.manual_seed(0)
    settings = TrainSettings(steps=steps, batch_size=batch_size, warmup_steps=10)
    learner = new_learner(build_objective(spec), settings, CPU)
    if start:
        learner.objective.start_from(start.state_dict())

    def batch(step, size):
        return pool.draw(window_of(spec), size, np.random.default_rng(step), Augmentation())

    fit(learner, SimpleNamespace(batch=batch, stats=dict), lambda logs: None)
    return learner.objective, spec


def test_cql_ranks_an_action_that_the_data_lacks_last_where_c51_ranks_it_first():
    actions = np.arange(64)[:, None] % 2
    pool = pool_of(np.ones((64, 1, 2)), actions, actions / 2 - 1)  # they pay −1 and −0.5

    def values(name):
        objective, spec = fitted({"name": name, "low": -3, "high": 3, "buckets": 13}, pool, 150, 32)
        return list(judge(build_policy(objective, spec, CPU, ""), np.ones(2, "f4")).values.values())

    assert values("c51") == pytest.approx([-1, -0.5, 0], abs=0.05)
    worse, better, absent = values("cql")
    assert absent + 1 < worse < better


def walks(seed):
    """Round a ring of 64 places, by 1, 2 or 3 as the place decides. Half of a state is noise."""
    rng = np.random.default_rng(seed)
    places = [rng.integers(64, size=128)]
    for _ in range(15):
        places.append((places[-1] + 1 + places[-1] // 2 % 3) % 64)
    places = np.stack(places, 1)
    codes = np.random.default_rng(99).normal(size=(64, 12))[places]
    states = np.concatenate([codes, rng.normal(size=codes.shape)], -1)
    return pool_of(states, places // 2 % 3, np.zeros(places.shape))


@pytest.mark.parametrize("name", ["cpc", "bert", "acl"])
def test_pretraining_beats_chance_on_episodes_that_it_has_not_seen(name):
    masked = {"window": 8, "layers": 1, "width": 32, "heads": 2, "head_width": 16}
    settings, size = ({}, 64) if name == "cpc" else (masked, 16)
    objective, spec = fitted({"name": name} | settings, walks(0), 250, size)
    unseen, rng = walks(1), np.random.default_rng(0)
    with torch.no_grad():
        batches = [unseen.draw(window_of(spec), size, rng, Augmentation()) for _ in range(20)]
        results = [objective(CPU.load(batch)) for batch in batches]
    chance = 1 / np.mean([batch.present[:, name == "cpc" :].sum() for batch in batches])
    assert np.mean([each["accuracy"] for each in results]) > 8 * chance
    if name == "acl":
        commonest = np.bincount(unseen.actions).max() / len(unseen.actions)
        assert np.mean([each["action_accuracy"] for each in results]) > commonest + 0.2


def test_a_masked_state_or_action_has_no_say_in_its_own_prediction():
    settings = {"name": "acl", "window": 4, "width": 32, "heads": 2, "head_width": 16}
    objective, spec = fitted(settings, pool := walks(0), 20, 8)
    batch = CPU.load(pool.draw(window_of(spec), 8, np.random.default_rng(0), Augmentation()))
    outputs = []
    objective.trunk.register_forward_hook(lambda *call: outputs.append(call[2]))
    hidden = [objective.masked(batch, draw) for draw in (0, 1)]
    for states, actions in ((hidden[0] * 0, hidden[1] * 0), hidden, (~hidden[0], hidden[1] * 0)):
        frames = batch.frames + states[..., None]
        objective(batch._replace(frames=frames, actions=(batch.actions + actions) % 3))
    assert (torch.equal(*outputs[:2]), torch.equal(*outputs[1:])) == (True, False)


def test_cloning_takes_over_a_pretrained_encoder_and_learns_the_action():
    pretrained = fitted({"name": "cpc"}, pool := walks(0), 30, 64)[0]
    objective, spec = fitted({"name": "imitation"}, pool, 200, 128, pretrained)
    unseen = walks(1).draw(window_of(spec), 500, np.random.default_rng(0), Augmentation())
    chosen = objective.judge(torch.from_numpy(unseen.frames))[0].argmax(1)
    assert (chosen.numpy() == unseen.actions[:, 0]).mean() > 0.8
    objective.start_from(pretrained.state_dict())
    torch.testing.assert_close(objective.encoder.state_dict(), pretrained.encoder.state_dict())
