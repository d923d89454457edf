"""Opens a MODEL for a one-off command: in this process, or on a server."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tabiya.core.policy import Policy
from tabiya.core.runs import Checkpoint, open_model
from tabiya.core.store import Store


class Opened(NamedTuple):
    policy: Policy
    model: Checkpoint | str  # a checkpoint only if it is known to be this store's
    origin: dict[str, Any] | None  # a server does not tell


@contextmanager
def open_policy(
    store: Store, model: str, server: str | None, patience_s: float = 3
) -> Iterator[Opened]:
    if server:
        from tabiya.client import Client
        from tabiya.core.remote import RemotePolicy

        with Client(server) as client:
            yield Opened(RemotePolicy(client, model, patience_s), model, None)
    else:
        open_model(store, model)  # so that a wrong name is refused before the slow import
        from tabiya.learn.checkpoints import policy_of, read_weights

        found = open_model(store, model)  # an online run has moved on, and pruned, meanwhile
        weights = read_weights(store, found)
        stored = found if isinstance(found, Checkpoint) else model
        yield Opened(policy_of(weights), stored, weights.origin)
