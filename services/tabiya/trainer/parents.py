"""Identify the weights that a run starts from by their content."""

import hashlib
import logging
from typing import Any

import safetensors.torch

from tabiya.core.files import user_path
from tabiya.core.inputs import identify
from tabiya.core.objects import Manifest
from tabiya.core.runs import Checkpoint, find_checkpoint, newest_checkpoint, open_model, step_of
from tabiya.core.settings import differences, fingerprint
from tabiya.core.store import Store
from tabiya.learn.checkpoints import read_origin, read_weights
from tabiya.learn.settings import ModelSpec

log = logging.getLogger(__name__)

_SHOWN_HASH_LENGTH = 12


def describe_parent(store: Store, model: str) -> dict[str, Any]:
    """Return the fields of a run's origin that describe its parent `model`.

    An exported file has the hash of the checkpoint that it came from, unless it is in fp16.
    """
    parent = open_model(store, model)
    name, origin = read_origin(parent)
    if isinstance(parent, Checkpoint):
        weights_sha256 = parent.weights_sha256
    else:
        serialized_weights = safetensors.torch.save(read_weights(store, parent).tensors)
        weights_sha256 = hashlib.sha256(serialized_weights).hexdigest()
    earlier_data = [*origin["earlier_data"], origin["data"]]
    return {"from": name, "from_sha256": weights_sha256, "earlier_data": earlier_data}


def hash_language_model(spec: ModelSpec) -> str | None:
    """Return the hash of the weights in `model.language_model`, if that is a local directory."""
    name = spec.model.get("language_model")
    if not isinstance(name, str) or not (directory := user_path(name)).is_dir():
        return None
    return fingerprint([identify(str(path)) for path in sorted(directory.glob("*.safetensors"))])


def list_parent_changes(
    store: Store, run: str, run_manifest: Manifest, origin: dict[str, Any]
) -> list[str]:
    """Return how the initial weights of the requested `origin` differ from those of `run`."""
    newest = newest_checkpoint(store, run)
    stored = run_manifest.origin | (newest.manifest.origin if newest else {})
    changes = []
    language_hashes = stored.get("language_model_hash"), origin.get("language_model_hash")
    if all(language_hashes) and len(set(language_hashes)) > 1:
        changes.append("model.language_model has other weights")
    # An earlier stage of the same recipe is compared by its settings.
    if "from" not in origin or stored.get("pretrain") or stored.get("first_stage"):
        return changes
    hashes = stored.get("from_sha256"), origin.get("from_sha256")
    if all(hashes):
        if len(set(hashes)) > 1:
            changes.append(f"from was {_format_parent(stored)}, now {_format_parent(origin)}")
    elif stored["from"] != origin["from"]:
        changes += differences(stored["from"], origin["from"], "from")
    elif origin.get("from_sha256") and _is_replaced_parent(store, run_manifest, origin):
        changes.append(f'from was "{origin["from"]}" with other weights')
    return changes


def _is_replaced_parent(store: Store, run_manifest: Manifest, origin: dict[str, Any]) -> bool:
    """Infer whether the parent changed, for a run of release 0.1.0, which stored only its name."""
    if _list_content_ids(run_manifest.origin) != _list_content_ids(origin):
        return True
    name = origin["from"]
    checkpoint = find_checkpoint(store, name.partition("@")[0], step_of(name))
    if checkpoint and checkpoint.weights_sha256 == origin["from_sha256"]:
        return checkpoint.manifest.created > run_manifest.created
    log.warning('The run stores no hash of its parent "%s", so only the names are compared', name)
    return False


def _list_content_ids(origin: dict[str, Any]) -> list[str]:
    return [data["content"] for data in origin["earlier_data"] if data]


def _format_parent(origin: dict[str, Any]) -> str:
    return f'"{origin["from"]}" with weights {origin["from_sha256"][:_SHOWN_HASH_LENGTH]}'
