"""Makes a dataset: reads all the games, has workers label the positions, and writes the shards.

Reading comes first, so bad input is refused before any label is stored.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow.compute as pc

from tabiya.core.errors import NotFoundError, UserError
from tabiya.core.inputs import expand_sources
from tabiya.core.jobs import Dispatcher, Job, new_job
from tabiya.core.objects import get_file
from tabiya.core.progress import Progress
from tabiya.core.store import Store
from tabiya.data.datasets import (
    SPLITS,
    Dataset,
    DatasetWriter,
    dataset_prefix,
    find_dataset,
    find_made_from,
    from_parquet,
)
from tabiya.domains.chess.sources import (
    SUFFIXES,
    Tally,
    game_positions,
)
from tabiya.domains.chess.stockfish import STOCKFISH, engine_name
from tabiya.labeller.identity import GameInputs, reject_unhashed_urls
from tabiya.labeller.reading import write_played
from tabiya.labeller.settings import LabelSettings
from tabiya.labeller.spool import Spool

log = logging.getLogger(__name__)

ROLE = "labeller"
_GAMES_A_JOB = 20
_JOB_SECONDS = 0.5
_FEWEST_BOARDS_A_JOB = 8


@dataclass(frozen=True)
class Plan:
    settings: LabelSettings
    seed: int
    inputs: GameInputs
    engine: str

    @property
    def origin(self) -> dict[str, Any]:
        """All that the dataset depends on. The first access reads any URL or pipe."""
        settings = self.settings
        origin = _without_unused(settings.model_dump() | settings.budget.model_dump())
        return origin | {
            "games": self.inputs.game_hashes or settings.games,
            "exclude": self.inputs.exclusion_hashes,
            "engine": self.engine,
            "seed": None if self.inputs.sources else self.seed,
        }


def plan_labelling(settings: LabelSettings, seed: int = 0) -> Plan:
    given = settings.games if isinstance(settings.games, list) else []
    if not (settings.games or settings.boards or settings.max_games):
        raise UserError("Give some games to label, or --boards N to have them generated.")
    inputs = GameInputs(settings, expand_sources(given, SUFFIXES))
    return Plan(settings, seed, inputs, engine_name(STOCKFISH.require()))


def _without_unused(values: dict[str, Any]) -> dict[str, Any]:
    """Datasets and jobs that are stored without these keys must still match."""
    return {k: v for k, v in values.items() if v or k not in ("lines", "side_lines")}


def finished_dataset(store: Store, name: str, plan: Plan) -> Dataset | None:
    reject_unhashed_urls(store, name, plan.inputs.all_sources)
    dataset = find_made_from(store, name, plan.origin, "label")
    if dataset:
        plan.inputs.close()
    return dataset


def label(plan: Plan, name: str, dispatcher: Dispatcher) -> Dataset:
    store, scratch = dispatcher.store, f"{dataset_prefix(name)}/jobs"
    try:
        generate = partial(_generate, plan, dispatcher, scratch)
        with plan.inputs.open_spool(generate) as (spool, summary):
            _label(plan, spool, dispatcher, scratch, DatasetWriter(store, name), summary)
    except NotFoundError:
        if not find_dataset(store, name):  # else another writer finished, and cleared the jobs
            raise
    dataset = finished_dataset(store, name, plan)
    assert dataset
    store.delete(scratch)
    if not dataset.summary["boards"]:
        log.warning('The dataset "%s" is empty: its games have no position to label', name)
    return dataset


def _generate(
    plan: Plan, dispatcher: Dispatcher, scratch: str, tally: Tally
) -> Iterator[list[str]]:
    wanted = plan.settings.games if isinstance(plan.settings.games, int) else 10**12
    shared = {"engine": plan.engine, "seed": plan.seed}
    jobs = (
        new_job(ROLE, "generate", scratch, **shared, first=n, count=min(_GAMES_A_JOB, wanted - n))
        for n in range(0, wanted, _GAMES_A_JOB)
    )
    # With no end in sight, jobs sent ahead are wasted: send about as many as may be needed.
    ahead = min(64, 2 + (plan.settings.boards or 10**9) // 30_000)
    for job, manifest in dispatcher.run(jobs, ahead):
        pgn = get_file(dispatcher.store, job.prefix, manifest.files[0]).decode()
        yield from game_positions("a generated game", pgn.splitlines(), tally)


def _label(
    plan: Plan,
    spool: Spool,
    dispatcher: Dispatcher,
    scratch: str,
    writer: DatasetWriter,
    summary: dict[str, Any],
) -> None:
    budget, limit = plan.settings.budget, min(len(spool), plan.settings.boards or len(spool))
    size = max(_FEWEST_BOARDS_A_JOB, round(_JOB_SECONDS / budget.board_seconds))
    shared: dict[str, Any] = {"engine": plan.engine, "budget": _without_unused(budget.model_dump())}
    shared |= {"plays_on": True} if plan.settings.side_lines else {}

    def jobs() -> Iterator[Job]:
        for split in SPLITS:
            for chunk in spool.chunks(split, size, limit):
                yield new_job(ROLE, "label", scratch, **shared, split=split, boards=chunk)

    boards, moves = dict.fromkeys(SPLITS, 0), 0
    with Progress("label", "boards", limit) as progress:
        for job, manifest in dispatcher.run(jobs()):
            table = from_parquet(get_file(dispatcher.store, job.prefix, manifest.files[0]))
            split, given = job.arguments["split"], len(job.arguments["boards"])
            if len(table) > given:
                is_new = spool.claim(split, table["fen"][given:].to_pylist())
                table = table.filter([True] * given + is_new)
            writer.add(split, table)
            boards[split] += len(table)
            moves += len(pc.list_flatten(table["moves"]))
            progress.done += given
    write_played(spool, writer)
    total = sum(boards.values())
    counts = {"labels": "action-values", "boards": total, "moves": moves, "splits": boards}
    writer.finish("chess", plan.origin, counts | summary | {"engine": plan.engine})
