"""Finds and writes the files that a user names."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tabiya.core.errors import UserError


def user_path(text: str) -> Path:
    """Path.expanduser would raise on a file named like "~games.pgn"."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def check_writable(path: Path) -> None:
    """To call before long work, so that its result is not lost at the end."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UserError(f"Cannot write a file at {path}. Choose another place.")


def check_output_path(
    path: Path, is_own_output: Callable[[Path], bool], input_paths: Iterable[str | Path] = ()
) -> None:
    """Raise UserError unless a command may write its output to `path`.

    A non-empty file is replaced only if `is_own_output` recognises it as an earlier output of the
    same command, and it is not one of the command's `input_paths`.
    """
    check_writable(path)
    if not path.is_file() or not path.stat().st_size:
        return
    for input_path in (user_path(str(name)) for name in input_paths):
        if input_path.is_file() and path.samefile(input_path):
            raise UserError(f"{path} is an input of this command. Choose another output file.")
    if not is_own_output(path):
        raise UserError(
            f"{path} exists, and this command did not write it. "
            "Choose another output file, or remove this one first."
        )


@contextmanager
def open_whole(path: Path) -> Iterator[BinaryIO]:
    """The file is either as it was, or has all that was written."""
    check_writable(path)
    if _is_device(path):
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        draft = Path(folder) / "draft"
        with draft.open("wb") as file:
            yield file
        draft.replace(path)


def write_whole(path: Path, data: bytes) -> Path:
    with open_whole(path) as file:
        file.write(data)
    return path if _is_device(path) else path.resolve()


def _is_device(path: Path) -> bool:
    return path.exists() and not path.is_file()  # such as /dev/stdout
