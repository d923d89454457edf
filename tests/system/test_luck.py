import numpy as np
import pytest
from helpers import overrides

from tabiya.core.environments import make_envs
from tabiya.core.errors import UserError
from tabiya.runner.recipe import load_recipe

SHORT = [
    "collect.episodes=6000",
    "train.steps=250",
    "train.batch_size=128",
    "evaluate.episodes=400",
]


def test_the_way_over_the_ice_wins_one_time_in_four():
    envs, playing, won = make_envs("tabiya/Slippery-v0", {}, 4000), True, 0
    envs.reset(seed=0)
    for _ in range(3):
        _, rewards, ended, _, _ = envs.step(np.ones(4000, int))
        won, playing = won + rewards * playing, playing & ~ended
    assert not playing.any()
    assert won.mean() == pytest.approx(0.25, abs=0.025)


def test_aiming_for_the_highest_return_gambles_where_values_do_not(cli):
    changes = [*SHORT, "seed=0", 'sweep.extends=["gridworld-dt", "gridworld-demo"]']
    study = cli.json("run", "gridworld-luck", *overrides(*changes))
    aiming, valuing = study["runs"]
    assert len(cli.json("list")["datasets"]) == 1
    assert valuing["metrics"]["mean_return"] == 1
    play = ["evaluate", aiming["model"], "--episodes", 400, "--kappa"]
    assert cli.json(*play, 0)["mean_return"] > 0.9
    assert cli.json(*play, 50)["mean_return"] < 0.5
    other = ["--data", cli.json("list")["datasets"][0]["name"], "--set=environment.level=open"]
    assert "recorded in slippery" in cli.refusal("train", "gridworld-dt", "--name", "x", *other)


@pytest.mark.parametrize(
    ("recipe", "change", "message"),
    [
        ("gridworld-demo", "collect.episodes=5", "online=false"),
        ("gridworld-demo", "evaluate.kappa=5", "no effect"),
        ("gridworld-dt", "train.rotate=true", "no effect"),
        ("gridworld-dt", "model.name=tokens", "one state at a time|Unknown setting"),
        ("chess-demo", "collect.steps=5", r"no \[collect\]"),
        ("atari-small", "label.depth=5", r"no \[label\]"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(recipe, change, message):
    with pytest.raises(UserError, match=message):
        load_recipe(recipe, [change]).run_settings()
