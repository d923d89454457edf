"""Carries a user's files through the store, to machines that cannot see them."""

import re
from pathlib import Path

from tabiya.core.errors import NotFoundError
from tabiya.core.files import open_whole
from tabiya.core.inputs import FileSnapshot, identify
from tabiya.core.objects import Manifest, get_file, publish, put_file, read_manifest
from tabiya.core.progress import Progress
from tabiya.core.store import Store

_PART_BYTES = 8 << 20
_UPLOADED = re.compile(r"(inputs/[0-9a-f]{24})/[^/]+")


def upload(store: Store, file: Path) -> str:
    """The path to `download`. It keeps the file's name, whose suffix says how to read it."""
    snapshot = FileSnapshot([str(file)])
    prefix, size = f"inputs/{identify(str(file))}", file.stat().st_size
    name = file.name.encode(errors="replace").decode()
    if not read_manifest(store, prefix):
        parts = []
        with file.open("rb") as source, Progress("upload", "bytes", size) as progress:
            while part := source.read(_PART_BYTES):
                parts.append(put_file(store, prefix, part, ""))
                progress.advance(len(part))
        snapshot.validate_unchanged()  # or other bytes would be stored under this hash
        details = {"file": name, "bytes": size}
        publish(store, prefix, Manifest(kind="input", files=parts, details=details))
    return f"{prefix}/{name}"


def download(store: Store, path: str) -> None:
    """Into the working folder, if `path` is an upload's and is not there yet."""
    if (match := _UPLOADED.fullmatch(path)) and not Path(path).exists():
        if not (manifest := read_manifest(store, match[1])):
            raise NotFoundError(f"The uploaded {path} has been deleted. Submit the run again.")
        with open_whole(Path(path)) as file:
            for part in manifest.files:
                file.write(get_file(store, match[1], part))
