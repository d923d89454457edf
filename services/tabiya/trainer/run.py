"""Trains one run on this rank: claims its name, starts or resumes it, and writes checkpoints."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from tabiya.core.episodes import EpisodePlayer
from tabiya.core.errors import UserError
from tabiya.core.heartbeats import send_heartbeats
from tabiya.core.objects import Manifest, delete_object, publish, read_manifest
from tabiya.core.registry import find
from tabiya.core.results import delete_outdated_results
from tabiya.core.runs import (
    Checkpoint,
    is_plain,
    newest_checkpoint,
    open_checkpoint,
    open_model,
    open_run,
    run_prefix,
)
from tabiya.core.settings import differences
from tabiya.core.store import Store
from tabiya.core.streams import Broker
from tabiya.data.feed import Feed
from tabiya.data.replay import Rollout
from tabiya.data.trajectory_stream import Subscriber, stream_name
from tabiya.learn.build import build_objective, with_defaults
from tabiya.learn.checkpoints import load_into, read_weights, restore, save_checkpoint
from tabiya.learn.hardware import Hardware, rank_and_world
from tabiya.learn.loop import Learner, Log, fit, new_learner
from tabiya.learn.networks.language import load_language_models
from tabiya.learn.objectives.decisions import DecisionTransformer
from tabiya.learn.online import local_rollouts, replay_feed
from tabiya.learn.output_check import check_outputs
from tabiya.learn.settings import ModelSpec
from tabiya.trainer.events import Events
from tabiya.trainer.interruption import CheckpointTrigger, StopSignalHandler
from tabiya.trainer.pruning import prune
from tabiya.trainer.request import TrainRequest, check_resumable, describe, open_feed
from tabiya.trainer.sharing import AmongRanks


def train(
    store: Store,
    request: TrainRequest,
    hardware: Hardware,
    on_log: Callable[[Log], None] = lambda log: None,
    on_checkpoint: Callable[[Checkpoint], None] = lambda checkpoint: None,
    broker: Broker | None = None,
) -> int:
    """Train the run, and return the number of the signal that stopped it, or 0.

    Every rank calls this, and returns once the last checkpoint is written. Only rank 0 writes
    checkpoints and calls `on_checkpoint`.
    """
    rank, _ = rank_and_world()
    with send_heartbeats(store, request.run, request.dataset_names) if rank == 0 else nullcontext():
        return _train_on_rank(store, request, hardware, on_log, on_checkpoint, broker)


def _train_on_rank(
    store: Store,
    request: TrainRequest,
    hardware: Hardware,
    on_log: Callable[[Log], None],
    on_checkpoint: Callable[[Checkpoint], None],
    broker: Broker | None,
) -> int:
    settings, (rank, world) = request.settings, rank_and_world()
    if settings.train.batch_size < world:
        raise UserError(f"train.batch_size must be at least the number of ranks, {world}.")
    if settings.online and world > 1:
        raise UserError(
            "An online run trains on one rank. Start it without torchrun or more ranks."
        )
    origin, sharing = describe(store, request), AmongRanks() if world > 1 else None
    feed = open_feed(store, request, sharing) if request.data else None
    learner, resumed = _start(store, request, hardware, feed)
    parent = resumed.name if resumed else origin["from"]
    previous_step = resumed.step if resumed else -1
    claim = Manifest(kind="run", origin=origin)
    if rank == 0 and not publish(store, run_prefix(request.run), claim):
        check_resumable(store, request.run, origin)  # another trainer may have just claimed it

    born = open_run(store, request.run).created if rank == 0 else None
    if rank == 0:
        delete_outdated_results(store, request.run)
    timed_checkpoint: Checkpoint | None = None  # the next checkpoint replaces it

    events = Events(store, request.run)
    signal_handler = StopSignalHandler()
    trigger = CheckpointTrigger(signal_handler)

    def tell(log: Log) -> None:
        if rank == 0:
            events.add(log)
        on_log(log)

    def save(logs: list[Log]) -> None:
        nonlocal parent, previous_step, timed_checkpoint
        check_outputs(learner, settings.spec)
        if rank == 0:
            if not (now := read_manifest(store, run_prefix(request.run))) or now.created != born:
                raise UserError(f'The run "{request.run}" was deleted, so its trainer stops.')
            events.write(last=learner.step == settings.train.steps)
            about = origin | {"parent": parent, "ranks": world, "dtype": str(hardware.dtype)}
            if timed_checkpoint:
                logs = [*timed_checkpoint.manifest.details["logs"], *logs]
            checkpoint = save_checkpoint(store, request.run, learner, about, logs, previous_step)
            if timed_checkpoint:
                delete_object(store, timed_checkpoint.prefix)
            is_kept = settings.online or settings.train.is_checkpoint_step(learner.step)
            timed_checkpoint = None if is_kept else checkpoint
            parent, previous_step = checkpoint.name, checkpoint.step
            on_checkpoint(checkpoint)
            if settings.online:
                prune(store, request.run, settings.online.keep_checkpoints, request.spare_every)
        trigger.restart_timer()

    if settings.online and not resumed:
        save([])  # actors need something to play with
    training_feed = feed or _replay_feed(store, request, learner, resumed, broker, signal_handler)
    with signal_handler:
        fit(learner, training_feed, save, tell, trigger.poll_action)
        events.write(last=True)
        return trigger.gather_signal_number()


def _replay_feed(
    store: Store,
    request: TrainRequest,
    learner: Learner,
    resumed: Checkpoint | None,
    broker: Broker | None,
    signal_handler: StopSignalHandler,
) -> Feed:
    settings = request.settings
    assert settings.online and settings.spec.environment
    logs = resumed.manifest.details["logs"] if resumed else []
    totals = logs[-1] if logs else {}
    if request.from_actors:
        assert broker
        stream = stream_name(request.run, open_run(store, request.run))
        source: Callable[[], Rollout] = Subscriber(
            broker, stream, totals.get("frames", 0)
        ).next_rollout
    else:
        rng = np.random.default_rng([settings.seed, learner.step, 1])
        player = EpisodePlayer(settings.spec.environment, settings.online.episodes, rng)
        source = local_rollouts(learner, settings, player)
    # A rollout can take minutes, during which the learner is at a step boundary.
    return replay_feed(partial(signal_handler.call_interruptibly, source), settings, totals)


def _start(
    store: Store, request: TrainRequest, hardware: Hardware, feed: Feed | None
) -> tuple[Learner, Checkpoint | None]:
    """The learner at the run's newest step, and the checkpoint that it resumes from."""
    settings = request.settings
    newest = newest_checkpoint(store, request.run)
    step = torch.tensor(newest.step if newest else -1, device=hardware.device)
    if dist.is_initialized():
        dist.broadcast(step, 0)
    torch.manual_seed(settings.seed)
    objective = build_objective(settings.spec)
    if step >= 0:
        learner = new_learner(objective, settings.train, hardware)
        checkpoint = open_checkpoint(store, f"{request.run}@{int(step)}")
        restore(store, checkpoint, learner)
        return learner, checkpoint
    parent = (
        read_weights(store, open_model(store, request.start_from)) if request.start_from else None
    )
    if parent and (changes := list(differences(_meaning(parent.spec), _meaning(settings.spec)))):
        raise UserError(
            f"{parent.version} is another network than the recipe's: {'; '.join(changes)}. "
            "Match it with --set."
        )
    if feed and (not parent or is_plain(parent.origin)):  # else the buckets are the parent's
        objective.calibrate(feed)
    if parent:
        load_into(objective, parent, to_tune=True)
    else:
        load_language_models(objective)
    return new_learner(objective, settings.train, hardware), None


def _meaning(spec: ModelSpec) -> dict[str, Any]:
    """What weights mean nothing without. Other objectives keep their buckets among the weights."""
    spec = with_defaults(spec)
    objective_class = find("objective", spec.objective["name"])
    is_decision_transformer = issubclass(objective_class, DecisionTransformer)
    keys = ("returns", "buckets", "low", "high") if is_decision_transformer else ()
    return {"model": spec.model, "objective": {key: spec.objective[key] for key in keys}}
