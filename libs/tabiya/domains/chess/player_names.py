"""Derive the name under which a player is printed, stored and rated."""

import hashlib
import re
import shlex
from collections.abc import Sequence

from tabiya.core.redaction import redact_secrets

_ASSIGNMENT = re.compile(r"([\w.-]++=)\S*+")
_HASH_LENGTH = 8
_HASH_SUFFIX = re.compile(rf" #[0-9a-f]{{{_HASH_LENGTH}}}$")


def redact_player_name(text: str) -> str:
    """Mask the secrets in a `uci:` command. Other names may be paths, and are returned unchanged.

    "uci:env TABIYA_TOKEN=a engine" gives "uci:env TABIYA_TOKEN=*** engine". If anything but the
    value of such a word is masked, the command's hash is appended to keep the name distinct.
    """
    if not text.startswith("uci:"):
        return text
    name = redact_secrets(text)
    if name == text or _HASH_SUFFIX.search(text):
        return name
    try:
        command = shlex.split(text.removeprefix("uci:"))
    except ValueError:
        return name
    remaining_text = " ".join(map(_remove_secret_value, command))
    if redact_secrets(remaining_text) == remaining_text:
        return name
    return f"{name} #{hash_command(command)}"


def hash_command(command: Sequence[str]) -> str:
    """Return a hash of `command` without the values of its secret NAME=VALUE words."""
    text = shlex.join(map(_remove_secret_value, command))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:_HASH_LENGTH]


def _remove_secret_value(word: str) -> str:
    """Return "NAME=" if `word` is NAME=VALUE with a secret NAME and no whitespace, else `word`."""
    assignment = _ASSIGNMENT.fullmatch(word)
    if not assignment:
        return word
    sample = f"{assignment[1]}value"
    return word if redact_secrets(sample) == sample else assignment[1]
