"""The store: immutable bytes under keys, in a folder or in an S3 bucket."""

import errno
import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from tabiya.core.errors import NotFoundError, UserError
from tabiya.core.files import user_path
from tabiya.core.stack import STANDING

CLUSTER_SCHEME = "k8s://"
ON_CLUSTER = "TABIYA_STORE_NAMESPACE"  # set by a process whose store is that namespace's
NAME_HINT = 'Use up to 128 letters, digits, ".", "_" and "-", starting with a letter or a digit.'
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


class Store(Protocol):
    url: str  # what `open_store` takes
    location: str  # the absolute path or s3://bucket/prefix, even if `url` is k8s://NAMESPACE

    def get(self, key: str) -> bytes:
        """Raises NotFoundError if there is no such key."""

    def create(self, key: str, data: bytes) -> bool:
        """Writes all of `data` or nothing. False if the key exists: the first writer wins."""

    def children(self, prefix: str) -> list[str]:
        """Return the sorted names directly under `prefix`, except those that start with ".".

        Other programs may have added names that `is_valid_name` rejects.
        """

    def delete(self, key: str) -> None:
        """Removes `key` and everything under it, if anything is there."""


def is_valid_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def check_name(name: str) -> str:
    if not is_valid_name(name):
        raise UserError(f'"{name}" cannot be a name. {NAME_HINT}')
    return name


def check_key(key: str) -> str:
    """Every part of a key is a name, so no key reaches outside the store."""
    for part in key.split("/"):
        check_name(part)
    return key


def store_full(url: str) -> UserError:
    return UserError(
        f"The disk of the store {url} is full. What was stored is whole. "
        "Make room, and run the same command to carry on."
    )


class FolderStore:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.url = self.location = str(self.root)
        if self.root.is_file():
            raise UserError(f"The store {self.url} is a file. Set TABIYA_STORE to a folder.")

    def get(self, key: str) -> bytes:
        try:
            return (self.root / check_key(key)).read_bytes()
        except FileNotFoundError, NotADirectoryError:
            raise NotFoundError(f"The store {self.url} has no {key}.") from None

    def create(self, key: str, data: bytes) -> bool:
        try:
            return self._create(self.root / check_key(key), data)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise store_full(self.url) from None
            raise

    def _create(self, path: Path, data: bytes) -> bool:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
            draft = Path(folder) / "draft"
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            try:
                path.hardlink_to(draft)  # unlike a rename, this fails if the key exists
            except FileExistsError:
                return False
        return True

    def children(self, prefix: str) -> list[str]:
        return sorted(path.name for path in (self.root / check_key(prefix)).glob("[!.]*"))

    def delete(self, key: str) -> None:
        path = self.root / check_key(key)
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)  # another process may be deleting it too
        else:
            with suppress(FileNotFoundError, NotADirectoryError):
                path.unlink()


def open_store(url: str | None = None, wait: bool = False, retry: bool = True) -> Store:
    """A service will `wait` for a store that is not up yet. Calls `retry` through its restart."""
    url = url or os.environ.get("TABIYA_STORE") or "runs"
    if url.startswith("s3://"):
        from tabiya.core.s3 import S3Store

        return S3Store(url, os.environ, wait or bool(os.environ.get(STANDING)), retry)
    if url.startswith(CLUSTER_SCHEME):
        from tabiya.core.cluster import Cluster
        from tabiya.core.cluster_store import open_cluster_store

        return open_cluster_store(Cluster(url.removeprefix(CLUSTER_SCHEME).rstrip("/")))
    if "://" in url:
        raise UserError(
            f'TABIYA_STORE is "{url}". Give a folder, s3://bucket/prefix or k8s://NAMESPACE.'
        )
    return FolderStore(user_path(url))
