import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from tabiya.cli.app import app
from tabiya.cli.printing import emit
from tabiya.core.errors import UserError
from tabiya.runner.cluster.submission import pack
from tabiya.runner.sweep import load_work

EXCESSIVE_TOML = {
    "array": ("x = " + "[" * 2000 + "]" * 2000, "32 levels"),
    "unclosed array": ("x = " + "[" * 2000, "32 levels"),
    "inline table": ("x = " + "{a = " * 2000 + "1" + "}" * 2000, "32 levels"),
    "dotted key": ("model" + ".a" * 990 + " = 1", "32 levels"),
    "longer dotted key": ("a." * 5000 + "a = 1", "32 levels"),
    "quoted sweep key": ('sweep."' + "a." * 2000 + 'a" = [1]', "32 levels"),
    "decimal integer": ("seed = " + "9" * 5000, "128 digits"),
    "hexadecimal integer": ("seed = 0x" + "f" * 5000, "128 digits"),
    "date": ("sweep.seed = [2020-01-02]", "2020-01-02.*in quotes"),
}


def write_recipe(directory, text, name="recipe", parent="chess-demo"):
    path = directory / f"{name}.toml"
    path.write_text(f'extends = "{parent}"\n{text}\n')
    return str(path)


@pytest.mark.parametrize("case", EXCESSIVE_TOML)
def test_toml_beyond_the_limits_is_refused_in_a_file_and_in_an_override(case, tmp_path):
    text, expected = EXCESSIVE_TOML[case]
    with pytest.raises(UserError, match=expected):
        load_work(write_recipe(tmp_path, text))
    with pytest.raises(UserError, match=expected) as raised:
        load_work("chess-demo", [text])
    assert len(str(raised.value)) < 400


def test_nesting_limit_is_32_levels():
    recipe = load_work("chess-demo", ["model" + ".a" * 31 + "=1"])
    assert "a" in recipe.model
    with pytest.raises(UserError, match="32 levels"):
        load_work("chess-demo", ["model" + ".a" * 32 + "=1"])


def test_extends_limit_is_32_recipes(tmp_path):
    paths = ["chess-demo"]
    for index in range(33):
        paths.append(write_recipe(tmp_path, f"seed = {index}", f"r{index}", paths[-1]))
    assert load_work(paths[32]).seed == 31
    with pytest.raises(UserError, match=r"r32\.toml extends a chain of more than 32"):
        load_work(paths[33])


@pytest.mark.parametrize(
    ("parent", "expected"), [("other.toml", "extends itself"), (r"a\u0000b", "no recipe or file")]
)
def test_extends_refuses_a_cycle_and_an_impossible_path(tmp_path, parent, expected):
    write_recipe(tmp_path, "", "other", "recipe.toml")
    with pytest.raises(UserError, match=expected):
        load_work(write_recipe(tmp_path, "", parent=parent))


@pytest.mark.parametrize("value", ["true", "false", "9" * 22])
@pytest.mark.parametrize(
    "key", ["train.steps", "pretrain.steps", "seed", "model.layers", "evaluate.test_boards"]
)
def test_numeric_key_refuses_a_boolean_and_a_22_digit_integer(key, value):
    with pytest.raises(UserError, match=f'Bad setting "{key}" = {value}'):
        load_work("chess-generative", [f"{key}={value}"]).run_settings()


def test_study_seed_is_validated_when_the_sweep_replaces_it(tmp_path):
    with pytest.raises(UserError, match='Bad setting "seed" = true'):
        load_work(write_recipe(tmp_path, "seed = true\nsweep.seed = [0, 1]"))


@pytest.mark.parametrize(
    "command", ["label --out=a --seed", "label --out=a --workers", "train a --name=a --gpus"]
)
@pytest.mark.parametrize("digit_count", [22, 5000])
def test_option_refuses_a_huge_integer(command, digit_count, store):
    arguments = [*command.split(), "9" * digit_count]
    result = CliRunner().invoke(app, arguments, env={"TABIYA_STORE": store.url})
    assert result.exit_code == 2
    assert arguments[-2] in result.stderr


KEY_PARTS = ["sweep", "case", "seed", "train", "steps", "finetune", "collect", "specialist", "game"]
VALUES = ["true", "false", "1", "[1]", "[[1]]", "{}", "[{}]", "nan", "a", "[a]", "10:00:00", '""']
ASSIGNMENTS = st.builds(
    lambda parts, value: f"{'.'.join(parts)}={value}",
    st.lists(st.sampled_from([*KEY_PARTS, "extends", "pretrain"]), min_size=1, max_size=2),
    st.sampled_from(VALUES),
)


@given(st.lists(ASSIGNMENTS, max_size=3))
def test_any_overrides_load_or_raise_user_error(assignments):
    with suppress(UserError):
        load_work("chess-demo", assignments)


def test_sweep_over_urls_keeps_credentials_out_of_names_and_labels():
    urls = [f"https://user:hunter2@host/games.pgn?id={index}" for index in range(2)]
    study = load_work("chess-demo", [f"sweep.label.games={json.dumps(urls)}"])
    names = [variant.run_name("study") for variant in study.variants]
    assert names == [f"study-games-https-host-games.pgn-{number}-" for number in (1, 2)]
    assert [variant.recipe.label.games for variant in study.variants] == [[url] for url in urls]
    packed, _ = pack(study, str)
    assert "hunter2" not in str([variant[:2] for variant in packed["variants"]])


def test_syntax_error_does_not_quote_a_password(tmp_path):
    line = f"label.games = https://user:{'hunter2' * 50}@host/games.pgn"
    with pytest.raises(UserError, match="not valid TOML") as raised:
        load_work(write_recipe(tmp_path, line))
    assert "hunter2" not in str(raised.value)


def test_json_output_has_null_for_non_finite_numbers(capsys):
    emit({"a": float("nan"), "b": [(float("inf"), 0.5)], "c": {"d": -float("inf")}}, as_json=True)
    assert capsys.readouterr().out == '{"a": null, "b": [[null, 0.5]], "c": {"d": null}}\n'
