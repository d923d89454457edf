"""Reads the main lines of PGN games.

python-chess judges the moves. The text is split here, because its reader needs blank lines in
the right places and passes over what it does not know: it reads "Sf3" as the pawn move f3.
"""

import re
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

import chess

from tabiya.core.errors import UserError
from tabiya.domains.chess.pgn_tags import (
    SIMPLE_TAG_LINE,
    TAG_START,
    Tag,
    parse_tag,
    parse_unquoted_tag,
)
from tabiya.domains.chess.positions import parse_fen, position_of, typed_fen

MAX_GAME_WORDS = 100_000
MAX_GAME_CHARACTERS = 1_000_000  # of tags and main-line moves
MAX_COMMENT_LOOKAHEAD_CHARACTERS = 250_000
_DRAW_SPELLINGS = ("1/2-1/2", "½-½", "0.5-0.5", "0,5-0,5", "1/2", "½")
_RESULTS = {"1-0": "1-0", "0-1": "0-1"} | dict.fromkeys(_DRAW_SPELLINGS, "1/2-1/2")
_STANDARD = {"", "?", "standard", "chess", "classical", "normal", "from position", "fromposition"}
_ONCE_A_GAME = {"event", "white", "black", "fen"}  # a second one starts the next game

# A backslash is stray punctuation, unless it starts "\xNN", which stands for a non-UTF-8 byte.
_SEPARATOR = re.compile(r"(?:\s++|\\(?!x))*+")
_WORD = re.compile(r"(?:\{[^}]*\}?|\$\d+|\d*+[.…]+|e\.p\.|\\(?!x)|([^\s{$]+))\s*+")
_FIRST_MOVE = re.compile(r"\d+[^\S\n]*\.|(?:N[a-h]3|[a-h][34]|[a-h][12]-?[a-h][34])(?:\s|$)")
_ONE_LINE_COMMENT = re.compile(r"\{[^}\n]*+\}")
_BRACE = re.compile("[{}]")
_DASH = r"\s{0,3}[-:]\s{0,3}"
_HALF = r"(?:1/2|½|0[.,]5)"
_RESULT = re.compile(
    rf"(?<![\w/-])(?:1{_DASH}0|0{_DASH}1|{_HALF}{_DASH}{_HALF}|1/2|½|\*)(?![^\s{{;()$[\\])"
)
_STANDARD_RESULTS = frozenset({"1-0", "0-1", "1/2-1/2", "*"})
# After any annotations, a move on the same line, other than the first move of another game.
_FOLLOWING_MOVE = re.compile(
    r"(?:[^\w\n{(\[;$]|\$\d++|\{[^}\n]*+\}|\([^()\n]*+\)|\()*+"
    r"(?!1[^\S\n]*+\.(?![^\S\n]*+\.))(?:\d++(?:[.…]|[^\S\n])++)?"
    r"(?:[A-Z]?[a-h]?[1-8]?[-x:]?[a-h][1-8]|[Oo0]-[Oo0])"
)
_MAX_RESULT_PREFIX = len("0.5   ")
_MAX_RESULT_CHARACTERS = 16
# Stops at a variation, an open comment, a ";" comment, or a character that may belong to a result.
_MOVES_AND_COMMENTS = re.compile(
    r"(?:[^{();*/½:-]++|\{[^}]*+\}|[-:](?!\s{0,3}+(?:[01](?![.\d])|0\.5)))*+"
)
_LINES_A_PASSAGE = 64
_MAX_JOINED_LINE_CHARACTERS = 4096
# Annotations and stray punctuation. Brackets are not included: they may enclose a variation.
_MARKS = "!?+#=/-±∓∞⩲⩱□…,~\\|_^&:'\"`"
_MOVE_NUMBER = re.compile("0*+[1-9][0-9]*+")
_FIGURINES = str.maketrans("♔♕♖♗♘♚♛♜♝♞", "KQRBN" * 2, "♙♟")
_FOREIGN_PIECE = re.compile("[ACDFHLSTW][a-hx1-8]")
_TYPOGRAPHY = str.maketrans("–—−“”\ufeff\x1a", '---""  ')


@dataclass
class Game:
    number: int  # within its file, from 1
    line: int
    tags: dict[str, str] = field(default_factory=dict)  # with the names in lower case
    words: list[str] = field(default_factory=list)  # the main line, unchecked
    ending: str = ""  # the result that closes the moves
    fault: str = ""
    character_count: int = 0  # of its tags and words; those beyond the limit are not stored

    @property
    def result(self) -> str:
        tagged = _parse_result(self.tags.get("result", ""))
        return tagged if tagged != "*" else self.ending or "*"

    def positions(self, include_final: bool = False) -> list[str]:
        """Return the position before each move, and with `include_final` the one after the last.

        Raises UserError unless the whole game is legal chess.
        """
        positions = [position_of(board) for board in self._boards()]
        return positions if include_final else positions[:-1]

    def board(self, plies: int) -> chess.Board:
        """After so many moves, or all that there are."""
        *_, last = islice(self._boards(), plies + 1)
        return last

    def _boards(self) -> Iterator[chess.Board]:
        """One board, before and after each move."""
        if self.fault:
            raise UserError(self.fault)
        if self.tags.get("variant", "").lower() not in _STANDARD:
            raise UserError(f'its variant is "{self.tags["variant"][:50]}"')
        fen = self.tags.get("fen", "").rstrip(";, ")
        board = parse_fen(typed_fen(fen)) if fen else chess.Board()
        yield board
        for word in self.words:
            san = word if word == "--" else word.rstrip(_MARKS)
            if not san or san in ("N", "D") or (san.isdigit() and _MOVE_NUMBER.fullmatch(san)):
                continue  # an assessment, a novelty, a diagram, or a move number without its dot
            board.push(parse_move(board, san))
            yield board


Replay = tuple[int, int, list[str] | str]  # a game's number, its line, and its positions or fault


def replay(game: Game, include_final: bool = False) -> Replay:
    try:
        return game.number, game.line, game.positions(include_final)
    except UserError as error:
        return game.number, game.line, str(error)


def replay_all(games: Iterable[Game], include_final: bool = False) -> list[Replay]:
    return [replay(game, include_final) for game in games]


def normalize_typography(text: str) -> str:
    """Replace typographic dashes and quotes with ASCII, and byte order marks with spaces."""
    return text if text.isascii() else text.translate(_TYPOGRAPHY)


def _parse_result(text: str) -> str:
    """Return the standard spelling of a result: "1 : 0" gives "1-0", and unknown text "*"."""
    return _RESULTS.get(text) or _RESULTS.get("".join(text.split()).replace(":", "-"), "*")


def parse_move(board: chess.Board, word: str) -> chess.Move:
    san = word if word == "--" else word.rstrip(_MARKS)
    san = san if san.isascii() else san.translate(_FIGURINES)
    try:
        move = board.parse_san(san.upper() if san.startswith("o-") else san)
    except ValueError:
        cure = " (the pieces must be K, Q, R, B and N)" if _FOREIGN_PIECE.match(san) else ""
        cause = f'"{san[:20]}" at move {board.fullmove_number} is not legal{cure}'
        raise UserError(cause) from None
    if not move:
        raise UserError(f"move {board.fullmove_number} is a null move")
    return move


class _Movetext:
    """Follows comments and variations from passage to passage."""

    def __init__(self, game: Game, with_moves: bool) -> None:
        self.game, self.with_moves = game, with_moves
        self.started = False
        self.in_comment = False
        self.depth = 0

    def add_tag(self, name: str, value: str) -> None:
        self.game.character_count += len(name) + len(value)
        if self.game.character_count <= MAX_GAME_CHARACTERS:
            self.game.tags[name] = value.strip()

    def read(self, text: str, offset: int) -> int:
        """Read moves from `offset`. Return the offset after the game's result, or `len(text)`."""
        self.started = True
        if self.in_comment:
            offset = text.find("}", offset) + 1
            if not offset:
                return len(text)
        self.in_comment = False
        taken = offset
        while (stop := _skip_pattern(_MOVES_AND_COMMENTS, text, offset)) < len(text):
            character = text[stop]
            if character == "{":
                self.in_comment = True
                break
            if character in "();":
                self._take(text[taken:stop])
                self.depth += {"(": 1, ")": -1, ";": 0}[character]
                taken = offset = _find_line_end(text, stop) if character == ";" else stop + 1
            elif not self.depth and (result := _find_result(text, offset, stop)):
                self._take(text[taken : result.start()])
                self.game.ending = _parse_result(result[0])
                return result.end()
            else:
                offset = stop + 1
        self._take(text[taken:stop])
        return len(text)

    def _take(self, text: str) -> None:
        game = self.game
        if self.with_moves and not self.depth and not game.fault:
            words = [word for word in _WORD.findall(text) if word and word[-1] != "."]
            game.character_count += len("".join(words))
            if len(game.words) + len(words) > MAX_GAME_WORDS:
                game.fault = f"it has over {MAX_GAME_WORDS:,} moves"
            elif game.character_count <= MAX_GAME_CHARACTERS:
                game.words += words

    def close(self) -> Game:
        if self.game.character_count > MAX_GAME_CHARACTERS and not self.game.fault:
            self.game.fault = f"its tags and moves have over {MAX_GAME_CHARACTERS:,} characters"
        if self.in_comment or self.depth:
            self.game.fault = "a comment or a variation is not closed"
        return self.game


def _find_result(text: str, min_offset: int, offset: int) -> re.Match[str] | None:
    """Return the result that includes the character at `offset`, if there is one.

    A nonstandard spelling that a move follows is not a result.
    """
    start = max(min_offset, offset - _MAX_RESULT_PREFIX, text.rfind("}", min_offset, offset))
    match = _RESULT.search(text, start, offset + _MAX_RESULT_CHARACTERS)
    if not match or not match.start() <= offset < match.end():
        return None
    if match[0] not in _STANDARD_RESULTS and _FOLLOWING_MOVE.match(text, match.end()):
        return None
    return match


def _split_passages(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield each passage with its first line's number.

    Short lines of moves are joined. A line that may be a tag or an escape is a passage of its own.
    """
    run: list[str] = []
    number = 0
    for number, line in enumerate(lines, 1):
        line = (line if line.isascii() else normalize_typography(line)).strip()
        if (
            '"' in line
            or "%" in line[:1]
            or len(run) == _LINES_A_PASSAGE
            or len(line) > _MAX_JOINED_LINE_CHARACTERS
        ):
            if run:
                yield number - len(run), "\n".join(run)
                run = []
            yield number, line
        else:
            run.append(line)
    yield number + 1 - len(run), "\n".join(run)


class _Passages:
    """Iterates over passages, with a bounded lookahead for the end of a comment."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._source = _split_passages(lines)
        self._buffer: deque[tuple[int, str]] = deque()
        self._read_error: UserError | None = None
        self._closing_line = 0  # of the passage in which the last lookahead found "}"

    def __iter__(self) -> Iterator[tuple[int, str]]:
        for passage in self._source:
            yield passage
            while self._buffer:
                yield self._buffer.popleft()
        if self._read_error:
            raise self._read_error

    def is_comment_closed(self, line_number: int, text: str, offset: int) -> bool:
        """Return whether the next brace, from `offset` of the current passage, is "}".

        If it is "{", or there is none within the lookahead, the comment's own "}" is missing.
        """
        if brace := _BRACE.search(text, offset):
            return brace[0] == "}"
        if line_number < self._closing_line:
            return True
        character_count = 0
        for later_line_number, later_text in chain(self._buffer, self._read_ahead()):
            if brace := _BRACE.search(later_text):
                self._closing_line = later_line_number if brace[0] == "}" else 0
                return brace[0] == "}"
            character_count += len(later_text) + 1
            if character_count > MAX_COMMENT_LOOKAHEAD_CHARACTERS:
                break
        return False

    def _read_ahead(self) -> Iterator[tuple[int, str]]:
        try:
            for passage in self._source:
                self._buffer.append(passage)
                yield passage
        except UserError as error:
            self._read_error = error  # raised after the games that precede it


class _GameReader:
    """Splits passages into games. It advances offsets, since slicing a long line is quadratic."""

    def __init__(self, lines: Iterable[str], with_moves: bool) -> None:
        self._passages = _Passages(lines)
        self._with_moves = with_moves
        self._current: _Movetext | None = None
        self._game_count = 0
        self._in_comment_between_games = False

    def __iter__(self) -> Iterator[Game]:
        for line_number, text in self._passages:
            current = self._current
            if not text:
                continue
            tag = SIMPLE_TAG_LINE.fullmatch(text)
            if tag and current and not current.started:
                name = tag[1].lower()
                if name not in current.game.tags:  # the fast path for most lines of a file
                    current.add_tag(name, tag[2])
                    continue
            if tag and not current and not self._in_comment_between_games:
                self._current = self._start_game(line_number)
                self._current.add_tag(tag[1].lower(), tag[2])
            else:
                yield from self._read_passage(line_number, text)
        if self._current:
            yield self._current.close()

    def _read_passage(self, line_number: int, text: str) -> Iterator[Game]:
        offset = counted_offset = 0
        in_comment = self._current and self._current.in_comment
        if self._in_comment_between_games:
            offset = self._skip_comment(text, 0)
        elif in_comment and not self._is_tag_after_unclosed_comment(line_number, text):
            offset = yield from self._read_moves(text, 0)
        elif text.startswith("%"):
            return
        while (offset := _skip_pattern(_SEPARATOR, text, offset)) < len(text):
            line_number += text.count("\n", counted_offset, offset)
            counted_offset = offset
            if text[offset] == ";":
                offset = _find_line_end(text, offset)
            elif text[offset] == "[" and (tag := self._parse_tag(text, offset)):
                yield from self._add_tag(line_number, tag)
                offset = tag.end
            elif self._current or _FIRST_MOVE.match(text, offset):
                self._current = self._current or self._start_game(line_number)
                offset = yield from self._read_moves(text, offset)
            else:
                offset = self._skip_text_between_games(line_number, text, offset)

    def _is_tag_after_unclosed_comment(self, line_number: int, text: str) -> bool:
        return bool(parse_tag(text, 0)) and not self._passages.is_comment_closed(
            line_number, text, 0
        )

    def _parse_tag(self, text: str, offset: int) -> Tag | None:
        """Return the tag at `offset`. One that is not closed has no name, and ends its line."""
        if tag := parse_tag(text, offset):
            return tag
        in_tag_section = self._current and not self._current.started
        if start := TAG_START.match(text, offset):
            is_title = " " in start[1].rstrip() and not in_tag_section
            return None if is_title else Tag("", "", len(text))
        return parse_unquoted_tag(text, offset) if in_tag_section else None

    def _add_tag(self, line_number: int, tag: Tag) -> Iterator[Game]:
        """Add `tag` to its game, and yield the previous game if `tag` starts a new one."""
        name = tag.name.lower()
        current = self._current
        if current and (current.started or (name in _ONCE_A_GAME and name in current.game.tags)):
            yield current.close()
            current = None
        self._current = current or self._start_game(line_number)
        if name:
            self._current.add_tag(name, tag.value)
        else:
            self._current.game.fault = f"the tag on line {line_number} is not closed"

    def _start_game(self, line_number: int) -> _Movetext:
        self._game_count += 1
        return _Movetext(Game(self._game_count, line_number), self._with_moves)

    def _read_moves(self, text: str, offset: int) -> Generator[Game, None, int]:
        """Yield the current game if it ends in `text`, and return the offset after its moves."""
        assert self._current
        offset = self._current.read(text, offset)
        if self._current.game.ending:
            yield self._current.close()
            self._current = None
        return offset

    def _skip_text_between_games(self, line_number: int, text: str, offset: int) -> int:
        """Return the offset after a comment, or after the rest of a title's line."""
        if comment := _ONE_LINE_COMMENT.match(text, offset):
            return comment.end()
        line_end = _find_line_end(text, offset)
        opens_comment = text.rfind("{", offset, line_end) > text.rfind("}", offset, line_end)
        if opens_comment and self._passages.is_comment_closed(line_number, text, line_end):
            return self._skip_comment(text, line_end)
        return line_end

    def _skip_comment(self, text: str, offset: int) -> int:
        end = text.find("}", offset) + 1
        self._in_comment_between_games = not end
        return end or len(text)


def _skip_pattern(pattern: re.Pattern[str], text: str, offset: int) -> int:
    match = pattern.match(text, offset)
    return match.end() if match else offset


def _find_line_end(text: str, offset: int) -> int:
    return text.find("\n", offset) + 1 or len(text)


def read_games(lines: Iterable[str], with_moves: bool = True) -> Iterator[Game]:
    """Every game, sound or not. Text between games, such as a title, is not a game."""
    return iter(_GameReader(lines, with_moves))
