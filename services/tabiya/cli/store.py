"""Commands on the store: list, show, delete and report."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from tabiya.cli.options import Json, OnCluster, chosen_store
from tabiya.cli.printing import emit, listing_text
from tabiya.core.files import user_path

commands = Typer()


@commands.command("list")
def list_(namespace: OnCluster = None, as_json: Json = False) -> None:
    """List the store's runs, studies and datasets."""
    from tabiya.runner.catalogue import list_store

    emit(list_store(chosen_store(namespace)), as_json, listing_text)


@commands.command()
def show(name: str, namespace: OnCluster = None, as_json: Json = False) -> None:
    """Describe a run, a checkpoint, a study or a dataset."""
    from tabiya.runner import catalogue

    emit(catalogue.show(chosen_store(namespace), name), as_json)


@commands.command()
def delete(name: str, namespace: OnCluster = None, as_json: Json = False) -> None:
    """Delete a run, a checkpoint, a study or a dataset, unless a trainer is using it."""
    from tabiya.runner import deletion

    emit(deletion.delete(chosen_store(namespace), name), as_json)


@commands.command()
def report(
    names: Annotated[list[str], Argument(metavar="NAME...", help="Runs, a study or a dataset.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", parser=user_path, help="Write the page here.")
    ] = None,
    namespace: OnCluster = None,
    as_json: Json = False,
) -> None:
    """Write one self-contained HTML page."""
    from tabiya.runner.reports import report_on

    emit({"report": str(report_on(chosen_store(namespace), names, out))}, as_json)
