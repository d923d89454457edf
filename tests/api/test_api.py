import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import MATE_IN_ONE, Tabiya, episode, store_episodes
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tabiya import api
from tabiya.learn.hardware import choose_hardware
from tabiya.runner.plans import plan_alone
from tabiya.runner.recipe import load_recipe
from tabiya.trainer.run import train

ROOT = Path(__file__).parents[2]


def test_the_manuals_example_mates(store, monkeypatch):
    monkeypatch.setenv("TABIYA_STORE", store.url)
    code, names = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S), {}
    exec(code[1], names)
    [decision] = names["model"].act_many([MATE_IN_ONE], distributions=True)
    assert sum(decision.distributions["a1a8"]) == pytest.approx(1, abs=1e-3)
    with pytest.raises(api.UserError):
        names["model"].act("no position")


def test_episodes_are_read_as_they_were_written(store):
    frames = np.random.default_rng(0).integers(256, size=(40, 84, 84), dtype=np.uint8)
    played = [episode(frames[:n], range(n), [2] * n, game) for n, game in ((3, "a"), (40, "b"))]
    store_episodes(store, "d", played)
    [read] = api.read_episodes("d:games=b", store.root)
    assert np.array_equal(read["frames"], frames)
    assert (read["actions"][-1], read["rewards"].sum(), read["clipped_rewards"].sum()) == (
        39,
        80,
        40,
    )
    assert api.read_dataset("d", "index", store.root)["return"].to_pylist() == [6, 80]
    with pytest.raises(api.UserError, match='Did you mean "train"'):
        api.read_dataset("d", "trian", store.root)


def test_tensorboard_reads_the_logs_of_a_run_that_was_resumed(store):
    for steps in (50, 75):
        [request] = plan_alone(store, "r", load_recipe("cartpole", [f"train.steps={steps}"]))
        train(store, request, choose_hardware("fp32", use_gpu=False))
    events = EventAccumulator(str(store.root / "runs/r/tensorboard")).Reload()
    losses = {each.step: each.value for each in events.Scalars("loss")}
    assert list(losses) == [25, 50, 75]
    assert losses == pytest.approx(
        {log["step"]: log["loss"] for log in api.read_logs("r", store.root)}
    )


def test_the_tutorials_package_is_installed_run_and_played(store, tmp_path, monkeypatch):
    example, site = ROOT / "examples/corridor", tmp_path / "site"
    sources = [*example.glob("*.toml"), *example.glob("corridor/*.py")]
    assert sum(len(file.read_text().splitlines()) for file in sources) < 100
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, example]
    subprocess.run(install, check=True)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    settings = {"train": {"precision": "fp32"}, "evaluate.episodes": np.int64(50)}
    result = api.run(example / "corridor.toml", settings=settings, workers=1, store=store.root)
    assert (result["metrics"]["mean_return"], result["metrics"]["episodes"]) == (1, 50)
    model = api.load_model(result["model"], store.root)
    assert [each.action for each in model.act_many(np.float32([[0, -1], [0, 1]]))] == ["0", "1"]


def test_the_shell_completes_recipes(store):
    asking = {"_TABIYA_COMPLETE": "complete_bash", "COMP_WORDS": "tabiya run atari-c5"}
    process = Tabiya(store.url, COMP_CWORD="2", **asking).start()
    assert sorted(process.communicate()[0].split()) == ["atari-c51", "atari-c51-multi"]
