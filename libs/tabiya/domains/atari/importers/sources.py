"""Finds the recordings among a user's paths, and reads each with its format's reader."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tabiya.core.errors import UserError
from tabiya.core.files import user_path
from tabiya.data.recordings import Episode
from tabiya.domains.atari.importers import dopamine, minari, unplugged
from tabiya.domains.atari.importers.integrity import CorruptFileError


class Source(NamedTuple):
    files: tuple[Path, ...]  # the first stands for them all
    reader: Callable[[Path, str | None], Iterator[Episode]]
    key_reader: Callable[[Path, str | None], list[Any]] = lambda path, game: []

    def get_import_key(self, game: str | None) -> list[Any]:
        """Return what determines the imported episodes, other than the game and the files."""
        with _report_errors(self.files[0]):
            return self.key_reader(self.files[0], game)

    def episodes(self, game: str | None) -> Iterator[Episode]:
        path, found = self.files[0], False
        with _report_errors(path):
            for episode in self.reader(path, game):
                found = True
                yield episode
        if not found:
            raise UserError(f"{path} has no whole episode. Leave it out.")


@contextmanager
def _report_errors(path: Path) -> Iterator[None]:
    """Convert a reader's error to a UserError, with the remedy for its cause."""
    try:
        yield
    except (OSError, ValueError) as error:
        if isinstance(error, CorruptFileError):
            hint = "Fetch it again, or leave it out."
        elif isinstance(error, OSError):
            hint = "Check its permissions, and that no program is writing it."
        else:
            hint = "Leave it out, or convert it to a supported format."
        raise UserError(f"Cannot import {path}: {str(error).rstrip('.')}. {hint}") from None


def find_sources(paths: Sequence[str], any_name: bool = False) -> list[Source]:
    """Each once, with the numbers in their names in order. None if no path has a recording.

    With `any_name`, a file of unknown name is taken for RL Unplugged's.
    """
    found = {path: _sources_at(user_path(path), any_name) for path in paths}
    sources = {each.files[0].resolve(): each for own in found.values() for each in own}
    if (sources or any_name) and (others := [path for path, own in found.items() if not own]):
        raise UserError(
            f"{others[0]} is missing, or is no DQN Replay, RL Unplugged or Minari data. "
            "Check the path, or import it apart from them."
        )
    for source in sources.values():
        if missing := [file for file in source.files if not file.is_file()]:
            needs = ", ".join(file.name for file in source.files)
            raise UserError(f"There is no file {missing[0]}. This format needs all of: {needs}.")
    return [sources[path] for path in sorted(sources, key=_in_natural_order)]


def _sources_at(path: Path, any_name: bool) -> list[Source]:
    if path.is_dir():
        return [source for file in path.rglob("[!.]*") if (source := _source(file, False))]
    return [source] if (source := _source(path, any_name)) else []


def _source(path: Path, any_name: bool) -> Source | None:
    if not path.is_file():
        return None
    if dopamine.NAME.fullmatch(path.name):
        return Source(tuple(dopamine.files_of(path)), dopamine.read_episodes)
    if path.name == minari.DATA or (path.name == minari.METADATA and minari.is_metadata(path)):
        return Source(tuple(minari.files_of(path)), minari.read_episodes, minari.get_import_key)
    if any_name or unplugged.NAME.fullmatch(path.name):
        return Source((path,), unplugged.read_episodes)
    return None


def _in_natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path))
