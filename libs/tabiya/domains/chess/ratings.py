"""Rates the players of PGN games."""

import logging
import math
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from tabiya.core.errors import UserError
from tabiya.core.settings import suggest
from tabiya.domains.chess.pgn import normalize_typography, read_games
from tabiya.domains.chess.player_names import redact_player_name
from tabiya.domains.chess.sources import Tally
from tabiya.stats.bayeselo import Rating, bayeselo

log = logging.getLogger(__name__)

MAX_PLAYERS = 4000
MAX_NAME_CHARACTERS = 4096
_WHITE_SCORES = {"1-0": 1.0, "1/2-1/2": 0.5, "0-1": 0.0}


class Anchor(NamedTuple):
    name: str
    elo: float


def normalize_player_name(name: str) -> str:
    """Return `name` as ratings report it: in Unicode NFC, with ASCII punctuation and no secret."""
    return redact_player_name(unicodedata.normalize("NFC", normalize_typography(name)).strip())


def parse_anchor(text: str) -> Anchor:
    name, _, elo = text.rpartition("=")  # the name may hold "=" too
    is_number = elo.strip().removeprefix("-").replace(".", "", 1).isdecimal()
    if not name or not is_number or not math.isfinite(float(elo)):
        raise UserError(f'"{text}" is not an anchor. Write NAME=ELO, such as random=0.')
    return Anchor(normalize_player_name(name), float(elo))


def check_anchor(anchor: Anchor, names: Iterable[str]) -> None:
    if anchor.name not in (names := set(map(normalize_player_name, names))):
        raise UserError(
            f'The anchor "{anchor.name}" is not a player. {suggest(anchor.name, names)}'
        )


def rate_games(name: str, lines: Iterable[str], anchor: Anchor | None = None) -> dict[str, Any]:
    results: Counter[tuple[str, str, float]] = Counter()
    players: set[str] = set()
    tally = Tally()
    for game in read_games(lines, with_moves=False):
        white, black = game.tags.get("white", ""), game.tags.get("black", "")
        where = f"{name}, game {game.number} (line {game.line})"
        # Checked first: normalizing a long run of combining characters is quadratic.
        if max(len(white), len(black)) > MAX_NAME_CHARACTERS:
            tally.skip(f"{where}: a player's name has over {MAX_NAME_CHARACTERS:,} characters")
            continue
        white, black = normalize_player_name(white), normalize_player_name(black)
        if game.result not in _WHITE_SCORES:
            tally.skip(f"{where}: {game.fault or 'it has no result'}")
        elif white == black or {white, black} & {"", "?"}:
            tally.skip(f"{where}: {game.fault or 'it does not name two players'}")
        else:
            tally.use()
            results[white, black, _WHITE_SCORES[game.result]] += 1
            players.update((white, black))
        if len(players) > MAX_PLAYERS:
            raise UserError(
                f"{name} has over {MAX_PLAYERS:,} players, which is the limit for ratings. "
                "Select the games of fewer players."
            )
    tally.require_games(name, "Each game needs its White, Black and Result tags.")
    if anchor:
        check_anchor(anchor, players)
    ratings = _anchored(bayeselo(results), anchor)
    if groups := ratings[-1].group:
        log.warning("No game links these %d groups: compare ratings only within one", groups + 1)
    return {
        "ratings": [rating._asdict() for rating in ratings],
        "games": tally.games,
        "games_skipped": tally.games_skipped,
        "anchor": anchor._asdict() if anchor else None,
        "crosstable": _crosstable(results),
    }


def _anchored(ratings: list[Rating], anchor: Anchor | None) -> list[Rating]:
    if not anchor:
        return ratings
    fixed = next(rating for rating in ratings if rating.name == anchor.name)
    return [
        each._replace(elo=each.elo - fixed.elo + anchor.elo) if each.group == fixed.group else each
        for each in ratings
    ]


def _crosstable(results: Counter[tuple[str, str, float]]) -> dict[str, dict[str, list[int]]]:
    """Wins, draws and losses, by player and opponent."""
    table: dict[str, dict[str, list[int]]] = {}
    for (white, black, score), count in results.items():
        for player, opponent, earned in ((white, black, score), (black, white, 1 - score)):
            table.setdefault(player, {}).setdefault(opponent, [0, 0, 0])[int(2 - 2 * earned)] += (
                count
            )
    return table
