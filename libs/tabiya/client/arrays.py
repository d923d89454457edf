"""Serializes arrays, tensors and nested lists without importing numpy or torch."""

import sys
from array import array
from collections.abc import Buffer, Sequence
from typing import Any, Self

_MAX_DIMENSIONS = 32
# Format characters of the buffer protocol. Other formats are converted through `tolist`.
_DTYPE_PREFIXES = {
    **dict.fromkeys("bhilq", "int"),
    **dict.fromkeys("BHILQ", "uint"),
    **dict.fromkeys("efd", "float"),
}


class InvalidStateError(ValueError):
    """A state is neither a string nor a rectangular array of real numbers."""


class TypedBytes(bytes):
    """An array's little-endian, row-major bytes, with the dtype and shape to interpret them."""

    dtype: str
    shape: tuple[int, ...]

    @classmethod
    def from_buffer(cls, buffer: Buffer, dtype: str, shape: Sequence[int]) -> Self:
        """Copy `buffer`, and label the copy with `dtype` and `shape`."""
        data = cls(buffer)
        data.dtype = dtype
        data.shape = tuple(shape)
        return data


def serialize_array(state: Any) -> bytes:
    """Return `state` as `TypedBytes`. Plain bytes stay untyped: they have the model's dtype."""
    if isinstance(state, bytes):
        return state
    if isinstance(state, bytearray | memoryview) and memoryview(state).format == "B":
        return bytes(state)
    try:
        view = memoryview(state)
    except TypeError, ValueError:
        return _serialize_nested_lists(state)
    if view.format not in _DTYPE_PREFIXES or sys.byteorder != "little":
        return _serialize_nested_lists(state)
    dtype = f"{_DTYPE_PREFIXES[view.format]}{8 * view.itemsize}"
    return TypedBytes.from_buffer(view, dtype, view.shape or ())


def _serialize_nested_lists(state: Any) -> TypedBytes:
    values, shape = _flatten_lists(state)
    try:
        return TypedBytes.from_buffer(bytes(values), "uint8", shape)
    except TypeError, ValueError:
        pass  # not all values are integers from 0 to 255
    try:
        numbers = array("d", values)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidStateError(
            f"A state of type {type(state).__name__} is not numeric: {error}. Pass a FEN as a "
            "string, or an observation as an array, a tensor or nested lists of real numbers."
        ) from None
    if sys.byteorder != "little":
        numbers.byteswap()
    return TypedBytes.from_buffer(numbers, "float64", shape)


def _flatten_lists(state: Any) -> tuple[list[Any], list[int]]:
    """Return the elements of `state` in row-major order, and its shape."""
    values = [_to_python(state)]
    shape: list[int] = []
    while values and isinstance(_to_python(values[0]), list | tuple):
        rows = [_to_python(value) for value in values]
        shape.append(len(rows[0]))
        is_rectangular = all(
            isinstance(row, list | tuple) and len(row) == shape[-1] for row in rows
        )
        if not is_rectangular or len(shape) > _MAX_DIMENSIONS:
            raise InvalidStateError(
                f"A state is not rectangular on axis {len(shape) - 1}, where its first row has "
                f"length {shape[-1]}. Pass rows of equal length."
            )
        values = [value for row in rows for value in row]
    return values, shape


def _to_python(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
