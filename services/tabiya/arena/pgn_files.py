"""Recognise a PGN file that the arena wrote, so that no other file is replaced."""

import re
from collections.abc import Iterator
from itertools import islice, takewhile
from pathlib import Path
from typing import TextIO

_MAX_LINE_CHARACTERS = 1 << 16
_MAX_SECTION_LINES = 2_000  # the longest possible game takes fewer
_TAGS = re.compile(
    r'\[Event "tabiya arena"]\n\[Site "\?"]\n\[Date "\?{4}\.\?\?\.\?\?"]\n'
    r'(?P<game_id>\[Round "\d+"]\n\[White ".*"]\n\[Black ".*"]\n)'
    r'(?:\[(?:Result|FEN|SetUp|Termination) "[^"]*"]\n)+'
)
# The comments that `Game.end` is given.
_REASON = (
    r"checkmate|stalemate|insufficient material|(?:fifty|seventyfive) moves"
    r"|(?:three|five)fold repetition|a winning advantage|\d+ plies"
    r"|(?:White|Black) forfeits: it [a-z, ]+"
)
_MOVETEXT = re.compile(rf"[\sa-hKQRBNOx\d.=+#-]*\{{ (?:{_REASON}) }}\s(?:1-0|0-1|1/2-1/2)\n")


def is_arena_output(path: Path) -> bool:
    """Return whether `path` holds the games of one tournament and nothing else.

    Another game, an added tag, an annotation or a second tournament makes it the user's file.
    """
    game_ids: set[int] = set()
    try:
        with path.open(encoding="utf-8") as file:
            lines = _read_lines(file)
            while tags := _read_section(lines):
                match = _TAGS.fullmatch(tags)
                if not match or hash(match["game_id"]) in game_ids:
                    return False
                game_ids.add(hash(match["game_id"]))
                if not _MOVETEXT.fullmatch(_read_section(lines)):
                    return False
            return bool(game_ids) and next(lines, None) is None
    except OSError, UnicodeDecodeError:
        return False


def _read_lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(_MAX_LINE_CHARACTERS):
        yield line


def _read_section(lines: Iterator[str]) -> str:
    """Return the text up to the next empty line, which is consumed."""
    return "".join(takewhile(lambda line: line != "\n", islice(lines, _MAX_SECTION_LINES)))
