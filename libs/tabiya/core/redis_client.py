"""Parse TABIYA_REDIS_URL into the options that every connection to Redis uses."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import redis
from redis.connection import parse_url

from tabiya.core.errors import UserError
from tabiya.core.programs import OLDEST_REDIS

ConnectionOptions = dict[str, Any]  # the keyword arguments of redis.ConnectionPool
_DEFAULT_OPTIONS = {
    "connection_class": redis.Connection,
    "socket_timeout": 10,
    "socket_connect_timeout": 5,
}
_FILE_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


def parse_redis_url(url: str) -> ConnectionOptions:
    """Return the options in `url`, or raise UserError.

    No message quotes the URL or the parser's error: in a malformed URL, any part may belong to
    the password.
    """
    try:
        _validate_syntax(url)
        url_options = parse_url(url)
        options = _DEFAULT_OPTIONS | url_options
        redis.ConnectionPool(**options).make_connection()  # checks the options, with no I/O
    except ValueError, TypeError, redis.RedisError:
        raise UserError(
            "TABIYA_REDIS_URL is not a Redis URL, or has an invalid option. Write "
            "redis://HOST:PORT/DB, rediss://HOST:PORT/DB or unix:///PATH, with an optional "
            'USER:PASSWORD@ before the host, and the options of redis-py after a "?". '
            'In a password, write "/" as %2F, "?" as %3F and "#" as %23.'
        ) from None
    if options.get("decode_responses"):
        raise UserError(
            "TABIYA_REDIS_URL sets decode_responses, but messages are binary. Remove it."
        )
    for name in _FILE_OPTIONS:
        if name in options and not Path(options[name]).is_file():
            raise UserError(
                f'TABIYA_REDIS_URL has {name}="{options[name]}", which is not a file. '
                "Give the path of a PEM file."
            )
    return options


def _validate_syntax(url: str) -> None:
    """Raise ValueError where redis-py would take part of a password for the server's address."""
    parts = urlsplit(url)
    parse_qs(parts.query, strict_parsing=True)
    if parts.scheme == "unix":
        is_valid = bool(parts.path) and ":" not in parts.netloc.rpartition("@")[2]
    else:
        is_valid = bool(re.fullmatch(r"/?[0-9]*/?", parts.path))
    if not is_valid or "#" in url:
        raise ValueError("invalid path or fragment")


def format_address(options: ConnectionOptions) -> str:
    """Return a URL for Celery's log messages, with no credentials or options."""
    if "path" in options:
        return "redis://unix-socket"
    host = options.get("host", "localhost")
    host = f"[{host}]" if ":" in host else host
    return f"redis://{host}:{options.get('port', 6379)}/{options.get('db', 0)}"


def create_client(options: ConnectionOptions) -> redis.Redis:
    """Return a client that connects on its first command."""
    return redis.Redis.from_pool(redis.ConnectionPool(**options))


def check_server(client: Any) -> None:
    """Raise UserError unless the server answers and has a supported version."""
    try:
        version = str(client.info("server")["redis_version"])
    except redis.RedisError as error:
        hint = "Check TABIYA_REDIS_URL."
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            hint += ' To trust a private CA, add "?ssl_ca_certs=FILE" to it.'
        raise UserError(f"Redis does not answer: {error} {hint}") from None
    if int(version.partition(".")[0]) < OLDEST_REDIS:
        raise UserError(f"TABIYA_REDIS_URL is Redis {version}. Use {OLDEST_REDIS} or later.")
