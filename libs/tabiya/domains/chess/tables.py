"""Splits the rows of delimited text tables, and reads the lines that determine a file's format."""

import csv
import re
from collections.abc import Iterator
from itertools import islice

DELIMITERS = ",;\t|"
MAX_ROW_CHARACTERS = 16_384
# The lookbehind keeps a search linear: without it, each character of a long word starts a scan.
FEN_PATTERN = re.compile(r"(?<!\w)(?:\w++/){7}\w++\s++[wb]\b")
_MAX_HEAD_LINES = 50
_MAX_HEAD_CHARACTERS = 1 << 24


def read_head(lines: Iterator[str]) -> list[str]:
    """Consume and return the first lines, within a limit on their count and total length."""
    head: list[str] = []
    character_count = 0
    for line in islice(lines, _MAX_HEAD_LINES):
        head.append(line)
        character_count += len(line)
        if character_count >= _MAX_HEAD_CHARACTERS:
            break
    return head


def split_row(line: str, delimiter: str) -> list[str]:
    """Return the stripped cells in the first `MAX_ROW_CHARACTERS` of `line`."""
    cells = _split_cells(line[:MAX_ROW_CHARACTERS], delimiter)
    if len(cells) == 1:  # a spreadsheet that read each line as one cell saves it in quotes
        cells = _split_cells(cells[0], delimiter)
    return [cell.strip() for cell in cells]


def _split_cells(text: str, delimiter: str) -> list[str]:
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
