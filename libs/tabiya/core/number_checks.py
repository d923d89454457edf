"""Find the numbers that pydantic accepts but a setting must not have."""

from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any, NamedTuple

from pydantic import BaseModel

MAX_INTEGER = 2**63 - 1  # NumPy, torch, Arrow and itertools hold integers in 64 bits
Location = tuple[str | int, ...]


class InvalidNumber(NamedTuple):
    location: Location
    value: Any
    reason: str


def find_invalid_numbers(raw: Any, parsed: Any, location: Location = ()) -> Iterator[InvalidNumber]:
    """Yield each boolean in `raw` that is a number in `parsed`, and each integer beyond 64 bits.

    `parsed` is the result of validating `raw`. Comparing the two covers every annotation, and
    leaves `bool | int` and `Any` alone.
    """
    if isinstance(raw, bool):
        if isinstance(parsed, Number) and not isinstance(parsed, bool):
            yield InvalidNumber(location, raw, "it must be a number, not a boolean")
    elif isinstance(parsed, int):
        if abs(parsed) > MAX_INTEGER:
            yield InvalidNumber(location, raw, f"its magnitude must be at most {MAX_INTEGER:,}")
    elif isinstance(raw, Mapping):
        for key, item in _get_members(parsed).items():
            # A dict[str, Any] is unchanged here. Its consumer validates it against its own class.
            if key in raw and not (isinstance(parsed, Mapping) and item is raw[key]):
                yield from find_invalid_numbers(raw[key], item, (*location, key))
    elif isinstance(raw, list | tuple) and isinstance(parsed, list | tuple):
        for index, pair in enumerate(zip(raw, parsed, strict=False)):
            yield from find_invalid_numbers(*pair, (*location, index))
    elif isinstance(raw, list | tuple) and isinstance(parsed, set | frozenset):
        members = {item: item for item in parsed}  # True finds 1, since their hashes are equal
        for index, item in enumerate(raw):
            if isinstance(item, int):
                yield from find_invalid_numbers(item, members.get(item), (*location, index))


def _get_members(parsed: Any) -> Mapping[Any, Any]:
    """Return the values in a mapping, a model or a dataclass, by their keys in the input."""
    if isinstance(parsed, Mapping):
        return parsed
    attributes = getattr(parsed, "__dict__", {})
    if not isinstance(parsed, BaseModel):
        return attributes
    fields = type(parsed).model_fields.items()
    return attributes | {field.alias: attributes[name] for name, field in fields if field.alias}
