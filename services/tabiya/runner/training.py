"""The training stage: starts a trainer, and follows its progress and checkpoints."""

import os
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import cache

from tabiya.core.progress import Progress
from tabiya.core.runs import (
    Checkpoint,
    checkpoint_steps,
    find_checkpoint,
    newest_checkpoint,
    run_stream,
    step_of,
)
from tabiya.core.streams import REDIS_DOWN, Consumer
from tabiya.runner.services import SUBMISSION, Services
from tabiya.runner.trainers import IsDone, training
from tabiya.trainer.request import TrainRequest, check_data, check_resumable


def train_stage(
    services: Services,
    request: TrainRequest,
    threads: int | None = None,
    wanted: Callable[[int], bool] = lambda step: True,
) -> Iterator[Checkpoint | None]:
    """Runs the trainer. Gives each wanted checkpoint once, as it comes, and None between them."""
    with _started(services, request, threads) as is_done:
        yield from _follow(services, request, is_done, wanted)


def train_together(services: Services, requests: Sequence[TrainRequest], threads: int) -> None:
    """At once: with small networks, two trainers on a core each beat one on both in turn."""
    if os.environ.get(SUBMISSION):  # there, each takes all the nodes that were asked for
        for request in requests:
            deque(train_stage(services, request, wanted=lambda step: False), maxlen=0)
        return
    with ExitStack() as stack:
        started = [stack.enter_context(_started(services, each, threads)) for each in requests]
        for request, is_done in zip(requests, started, strict=True):
            deque(_follow(services, request, is_done, lambda step: False), maxlen=0)


def _started(
    services: Services, request: TrainRequest, threads: int | None
) -> AbstractContextManager[IsDone | None]:
    """None if its work is done."""
    newest = newest_checkpoint(services.store, request.run)
    if newest and newest.step >= request.settings.train.steps:
        return nullcontext()
    with suppress(*REDIS_DOWN):  # an earlier try's news
        services.broker.redis.delete(services.broker.key(run_stream(request.run)))
    return training(services, request, threads)


def _follow(
    services: Services,
    request: TrainRequest,
    is_done: IsDone | None,
    wanted: Callable[[int], bool],
) -> Iterator[Checkpoint | None]:
    store, run, steps = services.store, request.run, request.settings.train.steps
    given: set[int] = set()

    @cache
    def check_that_it_is_ours() -> None:
        """Another runner, with other settings, may have won the name meanwhile."""
        asked = request.settings.model_dump() | {"data": check_data(store, request)}
        check_resumable(store, run, asked)

    def unseen(known: Sequence[int]) -> Iterator[Checkpoint]:
        for step in known:
            if wanted(step) and step not in given and (found := find_checkpoint(store, run, step)):
                given.add(step)
                yield found

    if is_done:
        newest = newest_checkpoint(store, run)
        news = Consumer(services.broker, run_stream(run), group=uuid.uuid4().hex)
        with Progress(request.title, "steps", steps, newest.step if newest else 0) as progress:
            while not is_done():
                for message in news.messages(wait_s=0.5):
                    if "checkpoint" in message:
                        check_that_it_is_ours()
                        yield from unseen([step_of(message["checkpoint"])])
                    else:
                        progress.done, progress.note = message["step"], message["note"]
                yield None
            progress.done = steps
        check_that_it_is_ours()
    yield from unseen(checkpoint_steps(store, run))
