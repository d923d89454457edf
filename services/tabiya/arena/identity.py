"""Identify the engines of a tournament by content, and verify them on the worker."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from tabiya.arena.players import PlayerSpec
from tabiya.core.errors import UserError
from tabiya.core.files import user_path
from tabiya.core.inputs import identify
from tabiya.core.runs import built_in_model, open_checkpoint
from tabiya.core.store import Store
from tabiya.domains.chess.stockfish import STOCKFISH, engine_name

# Part of every tournament's key. Increment it with any change that can alter a result.
RULES_VERSION = 2
COMMAND_HASH_PREFIX = "command-"  # marks the entry of an identity that is not a file's hash
_LOG_WORD = re.compile(r"(?<![a-z])log(?:file)?(?![a-z])", re.IGNORECASE)


def get_stockfish_version() -> str:
    """Return the name that this machine's Stockfish reports, such as "Stockfish 17.1"."""
    return _read_cached(engine_name, STOCKFISH.require())


def hash_command_files(command: Sequence[str]) -> list[tuple[str, str]]:
    """Return the path and content hash of each program and file that `command` names.

    An argument may be a file, a program on PATH, or NAME=FILE. Log files are excluded, because
    the engine changes them.
    """
    paths = [shutil.which(command[0])]
    for previous, argument in pairwise(command):
        is_option_value = previous.startswith("-") and "=" not in previous
        option, value = previous if is_option_value else "", argument
        if "=" in argument and not Path(argument).is_file():
            option, _, value = argument.partition("=")
        if not _LOG_WORD.search(f"{option} {Path(value).name}"):
            paths.append(value if Path(value).is_file() else shutil.which(argument))
    return [(path, _read_cached(identify, path)) for path in paths if path]


def _read_cached(read: Callable[[str], str], path: str) -> str:
    """Return `read(path)`, which is evaluated again only after the file has changed."""
    status = os.stat(path)  # noqa: PTH116
    return _read_revision(read, path, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(1024)
def _read_revision(read: Callable[[str], str], path: str, revision: tuple[int, ...]) -> str:
    return read(path)


def verify_rules_version(version: int) -> None:
    """Raise UserError unless this worker implements the job's version of the rules."""
    if version != RULES_VERSION:
        raise UserError(
            f"An arena worker implements version {RULES_VERSION} of the rules, but the tournament "
            f"requires version {version}. Run the same release of tabiya on every worker."
        )


def verify_stockfish(expected_version: str, role: str) -> None:
    """Raise UserError unless this worker's Stockfish is `expected_version`."""
    version = get_stockfish_version()
    if version != expected_version:
        raise UserError(
            f"An arena worker runs {version}, but {role} is {expected_version}. "
            "Give every arena worker the same engine, with TABIYA_STOCKFISH."
        )


def verify_engine(player: PlayerSpec) -> None:
    """Raise UserError if this worker would run another engine than the job's `player`."""
    if player.kind == "uci":
        _verify_command_files(player)
    elif player.kind in ("stockfish", "oracle") and player.identity:
        verify_stockfish(player.identity[0], f'the player "{player.name}"')


def verify_checkpoint(store: Store, player: PlayerSpec) -> None:
    """Raise UserError if the checkpoint or model file of `player` has other weights now."""
    if player.kind != "model":
        return
    if player.is_file:
        path = built_in_model(store, player.model) or user_path(player.model)
        try:
            content_hash = _read_cached(identify, str(path))
        except OSError, UserError:  # only the inference server must be able to read the file
            return
    else:
        content_hash = open_checkpoint(store, player.model).weights_sha256
    if [content_hash] != player.identity:
        raise UserError(
            f'The weights of {player.model}, the player "{player.name}", changed during the '
            "tournament. Repeat the command to play the new weights."
        )


def _verify_command_files(player: PlayerSpec) -> None:
    files = hash_command_files(player.get_command())
    expected_hashes = [item for item in player.identity if not item.startswith(COMMAND_HASH_PREFIX)]
    # A subsequence test: a file that the engine has created since the start is not a difference.
    remaining_hashes = (content_hash for _, content_hash in files)
    if all(expected_hash in remaining_hashes for expected_hash in expected_hashes):
        return
    changed_paths = [path for path, content_hash in files if content_hash not in player.identity]
    cause = f"other content in {', '.join(changed_paths)}" if changed_paths else "a file missing"
    raise UserError(
        f'The files of the player "{player.name}" differ from those that the tournament started '
        f"with: an arena worker has {cause}. Give every worker the same files. If the engine "
        "writes to one of them, name that file in a wrapper script and not in the command."
    )
