"""Commands that run services, and doctor."""

import os
from collections.abc import Iterator
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from tabiya.cli.options import Gpus, Json
from tabiya.cli.printing import Result, doctor_text, emit, program
from tabiya.core.errors import UserError
from tabiya.core.files import user_path
from tabiya.core.store import open_store

commands = Typer()


class Role(StrEnum):
    actor = "actor"
    labeller = "labeller"
    trainer = "trainer"
    inference = "inference"
    evaluator = "evaluator"
    arena = "arena"


@commands.command()
def serve(
    models: Annotated[list[str] | None, Argument(metavar="MODEL...")] = None,
    port: Annotated[int, Option(min=0, max=65_535, help="0 takes any free port.")] = 50051,
    host: Annotated[str, Option(help="Beyond loopback, it needs TABIYA_TOKEN.")] = "127.0.0.1",
    whole_store: Annotated[bool, Option("--whole-store", help="Offer every run.")] = False,
    tls_cert: Annotated[
        Path | None, Option(metavar="FILE", parser=user_path, help="A PEM certificate.")
    ] = None,
    tls_key: Annotated[
        Path | None, Option(metavar="FILE", parser=user_path, help="Its PEM key.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Serve models over gRPC, with dynamic batching."""
    if not models and not whole_store:
        raise UserError("Name a MODEL to serve, or pass --whole-store.")
    from tabiya.inference.service import main

    def ready(address: str) -> None:
        emit({"address": address, "models": models or []}, as_json)

    # While the store is down, it must go on serving what it has loaded.
    store = open_store(wait=True, retry=False)
    main(store, models or [], whole_store, host, port, ready, tls_cert, tls_key)


@commands.command()
def worker(
    role: Role,
    run: Annotated[
        str | None, Option(help="An actor plays for this run alone, and takes no jobs.")
    ] = None,
) -> None:
    """Run one service on TABIYA_REDIS_URL. Models' actions come from TABIYA_SERVER."""
    if run and role != Role.actor:
        raise UserError("Only an actor takes --run. Leave it out.")
    if role == Role.inference:
        host, port = _server_address()
        serve(port=port, host=host, whole_store=True)
        return
    if not (url := os.environ.get("TABIYA_REDIS_URL")):
        raise UserError("A worker needs TABIYA_REDIS_URL, such as redis://127.0.0.1:6379/0.")
    from tabiya.core.metrics import serve_metrics, watch_broker
    from tabiya.core.streams import Broker

    serve_metrics(role)
    store = open_store(wait=True)
    watch_broker(broker := Broker(url, store))
    module = "worker" if role == Role.trainer else "service"
    import_module(f"tabiya.{role}.{module}").main(broker, store, *filter(None, [run]))


def _server_address() -> tuple[str, int]:
    address = os.environ.get("TABIYA_SERVER") or "127.0.0.1:50051"
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65_535:
        raise UserError(f'TABIYA_SERVER is "{address}". Give HOST:PORT.')
    return host.strip("[]"), int(port)


@commands.command(hidden=True)
def rank(store: str, requests: list[str], gpus: Gpus = None, report_to: str | None = None) -> None:
    """Train, as the runner or a first rank asks."""
    from tabiya.trainer.service import serve_rank

    serve_rank(open_store(store, wait=True), requests, gpus, report_to)


@commands.command()
def up(
    workers: Annotated[
        int | None, Option(min=1, max=1024, help="Of each role; by default, one a core.")
    ] = None,
    rules: Annotated[
        Path | None, Option(metavar="FILE", parser=user_path, help="Prometheus's alerts.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Start Redis, MinIO, Prometheus and all six services on loopback. Commands then use them."""
    from tabiya.runner.updown import up

    emit(up(workers, rules), as_json, _up_text)


def _up_text(result: Result) -> Iterator[str]:
    yield f"Up: {', '.join(result['services'])}."
    yield f"Data and logs are in {result['folder']}, and Prometheus is at {result['prometheus']}."
    yield "Commands now use these services, and their store in place of ./runs. Try:"
    yield f"  {program()} run gridworld-demo"
    yield f"For other programs, such as a client of {result['server']}: . {result['credentials']}"


@commands.command()
def down(as_json: Json = False) -> None:
    """End what `up` started. Its data stays."""
    from tabiya.runner.updown import down

    result = down()
    said = "The services have ended." if result["was_up"] else "No services were up."
    emit(result, as_json, lambda _: [f"{said} Their data stays in {result['folder']}."])


@commands.command(hidden=True)
def supervise(workers: int, rules: Path | None = None) -> None:
    """Be the process that `up` leaves running."""
    from tabiya.runner.updown import supervise

    supervise(workers, rules)


@commands.command()
def doctor(as_json: Json = False) -> None:
    """Say what is installed, what is missing, and how to get it."""
    from tabiya.runner.doctor import diagnose

    emit(diagnose(), as_json, doctor_text)
