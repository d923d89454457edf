"""Reads games into a spool, and deals them to the splits."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tabiya.core.inputs import expand_sources
from tabiya.core.progress import Progress
from tabiya.data.datasets import DatasetWriter
from tabiya.domains.chess.labels import unlabelled_table
from tabiya.domains.chess.sources import SUFFIXES, Tally, read_held_out
from tabiya.domains.chess.twins import twins
from tabiya.labeller.settings import MAX_COUNT, LabelSettings
from tabiya.labeller.splitting import get_split, split_lists
from tabiya.labeller.spool import Spool

GameReader = Callable[[Tally], Iterator[list[str]]]  # yields the positions of each usable game


def excluded_sources(settings: LabelSettings) -> list[str]:
    return expand_sources(settings.exclude, (*SUFFIXES, ".csv"))


def excluded_positions(sources: Sequence[str]) -> Iterator[list[str]]:
    """With their twins, which a network may not be able to tell from them."""
    for source in sources:
        for positions in read_held_out(source):
            yield [twin for position in positions for twin in twins(position)]


def fill_spool(
    spool: Spool, settings: LabelSettings, readers: Sequence[GameReader], names: list[str]
) -> dict[str, Any]:
    """Add each reader's games up to the limits, finalise the splits, and return the summary.

    `names` has the display name of each source, and is empty for generated games.
    """
    title = "read games" if names else "generate games"
    tally = Tally()
    game_count = position_count = 0
    lists: list[range] = []  # the game numbers of each source that is a list
    with Progress(title, "positions", settings.boards) as progress:
        is_full = False
        for reader in readers:
            first_game = game_count
            is_list = True
            for positions in reader(tally):
                spool.add(game_count, get_split(game_count, settings.hold_out_every), positions)
                game_count += 1
                position_count += len(positions)
                is_list = is_list and len(positions) <= 1
                progress.done = min(len(spool), settings.boards or MAX_COUNT)
                is_full = progress.done == settings.boards or game_count == settings.max_games
                if is_full:
                    break
            if is_list and game_count > first_game:
                lists.append(range(first_game, game_count))
            if is_full:
                break
        tally.require_games(", ".join(names[:3]), "Give standard chess as PGN, FEN or EPD.")
        dropped_count = split_lists(spool, lists, settings.hold_out_every) if lists else 0
        spool.merge_images()
    return {
        "games": tally.games,
        "games_skipped": tally.games_skipped,
        "skipped": tally.causes,
        "positions_read": position_count,
        "boards_near_other_split": dropped_count,
        "sources": names,
    }


def write_played(spool: Spool, writer: DatasetWriter) -> None:
    for chunk in spool.played(writer.shard_rows):
        writer.add("played", unlabelled_table(chunk))
