"""Detects scores and other labels in a list of positions, which an import would discard."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tabiya.core.errors import UserError
from tabiya.domains.chess.tables import DELIMITERS, FEN_PATTERN, MAX_ROW_CHARACTERS, split_row

COMMENT_PREFIXES = ("#", "%", "//", ";")
_MAX_HEADER_CANDIDATES = 50
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Matched against a column name as lower-case words: "SF_evalCp" is "sf eval cp".
_LABEL_NAME = re.compile(
    r"\b(?:sf|stockfish|engine)?eval(?:s|uations?)?\b|score|centipawn"
    r"|best ?move|\bwin(?:ning)? ?(?:p|rate|chance)"
    r"|\b(?:cp|ce|wdl|values?|labels?|targets?|rewards?|policy|probs?|probabilit(?:y|ies))\b"
    r"|^(?:mate(?: in)?|move|best|bm|pv|q|y|win|winner|(?:game )?(?:result|outcome))$"
)
_MISSING_VALUES = frozenset({"", "-", "?", "na", "n/a", "nan", "null", "none"})
# Follows the side to move: castling rights, en passant square, counters, and then one number.
_NUMBER_AFTER_FEN = re.compile(
    r"(?: ++[\w-]++){2}(?: ++\d++(?![.\d])){0,2}+[\s,;|\"\[]++"
    r"(?P<value>(?P<sign>[+−-]|[#M][+-]?)\d++(?:[.,]\d++)?|\d++\.\d++)(?![^\s,;|\"\]])"
)
_WHITESPACE = " "  # as a delimiter, any run of whitespace
_WHOLE_FEN = re.compile(rf"{FEN_PATTERN.pattern}(?:\s++[\w-]++){{2}}(?:(?:\s++\d++){{2}}(?!\S))?")
_CELL = re.compile(r'(?:"[^"]*+"|[^,;\t|"]++)++')
# An unsigned number of 100 or more may be a rating.
_SCORE = re.compile(r"(?:[+−-]|[#M][+-]?)\d++(?:[.,]\d++)?|\d{1,2}\.\d++")
# The solution and rating of a Lichess puzzle, whose popularity is a signed number.
_PUZZLE_CELLS = re.compile(r",(?:[a-h][1-8][a-h][1-8][qrbn]? ?){2,}+,\d{3,4},")


class _Header(NamedTuple):
    delimiter: str
    label_columns: dict[int, str]  # names by index


def reject_label_columns(name: str, lines: Iterable[str]) -> Iterator[str]:
    """Yield `lines` unchanged, and raise UserError at the first row that has a label."""
    candidates: deque[str] = deque(maxlen=_MAX_HEADER_CANDIDATES)
    header: _Header | None = None
    row_count = 0
    for line_number, line in enumerate(lines, 1):
        fen = None if line.lstrip().startswith(COMMENT_PREFIXES) else FEN_PATTERN.search(line)
        if fen:
            if not row_count:
                header = _find_header(candidates, line)
            row_count += 1
            if label := _describe_label(line, fen.end(), header):
                raise UserError(
                    f"{name}, line {line_number}: {label}, and `tabiya import` cannot import "
                    "labels from a table. Remove that column to import the positions alone, or "
                    "use `tabiya label` to score them with Stockfish."
                )
        elif not row_count:
            candidates.append(line[:MAX_ROW_CHARACTERS])
        yield line


def _find_header(candidates: Sequence[str], first_row: str) -> _Header | None:
    """Return the last of `candidates` that can name the columns of `first_row`."""
    # The operands of EPD operations, which end in ";", are not columns.
    for delimiter in DELIMITERS if ";" in first_row else DELIMITERS + _WHITESPACE:
        cells = _split_columns(first_row, delimiter)
        fen_indices = [index for index, cell in enumerate(cells) if FEN_PATTERN.match(cell)]
        if len(cells) < 2 or not fen_indices:
            continue
        for candidate in reversed(candidates):
            names = _split_columns(candidate, delimiter)
            words = [" ".join(_NAME_WORD.findall(name)).lower() for name in names]
            is_header = len(names) == len(cells) or ("fen" in words and len(names) > 1)
            if delimiter == _WHITESPACE:
                is_header = "fen" in words and words.index("fen") in fen_indices
            elif candidate.lstrip().startswith(COMMENT_PREFIXES):
                is_header = is_header and "fen" in words
            if is_header and any(words):
                label_columns = {
                    index: name
                    for index, name in enumerate(names)
                    if index not in fen_indices and _LABEL_NAME.search(words[index])
                }
                if label_columns or delimiter != _WHITESPACE:  # otherwise it may be a title
                    return _Header(delimiter, label_columns)
    return None


def _split_columns(line: str, delimiter: str) -> list[str]:
    """Return the cells of `line`. A FEN is one cell even if the delimiter is whitespace."""
    if delimiter != _WHITESPACE:
        return split_row(line, delimiter)
    line = line[:MAX_ROW_CHARACTERS]
    if fen := _WHOLE_FEN.search(line):
        return [*line[: fen.start()].split(), fen[0], *line[fen.end() :].split()]
    return line.lstrip("".join(COMMENT_PREFIXES)).split()


def _find_score_cell(row: str) -> str | None:
    """Return the first cell of `row` that is a signed number, a mate score or a decimal."""
    row = row[:MAX_ROW_CHARACTERS].strip()
    cells = _CELL.findall(row)
    if len(cells) == 1 and row.startswith('"'):  # the whole row is quoted
        cells = _CELL.findall(row.strip('"'))
    for cell in cells:
        if score := _SCORE.fullmatch(cell.strip(' "[]')):
            return None if _PUZZLE_CELLS.search(row) else score[0]
    return None


def _describe_label(row: str, side_to_move_end: int, header: _Header | None) -> str | None:
    """Describe the first label in `row`: by its column's name, or else by its value."""
    if header and header.label_columns:
        cells = _split_columns(row, header.delimiter)
        for index, name in header.label_columns.items():
            if index < len(cells) and cells[index].lower() not in _MISSING_VALUES:
                return f'the column "{name[:50]}" has the label "{cells[index][:20]}"'
    number = _NUMBER_AFTER_FEN.match(row, side_to_move_end)
    # An unsigned decimal under a header may be anything, and an unsigned integer may be an id.
    if number and (number["sign"] or not header):
        return f'the column after the FEN has the score "{number["value"][:20]}"'
    if not header and (score := _find_score_cell(row)):
        return f'a column has the score "{score[:20]}"'
    return None
