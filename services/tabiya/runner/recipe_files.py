"""Reads a recipe's TOML, and lays it over what it extends and under the user's overrides."""

import re
import tomllib
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from tabiya.core.errors import UserError
from tabiya.core.files import user_path
from tabiya.core.inputs import read_lines
from tabiya.core.settings import override, shorten_text, suggest
from tabiya.core.toml_limits import parse_toml

Values = dict[str, Any]
MAX_EXTENDS_DEPTH = 32
# `false` drops one of these, and `true` keeps it.
OPTIONAL_SECTIONS = ("pretrain", "arena", "sweep", "online", "collect", "environment", "finetune")
# Of each section's keys here, a new one takes the place of the others.
_RIVALS = {
    "label": {"depth", "nodes", "move_ms"},
    "train": {"steps", "epochs"},
    "pretrain": {"steps", "epochs"},
}
# What is often wrong in a line that TOML refuses, with the cure.
_SLIPS = {
    "[\u201c\u201d\u2018\u2019]": 'Use straight quotes: ".',
    "\u00a0": "It has a no-break space. Type a plain one.",
    r'"[^"]*\\': "Put a path with backslashes in single quotes.",
    r"=\s*(True|False)\b": "Write true and false in lower case.",
    r"^[\w.]+\s*:": "Write key = value.",
    r"=[\s\[]*(?!true|false)[A-Za-z~/]": "Put text in quotes.",
    r"=\s*(\.\d|\d+,\d)": "Write numbers like 0.5 and 10_000.",
}


def built_in_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(files("tabiya.recipes"))).glob("*.toml"))}


def recipe_name(recipe: str) -> str:
    """As a run's name: "~/My recipe (2).toml" gives "My-recipe-2"."""
    stem = Path(recipe).stem
    return "-".join(re.findall(r"[A-Za-z0-9._-]+", stem)) or stem


def recipe_path(recipe: str, folder: Path = Path()) -> Path:
    known = built_in_recipes()
    path = known.get(recipe, folder / user_path(recipe))
    if not path.is_file():
        raise UserError(f'There is no recipe or file "{recipe}". {suggest(recipe, known)}')
    return path.resolve()


def read_recipe(recipe: str, assignments: Sequence[str] = ()) -> Values:
    return assign(read_file(recipe_path(recipe)), assignments)


def assign(values: Values, assignments: Sequence[str]) -> Values:
    for assignment in assignments:
        change: Values = {}
        override(change, assignment)
        values = merge(values, change)
    return values


def read_file(path: Path, children: tuple[Path, ...] = ()) -> Values:
    if path in children:
        raise UserError(f"{path} extends itself. Remove its `extends`.")
    if len(children) > MAX_EXTENDS_DEPTH:
        raise UserError(
            f"{children[0]} extends a chain of more than {MAX_EXTENDS_DEPTH} recipes. "
            "Merge some of them."
        )
    lines = list(read_lines(str(path)))
    try:
        values = parse_toml("".join(lines), str(path))
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = shorten_text(lines[int(place[1]) - 1 if place else -1].strip())
        cure = next((cure for slip, cure in _SLIPS.items() if re.search(slip, line)), "")
        raise UserError(f"{path} is not valid TOML: {error}, in `{line}`. {cure}".strip()) from None
    return extended(values, path.parent, (*children, path))


def extended(values: Values, folder: Path = Path(), children: tuple[Path, ...] = ()) -> Values:
    """Laid over the recipe that their `extends` names."""
    if "extends" not in values:
        return values
    if not isinstance(values["extends"], str):
        raise UserError('A recipe extends one other, as in extends = "chess-demo".')
    parent = read_file(recipe_path(values["extends"], folder), children)
    return merge(parent, {key: value for key, value in values.items() if key != "extends"})


def with_specialist(values: Values) -> Values:
    """Reads the recipe that `collect.specialist` names or extends."""
    collect = values.get("collect")
    if not isinstance(collect, dict) or "specialist" not in collect:
        return values
    own, rest = collect["specialist"], {k: v for k, v in collect.items() if k != "specialist"}
    if own is not False:
        rest["specialist"] = extended(own if isinstance(own, dict) else {"extends": own})
    return values | {"collect": rest}


def finetuned(values: Values, changes: Values) -> Values:
    """A new objective keeps no setting of the old one, and new data takes the place of the old."""
    if fixed := changes.keys() & {"model", "domain", "from", "finetune"}:
        raise UserError(f'[finetune] cannot change "{min(fixed)}". Remove it.')
    dropped = {"data", "select"} if changes.keys() & {"data", "collect"} else set()
    old, new = values.get("objective"), changes.get("objective")
    if (
        isinstance(old, dict)
        and isinstance(new, dict)
        and new.get("name") not in (None, old.get("name"))
    ):
        dropped.add("objective")
    return merge({key: value for key, value in values.items() if key not in dropped}, changes)


def merge(values: Values, changes: Values) -> Values:
    merged = dict(values)
    for key, change in changes.items():
        old = merged.get(key)
        if change is True and key in OPTIONAL_SECTIONS:
            merged[key] = old or {}
        elif key == "departures" and change and isinstance(change, list) and isinstance(old, list):
            merged[key] = [*old, *change]
        elif isinstance(change, dict) and change.get("inherit") is False:
            merged[key] = {name: value for name, value in change.items() if name != "inherit"}
        elif isinstance(change, dict) and isinstance(old, dict):
            rivals = _RIVALS.get(key, set())
            replaced = rivals if rivals & change.keys() else set()
            merged[key] = merge({k: v for k, v in old.items() if k not in replaced}, change)
        else:
            merged[key] = change
    return merged
