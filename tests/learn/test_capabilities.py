"""An objective's capabilities are declared by its class, not inferred from its settings' names."""

import shutil
from pathlib import Path

import pytest

from tabiya.core import registry
from tabiya.core.errors import UserError
from tabiya.core.runs import aims_for_returns, keeps_sessions, open_run
from tabiya.core.settings import Settings
from tabiya.learn.hardware import choose_hardware
from tabiya.learn.objectives.base import Objective, Prediction
from tabiya.runner.evaluation import evaluate_model
from tabiya.runner.plans import plan_alone
from tabiya.runner.recipe import load_recipe
from tabiya.trainer.run import train

PLUG_IN = ["objective.inherit=false", "objective.name=plug-in"]


class PlugInSettings(Settings):
    temperature: float = 2
    returns: str = "discounted"
    spacing: str = "quantile"
    low: float = 0.8
    high: float = 1.2


class PlugIn(Objective):
    Settings = PlugInSettings

    def __init__(self, settings, make_network):
        super().__init__()
        self.network = make_network(1)

    def predict(self, batch):
        return Prediction(self.network(batch.states, batch.actions, batch.legal)[..., 0].float())

    def forward(self, batch):
        return {"loss": (self.predict(batch).values - batch.returns).square().mean()}


@pytest.fixture(autouse=True)
def register_plug_in(tmp_path, monkeypatch):
    (metadata := tmp_path / "plug_in-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: plug-in\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[tabiya.objectives]\nplug-in = {__name__}:PlugIn")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    registry.find.cache_clear()


def train_plug_in(store, run, recipe, *assignments):
    loaded = load_recipe(str(recipe), [*PLUG_IN, "train.steps=1", *assignments])
    [request] = plan_alone(store, run, loaded)
    train(store, request, choose_hardware("fp32", use_gpu=False))


def test_a_plug_in_with_a_temperature_is_not_a_sequence_model(store):
    spec = load_recipe("cartpole", PLUG_IN).run_settings().spec.model_dump()
    assert not keeps_sessions(spec)
    assert not aims_for_returns(spec)
    train_plug_in(store, "r", "cartpole")
    result = evaluate_model(store, "r", None, None, "test", None, None, 2, 0)
    assert result["episodes"] == 2
    assert "sampling" not in result


def test_a_plug_in_with_a_returns_setting_can_be_fine_tuned(trained, recipe, store):
    shutil.copytree(Path(trained.url, "datasets"), Path(store.url, "datasets"))
    train_plug_in(store, "parent", recipe, "data=games")
    train_plug_in(store, "child", recipe, "data=games", "from=parent")
    assert open_run(store, "child").origin["from"] == "parent@1"


def test_its_temperature_cannot_be_set_as_a_sampling_option():
    with pytest.raises(UserError, match=r'"evaluate\.temperature" has no effect'):
        load_recipe("cartpole", [*PLUG_IN, "evaluate.temperature=1"]).run_settings()


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [("atari-dt", (True, True)), ("atari-bc", (True, False)), ("atari-c51", (True, False))],
)
def test_built_in_objectives_declare_their_capabilities(recipe, expected):
    spec = load_recipe(recipe).run_settings().spec.model_dump()
    assert (keeps_sessions(spec), aims_for_returns(spec)) == expected
