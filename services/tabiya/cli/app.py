"""The commands. Each imports what it needs when it runs, so that help is instant."""

import logging
import os

import typer

from tabiya.cli import cluster, exchange, models, pipeline, services, store, uci
from tabiya.core.stack import running_stack

app = typer.Typer(
    help="Train, serve and rate transformer agents that learn from returns.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (pipeline, models, uci, store, exchange, cluster, services):
    app.add_typer(group.commands)


@app.callback()
def _use_the_services_that_are_up(context: typer.Context) -> None:
    """Unless the user has chosen a store or a Redis."""
    chosen = os.environ.get("TABIYA_STORE") or os.environ.get("TABIYA_REDIS_URL")
    elsewhere = ("up", "down", "supervise", "submit", "status", "logs", "cancel", "rate")
    if not chosen and context.invoked_subcommand not in elsewhere and (stack := running_stack()):
        os.environ.update(stack["environment"])
        if context.invoked_subcommand == "worker":  # for others, the token may be the user's own
            os.environ.update(stack["server"])
        logging.getLogger(__name__).info("The default store is that of `tabiya up`")
