import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv

from tabiya.core.errors import UserError
from tabiya.domains.atari.consoles import Consoles
from tabiya.domains.atari.frames import shrink
from tabiya.domains.atari.games import find_game, load_emulator, minimal_actions, require_game

FIRST = np.array([0])
BREAKOUT_PADDLE_ADDRESS = 72


@pytest.mark.parametrize("height", [210, 214, 250])
def test_a_frames_pixel_is_the_mean_of_its_area(height):
    screen = np.random.default_rng(0).integers(256, size=(height, 160), dtype=np.uint8)
    rows = screen.repeat(84, 0).reshape(84, height, 160).mean(1)
    exact = rows.repeat(84, 1).reshape(84, 84, 160).mean(2)
    assert np.abs(shrink(screen) - exact).max() <= 0.501


@pytest.mark.parametrize("game", ["asterix", "breakout"])
def test_a_whole_game_is_as_ale_pys_own_environment_plays_it(game):
    theirs = AtariVectorEnv(game, 1, noop_max=0, use_fire_reset=False, reward_clipping=False)
    theirs.reset(seed=0)
    rng = np.random.default_rng(0)
    ours, score, lives_lost, over = Consoles(game, 1, rng, idle_frames=0), 0, 0, False
    while not over:
        choice = rng.integers(len(minimal_actions(game)), size=1)
        frames, rewards, [over], _, _ = theirs.step(choice)
        step = ours.step(FIRST, minimal_actions(game)[choice])
        assert (step.rewards[0], step.over[0]) == (rewards[0], over)
        if not over:
            assert np.abs(ours.frames(FIRST).astype(int) - frames[:, -1]).max() <= 1
        score, lives_lost = score + step.rewards[0], lives_lost + step.lost_life[0]
    assert lives_lost == {"asterix": 3, "breakout": 5}[game]
    assert score >= {"asterix": 50, "breakout": 0}[game]


@pytest.mark.parametrize("game", ["breakout", "skiing"])
def test_each_of_the_18_actions_has_the_effect_that_it_has_in_ale(game):
    emulator = load_emulator(game)
    consoles = Consoles(game, 1, np.random.default_rng(0), idle_frames=0)
    emulator.reset_game()
    for action in np.repeat(np.arange(18), 5):
        consoles.step(FIRST, np.array([action]))
        for _ in range(4):
            emulator.act(action)
        assert consoles.ram[0].tolist() == emulator.getRAM().tolist()


def test_rightfire_moves_the_paddle_in_breakout():
    consoles = Consoles("breakout", 3, np.random.default_rng(0), idle_frames=0)
    for _ in range(3):
        consoles.step(np.arange(3), np.array([0, 11, 3]))  # NOOP, RIGHTFIRE, RIGHT
    after_noop, after_rightfire, after_right = consoles.ram[:, BREAKOUT_PADDLE_ADDRESS]
    assert after_rightfire == after_right
    assert after_rightfire > after_noop


@pytest.mark.parametrize("action", [-1, 18, 40])
def test_an_action_outside_the_18_is_rejected(action):
    consoles = Consoles("breakout", 1, np.random.default_rng(0), idle_frames=0)
    with pytest.raises(ValueError, match="0 to 17"):
        consoles.step(FIRST, np.array([action]))


@pytest.mark.parametrize("name", ["CrazyClimber", "crazy climber", "ALE/CrazyClimber-v5"])
def test_a_game_is_found_however_it_is_spelled(name):
    assert find_game(name) == "crazy_climber"


def test_an_unknown_or_unscored_game_is_refused():
    with pytest.raises(UserError, match='Did you mean "breakout"'):
        require_game("brakeout")
    with pytest.raises(UserError, match='cannot score "combat"'):
        minimal_actions("combat")
