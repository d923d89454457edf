"""The stages of an online run: actors, server, trainer and evaluator, all at once."""

import math
from functools import partial
from typing import Any

from tabiya.core.processes import usable_cores
from tabiya.core.runs import open_checkpoint
from tabiya.core.store import Store
from tabiya.evaluator.service import EvaluateSettings, episodes_job, merge
from tabiya.learn.settings import RunSettings
from tabiya.runner.games import playable, score_games
from tabiya.runner.services import local_services
from tabiya.runner.stages import EVALUATION_SEED, evaluate_stage
from tabiya.runner.training import train_stage
from tabiya.trainer.pruning import prune
from tabiya.trainer.request import TrainRequest

_CORES_AN_ACTOR = 8  # more actors than the trainer needs only add policy lag


def run_online(
    store: Store, run: str, settings: RunSettings, evaluate: EvaluateSettings, workers: int | None
) -> dict[str, Any]:
    """The last checkpoint's metrics."""
    assert settings.online
    steps, saved_every = settings.train.steps, settings.train.checkpoint_every
    every = saved_every * math.ceil(steps / evaluate.curve_points / saved_every)
    request = TrainRequest(run=run, settings=settings, from_actors=True, spare_every=every)
    spec = settings.spec.model_dump()
    playable(evaluate.games)
    with local_services(store, workers) as services:
        services.start_server()
        services.start_workers("evaluator", most=1)
        most = workers or math.ceil(usable_cores() / _CORES_AN_ACTOR)
        actors = services.start_workers("actor", "--run", run, most=most)
        threads = max(1, usable_cores() // 2)
        spared = train_stage(services, request, threads, lambda step: not step % every)
        rules = spec, evaluate.curve_episodes, settings.seed
        curve = (episodes_job(each, *rules, on_curve=True) if each else None for each in spared)
        list(services.dispatcher.run(curve))
        prune(store, run, settings.online.keep_checkpoints, every)
        for actor in actors:
            services.group.stop(actor)
        last = open_checkpoint(store, f"{run}@{steps}")
        if settings.spec.domain == "atari":
            services.start_workers("evaluator")
            do_jobs, seed = partial(evaluate_stage, services), settings.seed + EVALUATION_SEED
            return merge([score_games(store, last, last.manifest.origin, evaluate, seed, do_jobs)])
        job = episodes_job(
            last, spec, evaluate.episodes, settings.seed + 1, sampling=evaluate.sampling()
        )
        [(_, manifest)] = services.dispatcher.run([job])
    return merge([manifest.details])
