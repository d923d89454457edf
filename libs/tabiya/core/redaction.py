"""Remove credentials from text before it is printed, stored or used as a label."""

import re
from collections.abc import Callable
from typing import Any

MASK = "***"
# A password may contain an unescaped "/" or "@", so the match extends to the URL's last "@".
_URL_CREDENTIALS = re.compile(r"://(?:[^\s/@:]*:\S{0,4096}|[^\s/@:]+)@")
_URL_QUERY = re.compile(r"(://[^\s?]{1,4096}\?)[^\s\"'`]*[^\s\"'`.,:;)]")
_SECRET_WORD = r"token|secret|passw(?:or)?d|credentials?|api-?key|access-key|_key|_pat|auth"
_SECRET_NAME = rf"[\w.-]{{0,64}}(?:{_SECRET_WORD})(?:_\w{{1,64}})?"
_SHELL_WORD = r"""(?:"[^"]*"|'[^']*'|\\.|[^\s"'])+"""
_SECRET_ASSIGNMENTS = [
    re.compile(rf'("{_SECRET_NAME}=)[^"]+(?=")', re.IGNORECASE),
    re.compile(rf"('{_SECRET_NAME}=)[^']+(?=')", re.IGNORECASE),
    re.compile(rf"(?<![\w.-])({_SECRET_NAME}=){_SHELL_WORD}", re.IGNORECASE),
    re.compile(rf"(?<![\w.-])(--{_SECRET_NAME}\s+){_SHELL_WORD}", re.IGNORECASE),
]


def redact_secrets(text: str) -> str:
    """Mask the credentials and query of each URL, and the value of each secret variable or option.

    "redis://:a/b@host" gives "redis://***@host", and "env TABIYA_TOKEN=a engine" gives
    "env TABIYA_TOKEN=*** engine".
    """
    text = _URL_CREDENTIALS.sub(f"://{MASK}@", text)
    text = _URL_QUERY.sub(rf"\1{MASK}", text)
    for pattern in _SECRET_ASSIGNMENTS:
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def map_strings(value: Any, function: Callable[[str], str]) -> Any:
    """Return the JSON or TOML `value` with `function` applied to each of its keys and strings."""
    if isinstance(value, dict):
        return {function(key): map_strings(item, function) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, function) for item in value]
    return function(value) if isinstance(value, str) else value
