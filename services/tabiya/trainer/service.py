"""The trainer: runs the ranks, shows progress, and announces logs and checkpoints."""

import logging
import os
import signal
from collections.abc import Sequence
from contextlib import ExitStack

from prometheus_client import Counter, Gauge

from tabiya.core.errors import failure_of
from tabiya.core.metrics import beat, serve_metrics
from tabiya.core.progress import Progress
from tabiya.core.runs import (
    CHECKPOINT_STREAM,
    Checkpoint,
    newest_checkpoint,
    open_checkpoint,
    run_stream,
)
from tabiya.core.store import Store
from tabiya.core.streams import Broker, announce
from tabiya.core.uploads import download
from tabiya.learn.hardware import Hardware, choose_hardware, rank_and_world
from tabiya.learn.loop import Log
from tabiya.trainer.command import trainer_command
from tabiya.trainer.ranks import count_gpus, is_child_rank, ranks
from tabiya.trainer.request import TrainRequest
from tabiya.trainer.run import train

logger = logging.getLogger(__name__)

ACTIVE = Gauge("tabiya_train_active", "1 while it trains", ["run"])
STEP = Gauge("tabiya_train_step", "Steps done", ["run"])
LOSS = Gauge("tabiya_train_loss", "The recent mean loss", ["run"])
SAMPLES = Counter("tabiya_train_samples", "States trained on", ["run"])
WAITED = Counter("tabiya_train_data_wait_seconds", "Time spent getting batches", ["run"])
ONLINE = {
    name: Gauge(f"tabiya_train_{name}", meaning, ["run"])
    for name, meaning in {
        "frames": "Frames played for the run",
        "frames_stale": "Frames dropped for too much policy lag",
        "frames_lost": "Frames lost in a crash of Redis or the trainer",
        "policy_lag": "Steps between the policy that played and the one being trained",
        "replay_ratio": "Samples trained on for each frame",
        "mean_return": "Of the recent episodes, exploration included",
    }.items()
}


def main(
    store: Store, requests: Sequence[TrainRequest], gpus: int | None = None, cpu_ranks: int = 1
) -> Checkpoint | None:
    """Train `requests` in order, and return the last checkpoint on rank 0.

    After SIGTERM or SIGINT, raise SystemExit with 128 plus the signal's number.
    """
    gpus = count_gpus(gpus)
    if requests[-1].settings.online:
        gpus = min(gpus, 1)
    command = trainer_command(store, [request.model_dump_json() for request in requests], gpus)
    with ranks(gpus or cpu_ranks, gpus > 0, command):
        leads = rank_and_world()[0] == 0
        if leads or os.environ.get("LOCAL_RANK") == "0":  # one on each node, as each is scraped
            serve_metrics("trainer")
        for request in requests:
            hardware = choose_hardware(request.settings.train.precision, gpus > 0)
            if signal_number := _train_aloud(store, request, hardware):
                break
    if signal_number and leads:
        logger.warning(
            'trainer: %s stopped "%s", and every step is saved. Run the same command to resume.',
            signal.Signals(signal_number).name,
            request.run,
        )
    # Rank 0 treats any other status than 0 from its child as a failure.
    if signal_number and not is_child_rank():
        raise SystemExit(128 + signal_number)
    return open_checkpoint(store, requests[-1].last_checkpoint) if leads else None


def serve_rank(
    store: Store, requests: Sequence[str], gpus: int | None, report_to: str | None
) -> None:
    """torchrun hides why a rank failed, so the cause also goes to the stream `report_to`."""
    try:
        parsed = list(map(TrainRequest.model_validate_json, requests))
        for request in parsed:
            download(store, request.start_from or "")
        main(store, parsed, gpus)
    except Exception as error:
        if report_to:
            broker = Broker(os.environ["TABIYA_REDIS_URL"], store)
            announce(broker, report_to, failure_of(error, "trainer"))
        raise


def _train_aloud(store: Store, request: TrainRequest, hardware: Hardware) -> int:
    """Call `train` with progress, metrics and, if TABIYA_REDIS_URL is set, events on a stream."""
    url = os.environ.get("TABIYA_REDIS_URL")
    broker = Broker(url, store) if url else None
    run, settings = request.run, request.settings.train
    newest = newest_checkpoint(store, run)
    progress = Progress(request.title, "steps", settings.steps, newest.step if newest else 0)

    def tell(stream: str, news: dict[str, object]) -> None:
        if broker:
            announce(broker, stream, news)

    def on_checkpoint(checkpoint: Checkpoint) -> None:
        tell(CHECKPOINT_STREAM, {"run": run})
        tell(run_stream(run), {"checkpoint": checkpoint.name})

    def on_log(log: Log) -> None:
        beat()
        progress.done = int(log["step"])
        progress.note = f"loss {log['loss']:.3f}, {log['states'] / log['seconds']:,.0f} samples/s"
        STEP.labels(run).set(log["step"])
        LOSS.labels(run).set(log["loss"])
        SAMPLES.labels(run).inc(log["states"])
        WAITED.labels(run).inc(log["waited_s"])
        for name in ONLINE.keys() & log.keys():
            ONLINE[name].labels(run).set(log[name])
        if "mean_return" in log:
            progress.note += f", {log['frames']:,.0f} frames, return {log['mean_return']:.2f}"
        tell(run_stream(run), {"step": progress.done, "note": progress.note})

    leads = rank_and_world()[0] == 0
    with ExitStack() as stack:
        if leads:
            stack.enter_context(progress)
            stack.enter_context(ACTIVE.labels(run).track_inprogress())
            STEP.labels(run).set(progress.done)
            for counter in (SAMPLES, WAITED):  # from 0, or a rate would miss the first log
                counter.labels(run)
        return train(
            store, request, hardware, on_log if leads else lambda log: None, on_checkpoint, broker
        )
