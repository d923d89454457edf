"""tabiya from Python, as in a notebook. `store` is a folder or a URL; by default, TABIYA_STORE.

model = load_model("chess-mini")
model.act("6k1/5ppp/8/8/8/8/8/R3K3 w - - 0 1").action
"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tabiya.api.models import Model
from tabiya.client import Decision, Session
from tabiya.core.errors import TabiyaError, UserError
from tabiya.core.runs import list_checkpoints, list_logs, open_run
from tabiya.core.settings import suggest
from tabiya.core.store import Store, check_name, open_store
from tabiya.runner.policies import open_policy

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = [
    "Decision",
    "Model",
    "Session",
    "TabiyaError",
    "UserError",
    "load_model",
    "read_dataset",
    "read_episodes",
    "read_logs",
    "run",
]

Place = str | os.PathLike[str]


def load_model(model: Place, store: Place | None = None) -> Model:
    """RUN, RUN@STEP, an exported file, or a built-in model's name."""
    with open_policy(_open(store), os.fspath(model), None) as opened:
        return Model(opened.policy)


# The annotation is quoted because `inspect.signature` would evaluate it, and `pa` is not imported.
def read_dataset(name: str, split: str = "train", store: Place | None = None) -> "pa.Table":  # noqa: UP037
    """A whole split, in memory. Of recorded episodes, the split "index" lists them."""
    import pyarrow as pa

    from tabiya.data.datasets import PARTS, open_dataset

    dataset = open_dataset(_open(store), name)
    held = {str(part): part for part in PARTS if dataset.shards(part)}
    if split not in held:
        raise UserError(f'"{name}" has no split "{split}". {suggest(split, held)}')
    return pa.concat_tables(dataset.tables(held[split]))


def read_episodes(source: str, store: Place | None = None) -> Iterator[dict[str, Any]]:
    """One at a time, with arrays for their steps. `source` may select: "atari:games=pong"."""
    from tabiya.data.selection import select_episodes

    return select_episodes(_open(store), [source]).episodes()


def read_logs(run: str, store: Place | None = None) -> list[dict[str, float]]:
    """Training's metrics, every 25 steps, as far as its checkpoints have not been pruned."""
    open_run(opened := _open(store), run)
    return list_logs(list_checkpoints(opened, run))


def run(
    recipe: Place,
    name: str | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    store: Place | None = None,
) -> dict[str, Any]:
    """As `tabiya run --json` does. `settings` override the recipe: {"train.steps": 100}."""
    from tabiya.runner.recipe_files import recipe_name
    from tabiya.runner.run import run_work
    from tabiya.runner.sweep import load_work

    work = load_work(os.fspath(recipe), _assignments(settings or {}))
    return run_work(_open(store), work, check_name(name or recipe_name(os.fspath(recipe))), workers)


def _assignments(settings: Mapping[str, Any], prefix: str = "") -> Sequence[str]:
    made: list[str] = []
    for key, value in settings.items():
        if isinstance(value, Mapping):
            made += _assignments(value, f"{prefix}{key}.")
        else:
            made.append(f"{prefix}{key}={json.dumps(value, ensure_ascii=False, default=_plain)}")
    return made


def _plain(value: Any) -> Any:
    """A path, or one of numpy's numbers or arrays."""
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


def _open(store: Place | None) -> Store:
    return open_store(os.fspath(store) if store else None)
