from importlib.metadata import PackageNotFoundError

import pytest
import torch
from helpers import MATE_IN_ONE, Tabiya

from tabiya.core.errors import UserError
from tabiya.learn.build import build_objective
from tabiya.runner import doctor
from tabiya.runner.collecting import load_collections, plan_collection
from tabiya.runner.recipe import load_recipe
from tabiya.runner.recipe_files import built_in_recipes, recipe_name
from tabiya.runner.sweep import load_study


@pytest.mark.parametrize("name", built_in_recipes())
def test_built_in_recipes_build(name):
    if games := {"atari-data": 6, "atari-paper-held-out": 5}.get(name):
        assert len(plan_collection(load_collections(name)[0]).settings.games) == games
        return
    study = load_study(name)
    recipes = [variant.recipe for variant in study.variants] if study else [load_recipe(name)]
    stages = [stage for recipe in recipes for stage in (recipe.first_stage, recipe) if stage]
    specs = [stage.run_settings().spec for stage in stages]
    for spec in {str([each.model, each.objective]): each for each in specs}.values():
        with torch.device("meta" if "paper" in name else "cpu"):
            assert list(build_objective(spec).parameters())


def test_overrides_take_numbers_paths_and_lists():
    changes = ["seed=3", "train.steps=1_000", "label.games=my games.pgn", "label.nodes=50"]
    recipe = load_recipe("chess-demo", [*changes, 'arena.opponents=["random"]'])
    assert (recipe.seed, recipe.train.steps, recipe.label.games) == (3, 1000, ["my games.pgn"])
    assert (recipe.label.depth, recipe.label.nodes, recipe.arena.opponents) == (
        None,
        50,
        ["random"],
    )
    assert load_recipe("chess-demo", ["label.games=40"]).label.games == 40


@pytest.mark.parametrize(("change", "budget"), [("depth=8", (8, 2)), ("lines=3", (6, 3))])
def test_depth_and_lines_go_together(change, budget):
    label = load_recipe("chess-mini", [f"label.{change}"]).label
    assert (label.depth, label.lines) == budget


def test_a_file_extends_a_recipe(tmp_path):
    (tmp_path / "wide.toml").write_bytes(
        b'\xef\xbb\xbfextends = "chess-demo"\r\n[model]\r\nwidth = 96'
    )
    demo = load_recipe("chess-demo")
    assert load_recipe(str(tmp_path / "wide.toml")).model == demo.model | {"width": 96}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("train.step=1", 'Unknown setting "train.step". Did you mean "steps"'),
        ("trian.steps=1", 'Did you mean "train"'),
        ("arena.game=2", 'Did you mean "games"'),
        ("model.widht=8", 'Unknown setting "model.widht". Did you mean "width"'),
        ("model.name=chess-square", 'Did you mean "chess-squares"'),
        ("model.heads=7", "multiple of heads"),
        ("train.steps=0", '"train.steps" = 0'),
        ("steps=1", 'Did you mean "train.steps"'),
        ("model=big", "it is a section"),
        ("arena.opponents=random", "in brackets"),
        ("train.steps", "sets nothing"),
        ("label.games=0", "at least 1"),
        ("pretrain.steps=5", "Set pretrain=false"),
        ("model.name=chess-causal", "only models states"),
    ],
)
def test_a_mistake_is_named_with_its_cure(change, message):
    with pytest.raises(UserError, match=message):
        load_recipe("chess-demo", [change]).run_settings()


def test_overrides_as_a_shell_or_a_python_user_leaves_them():
    changes = ["arena.opponents=[random,stockfish:depth=5]", "arena.time_control=10"]
    arena = load_recipe("chess-demo", changes).arena
    assert (arena.opponents, arena.time_control) == (["random", "stockfish:depth=5"], "10")
    assert load_recipe("chess-demo", ["arena=False"]).arena is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends = chess-demo", "in `extends = chess-demo`. Put text in quotes"),
        ("extends = “chess-demo”", "straight quotes"),
        ('seed = 1\nfrom = "C:\\Users\\a"', "line 2.*single quotes"),
        ("arena = False", "lower case"),
        ('extend = "chess-demo"', 'Did you mean "extends"'),
        ('[train]\nextends = "chess-demo"', 'Move "extends" above'),
        ("[train]\nsteps = 3", "begin with extends"),
    ],
)
def test_a_slip_in_a_file_is_named_with_its_cure(tmp_path, text, message):
    (path := tmp_path / "a.toml").write_text(text, encoding="utf-8")
    with pytest.raises(UserError, match=message):
        load_recipe(str(path))


def test_a_files_name_with_spaces_makes_a_runs_name():
    assert recipe_name("~/My recipe (2).toml") == "My-recipe-2"


def test_commands_refuse_unknown_names_and_write_nothing(cli, store, tmp_path):
    (tmp_path / "junk.safetensors").write_bytes(b"junk")
    assert "chess-demo" in cli.refusal("run", "chess-dmeo")
    assert "train.stpes" in cli.refusal("run", "chess-demo", "--set", "train.stpes=1")
    assert "nobody" in cli.refusal("act", "nobody", "--fen", MATE_IN_ONE)
    assert "damaged" in cli.refusal("act", tmp_path / "junk.safetensors", "--fen", MATE_IN_ONE)
    assert "cannot be a name" in cli.refusal("delete", "..")
    assert not store.root.exists()


def test_doctor_asks_for_no_optional_library(monkeypatch):
    def version(name):
        if name in ("transformers", "pytest", "torch"):
            raise PackageNotFoundError(name)

    monkeypatch.setattr(doctor, "version", version)
    checks = {check["name"]: check for check in doctor.diagnose()["checks"]}
    assert checks["libraries"]["detail"].startswith("torch missing.")


def test_doctor_names_what_is_wrong(store):
    result = Tabiya(store.url, TABIYA_STOCKFISH="/nowhere").json("doctor")
    checks = {check["name"]: check for check in result["checks"]}
    assert (result["ok"], checks["libraries"]["ok"], checks["stockfish"]["ok"]) == (
        False,
        True,
        False,
    )
    assert "TABIYA_STOCKFISH" in checks["stockfish"]["detail"]
