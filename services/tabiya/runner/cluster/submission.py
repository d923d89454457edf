"""What the runner's Pod is told to do: a recipe or a study, with its files in the store."""

import base64
import os
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Self

from tabiya.arena.tournament import ArenaSettings
from tabiya.core.errors import UserError
from tabiya.core.files import user_path
from tabiya.core.inputs import expand_sources, is_url
from tabiya.core.settings import Settings, parse
from tabiya.domains.chess.sources import SUFFIXES
from tabiya.domains.gridworld.maps import BUILT_IN
from tabiya.runner.recipe import Recipe
from tabiya.runner.recipe_files import Values
from tabiya.runner.services import SUBMISSION
from tabiya.runner.sweep import Study, Variant

_MOST_BYTES = 120_000  # Linux allows an environment variable 128 KiB


class Submission(Settings):
    run: str
    work: Values  # as `pack` gives it
    files: list[str]
    image: str | None
    nodes: int
    gpus: int  # on each node

    def encode(self) -> str:
        """Compressed, because a study has a recipe for each run."""
        text = base64.b64encode(zlib.compress(self.model_dump_json().encode())).decode()
        if len(text) > _MOST_BYTES:
            raise UserError(f'"{self.run}" has too many runs or files. Split it, or join files.')
        return text

    @classmethod
    def of_this_pod(cls) -> Self:
        return cls.model_validate_json(zlib.decompress(base64.b64decode(os.environ[SUBMISSION])))


def pack(work: Recipe | Study, upload: Callable[[Path], str]) -> tuple[Values, list[str]]:
    """With each local file's path changed to its upload's; and those."""
    files = _Files(upload)
    if isinstance(work, Recipe):
        packed = {"recipe": files.of_recipe(_values(work))}
    else:
        variants = [[v.label, v.swept, files.of_recipe(_values(v.recipe))] for v in work.variants]
        arena = files.of_arena(_values(work.arena)) if work.arena else None
        packed = {"variants": variants, "seed": work.seed, "arena": arena}  # type: ignore[dict-item]
    return packed, sorted(files.uploaded)


def unpack(work: Values) -> Recipe | Study:
    if "recipe" in work:
        return parse(Recipe, work["recipe"])
    variants = [Variant(label, swept, parse(Recipe, own)) for label, swept, own in work["variants"]]
    arena = None if work["arena"] is None else parse(ArenaSettings, work["arena"], "arena")
    return Study(variants, work["seed"], arena)


def _values(settings: Settings) -> Values:
    return settings.model_dump(mode="json", exclude_unset=True, by_alias=True)


class _Files:
    """Knows which settings can name a file."""

    def __init__(self, upload: Callable[[Path], str]) -> None:
        self._upload = cache(upload)
        self.uploaded: set[str] = set()

    def of_recipe(self, recipe: Values) -> Values:
        label, environment = recipe.get("label", {}), recipe.get("environment", {})
        if not recipe.get("data"):  # else nothing is labelled
            if isinstance(label.get("games"), list):
                label["games"] = self._all(label["games"], *SUFFIXES)
            _change(label, "exclude", lambda sources: self._all(sources, *SUFFIXES, ".csv"))
        _change(recipe.get("evaluate", {}), "puzzles", self._one)
        _change(recipe, "from", self._if_a_file)
        _change(recipe, "arena", self.of_arena)
        if str(environment.get("level")) not in BUILT_IN:
            _change(environment, "level", self._if_a_file)
        return recipe

    def of_arena(self, arena: Values) -> Values:
        _change(arena, "book", self._one)
        for key in ("opponents", "rematch"):
            _change(arena, key, lambda players: list(map(self._if_a_file, players)))
        if anchor := arena.get("anchor"):
            name, equals, elo = anchor.rpartition("=")
            arena["anchor"] = self._if_a_file(name) + equals + elo
        return arena

    def _all(self, sources: list[str], *suffixes: str) -> list[str]:
        return list(map(self._one, expand_sources(sources, suffixes)))

    def _one(self, source: str) -> str:
        if not (is_url(source) or user_path(source).is_file()):
            raise UserError(f"There is no file {source}. A submitted run reads files and URLs.")
        return self._if_a_file(source)

    def _if_a_file(self, name: Any) -> Any:
        if not os.path.isfile(path := user_path(str(name))):  # noqa: PTH113 (a long one would raise)
            return name
        self.uploaded.add(uploaded := self._upload(path))
        return uploaded


def _change(section: Values, key: str, change: Callable[[Any], Any]) -> None:
    if section.get(key):
        section[key] = change(section[key])
