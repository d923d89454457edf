"""Commands that take other people's formats in, and ours out: import and export."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from tabiya.cli.options import Json, OnCluster, chosen_store
from tabiya.cli.printing import Result, emit, episodes_text, label_text
from tabiya.core.errors import UserError
from tabiya.core.files import user_path
from tabiya.core.store import check_name, open_store

commands = Typer()

_NOTES = {
    "boards_incomplete": "boards have moves missing, and do not count towards accuracy",
    "boards_also_in_test": "boards were dropped from train, because the test files have them",
    "boards_excluded": "boards were excluded",
    "records_repeated": "records repeat an earlier one's position and move, and were dropped",
}


@commands.command("import")
def import_(
    out: Annotated[str, Option(metavar="DATA", help="The dataset's name.")],
    paths: Annotated[
        list[str] | None,
        Argument(metavar="PATH...", help="Files or folders, all of chess or all of Atari."),
    ] = None,
    test: Annotated[
        list[str] | None, Option(metavar="PATH", help="ChessBench test data, whatever its name.")
    ] = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="FILE", help="Puzzles, games or positions to leave out.")
    ] = None,
    boards: Annotated[int | None, Option(help="For games: stop at this many boards.")] = None,
    keep_repeats: Annotated[
        bool, Option("--keep-repeats", help="For games: as the paper does.")
    ] = False,
    game: Annotated[
        str | None, Option(help="For Atari: the game, if no folder is named after it.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Make a dataset from ChessBench, PGN, FEN or EPD; or DQN Replay, RL Unplugged or Minari."""
    from tabiya.actor.importing import import_recordings
    from tabiya.core.settings import parse
    from tabiya.domains.atari.importers.sources import find_sources
    from tabiya.labeller.importing import import_dataset
    from tabiya.labeller.settings import LabelSettings

    given = {"exclude": exclude or [], "boards": boards, "keep_repeats": keep_repeats}
    if recordings := find_sources(paths or [], any_name=bool(game)):
        if test or any(given.values()):
            raise UserError("--test, --exclude, --boards and --keep-repeats are for chess only.")
        dataset = import_recordings(open_store(), check_name(out), recordings, game)
    else:
        settings = parse(LabelSettings, given, "import")
        dataset = import_dataset(open_store(), check_name(out), paths or [], test or [], settings)
    emit({"data": out, **dataset.summary, "content": dataset.content_id}, as_json, _import_text)


@commands.command()
def export(
    name: Annotated[str, Argument(help="A MODEL or a dataset.")],
    file: Annotated[
        Path, Argument(metavar="FILE", parser=user_path, help="For a dataset, .csv or .parquet.")
    ],
    half: Annotated[bool, Option("--half", help="For a model: fp16, half the size.")] = False,
    namespace: OnCluster = None,
    as_json: Json = False,
) -> None:
    """Write a dataset as a table, or a model as one safetensors file that serves as a MODEL."""
    from tabiya.runner import exporting

    emit(exporting.export(chosen_store(namespace), name, file, half), as_json)


def _import_text(result: Result) -> Iterator[str]:
    if "episodes" in result or result["labels"] == "none":
        yield from episodes_text(result) if "episodes" in result else label_text(result)
        return
    yield next(label_text(result))
    files = f"{len(result['sources']):,}, of which for test: {len(result['test_sources']):,}"
    yield f"from {result['records']:,} records of {result['labels']}; files: {files}"
    yield from (f"{result[key]:,} {note}" for key, note in _NOTES.items() if result[key])
