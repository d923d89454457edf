"""A study: the runs that a recipe's [sweep] stands for."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from pydantic import Field

from tabiya.arena.tournament import ArenaSettings, check_field
from tabiya.core.errors import UserError
from tabiya.core.objects import Manifest, publish
from tabiya.core.redaction import map_strings, redact_secrets
from tabiya.core.runs import study_folder
from tabiya.core.settings import Settings, fingerprint, parse, suggest
from tabiya.core.store import Store
from tabiya.core.toml_limits import validate_toml_value
from tabiya.report.wording import setting_text, sweep_label
from tabiya.runner.recipe import Recipe, load_recipe, parse_recipe
from tabiya.runner.recipe_files import (
    Values,
    assign,
    extended,
    finetuned,
    merge,
    read_recipe,
    recipe_path,
)

MAX_RUNS = 1000


class Variant(NamedTuple):
    label: str  # such as "buckets=8 seed=1"
    swept: dict[str, Any]  # by dotted key
    recipe: Recipe

    def run_name(self, study: str) -> str:
        name = f"{study}-{re.sub(r'[^A-Za-z0-9._]+', '-', self.label.replace('=-', '-minus'))}"
        return name if len(name) <= 100 else f"{name[:90]}-{fingerprint(name)[:8]}"


class Study(NamedTuple):
    variants: list[Variant]
    seed: int  # of generated games and the arena, whatever the runs' own seeds
    arena: ArenaSettings | None  # one tournament for all the runs


class _StudySettings(Settings):
    """The keys that a study reads itself, even if its sweep replaces them in every run."""

    seed: int = Field(ge=0)


def load_work(recipe: str, assignments: Sequence[str] = ()) -> Recipe | Study:
    return load_study(recipe, assignments) or load_recipe(recipe, assignments)


def note_start(store: Store, study: Study, name: str) -> None:
    """A study's record is stored at its end. Until then, this stands for it in the store."""
    planned = [variant.run_name(name) for variant in study.variants]
    manifest = Manifest(kind="plan", details={"planned": planned})
    publish(store, f"{study_folder(name)}/plan-{fingerprint(planned)}", manifest)


def load_study(recipe: str, assignments: Sequence[str] = ()) -> Study | None:
    """None if the recipe sweeps nothing."""
    written, folder = read_recipe(recipe), recipe_path(recipe).parent
    values = assign(written, assignments)
    if not (sweep := values.get("sweep")):
        return None
    pinned = dict(_flatten(assign({}, assignments)))  # --set a.b=1 takes a.b out of the sweep
    axes, cases = _axes(sweep), _cases(sweep)
    axes |= {key: [pinned[key]] for key in axes if key in pinned}
    axes |= {"case": _chosen(cases, pinned.get("case"))} if cases else {}
    arena, variants = values.get("arena"), []
    for choice in product(*axes.values()):
        swept = dict(zip(axes, choice, strict=True))
        case = cases.get(swept.get("case", ""), {})
        named = {key: value for key, value in (case | swept).items() if key == "extends"}
        own = assign(merge(merge(extended(named, folder), written), case), assignments)
        for key, value in swept.items():
            own = merge(own, _nest(key, value))
        used = {"extends", "case"} if cases else {"extends"}
        own = {k: v for k, v in own.items() if k not in used} | {"arena": False, "sweep": False}
        public = {key: _redact_choice(value, axes[key]) for key, value in swept.items()}
        variants.append(Variant(sweep_label(public), public, parse_recipe(_for_its_game(own))))
    if any(variant.recipe.is_recorded and not _plays(variant.recipe) for variant in variants):
        variants = [  # then `data` is for those
            each._replace(recipe=each.recipe.model_copy(update={"data": []}))
            if _plays(each.recipe)
            else each
            for each in variants
        ]
    if any(variant.recipe.can_pretrain for variant in variants):  # then [pretrain] is for those
        variants = [
            each._replace(recipe=each.recipe.model_copy(update={"pretrain": None}))
            if each.recipe.pretrain and not each.recipe.can_pretrain
            else each
            for each in variants
        ]
    names = [variant.run_name("") for variant in variants]
    if twice := next((each for each in variants if names.count(each.run_name("")) > 1), None):
        raise UserError(f'Two runs of the sweep are named after "{twice.label}". Remove one.')
    settings = parse(ArenaSettings, arena, "arena") if isinstance(arena, dict) else None
    if settings:
        if online := next((each for each in variants if each.recipe.domain != "chess"), None):
            raise UserError(f"A {online.recipe.domain} recipe has no [arena]. Remove it.")
        if idle := next((each for each in variants if not each.recipe.acts), None):
            raise UserError(f'"{idle.label}" chooses no action. Set arena=false.')
        check_field([*(variant.label for variant in variants), *settings.opponents], settings)
    seed = parse(_StudySettings, {"seed": values.get("seed", 0)}).seed
    return Study(variants, seed, settings)


def _redact_choice(choice: Any, choices: list[Any]) -> Any:
    """Return `choice` without credentials, for the run's name, its label and the study's record.

    Choices that differ only in what is redacted are numbered from 1.
    """
    redacted = map_strings(choice, redact_secrets)
    if redacted == choice or map_strings(choices, redact_secrets).count(redacted) == 1:
        return redacted
    return f"{setting_text(redacted)} ({choices.index(choice) + 1})"


def _axes(sweep: Any) -> dict[str, list[Any]]:
    axes = dict(_flatten(sweep)) if isinstance(sweep, dict) else {"": sweep}
    for key, choices in axes.items():
        if not key or not isinstance(choices, list) or not choices:
            name = f"sweep.{key}".rstrip(".")
            raise UserError(f'"{name}" must list the values to try, as in sweep.seed = [0, 1].')
        validate_toml_value(choices, "A key of [sweep]", depth=key.count("."))  # it may be quoted
        if key.partition(".")[0] in ("arena", "sweep"):
            raise UserError(f"A study has one [{key.partition('.')[0]}]. Remove sweep.{key}.")
    if (count := math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise UserError(f"The sweep has {count:,} runs, and may have {MAX_RUNS:,}. Split it.")
    return axes


def _cases(sweep: Values) -> dict[str, Values]:
    """By name, what each of [[sweep.case]] changes."""
    listed = sweep.get("case", [])
    names = {
        case.get("name")
        for case in listed
        if isinstance(case, dict) and isinstance(case.get("name"), str)
    }
    if len(names) < len(listed):
        raise UserError(
            "Each [[sweep.case]] is a table with a name of its own. "
            "To choose among them, give --set 'case=[...]'."
        )
    return {case["name"]: {k: v for k, v in case.items() if k != "name"} for case in listed}


def _chosen(cases: dict[str, Values], wanted: Any) -> list[str]:
    names = (
        list(map(str, wanted if isinstance(wanted, list) else [wanted])) if wanted else list(cases)
    )
    if unknown := next((name for name in names if name not in cases), None):
        raise UserError(f'The study has no case "{unknown}". {suggest(unknown, cases)}')
    return names


def _for_its_game(values: Values) -> Values:
    """`game` is what an online run plays, or all that a run's last stage keeps of its data."""
    if not (game := values.pop("game", None)):
        return values
    if not isinstance(game, str):
        raise UserError("To choose several games, give --set 'sweep.game=[...]'.")
    values = merge(values, {"evaluate": {"games": [game]}})
    if values.get("online"):
        return merge(values, {"environment": {"games": [game]}})
    tunes = isinstance(values.get("finetune"), dict)
    last = finetuned(values, values["finetune"]) if tunes else values
    change = {"select": f"games={game}:{last.get('select', '')}".rstrip(":")}
    return merge(values, {"finetune": change} if tunes else change)


def _plays(recipe: Recipe) -> bool:
    return "online" in recipe.model_fields_set


def _flatten(values: Values, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _nest(key: str, value: Any) -> Values:
    first, dot, rest = key.partition(".")
    return {first: _nest(rest, value) if dot else value}
