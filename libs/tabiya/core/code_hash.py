"""Identify the installed code, so that a cached result does not outlive a fix to it."""

import hashlib
from functools import cache
from importlib.metadata import entry_points, version
from importlib.util import find_spec
from pathlib import Path

from tabiya.core.settings import fingerprint

# These packages decide what a model outputs and how that is scored.
_PACKAGES = ("core", "data", "domains", "evaluator", "inference", "learn", "stats")
_PLUG_IN_GROUPS = ("domains", "environments", "networks", "objectives")
_LIBRARIES = ("ale-py", "chess", "gymnasium")


@cache
def compute_code_hash() -> str:
    """Return a hash of the source that evaluates a model, with plug-ins and library versions."""
    digest = hashlib.sha256()
    for package in [*(f"tabiya.{name}" for name in _PACKAGES), *_list_plug_in_packages()]:
        for path in _list_source_files(package):
            digest.update(path.read_bytes())
    return fingerprint([digest.hexdigest(), *map(version, _LIBRARIES)])


def _list_plug_in_packages() -> list[str]:
    """Return the top-level package of each entry point that another distribution registers."""
    groups = (entry_points(group=f"tabiya.{group}") for group in _PLUG_IN_GROUPS)
    packages = {point.module.partition(".")[0] for group in groups for point in group}
    return sorted(packages - {"tabiya"})


def _list_source_files(package: str) -> list[Path]:
    """Return the Python files of a package or a single module, without importing it."""
    spec = find_spec(package)
    if spec and spec.submodule_search_locations:
        directories = map(Path, spec.submodule_search_locations)
        return sorted(path for directory in directories for path in directory.rglob("*.py"))
    return [Path(spec.origin)] if spec and spec.origin else []
