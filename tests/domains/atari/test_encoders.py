import numpy as np
import pytest
import torch
from torch.nn import functional

from tabiya.core.episodes import EpisodePlayer, SessionPlayer
from tabiya.core.errors import UserError
from tabiya.domains.atari.domain import describe_games
from tabiya.domains.atari.layers import changes
from tabiya.learn.build import build_objective, build_policy
from tabiya.learn.flops import count_parameters
from tabiya.learn.hardware import choose_hardware
from tabiya.runner.recipe import load_recipe
from tabiya.runner.sweep import load_study

FRAMES = np.random.default_rng(0).integers(256, size=(7, 84, 84), dtype=np.uint8)


def built(recipe, *assignments):
    spec = load_recipe(recipe, assignments).run_settings().spec
    objective = build_objective(spec)
    for weights in objective.parameters():  # some start at zero
        weights.data += 0.01 * torch.randn_like(weights)
    return objective, spec


def test_the_nature_network_is_the_usual_three_convolutions():
    encoder, stacks = built("atari-paper-c51")[0].encoder, torch.from_numpy(FRAMES[None, :4])
    first, second, third, _, dense, _ = encoder.layers
    # From [out, tile's row, tile's column, frame, row in it, column in it].
    kernel = first.weight.view(32, 2, 2, 4, 4, 4).permute(0, 3, 1, 4, 2, 5).reshape(32, 4, 8, 8)
    cells = functional.conv2d(stacks / 255, kernel, first.bias, 4).relu()
    for layer, side, stride in ((second, 4, 2), (third, 3, 1)):
        kernel = layer.weight.view(64, side, side, -1).permute(0, 3, 1, 2)
        cells = functional.conv2d(cells, kernel, layer.bias, stride).relu()
    expected = dense(cells.permute(0, 2, 3, 1).flatten(1)).relu()
    torch.testing.assert_close(encoder(stacks), expected, atol=1e-4, rtol=1e-4)


def test_changes_lose_only_the_lowest_bit():
    newest, *steps = changes(torch.from_numpy(FRAMES[:4])).numpy().astype(int)
    assert np.array_equal(newest + 32, FRAMES[3] // 2)
    assert np.array_equal(steps, np.diff(FRAMES[:4].astype(int) // 2, axis=0))


def test_the_cql_models_have_the_papers_sizes():
    variants = [each for each in load_study("atari-paper-sizes").variants if "CQL" in each.label]
    sizes = [count_parameters(each.recipe.run_settings().spec) for each in variants]
    assert sizes == pytest.approx([5e6, 30e6, 60e6, 120e6], rel=0.1)


def test_a_session_sees_the_last_four_frames_and_survives_its_loss():
    objective, spec = built("atari-c51", "objective.epsilon=0")
    policy = build_policy(objective, spec, choose_hardware("fp32", False), "test@0")
    player = SessionPlayer(policy, 1, np.random.default_rng(0), {})
    for step, frame in enumerate(FRAMES):
        if step in (2, 5):
            policy.sessions.take(player.sessions[0].name)
        [decision] = player.decide(np.arange(1), [frame], np.zeros(1))
        stack = torch.from_numpy(FRAMES[None, np.arange(step - 3, step + 1).clip(0)])
        values = objective.judge(stack)[1].values[0].tolist()
        assert decision.values == pytest.approx({a: values[int(a)] for a in "0134"}, abs=1e-5)
        assert decision.action == max(decision.values, key=decision.values.get)
    aiming = SessionPlayer(policy, 1, np.random.default_rng(0), {"kappa": 1})
    with pytest.raises(UserError, match="kappa"):
        aiming.decide(np.arange(1), FRAMES[:1], np.zeros(1))


def test_epsilon_is_the_chance_of_a_random_action():
    objective, spec = built("atari-cql", "objective.epsilon=0.5")
    policy = build_policy(objective, spec, choose_hardware("fp32", False), "test@0")
    player = SessionPlayer(policy, 300, np.random.default_rng(0), {})
    decisions = player.decide(np.arange(300), [FRAMES[0]] * 300, np.zeros(300))
    counts = np.bincount([int(each.action) for each in decisions], minlength=18)
    assert (counts.max() / 300, counts.min() > 0) == (pytest.approx(0.5 + 0.5 / 18, abs=0.09), True)


def test_consoles_take_the_games_in_turn_and_tell_of_lost_lives():
    section = {"games": "Breakout,pong", "max_episode_steps": 400, "lives_count": True}
    with EpisodePlayer(describe_games(section), 3, np.random.default_rng(0)) as player:
        moves = list(player.moves(None, epsilon=1))
    lengths, stops, rewards = np.zeros((3, 3))
    for each in moves:
        lengths[each.playing] += 1
        stops[each.playing] += each.stops
        rewards[each.playing] += each.rewards
    assert (player.timed_out.tolist(), lengths[1]) == ([False, True, False], 400)
    assert (stops.tolist(), rewards[1] < -3) == ([5, 0, 5], True)  # Breakout has five lives
    assert {action for each in moves for action in each.actions} == {0, 1, 3, 4, 11, 12}
