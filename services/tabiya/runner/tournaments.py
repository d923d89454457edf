"""Run a tournament with the services that it needs, as a stage or as a command."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from tabiya.arena.identity import hash_command_files
from tabiya.arena.pgn_files import is_arena_output
from tabiya.arena.players import PlayerSpec
from tabiya.arena.tournament import (
    ArenaSettings,
    check_field,
    needs_no_engine,
    parse_player,
    play_tournament,
    tournament_key,
)
from tabiya.core.files import check_output_path, write_whole
from tabiya.core.jobs import new_job
from tabiya.core.metrics import show_ratings
from tabiya.core.objects import read_manifest
from tabiya.core.runs import built_in_model
from tabiya.core.settings import fingerprint
from tabiya.core.store import Store
from tabiya.core.worker import Output, store_output
from tabiya.runner.services import Services, local_services


def arena_stage(
    services: Services,
    folder: str,
    players: Sequence[PlayerSpec],
    settings: ArenaSettings,
    seed: int,
) -> dict[str, Any]:
    key = tournament_key(players, settings, seed)
    job = new_job("arena", "arena", folder, key=key)
    if not read_manifest(services.store, job.prefix):
        with _run_tournament(services, players, settings, seed) as output:
            store_output(services.store, job, output)
    manifest = read_manifest(services.store, job.prefix)
    assert manifest
    show_ratings(services.broker, folder.split("/")[1], manifest.details["ratings"])
    return manifest.details


def play_arena(
    store: Store,
    names: Sequence[str],
    settings: ArenaSettings,
    seed: int,
    pgn: Path | None,
    workers: int | None,
) -> dict[str, Any]:
    """A tournament on its own, with the services that it needs."""
    check_field(names, settings)
    players = [parse_player(store, name) for name in names]
    if pgn:
        _check_pgn_path(pgn, players, settings)
    with local_services(store, workers) as services:
        if any(player.model for player in players):
            serve_players(services, players)
        with _run_tournament(services, players, settings, seed) as output:
            if pgn and output.file:
                _check_pgn_path(pgn, players, settings)  # a file may have appeared during the games
                return output.details | {"pgn": str(write_whole(pgn, output.file))}
            return output.details


def _check_pgn_path(path: Path, players: Sequence[PlayerSpec], settings: ArenaSettings) -> None:
    """Raise UserError if `path` is an input, or a file that the arena did not write."""
    input_paths = [settings.book] if settings.book else []
    for player in players:
        if player.is_file:
            input_paths.append(player.model)
        elif player.kind == "uci":
            input_paths += [file for file, _ in hash_command_files(player.command)]
    check_output_path(path, is_arena_output, input_paths)


def serve_players(services: Services, players: Sequence[PlayerSpec]) -> None:
    """With no engine to search beside it, the server has all the cores."""
    files = [player.name for player in players if player.is_file]
    services.start_server(files, needs_no_engine(players))


@contextmanager
def _run_tournament(
    services: Services, players: Sequence[PlayerSpec], settings: ArenaSettings, seed: int
) -> Iterator[Output]:
    """Yield the tournament's result for the caller to save.

    Its games stay in the store until the caller's block succeeds, so that the same call resumes
    after any failure. After a success, the same call plays new games.
    """
    with ExitStack() as stack:
        if services.standing and any(_is_only_here(services.store, player) for player in players):
            services = stack.enter_context(local_services(services.store, private=True))
            serve_players(services, players)
        scratch = f"arenas/{fingerprint(tournament_key(players, settings, seed))}"
        services.start_workers("arena")
        yield play_tournament(players, settings, seed, services.dispatcher, scratch)
        services.store.delete(scratch)


def _is_only_here(store: Store, player: PlayerSpec) -> bool:
    """A file or a command, which services that stand elsewhere cannot see."""
    return player.kind == "uci" or (player.is_file and not built_in_model(store, player.name))
