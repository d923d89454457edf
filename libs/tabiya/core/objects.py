"""Stored objects: files named by their hash, and a manifest that is written last and once.

checksum = put_file(store, "datasets/a", data, ".parquet")
publish(store, "datasets/a", Manifest(kind="dataset", files=[checksum]))
"""

import hashlib
import logging
import time
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from tabiya.core.errors import NotFoundError, UnusableObjectError, UserError, printable
from tabiya.core.manifest_schemas import validate_required_fields
from tabiya.core.store import NAME_HINT, Store, is_valid_name

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_JSON_OBJECT = TypeAdapter(dict[str, Any])


class Manifest(BaseModel):
    format: int = FORMAT_VERSION
    kind: str
    code_version: str = version("tabiya")
    created: float = Field(default_factory=time.time)
    files: list[str] = []  # each is named by its SHA-256
    origin: dict[str, Any] = {}  # the settings and inputs that made the object
    details: dict[str, Any] = {}


class Listing(NamedTuple):
    """The entries directly under a prefix, by name."""

    manifests: dict[str, Manifest]
    errors: dict[str, UnusableObjectError]


def check_format(found: int, name: str) -> None:
    if found > FORMAT_VERSION:
        raise UnusableObjectError(
            f"{name} has format {found}, and this tabiya reads up to {FORMAT_VERSION}. "
            "Upgrade tabiya."
        )


def put_file(store: Store, prefix: str, data: bytes, suffix: str, folder: str = "") -> str:
    """Stores `data` and gives the name to list in the manifest."""
    name = f"{folder}/{hashlib.sha256(data).hexdigest()}{suffix}".lstrip("/")
    store.create(f"{prefix}/{name}", data)
    return name


def get_file(store: Store, prefix: str, name: str) -> bytes:
    data = store.get(f"{prefix}/{name}")
    if not name.rpartition("/")[2].startswith(hashlib.sha256(data).hexdigest()):
        raise UserError(
            f"{prefix}/{name} in {store.url} is damaged: its checksum is wrong. "
            "Restore it from a backup, or `tabiya delete` its dataset or RUN@STEP."
        )
    return data


def publish(store: Store, prefix: str, manifest: Manifest) -> bool:
    """Makes the object exist. False if another writer was first; then theirs stays whole."""
    if store.create(f"{prefix}/{MANIFEST}", manifest.model_dump_json(indent=1).encode()):
        return True
    if winner := read_manifest(store, prefix):
        for name in set(manifest.files) - set(winner.files):
            store.delete(f"{prefix}/{name}")
    # It is ours if the write arrived, its reply was lost, and it was sent again.
    return bool(winner and winner.model_dump_json() == manifest.model_dump_json())


def read_manifest(store: Store, prefix: str) -> Manifest | None:
    """Return the object's manifest, or None if it has none. An unusable one raises an error."""
    try:
        return _parse_manifest(store.get(f"{prefix}/{MANIFEST}"), prefix)
    except NotFoundError:
        return None
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))
        cause = f"is damaged ({field}: {problem['msg']})" if field else "is damaged"
    except (IsADirectoryError, PermissionError) as error:
        cause = f"cannot be read ({error.strerror})"
    raise UnusableObjectError(
        f"{prefix}/{MANIFEST} in {store.url} {cause}. "
        f"Restore it, or run `tabiya delete {_format_object_name(prefix)}`."
    )


def _parse_manifest(data: bytes, prefix: str) -> Manifest:
    fields = _JSON_OBJECT.validate_json(data)
    if isinstance(format_version := fields.get("format"), int):
        check_format(format_version, prefix)  # first, since a newer format may have other fields
    # Every field is always written, so a missing one is damage and must not get its default.
    manifest = Manifest.model_validate(dict.fromkeys(Manifest.model_fields) | fields)
    validate_required_fields(prefix, fields)
    return manifest


def _format_object_name(prefix: str) -> str:
    """Return the argument by which `tabiya delete` names the object at `prefix`."""
    match prefix.split("/"):
        case ["runs", run, "checkpoints", step] if step.isdecimal():
            return f"{run}@{int(step)}"
    return prefix


def scan_objects(store: Store, prefix: str) -> Listing:
    """Read the manifest of each entry directly under `prefix`, and collect the errors."""
    listing = Listing({}, {})
    for name in store.children(prefix):
        if not is_valid_name(name):
            listing.errors[name] = build_name_error(store, f"{prefix}/{name}")
            continue
        try:
            if manifest := read_manifest(store, f"{prefix}/{name}"):
                listing.manifests[name] = manifest
        except UnusableObjectError as error:
            listing.errors[name] = error
    return listing


def build_name_error(store: Store, key: str) -> UnusableObjectError:
    """Return the error for an entry that another program stored under an invalid name."""
    return UnusableObjectError(
        f'"{store.location}/{key}" has an invalid name. '
        f"Remove or rename it with your file or S3 tools. {NAME_HINT}"
    )


def list_objects(store: Store, prefix: str) -> dict[str, Manifest]:
    """Return the manifests of the objects directly under `prefix`, by name.

    The objects under a top-level prefix, such as "runs", are independent, so an unusable one is
    skipped with a warning. Those under a deeper prefix, such as a run's results, are the parts of
    one whole, which would be wrong without one of them: an unusable one raises its error.
    An invalid name was not written by tabiya, and is skipped at any depth.
    """
    listing = scan_objects(store, prefix)
    for name, error in listing.errors.items():
        if "/" in prefix and is_valid_name(name):
            raise error
        _warn_once(f"Skipping an unusable entry of the store: {printable(str(error))}")
    return listing.manifests


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def delete_object(store: Store, prefix: str) -> None:
    store.delete(f"{prefix}/{MANIFEST}")  # first, so that a crash leaves no object with holes
    store.delete(prefix)
