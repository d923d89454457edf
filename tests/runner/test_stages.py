"""Recipes with [finetune], and studies with cases and games."""

import numpy as np
import pytest

from tabiya.core.errors import UserError
from tabiya.runner.collecting import load_collections, plan_collection
from tabiya.runner.costs import estimate_costs
from tabiya.runner.recipe import load_recipe
from tabiya.runner.run import run_work
from tabiya.runner.sweep import load_study


def by_label(study, *assignments):
    return {each.label: each.recipe for each in load_study(study, assignments).variants}


def test_finetuning_lists_what_differs_and_a_new_objective_starts_afresh():
    recipe = load_recipe("atari-bert", ["train.steps=7"])
    first = recipe.first_stage
    assert (first.objective["name"], first.train.steps, first.train.batch_size) == ("bert", 7, 16)
    assert (recipe.train.steps, recipe.train.batch_size, recipe.model) == (7, 32, first.model)
    assert recipe.objective == {"name": "imitation", "window": 8, "temperature": 0.5}
    assert not load_recipe("atari-bert", ["finetune=false"]).acts
    assert load_recipe("atari-bert", ["from=other"]).first_stage is None


def test_the_papers_transfer_is_to_the_letter():
    recipes = by_label("atari-paper-new-games", "data=dqn")
    tuned, scratch = recipes["game=pong CQL"], recipes["game=pong CQL from scratch"]
    first = tuned.first_stage
    assert len(recipes) == 30
    assert (first.sources(first.data), first.objective["cloning_weight"]) == (["dqn"], 1)
    assert (tuned.data, tuned.select) == ([], "games=pong:fraction=0.01")
    assert (tuned.objective["cloning_weight"], tuned.train.steps) == (4, 100_000)
    assert not set(tuned.collect["games"]) & set(first.collect["games"])
    assert scratch.model_dump() == tuned.model_dump() | {"first_stage": None}


def test_what_is_set_wins_over_a_case_and_can_choose_one():
    recipes = by_label("atari-tokens", "model.width=32", "case=DT large", "train.steps=5")
    assert list(recipes) == ["steps=5 DT large"]
    assert [recipes["steps=5 DT large"].model[key] for key in ("width", "channels")] == [32, 32]


def test_a_studys_data_and_game_suit_online_runs_too():
    recipes = by_label("atari-methods", "data=mine", 'sweep.game=["boxing"]')
    offline, online = recipes["atari-cql game=boxing"], recipes["atari-c51-multi game=boxing"]
    assert offline.sources(offline.data) == ["mine:games=boxing"]
    assert (online.data, online.run_settings().spec.environment.title) == ([], "boxing")


def test_a_game_narrows_what_is_selected_and_what_is_played():
    [recipe] = by_label("atari-cpc", "select=top=0.1", 'sweep.game=["boxing"]').values()
    assert (recipe.first_stage.select, recipe.select) == ("top=0.1", "games=boxing:top=0.1")
    assert recipe.evaluate.games == ["boxing"]


def test_a_study_can_drop_what_its_runs_would_inherit():
    changes = ["objective.inherit=false", "objective.name=c51", 'case=["CQL small", "CQL large"]']
    objectives = [each.objective for each in by_label("atari-sizes", *changes).values()]
    assert objectives == [{"name": "c51"}] * 2


def test_a_game_that_will_not_be_recorded_is_refused_before_any_work(store):
    with pytest.raises(UserError, match='no game "pong"'):
        run_work(store, load_study("atari-new-games", ["game=pong"]), "s")
    assert not store.root.exists()


def test_a_dry_run_counts_the_target_networks_pass_but_not_its_weights(store):
    train = estimate_costs(store, load_recipe("atari-paper-c51"), "s")["stages"][0]
    weights, cells = np.array([8192, 32_768, 36_864, 1_605_632, 470_016]), [400, 81, 49, 1, 1]
    assert train["parameters"] == weights.sum() + 32 + 64 + 64 + 512 + 918
    # Two passes forward, and two backward but for the first layer's input.
    assert train["flops"] / train["samples"] == 2 * (4 * weights @ cells - 8192 * 400)


def test_a_dry_run_counts_each_first_stage_once(store):
    study = load_study("atari-new-games", ["case=CQL"])
    stages = [each for each in estimate_costs(store, study, "s")["stages"] if "steps" in each]
    assert [stage["steps"] for stage in stages] == [2000, 600, 600]


@pytest.mark.parametrize(
    ("recipe", "changes", "message"),
    [
        ("atari-cpc", "finetune.model.tile=2", 'cannot change "model"'),
        ("atari-cpc", "finetune.trian.steps=2", 'Did you mean "train"'),
        ("atari-cpc", "objective.temperature=1", "objective.temperature"),
        ("atari-cql", "evaluate.kappa=5", "no effect"),
        ("atari-cql", "evaluate.cloning=true", "no twin"),
        ("atari-cql", "environment.games=pong", "environment=false"),
        ("atari-dt", "model.inherit=false model.name=atari-nature", "only gives features"),
        ("atari-cql", "model.inherit=false model.name=atari-conv", "gives no features"),
        ("atari-c51", "environment.games=pnog", 'Did you mean "pong"'),
        ("atari-c51", "environment=false", "what to play"),
        ("atari-c51", "data=mine", "online=false"),
        ("atari-c51", "select=top=0.1", "no effect"),
        ("atari-c51", "online.replay_frames=0", "replay buffer"),
        ("atari-c51", "objective.inherit=false objective.name=cpc", "recorded episodes"),
        ("atari-c51", "finetune.train.steps=5", "for recorded episodes"),
        ("atari-c51-multi", "online.episodes=3", "online.episodes=4"),
    ],
)
def test_a_mistake_is_named(recipe, changes, message):
    with pytest.raises(UserError, match=message):
        load_recipe(recipe, changes.split()).run_settings()


@pytest.mark.parametrize(
    ("change", "message"), [("case=DT huge", "no case"), ("sweep.case=[1]", "name of its own")]
)
def test_a_bad_case_is_refused(change, message):
    with pytest.raises(UserError, match=message):
        load_study("atari-sizes", [change])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("collect.specialist=atari-c52", 'Did you mean "atari-c51"'),
        ("collect.specialist=atari-cql", "learns Atari online"),
        ("collect.specialist=cartpole", "learns Atari online"),
        ("collect.specialist=atari-c51 collect.width=8", "specialist on RAM"),
    ],
)
def test_a_bad_specialist_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        plan_collection(load_collections("atari-data", changes.split())[0])
