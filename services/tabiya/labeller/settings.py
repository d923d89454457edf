"""What to label, and how."""

from typing import Any

from pydantic import Field, field_validator

from tabiya.domains.chess.engine import Budget

MAX_COUNT = 2**63 - 1  # the largest integer that SQLite and numpy hold


class LabelSettings(Budget):
    # Files, folders or URLs to read; or how many games to generate. With neither, games are
    # generated until there are `boards` boards.
    games: list[str] | int = Field(default_factory=list)
    boards: int | None = Field(default=None, ge=1, le=MAX_COUNT)  # stop at this many
    max_games: int | None = Field(default=None, ge=1, le=MAX_COUNT)  # counts only usable games
    exclude: list[str] = Field(default_factory=list)  # files of positions to leave out
    keep_repeats: bool = False
    side_lines: bool = False  # also label where the positions lead; these are beyond `boards`
    # Of so many games, one is for test, and one for validation.
    hold_out_every: int = Field(default=50, ge=3, le=MAX_COUNT)

    @field_validator("games", "exclude", mode="before")
    @classmethod
    def _one_path_is_a_list(cls, value: Any) -> Any:
        if isinstance(value, int) and not 1 <= value <= MAX_COUNT:
            raise ValueError(f"give at least 1 and at most {MAX_COUNT}, or a file")
        return [value] if isinstance(value, str) else value

    @property
    def budget(self) -> Budget:
        if self.nodes or self.move_ms:
            return Budget(nodes=self.nodes, move_ms=self.move_ms)
        return Budget(depth=self.depth or 1, lines=self.lines)
