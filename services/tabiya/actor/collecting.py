"""Makes an Atari dataset: one job for each game and seed, which any actor may take."""

import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from itertools import product
from typing import Any

import pyarrow as pa

from tabiya.actor.settings import CollectSettings, SpecialistSettings
from tabiya.core.errors import NotFoundError, UserError
from tabiya.core.jobs import Dispatcher, new_job
from tabiya.core.objects import get_file
from tabiya.core.progress import Progress
from tabiya.core.store import Store
from tabiya.core.streams import REDIS_DOWN, Broker
from tabiya.core.worker import Output
from tabiya.data.datasets import (
    Dataset,
    DatasetWriter,
    dataset_prefix,
    find_dataset,
    find_made_from,
    from_parquet,
    to_parquet,
)
from tabiya.data.recordings import EpisodeWriter, finish_recording
from tabiya.domains.atari.frames import SHAPE
from tabiya.learn.settings import RunSettings

ROLE = "actor"


def origin_of(settings: CollectSettings, seed: int) -> dict[str, Any]:
    return settings.model_dump() | {"seed": seed, "emulator": _emulator()}


def collect(settings: CollectSettings, seed: int, name: str, dispatcher: Dispatcher) -> Dataset:
    store, broker, origin = dispatcher.store, dispatcher.broker, origin_of(settings, seed)
    scratch, counts = f"{dataset_prefix(name)}/jobs", _counts_key(broker, name)
    shared = {"dataset": name, "emulator": origin["emulator"]}
    shared["settings"] = settings.model_dump(exclude={"games", "runs"})
    jobs = [
        new_job(ROLE, "record", scratch, **shared, game=game, seed=seed + run)
        for game, run in product(settings.games, range(settings.runs))
    ]
    progress, indexes = Progress("collect", "specialists", len(jobs)), []

    def supervise() -> None:
        dispatcher.supervise()
        with suppress(*REDIS_DOWN):
            played: Any = broker.redis.hvals(counts)
            progress.note = f"{sum(map(int, played)):,} steps played"

    try:
        with progress:
            for job, manifest in Dispatcher(broker, store, supervise).run(jobs, len(jobs)):
                indexes.append(from_parquet(get_file(store, job.prefix, manifest.files[0])))
                progress.advance(1)
        index, about = pa.concat_tables(indexes), {"shape": SHAPE}
        finish_recording(DatasetWriter(store, name), index, "atari", origin, about)
    except NotFoundError:
        if not find_dataset(store, name):  # else another writer finished, and cleared the jobs
            raise
    dataset = find_made_from(store, name, origin, "collect")
    assert dataset
    store.delete(scratch)
    return dataset


def record(
    broker: Broker,
    store: Store,
    count_frames: Callable[[int], None],
    dataset: str,
    emulator: str,
    settings: dict[str, Any],
    game: str,
    seed: int,
) -> Output:
    """The shards go straight to the dataset's folder, and the result is their index."""
    from tabiya.actor import learner, specialist  # online actors do without torch

    if emulator != (own := _emulator()):
        raise UserError(f"The job is for {emulator}, and an actor has {own}. Install one on all.")
    told, counted, counts = 0.0, 0, _counts_key(broker, dataset)

    def tell(steps: int) -> None:
        nonlocal told, counted
        if time.monotonic() - told > 1:
            count_frames(max(0, steps - counted))
            told, counted = time.monotonic(), steps
            with suppress(*REDIS_DOWN), broker.redis.pipeline() as pipeline:
                pipeline.hset(counts, f"{game} {seed}", str(steps)).expire(counts, 600).execute()

    writer = EpisodeWriter(DatasetWriter(store, dataset))
    rules = SpecialistSettings(**{k: v for k, v in settings.items() if k != "specialist"})
    if recipe := settings.get("specialist"):
        learner.record_learner(game, seed, rules, RunSettings(**recipe), writer.add, tell)
    else:
        specialist.record_specialist(game, seed, rules, writer.add, tell)
    return Output({}, to_parquet(writer.finish()), ".parquet")


def _emulator() -> str:
    return f"ale-py {version('ale-py')}"


def _counts_key(broker: Broker, dataset: str) -> str:
    return broker.key(f"collect:{dataset}")
