"""Where a run is trained: in a child process, by a trainer that stays up, or on Kubernetes."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from tabiya.core.errors import UserError
from tabiya.core.files import user_path
from tabiya.core.jobs import Dispatcher
from tabiya.runner.services import SUBMISSION, Services
from tabiya.trainer.command import trainer_command
from tabiya.trainer.request import TrainRequest
from tabiya.trainer.worker import training_job

IsDone = Callable[[], bool]  # raises if the training has failed


def training(
    services: Services, request: TrainRequest, threads: int | None
) -> AbstractContextManager[IsDone]:
    if not services.standing:
        return _in_a_child(services, request, threads)
    if os.environ.get(SUBMISSION):
        from tabiya.runner.cluster.trainer import on_kubernetes

        return on_kubernetes(services.broker, services.store, request)
    return _through_the_queue(services, request, threads)


@contextmanager
def _in_a_child(services: Services, request: TrainRequest, threads: int | None) -> Iterator[IsDone]:
    command = trainer_command(services.store, [request.model_dump_json()])
    child = services.start("trainer", command, threads)

    def is_done() -> bool:
        services.group.supervise()
        return child.process.poll() == 0

    yield is_done


@contextmanager
def _through_the_queue(
    services: Services, request: TrainRequest, threads: int | None
) -> Iterator[IsDone]:
    if request.start_from and (file := user_path(request.start_from)).is_file():
        request = request.model_copy(update={"start_from": str(file.absolute())})
    folder = request.settings.spec.model.get("language_model")
    if folder and Path(folder).is_dir() and not Path(folder).is_absolute():
        raise UserError(f"The trainer works in another folder. Give the whole path of {folder}.")
    steps = request.settings.train.steps
    job = training_job(request.run, steps, request.model_dump_json(), threads)
    ended: Future[bool] = Future()
    left = threading.Event()

    def give_up_once_left() -> None:
        if left.is_set():
            raise CancelledError

    def send() -> None:
        try:
            list(Dispatcher(services.broker, services.store, give_up_once_left).run([job]))
            ended.set_result(True)
        except Exception as error:
            ended.set_exception(error)

    (sender := threading.Thread(target=send, daemon=True)).start()
    try:
        yield lambda: ended.done() and ended.result()
    finally:
        left.set()
        sender.join(2)  # it gives up its lease, at which the trainer stops
