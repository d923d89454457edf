import pytest

from tabiya.core.errors import UserError
from tabiya.runner.costs import estimate_costs
from tabiya.runner.recipe import load_recipe
from tabiya.runner.sweep import load_study


def test_a_sweep_is_every_combination(tmp_path):
    path = tmp_path / "wide.toml"
    sweep = '"model.width" = [32, 48]\ntrain.decay = [0.5]\nseed = [3, 4]'
    path.write_text(f'extends = "chess-demo"\n[sweep]\n{sweep}')
    study = load_study(str(path), ["train.steps=7"])
    recipes = [variant.recipe for variant in study.variants]
    assert [(r.model["width"], r.seed) for r in recipes] == [(32, 3), (32, 4), (48, 3), (48, 4)]
    assert {(r.train.steps, r.train.decay, r.arena) for r in recipes} == {(7, 0.5, None)}
    assert study.variants[1].run_name("wide") == "wide-width-32-decay-0.5-seed-4"
    assert (study.seed, study.arena.games) == (0, 40)


def test_setting_a_swept_key_fixes_it():
    study = load_study("chess-beta", ["seed=5", "sweep.objective.beta=[2, 3]"])
    assert [variant.label for variant in study.variants] == ["beta=2 seed=5", "beta=3 seed=5"]
    assert load_study("chess-beta", ["sweep=false"]) is None


def test_pretraining_can_be_swept_and_takes_what_train_sets():
    without, with_it = (each.recipe for each in load_study("chess-paper-pretraining").variants)
    assert without.pretrain is None
    assert (with_it.pretrain.epochs, with_it.pretrain.learning_rate) == (1, 0.0001)
    short = load_recipe("chess-paper-generative", ["train.steps=3"])
    assert (short.train.epochs, short.pretrain.epochs, short.pretrain.steps) == (None, None, 3)
    assert load_recipe("chess-generative", ["pretrain.steps=0"]).pretrain is None


def test_a_studys_pretraining_is_for_the_runs_that_can_have_it():
    study = load_study("chess-table-1", ["pretrain.steps=10"])
    assert [each.recipe.pretrain and each.recipe.pretrain.steps for each in study.variants] == [
        10,
        None,
        None,
    ]


def test_a_study_of_plain_models_has_no_arena():
    with pytest.raises(UserError, match="chooses no action"):
        load_study("chess-states", ["sweep.seed=[0, 1]", "arena.games=2"])


def test_departures_add_to_those_of_the_recipe_that_is_extended():
    base, child = (load_recipe(f"chess-paper-{name}").departures for name in ("bc", "ablation"))
    assert child[: len(base)] == base
    assert "3.7 million" in child[-1]
    assert load_recipe("chess-paper-bc", ["departures=[]"]).departures == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("sweep.seed=3", '"sweep.seed" must list'),
        ("sweep.seed=[]", '"sweep.seed" must list'),
        ("sweep=4", '"sweep" must list'),
        ("sweep.seed=[1, 1]", "Two runs"),
        ("sweep.train.stpes=[1]", 'Did you mean "steps"'),
        ("sweep.arena.games=[2]", "one .arena."),
        (f"sweep.seed={list(range(300))}", "1,200 runs"),
        ('arena.rematch=["nobody", "random"]', '"nobody" in the rematch'),
    ],
)
def test_a_bad_sweep_is_refused(change, message):
    with pytest.raises(UserError, match=message):
        load_study("chess-beta", [change])


def test_the_papers_recipes_are_to_the_letter():
    study = load_study("chess-paper-table-1")
    for recipe in (variant.recipe for variant in study.variants):
        label, model = recipe.label, recipe.model
        assert (label.max_games, label.move_ms, label.keep_repeats) == (600_000, 50, True)
        assert [model[key] for key in ("layers", "width", "heads", "widening")] == [10, 512, 8, 4]
        assert recipe.train.epochs == 1
    generative = study.variants[0].recipe
    objective = generative.run_settings().spec.objective
    assert [objective[key] for key in ("beta", "buckets", "return_model")] == [0, 16, "counted"]
    assert generative.pretrain.sample == generative.train.sample == "action"


def test_a_dry_run_gives_the_papers_costs_and_stores_nothing(cli, store):
    result = cli.json("run", "chess-paper-table-1", "--dry-run")
    stages = [stage for stage in result["stages"] if stage["stage"] != "evaluate"]
    names = [stage["stage"] for stage in stages]
    assert names == ["label", "pretrain", "train", "train", "train", "arena"]
    assert result["moves"] == pytest.approx(1.1e9, rel=0.01)
    assert result["core_hours"] == pytest.approx(1.1e9 * 0.05 / 3600, rel=0.01)
    # Six FLOPs for each weight and token: 65 tokens, once for each of 16 buckets.
    assert stages[2]["flops"] == pytest.approx(1.1e9 * 16 * 65 * 6 * 31.5e6, rel=0.05)
    assert stages[-1]["games"] == 800
    assert not store.root.exists()


def test_a_dry_run_counts_a_files_games_and_admits_what_it_cannot_know(store, tmp_path):
    (tmp_path / "a.pgn").write_text('[Event "a"]\n\n1. e4 *\n\n' * 7)

    def costs(games):
        changes = [f"label.games={games}", "train.epochs=1"]
        recipe = load_recipe("chess-demo", changes)
        recipe = recipe.model_copy(
            update={"label": recipe.label.model_copy(update={"boards": None})}
        )
        return estimate_costs(store, recipe, "a")

    assert costs(tmp_path / "a.pgn")["boards"] == 7 * 60
    unknown = costs("http://127.0.0.1:9/games.pgn")
    assert (unknown["boards"], unknown["flops"]) == (None, None)
