"""Parse TOML within limits that keep recursive functions and integer formatting from failing."""

import datetime
import tomllib
from typing import Any

from tabiya.core.errors import UserError

MAX_NESTING_DEPTH = 32
MAX_INTEGER_DIGITS = 128  # a name may consist of this many digits
_INTEGER_BOUND = 10**MAX_INTEGER_DIGITS


def parse_toml(text: str, source: str) -> dict[str, Any]:
    """Return the table in `text`, checked by `validate_toml_value`. Messages name `source`.

    Invalid syntax raises TOMLDecodeError.
    """
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise
    except RecursionError:
        raise _build_depth_error(source) from None
    except ValueError:  # int() refuses thousands of digits
        raise _build_integer_error(source) from None
    validate_toml_value(table, source)
    return table


def validate_toml_value(value: Any, source: str, depth: int = 0) -> None:
    """Raise UserError if `value`, at `depth`, is too deep, or has a huge integer or a date."""
    if depth > MAX_NESTING_DEPTH:
        raise _build_depth_error(source)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            validate_toml_value(item, source, depth + 1)
    elif isinstance(value, int) and abs(value) >= _INTEGER_BOUND:
        raise _build_integer_error(source)
    elif isinstance(value, datetime.date | datetime.time):  # settings are stored as JSON
        raise UserError(
            f"{source} has the TOML date or time {value}, which no setting accepts. "
            "Put it in quotes to make it a string."
        )


def _build_depth_error(source: str) -> UserError:
    return UserError(
        f"{source} is nested more than {MAX_NESTING_DEPTH} levels deep. "
        "Use fewer nested arrays, tables and dotted keys."
    )


def _build_integer_error(source: str) -> UserError:
    return UserError(
        f"{source} has an integer of more than {MAX_INTEGER_DIGITS} digits. Use a smaller number."
    )
