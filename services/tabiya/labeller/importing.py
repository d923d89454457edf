"""Makes a dataset with no engine: from ChessBench's files, or unlabelled from games.

All the input is read and checked before anything is stored.
"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tabiya.core.errors import UserError
from tabiya.core.inputs import FileSnapshot, content_suffix, display_name, expand_sources, identify
from tabiya.core.progress import Progress
from tabiya.core.settings import fingerprint
from tabiya.core.store import Store
from tabiya.data.datasets import SPLITS, Dataset, DatasetWriter, Labels, find_made_from
from tabiya.domains.chess.chessbench import BAG_SUFFIXES, is_test_file, read_records
from tabiya.domains.chess.labels import unlabelled_table
from tabiya.domains.chess.sources import SUFFIXES
from tabiya.labeller.identity import Exclusions, GameInputs, reject_unhashed_urls
from tabiya.labeller.reading import write_played
from tabiya.labeller.regroup import Regrouper, Role
from tabiya.labeller.settings import LabelSettings
from tabiya.labeller.spool import scratch_database

log = logging.getLogger(__name__)

_COUNTED = (
    *("boards", "moves", "records", "records_repeated"),
    *("boards_incomplete", "boards_also_in_test", "boards_excluded"),
)


def import_dataset(
    store: Store, name: str, paths: Sequence[str], test: Sequence[str], settings: LabelSettings
) -> Dataset:
    """`test` has ChessBench files to take as test data, whatever their names."""
    tested = _expand(test)
    sources = _expand(paths) + tested
    games = [source for source in sources if content_suffix(source) not in BAG_SUFFIXES]
    if not sources:
        raise UserError("Give a file or a folder to import.")
    if games and len(games) < len(sources):
        raise UserError(
            f"{display_name(games[0])} is not a .bag or .bagz file, and others are. "
            "Import games and ChessBench's files as two datasets."
        )
    if games and test:
        raise UserError("--test is for .bag and .bagz files. Games are dealt to the splits.")
    if games:
        return _import_games(store, name, games, settings)
    if settings.boards or settings.keep_repeats:
        raise UserError(
            "--boards and --keep-repeats are for games: ChessBench's records are merged by "
            "position. Leave them out, and name fewer files for less data."
        )
    return _import_bags(store, name, _roles(sources, tested), settings)


def _expand(paths: Sequence[str]) -> list[str]:
    """ChessBench's own folder also has a PGN file of openings, which is passed over."""
    expanded: list[str] = []
    for path in paths:
        files = expand_sources([path], (*BAG_SUFFIXES, *SUFFIXES))
        expanded += [file for file in files if content_suffix(file) in BAG_SUFFIXES] or files
    return expanded


def _import_games(store: Store, name: str, sources: list[str], settings: LabelSettings) -> Dataset:
    inputs = GameInputs(settings, sources, reject_labels=True)
    reject_unhashed_urls(store, name, inputs.all_sources)
    origin = settings.model_dump(include={"boards", "max_games", "keep_repeats", "hold_out_every"})
    origin |= {"games": inputs.game_hashes, "exclude": inputs.exclusion_hashes}
    if dataset := find_made_from(store, name, origin, "import"):
        inputs.close()
        return dataset
    writer, splits = DatasetWriter(store, name), dict.fromkeys(SPLITS, 0)
    with inputs.open_spool() as (spool, summary):
        for split in SPLITS:
            for chunk in spool.chunks(split, writer.shard_rows, settings.boards or len(spool)):
                writer.add(split, unlabelled_table(chunk))
                splits[split] += len(chunk)
        write_played(spool, writer)
    counts = {"labels": "none", "boards": sum(splits.values()), "moves": 0, "splits": splits}
    return _finish(writer, origin, counts | summary | {"engine": None})


def _roles(sources: list[str], tested: list[str]) -> dict[Path, Role]:
    """Each file once, in the order of their names, however they were given."""
    for source in sources:
        if not Path(source).is_file() or Path(source).suffix.lower() not in BAG_SUFFIXES:
            raise UserError(
                f"{display_name(source)} must be a plain local file, because its index is at its "
                "end. Download or unpack it first."
            )
    paths = sorted(map(Path, sources), key=lambda path: (path.name, path))
    test = {path.resolve() for path in (*filter(is_test_file, paths), *map(Path, tested))}
    once = {path.resolve(): path for path in paths}
    return {path: "test" if real in test else "train" for real, path in once.items()}


def _common_labels(paths: Sequence[Path]) -> Labels:
    kinds = {next(read_records(path))[0]: path for path in paths}
    if len(kinds) > 1:
        found = "; ".join(f"{path} has {labels}" for labels, path in kinds.items())
        raise UserError(
            f"A dataset has one kind of label, and these are a mixture: {found}. "
            "Name the files of one kind, as in data/*/action_value*."
        )
    return next(iter(kinds))


def _import_bags(
    store: Store, name: str, roles: dict[Path, Role], settings: LabelSettings
) -> Dataset:
    snapshot = FileSnapshot(map(str, roles))
    labels = _common_labels(list(roles))
    exclusions = Exclusions(settings)
    reject_unhashed_urls(store, name, exclusions.sources)
    hashes: dict[Role, list[str]] = {"train": [], "test": []}
    with Progress("identify", "files", len(roles)) as progress:
        for path, role in roles.items():
            hashes[role].append(identify(str(path)))
            progress.advance(1)
    origin: dict[str, Any] = {f"{role}_files": fingerprint(each) for role, each in hashes.items()}
    writer = DatasetWriter(store, name)
    with scratch_database() as database:
        regrouper = Regrouper(database, labels, settings.hold_out_every)
        origin["exclude"] = exclusions.compute_hashes(regrouper.exclude)
        origin["hold_out_every"] = settings.hold_out_every
        if dataset := find_made_from(store, name, origin, "import"):
            return dataset
        with Progress("read", "records") as progress:
            exclusions.load(regrouper.exclude)
            for path, role in roles.items():
                regrouper.add(path, role, progress.advance)
        snapshot.validate_unchanged()
        with Progress("regroup", "boards") as progress:
            regrouper.regroup(progress.advance)
        with Progress("store", "boards", regrouper.counts["boards"]) as progress:
            for split, table in regrouper.tables():
                writer.add(split, table)
                progress.advance(len(table))
    summary = {
        "labels": labels,
        **{key: regrouper.counts[key] for key in _COUNTED},
        "splits": {split: regrouper.counts[split] for split in SPLITS},
        "games": regrouper.counts["boards"],  # as in any list of positions
        "engine": "ChessBench",
        "sources": list(map(str, roles)),
        "test_sources": [str(path) for path, role in roles.items() if role == "test"],
    }
    return _finish(writer, origin, summary)


def _finish(writer: DatasetWriter, origin: dict[str, Any], summary: dict[str, Any]) -> Dataset:
    dataset = writer.finish("chess", origin, summary)
    find_made_from(writer.store, writer.name, origin, "import")  # another writer may have won
    if not dataset.summary["boards"]:
        log.warning('The dataset "%s" is empty: no position was left to import', dataset.name)
    return dataset
