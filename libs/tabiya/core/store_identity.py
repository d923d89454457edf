"""Distinguish the stores that share a Redis server."""

import errno
import uuid
from contextlib import suppress

from tabiya.core.errors import AccessDeniedError, NotFoundError
from tabiya.core.settings import fingerprint
from tabiya.core.store import Store

STORE_ID_KEY = "store-id"
_READ_ONLY_ERROR_CODES = (errno.EACCES, errno.EPERM, errno.EROFS)


def identify_store(store: Store) -> str:
    """Return a hash of the store's random id and its location.

    The id separates stores that have the same location on different servers. The location
    separates a copy from its original. The S3 endpoint is left out, since a server may have
    several, as through a forwarded port.
    """
    return fingerprint([_read_or_create_id(store).hex(), store.location])


def _read_or_create_id(store: Store) -> bytes:
    """Return the store's id. It is empty if there is none yet and the store is read-only."""
    with suppress(NotFoundError):
        return store.get(STORE_ID_KEY)
    try:
        store.create(STORE_ID_KEY, f"{uuid.uuid4().hex}\n".encode())
    except AccessDeniedError:
        return b""
    except OSError as error:
        if error.errno not in _READ_ONLY_ERROR_CODES:
            raise
        return b""
    return store.get(STORE_ID_KEY)  # another process may have been first
