"""Parses PGN tag pairs, including those whose writer did not escape quotes in the value."""

import re
from typing import NamedTuple

# Programs also write names outside the standard, such as "Time Control" and "Opening/Variation".
_NAME = r'\w[^"\\\[\]{}\n]{0,254}+'
# A whole line with one tag and no escapes: nearly every tag, so readers try it first.
SIMPLE_TAG_LINE = re.compile(r'\[(\w{1,255}+) "([^"\\]*+)"\]')
TAG_START = re.compile(rf'\[\s*+({_NAME})"')
_NEXT_TAG = re.compile(rf'\[\s*+{_NAME}"(?!\]$)')
_TERMINATOR = re.compile(r'"\s*+\]')
_ESCAPED_VALUE = re.compile(r'(?:[^"\\]++|\\.)*+(?="\s*+\])')
_FINAL_TERMINATOR = re.compile(r'"\s*+\]\s*+$')
_COMMENT_START = re.compile("[{;]")
_UNQUOTED_TAG = re.compile(r'\[(\w{1,255}+)([^"\]\n]*+)\]')
_ESCAPE = re.compile(r'\\(["\\])')


class Tag(NamedTuple):
    name: str
    value: str
    end: int  # the offset after the closing bracket


def parse_tag(line: str, offset: int) -> Tag | None:
    """Return the tag at `offset`, or None if no complete tag starts there.

    `[White "a\\"]b"]` and `[White "a"]b"]` both have the value `a"]b`.
    """
    start = TAG_START.match(line, offset)
    terminator = start and _find_terminator(line, start.end())
    if not start or not terminator:
        return None
    value = _ESCAPE.sub(r"\1", line[start.end() : terminator.start()])
    return Tag(start[1].rstrip(), value, terminator.end())


def parse_unquoted_tag(text: str, offset: int) -> Tag | None:
    """Return the tag at `offset` if it has the form `[Round 1]`."""
    match = _UNQUOTED_TAG.match(text, offset)
    return Tag(match[1], match[2], match.end()) if match else None


def _find_terminator(line: str, value_start: int) -> re.Match[str] | None:
    """Find the `"]` that closes a value. The search stops at the next tag, so it is linear."""
    escaped_value = _ESCAPED_VALUE.match(line, value_start)
    first = _TERMINATOR.search(line, escaped_value.end() if escaped_value else value_start)
    if not first:
        return None
    next_tag = _NEXT_TAG.search(line, first.end())
    end = next_tag.start() if next_tag else len(line)
    if final := _FINAL_TERMINATOR.search(line, first.start(), end):
        return final
    # Movetext follows on this line, and it has no quotes outside its comments.
    comment = _COMMENT_START.search(line, first.end(), end)
    terminator = first
    while later := _TERMINATOR.search(line, terminator.end(), comment.start() if comment else end):
        terminator = later
    return terminator
