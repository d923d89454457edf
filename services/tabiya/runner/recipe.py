"""A recipe: the settings of every stage."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from tabiya.arena.tournament import ArenaSettings
from tabiya.core.errors import UserError
from tabiya.core.registry import find
from tabiya.core.runs import PLAIN_OBJECTIVE
from tabiya.core.settings import OneOrMore, Settings, parse, suggest
from tabiya.data.replay import OnlineSettings
from tabiya.evaluator.service import EvaluateSettings
from tabiya.labeller.settings import LabelSettings
from tabiya.learn.settings import ModelSpec, RunSettings, TrainSettings
from tabiya.runner.recipe_checks import check_recipe
from tabiya.runner.recipe_files import (
    OPTIONAL_SECTIONS,
    finetuned,
    merge,
    read_recipe,
    with_specialist,
)


class Collection(Settings):
    """The part of a recipe that records episodes."""

    seed: int = Field(default=0, ge=0, lt=2**62)
    domain: str = "atari"
    environment: dict[str, Any] = Field(default_factory=dict)
    collect: dict[str, Any]


class Recipe(Settings):
    seed: int = Field(default=0, ge=0, lt=2**63)
    domain: str = "chess"
    departures: list[str] = Field(default_factory=list)  # from a paper, for the report to list
    label: LabelSettings = LabelSettings()
    collect: dict[str, Any] | None = None
    data: OneOrMore = Field(default_factory=list)  # in the store; then none is labelled or recorded
    select: str = ""  # of its episodes, as after a dataset's name: "games=pong:top=0.1"
    first_stage: Recipe | None = None  # what [finetune] follows
    start_from: str | None = Field(default=None, alias="from")  # a MODEL to fine-tune
    environment: dict[str, Any] = Field(default_factory=dict)  # the domain says what goes here
    online: OnlineSettings = OnlineSettings()
    model: dict[str, Any]
    objective: dict[str, Any]
    train: TrainSettings = TrainSettings()
    pretrain: TrainSettings | None = None  # of the plain state model that training starts from
    evaluate: EvaluateSettings = EvaluateSettings()
    arena: ArenaSettings | None = None  # without the section, there is no tournament

    @property
    def acts(self) -> bool:
        return bool(self.objective_class.acts)

    @property
    def can_pretrain(self) -> bool:
        return self.acts and self.objective_class.needs_state_model

    @property
    def is_recorded(self) -> bool:
        """Whether it learns from stored episodes."""
        domain, objective = find("domain", self.domain), self.objective_class
        plays = domain.environment and (self.environment or self.domain != "atari")
        plays = plays and (objective.bootstraps or not objective.needs_history)
        return not domain.decode_shard and bool(self.data or self.collect is not None or not plays)

    def sources(self, datasets: Sequence[str]) -> list[str]:
        return [f"{name}:{self.select}" if self.select else name for name in datasets]

    def collection(self, seed: int) -> Collection:
        return parse(
            Collection, self.model_dump(include=set(Collection.model_fields)) | {"seed": seed}
        )

    @property
    def objective_class(self) -> Any:
        return find("objective", str(self.objective.get("name")))

    def run_settings(self) -> RunSettings:
        from tabiya.learn.build import resolve  # imports torch

        domain = find("domain", self.domain)
        describe = domain.environment
        foreign = {"collect"} if domain.decode_shard else {"label", "pretrain", "arena"}
        foreign |= set() if describe else {"environment", "online"}
        if misplaced := self.model_fields_set & foreign:
            raise UserError(f"A {self.domain} recipe has no [{min(misplaced)}]. Remove it.")
        parts = {"model": self.model, "objective": self.objective}
        environment = describe and describe(self.environment)
        spec = resolve(ModelSpec(domain=self.domain, environment=environment, **parts))
        online = self.online if environment and not self.is_recorded else None
        check_recipe(self, spec, online)
        if self.first_stage:
            self.first_stage.run_settings()
        return RunSettings(seed=self.seed, spec=spec, train=self.train, online=online)

    def pretraining(self, settings: RunSettings) -> RunSettings | None:
        """The run that comes before the one with these `settings`."""
        if not self.pretrain:
            return None
        spec = settings.spec.model_copy(update={"objective": {"name": PLAIN_OBJECTIVE}})
        return settings.model_copy(update={"spec": spec, "train": self.pretrain})

    def cloning(self, settings: RunSettings) -> RunSettings | None:
        """The run beside it: the same model without returns, on the same batches."""
        if not self.evaluate.cloning:
            return None
        objective = settings.spec.objective | {"returns": "none"}
        spec = settings.spec.model_copy(update={"objective": objective})
        return settings.model_copy(update={"spec": spec})


def load_recipe(recipe: str, assignments: Sequence[str] = ()) -> Recipe:
    values = read_recipe(recipe, assignments)
    if values.get("sweep"):
        raise UserError(f'"{recipe}" is a study of several runs. Start it with `tabiya run`.')
    return parse_recipe(values)


def parse_recipe(values: dict[str, Any]) -> Recipe:
    """A section that is `false` is left out. [pretrain] lists what differs from [train].

    With [finetune], the recipe is its second stage. `from` takes the place of the first.
    """
    if isinstance(changes := values.get("finetune"), dict):
        first = values | {"finetune": False}
        last = parse_recipe(finetuned(first, changes))
        if "from" in values:
            return last
        return last.model_copy(update={"first_stage": parse_recipe(first | {"evaluate": {}})})
    optional = (*OPTIONAL_SECTIONS, "from")
    values = {
        k: v for k, v in with_specialist(values).items() if v is not False or k not in optional
    }
    _check_places(values)
    if "collect" in values and "model" not in values:
        raise UserError("With no [model], a recipe only records data. Give it to `tabiya collect`.")
    if "model" not in values:
        raise UserError('The recipe has no [model]. Add one, or begin with extends = "chess-demo".')
    own = values.get("pretrain")
    if isinstance(own, dict) and own.get("steps") == 0 and own["steps"] is not False:
        del values["pretrain"]
    elif isinstance(own, dict):
        values["pretrain"] = merge({"train": values.get("train", {})}, {"train": own})["train"]
    return parse(Recipe, values)


def _check_places(values: dict[str, Any]) -> None:
    """Names the right place of a key that stands in the wrong one."""
    fields = {field.alias or name: field.default for name, field in Recipe.model_fields.items()}
    sections = {name: type(s).model_fields for name, s in fields.items() if isinstance(s, Settings)}
    known = fields.keys() - {"first_stage"} | {"extends", *OPTIONAL_SECTIONS}
    for key, value in values.items():
        if key == "extends":
            raise UserError('"extends" goes in the file. Name that recipe in place of this one.')
        if key not in known:
            homes = [f'"{name}.{key}"' for name, keys in sections.items() if key in keys]
            cure = f"Did you mean {' or '.join(homes)}?" if homes else suggest(key, known)
            cure = "Write it without quotes." if "." in key else cure
            raise UserError(f'Unknown setting "{key}". {cure}')
        own = set(value) if key in sections and isinstance(value, dict) else set()
        if stray := min((own & known).difference(sections.get(key, ())), default=None):
            raise UserError(f'Unknown setting "{key}.{stray}". Move "{stray}" above all sections.')
