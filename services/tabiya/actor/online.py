"""Plays for online runs, through the inference server."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from prometheus_client import Counter
from redis import RedisError

from tabiya.client import Client, Session
from tabiya.core.domain import Environment
from tabiya.core.episodes import EpisodePlayer
from tabiya.core.errors import NotFoundError, UserError, failure_of
from tabiya.core.leases import Lease
from tabiya.core.metrics import beat
from tabiya.core.objects import Manifest, read_manifest
from tabiya.core.policy import Observation
from tabiya.core.remote import RemotePolicy, worker_client
from tabiya.core.runs import keeps_sessions, run_prefix, step_of
from tabiya.core.store import Store
from tabiya.core.streams import REDIS_DOWN, Broker
from tabiya.core.waiting import PATIENCE_S
from tabiya.data.replay import OnlineSettings, Rollout, play_for_replay
from tabiya.data.trajectory_stream import (
    Publisher,
    open_streams,
    report_failure,
    run_of,
    stream_name,
)

log = logging.getLogger(__name__)

_ACTORS_A_PLACE = 2  # in the stream. Each further actor would add a rollout of policy lag.
_PAUSE_AFTER_FAILURE_S = 10
_LIVES = 20  # so that an actor plays on through an emptied Redis, and its losses are counted
FRAMES = Counter("tabiya_actor_frames", "Frames played")
WAITED = Counter("tabiya_actor_wait_seconds", "Time spent waiting for room in the stream")
RETRIES = Counter("tabiya_actor_retries", "Rollouts begun again, for want of their checkpoint")


def play_rollout(
    client: Client,
    run: str,
    player: EpisodePlayer,
    settings: OnlineSettings,
    in_sessions: bool = False,
    on_step: Callable[[], None] = lambda: None,
) -> Rollout:
    """Asks which checkpoint is newest, then keeps to it, so that one version plays it all."""
    blank = np.zeros(player.environment.shape, player.environment.dtype).tobytes()
    asked = Observation(blank, turn=Session().turn(0, False) if in_sessions else None)
    version = RemotePolicy(client, run).act([asked])[0].model_version
    policy, step = RemotePolicy(client, version), step_of(version)
    exploration = settings.exploration_at(step)
    return Rollout(play_for_replay(player, policy, in_sessions, exploration, on_step), step)


def play_for(broker: Broker, store: Store, run: str) -> None:
    """For this run alone, until SIGTERM."""

    def wanted() -> bool:
        beat()
        return True

    _play(broker, run, _await_run(store, run), wanted)


def play_for_all(broker: Broker, store: Store) -> None:
    """For every run whose trainer asks for rollouts, in a thread each. It never returns."""
    lives: dict[str, int] = {}  # by stream, the looks that it may yet be missing from
    threads: dict[str, threading.Thread] = {}

    def join(stream: str) -> None:
        try:
            _take_a_place(broker, store, stream, lambda: stream in lives)
        except Exception as error:  # one run's fault must not cost the others their actor
            log.exception('actor: cannot play for "%s"', run_of(stream))
            report_failure(broker, stream, failure_of(error, "player")["error"])
            time.sleep(_PAUSE_AFTER_FAILURE_S)

    while True:
        with suppress(RedisError):
            fresh = dict.fromkeys(open_streams(broker), _LIVES)
            lives = {stream: left - 1 for stream, left in lives.items() if left} | fresh
        threads = {stream: thread for stream, thread in threads.items() if thread.is_alive()}
        for stream in lives.keys() - threads.keys():
            threads[stream] = threading.Thread(target=join, args=[stream], daemon=True)
            threads[stream].start()
        time.sleep(0.5)


def _take_a_place(broker: Broker, store: Store, stream: str, wanted: Callable[[], bool]) -> None:
    claim = read_manifest(store, run_prefix(run := run_of(stream)))
    if not claim or stream_name(run, claim) != stream:
        return  # it was deleted
    places = range(_ACTORS_A_PLACE * claim.origin["online"]["stream_rollouts"])
    while wanted():
        with suppress(*REDIS_DOWN):
            leases = (Lease(broker, f"{stream}:actor:{place}") for place in places)
            if lease := next(filter(Lease.take, leases), None):
                with lease:
                    _play(broker, run, claim, wanted)
        time.sleep(1)


def _await_run(store: Store, run: str) -> Manifest:
    deadline = time.monotonic() + PATIENCE_S
    log.info('actor: waiting for the run "%s"', run)
    while not (claim := read_manifest(store, run_prefix(run))):
        if time.monotonic() > deadline:
            raise UserError(f'No trainer started "{run}" in {PATIENCE_S} s. Check the name.')
        time.sleep(0.05)
    if not claim.origin["online"]:
        raise UserError(f'"{run}" learns from a dataset, and has no use for actors.')
    return claim


def _play(broker: Broker, run: str, claim: Manifest, wanted: Callable[[], bool]) -> None:
    """All that it needs to know is in the run's manifest."""
    settings = OnlineSettings(**claim.origin["online"])
    environment = Environment(**claim.origin["spec"]["environment"])
    in_sessions = claim.origin.get("keeps_sessions")  # stored, so that an actor needs no torch
    if in_sessions is None:  # a run of release 0.1.0
        in_sessions = keeps_sessions(claim.origin["spec"])
    publisher = Publisher(broker, stream_name(run, claim), settings.stream_rollouts, wanted)
    # Unseeded: actors join and restart at will, and no two may play the same episodes.
    player = EpisodePlayer(environment, settings.episodes, np.random.default_rng())
    deadline = time.monotonic() + PATIENCE_S

    def on_step() -> None:
        nonlocal deadline
        deadline = time.monotonic() + PATIENCE_S
        wanted()  # which also tells that it is alive
        publisher.still_playing()

    with worker_client() as client, player:
        while wanted():
            try:
                played, version, _ = play_rollout(
                    client, run, player, settings, in_sessions, on_step
                )
            except NotFoundError:  # not written yet, or pruned while the server was down
                if time.monotonic() > deadline:
                    raise
                RETRIES.inc()
                time.sleep(0.05)
                continue
            offered = time.monotonic()
            FRAMES.inc(len(played.actions))
            publisher.publish(played, version)
            WAITED.inc(time.monotonic() - offered)
            deadline = time.monotonic() + PATIENCE_S
