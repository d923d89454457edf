"""Gathers what the store holds on a run or a study."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tabiya.core.errors import NotFoundError
from tabiya.core.objects import get_file, list_objects, read_manifest
from tabiya.core.redaction import map_strings, redact_secrets
from tabiya.core.results import is_current_result
from tabiya.core.runs import (
    is_plain,
    list_checkpoints,
    list_logs,
    open_run,
    results_folder,
    run_prefix,
    source_of,
    step_of,
    study_folder,
)
from tabiya.core.settings import fingerprint
from tabiya.core.store import Store
from tabiya.data.datasets import list_datasets

Details = dict[str, Any]


@dataclass(frozen=True)
class RunResults:
    name: str
    origin: Details
    step: int
    data: Details | None  # the dataset's summary, unless it was deleted
    logs: list[Details]
    curve: list[Details]  # on validation boards or fresh episodes, by step
    tests: list[Details]  # for each test set, on the latest checkpoint that has met it
    scores: list[Details]  # on Atari: the latest for each set of games and way to play them
    films: dict[str, Details]  # by game: its latest video, and attention on some of its frames
    arena: Details | None
    departures: list[str]  # from a paper


def gather(store: Store, run: str) -> RunResults:
    origin, checkpoints = open_run(store, run).origin, list_checkpoints(store, run)
    results = sorted(list_objects(store, results_folder(run)).values(), key=lambda m: m.created)
    stored = [result for result in results if is_current_result(result, run, checkpoints)]
    content_id = origin["data"] and origin["data"]["content"]
    datasets = [dataset for dataset in list_datasets(store) if dataset.content_id == content_id]
    data_names = {source_of(origin), *(dataset.name for dataset in datasets)}
    measured = [manifest.details for manifest in stored if "model" in manifest.details]
    curve: dict[int, Details] = {}
    tests, scores = {}, {}
    for result in sorted(measured, key=lambda result: step_of(result["model"])):
        step, own = step_of(result["model"]), result.get("data") in data_names
        if "players" in result:
            rules = [result[key] for key in ("sampling", "episodes", "max_steps")]
            scores[fingerprint([*rules, *result["games"], *result["players"]])] = result
        elif result.get("on_curve") or (own and result["split"] == "validation"):
            if step not in curve or curve[step].get("limit") == result.get("limit"):
                curve[step] = result | {"step": step}  # the newest on the same sample
        else:
            which = [result.get(key) for key in ("source", "data", "split", "sampling")]
            tests[fingerprint(which)] = result
    newest = {manifest.kind: manifest.details for manifest in stored}
    return RunResults(
        name=run,
        origin=checkpoints[-1].manifest.origin if checkpoints else origin,
        step=checkpoints[-1].step if checkpoints else 0,
        data=datasets[0].summary if datasets else None,
        logs=list_logs(checkpoints),
        curve=list(curve.values()),
        tests=list(tests.values()),
        scores=list(scores.values()),
        films=_films(store, list(scores.values())),
        arena=_redact(newest.get("arena")),
        departures=newest.get("departures", {}).get("departures", []),
    )


def _films(store: Store, scores: list[Details]) -> dict[str, Details]:
    """Of the model's own way to play and of the longest episodes, where there is a choice."""
    ordered = sorted(scores, key=lambda r: (not r["sampling"], r["max_steps"], step_of(r["model"])))
    prefixes = {game: prefix for record in ordered for game, prefix in record["films"].items()}
    return {
        game: film.details | {"video": get_file(store, prefix, film.files[0])}
        for game, prefix in prefixes.items()
        if (film := read_manifest(store, prefix))
    }


def gather_with_pretraining(store: Store, names: Sequence[str]) -> list[RunResults]:
    """The runs, and then the plain state models that they started from."""
    runs = {name: gather(store, name) for name in names}
    for run in list(runs.values()):
        parent = (run.origin["from"] or "").partition("@")[0]
        claim = parent and parent not in runs and read_manifest(store, run_prefix(parent))
        if claim and is_plain(claim.origin):
            runs[parent] = gather(store, parent)
    return list(runs.values())


def newest_study(store: Store, name: str) -> Details:
    """Its runs, each with its label, swept settings, model and metrics; and its arena."""
    records = [m for m in list_objects(store, study_folder(name)).values() if m.kind == "study"]
    if not records:
        raise NotFoundError(f'The study "{name}" has not ended. Run it again to carry on.')
    return _redact(max(records, key=lambda manifest: manifest.created).details)


def _redact(record: Any) -> Any:
    """Redact the players' commands in `record`, which release 0.1.0 stored as typed."""
    return map_strings(record, lambda text: redact_secrets(text) if "uci:" in text else text)
