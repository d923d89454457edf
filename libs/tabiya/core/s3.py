"""The store in a bucket of MinIO or S3."""

import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

import urllib3
from minio import Minio
from minio.deleteobjects import DeleteObject
from minio.error import InvalidResponseError, MinioException, S3Error, ServerError

from tabiya.core.errors import (
    AccessDeniedError,
    NotFoundError,
    TabiyaError,
    UnreachableError,
    UserError,
)
from tabiya.core.store import check_key, store_full
from tabiya.core.waiting import PATIENCE_S, patiently

_SETUP = "Check TABIYA_STORE, TABIYA_S3_ENDPOINT, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
_OPENING_S, _HASTY_S = 4, 0.3
_PASSING = (408, 409, 429, 500, 502, 503, 504)  # 409 is a race between two creates
_FORBIDDEN, _NOT_IMPLEMENTED, _FULL = 403, 501, 507
_SLICE_BYTES = 1 << 18
_TIMEOUT = urllib3.Timeout(connect=5, read=60)  # minio's own is five minutes, five times over
_KEYS = (
    ("AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY", "MINIO_ACCESS_KEY"),
    ("AWS_SECRET_ACCESS_KEY", "AWS_SECRET_KEY", "MINIO_SECRET_KEY"),
)


class S3Store:
    def __init__(
        self, url: str, environment: Mapping[str, str], wait: bool = False, retry: bool = True
    ) -> None:
        """`wait` for a server that is not up yet; `retry` a call through its restart."""
        self.url, self._patience_s = url.rstrip("/"), PATIENCE_S if retry else _HASTY_S
        self.location = self.url
        self.bucket, _, prefix = self.url.removeprefix("s3://").partition("/")
        self.prefix = f"{prefix}/" if prefix else ""
        endpoint = environment.get("TABIYA_S3_ENDPOINT") or "https://s3.amazonaws.com"
        if "@" in endpoint:
            raise _build_credentials_error("TABIYA_S3_ENDPOINT")
        if "@" in self.bucket or (":" in self.bucket and "@" in prefix):
            raise _build_credentials_error("TABIYA_STORE")
        endpoint = self._endpoint = endpoint if "://" in endpoint else f"https://{endpoint}"
        self._http = urllib3.PoolManager(timeout=_TIMEOUT, retries=False, maxsize=8)
        key, secret = (next(filter(None, map(environment.get, names)), None) for names in _KEYS)
        try:
            if not (key and secret):
                raise ValueError("there are no credentials")
            address = urlsplit(endpoint)
            self._client = Minio(
                address.netloc,
                access_key=key,
                secret_key=secret,
                session_token=environment.get("AWS_SESSION_TOKEN"),
                secure=address.scheme == "https",
                region=environment.get("AWS_REGION"),
                http_client=self._http,
            )
            find = partial(self._has_bucket, bool(environment.get("TABIYA_S3_CREATE_BUCKET")))
            found = self._call("its bucket", find, PATIENCE_S if wait else _OPENING_S)
        except (ValueError, TabiyaError) as error:
            cause = str(error).removesuffix(f". {_SETUP}")
            kind = type(error) if wait and isinstance(error, UnreachableError) else UserError
            raise kind(f"Cannot open {self.url} at {endpoint}: {cause}. {_SETUP}") from None
        if not found:
            raise UserError(f'{endpoint} has no bucket "{self.bucket}". Create it first.')
        self._honours_preconditions: bool | None = None
        # With read-only credentials or a full disk, reading must work. `create` then probes again.
        with suppress(TabiyaError):
            self._honours_preconditions = self._probe_preconditions(_HASTY_S)
        if self._honours_preconditions is False:
            raise self._build_precondition_error("ignores")

    def get(self, key: str) -> bytes:
        path = self.prefix + check_key(key)
        return self._call(key, lambda: self._client.get_object(self.bucket, path).data)

    def create(self, key: str, data: bytes) -> bool:
        check_key(key)
        if self._honours_preconditions is None:
            self._honours_preconditions = self._probe_preconditions(self._patience_s)
        if not self._honours_preconditions:
            raise self._build_precondition_error("ignores")
        return self._call(key, partial(self._put_if_absent, key, data))

    def children(self, prefix: str) -> list[str]:
        folder = f"{self.prefix}{check_key(prefix)}/"
        found = self._call(prefix, lambda: list(self._client.list_objects(self.bucket, folder)))
        names = {str(entry.object_name).removeprefix(folder).rstrip("/") for entry in found}
        # The empty name is the directory marker that S3 consoles create.
        return sorted(name for name in names if name and not name.startswith("."))

    def delete(self, key: str) -> None:
        path = self.prefix + check_key(key)

        def remove() -> None:
            self._client.remove_object(self.bucket, path)
            below = self._client.list_objects(self.bucket, f"{path}/", recursive=True)
            doomed = (DeleteObject(str(each.object_name)) for each in below)
            for failure in self._client.remove_objects(self.bucket, doomed):
                raise TabiyaError(f"{self.url} did not delete {failure.name}: {failure.message}")

        self._call(key, remove)

    def _put_if_absent(self, key: str, data: bytes) -> bool:
        """Send one conditional PUT, and return whether the server stored `data`."""
        # minio has no public conditional put, but a presigned request can carry the header.
        url = self._client.presigned_put_object(self.bucket, self.prefix + key)
        headers = {"If-None-Match": "*", "Content-Length": str(len(data))}
        # In slices, because urllib3 allows each write only the time to connect.
        body = (data[at : at + _SLICE_BYTES] for at in range(0, len(data), _SLICE_BYTES))
        reply = self._http.request("PUT", url, body=body, headers=headers)
        if reply.status in (200, 412):
            return reply.status == 200
        if reply.status == _NOT_IMPLEMENTED:
            raise self._build_precondition_error("does not implement")
        # MinIO reports a disk that fills during a write as an internal error, or a cut body.
        if b"no space left" in reply.data:
            raise store_full(self.url)
        if b"IncompleteBody" in reply.data:
            raise self._error(key, 503, "IncompleteBody: its disk may be full")
        raise self._error(key, reply.status, f"HTTP {reply.status}")

    def _probe_preconditions(self, timeout_s: float) -> bool:
        """Return whether the server refuses the second conditional PUT of a temporary object."""
        key = f".probe-{uuid.uuid4().hex}"  # no valid key starts with "."
        put = partial(self._put_if_absent, key, b"")
        self._call(key, put, timeout_s)
        try:
            return not self._call(key, put, timeout_s)
        finally:
            remove = partial(self._client.remove_object, self.bucket, self.prefix + key)
            with suppress(TabiyaError):  # the credentials may not allow deletion
                self._call(key, remove, _HASTY_S)

    def _build_precondition_error(self, behaviour: str) -> UserError:
        return UserError(
            f"The S3 server {self._endpoint} {behaviour} If-None-Match, so one writer could "
            f"overwrite another's objects in {self.url}. Set TABIYA_S3_ENDPOINT to a server with "
            "conditional writes, such as Amazon S3 or a current MinIO, or TABIYA_STORE to a "
            "directory."
        )

    def _has_bucket(self, create: bool) -> bool:
        found = self._client.bucket_exists(self.bucket)
        if create and not found:
            self._client.make_bucket(self.bucket)  # of two at once, one gets 409 and looks again
        return found or create

    def _call[T](self, key: str, call: Callable[[], T], patience_s: float | None = None) -> T:
        def attempt() -> T:
            # An error's own text can hold a signed URL.
            try:
                return call()
            except S3Error as error:
                if error.code == "NoSuchKey":
                    raise NotFoundError(f"The store {self.url} has no {key}.") from None
                raise self._error(key, error.response.status, str(error.code)) from None
            except (urllib3.exceptions.HTTPError, ServerError, InvalidResponseError) as error:
                raise self._error(key, 503, type(error).__name__) from None
            except MinioException as error:
                raise self._error(key, 400, type(error).__name__) from None

        return patiently(attempt, UnreachableError, patience_s or self._patience_s)

    def _error(self, key: str, status: int, cause: str) -> TabiyaError:
        if status == _FULL:
            return store_full(self.url)
        message = f"{self.url} failed on {key} ({cause}). {_SETUP}"
        if status == _FORBIDDEN:
            return AccessDeniedError(message)
        return UnreachableError(message) if status in _PASSING else TabiyaError(message)


def _build_credentials_error(variable: str) -> UserError:
    return UserError(
        f'{variable} has credentials before an "@". Remove them, and set AWS_ACCESS_KEY_ID and '
        "AWS_SECRET_ACCESS_KEY."
    )
