"""Records a recipe's [collect], with the actors that it needs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tabiya.actor import collecting, tabular
from tabiya.actor.settings import CollectSettings, TabularSettings
from tabiya.core.domain import Environment
from tabiya.core.errors import UserError
from tabiya.core.registry import find
from tabiya.core.settings import parse
from tabiya.core.store import Store
from tabiya.data.datasets import Dataset, find_made_from
from tabiya.runner.games import playable
from tabiya.runner.recipe import Collection, parse_recipe
from tabiya.runner.recipe_files import merge, read_recipe, with_specialist
from tabiya.runner.services import Services, local_services


class CollectPlan(NamedTuple):
    settings: Any  # TabularSettings with an environment, and else CollectSettings
    environment: Environment | None
    seed: int
    origin: dict[str, Any]


def load_collections(recipe: str, assignments: Sequence[str] = ()) -> list[Collection]:
    """Of a whole recipe, or of one that only records. [finetune] may add a second."""
    values = read_recipe(recipe, assignments)
    if values.get("sweep"):
        raise UserError(f'"{recipe}" is a study of several runs. `tabiya run` records their data.')
    if "model" not in values and isinstance(values.get("collect"), dict):
        return [parse(Collection, with_specialist(values))]
    whole = parse_recipe(values)
    stages = [each for each in (whole.first_stage, whole) if each and each.collect is not None]
    if not stages:
        raise UserError(f'"{recipe}" has no [collect]. Use or extend the recipe atari-data.')
    recording = [stage for stage in stages if not stage.data] or stages[-1:]
    first, *later = (stage.collection(whole.seed) for stage in recording)
    return [first, *(each for each in later if each != first)]


def plan_collection(asked: Collection) -> CollectPlan:
    """Mistakes are refused here, before any long work."""
    if asked.domain == "atari":
        settings = parse(CollectSettings, _resolved(asked.collect), "collect")
        playable(settings.games)
        return CollectPlan(settings, None, asked.seed, collecting.origin_of(settings, asked.seed))
    if asked.domain != "gridworld":
        raise UserError(f"Only Atari and gridworlds are recorded, not {asked.domain}.")
    own = parse(TabularSettings, asked.collect, "collect")
    environment = find("domain", asked.domain).environment(asked.environment)
    origin = own.model_dump() | {"seed": asked.seed, "environment": environment.model_dump()}
    return CollectPlan(own, environment, asked.seed, origin)


def _resolved(collect: dict[str, Any]) -> dict[str, Any]:
    """The actors set each specialist's own game, seed and length."""
    if "specialist" not in collect:
        return collect
    own = collect["specialist"]
    if own.get("domain") != "atari" or not own.get("online") or own.get("collect"):
        raise UserError("collect.specialist must be a recipe that learns Atari online. Change it.")
    blank = {"environment": {"games": "pong"}, "seed": 0, "train": {"steps": 1}}
    settings = parse_recipe(merge(own, blank)).run_settings()
    return collect | {"specialist": settings}


def collect_stage(services: Services, plan: CollectPlan, name: str) -> Dataset:
    store, settings = services.store, plan.settings
    if dataset := find_made_from(store, name, plan.origin, "collect"):
        return dataset
    if plan.environment:
        return tabular.record(store, name, plan.environment, settings, plan.seed, plan.origin)
    actors = services.start_workers("actor", most=len(settings.games) * settings.runs)
    dataset = collecting.collect(settings, plan.seed, name, services.dispatcher)
    for actor in actors:
        services.group.stop(actor)
    return dataset


def collect_datasets(
    store: Store, asked: Sequence[Collection], name: str, workers: int | None
) -> list[Dataset]:
    """`name` is the first stage's, because that is what `train --data` gives its data to."""
    names = [name, f"{name[:110]}-finetune"]
    plans = dict(zip(names, map(plan_collection, asked), strict=False))
    with local_services(store, workers) as services:
        return [collect_stage(services, plan, each) for each, plan in plans.items()]
