"""The command that is a UCI engine."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Typer

from tabiya.cli.options import Server

if TYPE_CHECKING:
    from tabiya.core.policy import Policy

commands = Typer()
_RESTART_S = 30  # that a game waits for its server


@commands.command()
def uci(
    model: Annotated[
        str, Argument(metavar="MODEL", envvar="TABIYA_MODEL", help="The GUI may set another.")
    ] = "chess-mini",
    server: Server = None,
) -> None:
    """Be a chess engine for any GUI."""
    from tabiya.core.store import open_store
    from tabiya.domains.chess.uci import UciEngine
    from tabiya.runner.policies import open_policy

    @contextmanager
    def opened(model: str, server: str | None) -> Iterator[Policy]:
        with open_policy(open_store(), model, server, _RESTART_S) as (policy, _, _):
            yield policy

    sys.stdin.reconfigure(errors="surrogateescape")  # type: ignore[union-attr]
    UciEngine(opened, model, server, lambda line: print(line, flush=True)).run(sys.stdin)
