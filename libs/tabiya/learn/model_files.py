"""The format of an exported model: one safetensors file with JSON metadata and checksums."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from tabiya.core.errors import UserError
from tabiya.core.objects import FORMAT_VERSION, check_format

# The only key: safetensors writes several in random order, so equal models would differ in bytes.
_METADATA_KEY = "tabiya"
_TENSORS_CHECKSUM = "tensors_sha256"
_METADATA_CHECKSUM = "metadata_sha256"  # of all other fields, including the tensors' checksum


def serialize_model(tensors: dict[str, Tensor], version: str, origin: dict[str, Any]) -> bytes:
    """Return the bytes of the model file."""
    metadata = {"format": FORMAT_VERSION, "version": version, "origin": origin}
    metadata[_TENSORS_CHECKSUM] = _hash_tensors(tensors)
    metadata[_METADATA_CHECKSUM] = _hash_metadata(metadata)
    return safetensors.torch.save(tensors, {_METADATA_KEY: json.dumps(metadata)})


def read_model_origin(path: Path) -> tuple[str, dict[str, Any]]:
    """Return the model's version and origin, after verifying the metadata's checksum."""
    with _open_model_file(path) as (_, metadata):
        return metadata["version"], metadata["origin"]


def read_model_file(path: Path) -> tuple[dict[str, Tensor], str, dict[str, Any]]:
    """Return the model's tensors, version and origin, after verifying both checksums."""
    with _open_model_file(path) as (file, metadata):
        tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
        if _has_checksums(metadata) and metadata[_TENSORS_CHECKSUM] != _hash_tensors(tensors):
            raise _build_checksum_error(path, "tensors")
        return tensors, metadata["version"], metadata["origin"]


def is_model_file(path: Path) -> bool:
    """Return whether `path` has the header of an exported model, even with a wrong checksum."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return _METADATA_KEY in (file.metadata() or {})
    except safetensors.SafetensorError:
        return False


@contextmanager
def _open_model_file(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = json.loads(file.metadata()[_METADATA_KEY])
            check_format(metadata["format"], str(path))
            checksum = _hash_metadata(metadata)
            if _has_checksums(metadata) and metadata[_METADATA_CHECKSUM] != checksum:
                raise _build_checksum_error(path, "metadata")
            yield file, metadata
    except safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError:
        raise UserError(
            f"{path} is damaged, or is not a tabiya model. Make one with `tabiya export`."
        ) from None


def _has_checksums(metadata: dict[str, Any]) -> bool:
    """Return False for a file that release 0.1.0 exported."""
    return _TENSORS_CHECKSUM in metadata or _METADATA_CHECKSUM in metadata


def _hash_metadata(metadata: dict[str, Any]) -> str:
    fields = {key: value for key, value in metadata.items() if key != _METADATA_CHECKSUM}
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()


def _hash_tensors(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, str(tensor.dtype), list(tensor.shape)]).encode())
        if tensor.numel():
            digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _build_checksum_error(path: Path, section: str) -> UserError:
    return UserError(
        f"{path} is damaged: the checksum of its {section} is wrong. "
        "Copy the file again, or write it again with `tabiya export`."
    )
