"""List and describe the runs, studies and datasets of a store."""

from itertools import chain
from typing import Any

from tabiya.core.errors import NotFoundError, UnusableObjectError, UserError
from tabiya.core.objects import (
    Manifest,
    build_name_error,
    list_objects,
    read_manifest,
    scan_objects,
)
from tabiya.core.runs import (
    built_in_model,
    list_checkpoints,
    newest_checkpoint,
    open_checkpoint,
    open_run,
    results_folder,
    source_of,
    study_folder,
)
from tabiya.core.settings import suggest
from tabiya.core.store import Store, check_name, is_valid_name
from tabiya.data.datasets import (
    SPLITS,
    Dataset,
    dataset_prefix,
    open_dataset,
)
from tabiya.data.recordings import episode_returns
from tabiya.report.results import newest_study

Row = dict[str, Any]
_KINDS = ("runs", "studies", "datasets", "inputs")


def list_store(store: Store) -> dict[str, Any]:
    """Return a row for each usable object, and under "unusable" the error of each other entry."""
    listers = {
        "runs": _describe_run,
        "studies": _describe_study,
        "datasets": _describe_dataset,
        "inputs": _describe_input,
    }
    rows: dict[str, list[Any]] = {kind: [] for kind in listers}
    unusable = []
    for kind, describe in listers.items():
        for name in store.children(kind):
            key = f"{kind}/{name}"
            try:
                manifest = _read_entry(store, key)
                if row := describe(store, name, manifest):
                    rows[kind].append(row)
            except UnusableObjectError as error:
                unusable.append({"name": key, "error": str(error)})
    studies = [study["name"] for study in rows["studies"]]
    unfinished = [study["name"] for study in rows["studies"] if not study["has_ended"]]
    listing = {"store": store.url, **rows, "studies": studies}
    return listing | {"unfinished_studies": unfinished, "unusable": unusable}


def _read_entry(store: Store, key: str) -> Manifest | None:
    """Return the manifest at `key`, or None for a directory that has files but no manifest."""
    if not is_valid_name(key.rpartition("/")[2]):
        raise build_name_error(store, key)
    manifest = read_manifest(store, key)
    if not manifest and not store.children(key):
        raise UnusableObjectError(
            f"{key} in {store.url} is a stray file or an empty directory. "
            f"Move it, or run `tabiya delete {key}`."
        )
    return manifest


def _describe_run(store: Store, name: str, manifest: Manifest | None) -> Row | None:
    if not manifest:
        return None
    newest = newest_checkpoint(store, name)
    return {"name": name, "step": newest.step if newest else 0, "data": source_of(manifest.origin)}


def _describe_study(store: Store, name: str, _: Manifest | None) -> Row | None:
    return {"name": name, "has_ended": _has_ended(store, name)}


def _describe_dataset(store: Store, name: str, manifest: Manifest | None) -> Row | None:
    if not manifest:
        return None
    dataset = Dataset(store, name, manifest)
    return {"name": name, "domain": dataset.domain, "rows": sum(map(dataset.rows, SPLITS))}


def _describe_input(_: Store, name: str, manifest: Manifest | None) -> Row | None:
    return {"name": name, **manifest.details} if manifest else None


def _has_ended(store: Store, study: str) -> bool:
    return any(each.kind == "study" for each in list_objects(store, study_folder(study)).values())


def locate(store: Store, name: str) -> tuple[str, str]:
    """Return the parent prefix and the bare name of NAME or KIND/NAME. Unfinished objects count.

    Any other object, such as a result, is found by its prefix only if its manifest is unusable,
    so that it can be deleted.
    """
    kind, _, bare = name.rpartition("/")
    if kind not in ("", *_KINDS) and _has_unusable_manifest(store, name):
        return kind, bare
    names = {each: store.children(each) for each in _KINDS}
    kinds = [each for each in _KINDS if kind in ("", each) and bare in names[each]]
    if kinds and not is_valid_name(bare):
        raise build_name_error(store, f"{kinds[0]}/{bare}")
    check_name(bare if kind in _KINDS else name)
    if not kinds:
        cure = suggest(bare, set(filter(is_valid_name, chain(*names.values()))))
        raise NotFoundError(f'There is no run or dataset "{name}" in {store.url}. {cure}')
    if len(kinds) > 1:
        choices = " or ".join(f"{kind}/{name}" for kind in kinds)
        raise UserError(f'"{name}" names more than one thing. Say {choices}.')
    return kinds[0], bare


def _has_unusable_manifest(store: Store, prefix: str) -> bool:
    if all(map(is_valid_name, prefix.split("/"))):
        try:
            read_manifest(store, prefix)
        except UnusableObjectError:
            return True
    return False


def show(store: Store, name: str) -> dict[str, Any]:
    if "@" in name:
        model = open_checkpoint(store, name)
        about: dict[str, Any] = {"step": model.step, "weights_sha256": model.weights_sha256}
        return {"name": model.name, "kind": "checkpoint", **about, "origin": model.manifest.origin}
    if name not in store.children("datasets") and (file := built_in_model(store, name)):
        from tabiya.learn.checkpoints import read_origin  # torch is slow to load

        version, origin = read_origin(file)
        return {"name": version, "kind": "built-in model", "file": str(file), "origin": origin}
    kind, name = locate(store, name)
    manifest = _read_entry(store, f"{kind}/{name}")
    if kind == "inputs" and manifest:
        return {"name": name, "kind": "input", **manifest.details}
    if kind == "studies" and not _has_ended(store, name):
        return {
            "name": name,
            "kind": "unfinished study",
            "runs_begun": list_study_runs(store, name),
        }
    if kind == "studies":
        return {"name": name, "kind": "study", **newest_study(store, name)}
    if kind == "datasets":
        dataset = open_dataset(store, name)
        place = f"{store.url}/{dataset_prefix(name)}"
        about = {
            "location": place,
            "content": dataset.content_id,
            "origin": dataset.manifest.origin,
        }
        if dataset.rows("index"):
            about["returns"] = episode_returns(dataset)
        return {"name": name, "kind": "dataset", **dataset.summary, **about}
    origin, checkpoints = open_run(store, name).origin, list_checkpoints(store, name)
    about = {"steps": [checkpoint.step for checkpoint in checkpoints]}
    if checkpoints:
        newest = checkpoints[-1]
        about |= {
            "model": newest.name,
            "step": newest.step,
            "weights_sha256": newest.weights_sha256,
        }
        origin = newest.manifest.origin
    results = list(list_objects(store, results_folder(name)))
    return {"name": name, "kind": "run", **about, "results": results, "origin": origin}


def list_study_runs(store: Store, study: str) -> list[str]:
    """They outlive the study, because others may share them."""
    listing = scan_objects(store, study_folder(study))  # a damaged study must be deletable
    records = [manifest.details for manifest in listing.manifests.values()]
    runs = {run["model"].partition("@")[0] for record in records for run in record.get("runs", [])}
    runs.update(run for record in records for run in record.get("planned", []))
    return sorted(runs.intersection(store.children("runs")))
