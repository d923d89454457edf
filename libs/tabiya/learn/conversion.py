"""Converts the arrays that clients send to the dtype of a model's environment."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tabiya.client.arrays import TypedBytes
from tabiya.core.errors import UserError
from tabiya.core.policy import Observation

_DTYPES = {
    name: np.dtype(name).newbyteorder("<")
    for name in (
        *("int8", "int16", "int32", "int64"),
        *("uint8", "uint16", "uint32", "uint64"),
        *("float16", "float32", "float64"),
    )
}


def convert_observations(
    observations: Sequence[Observation], dtype: str, shape: Sequence[int] | None
) -> list[Observation]:
    """Convert each `TypedBytes` state to `dtype`, and check it against `shape` if that is known."""
    converted = list(observations)
    for index, observation in enumerate(observations):
        if not isinstance(state := observation.state, TypedBytes):
            continue
        if shape is not None and state.shape != tuple(shape):
            _validate_shape(state.shape, shape, dtype)
        if state.dtype != dtype:
            converted[index] = replace(observation, state=_cast_values(_to_array(state), dtype))
    return converted


def _validate_shape(shape: Sequence[int], expected_shape: Sequence[int], dtype: str) -> None:
    """Accept a flattened array and axes of length 1, but no other arrangement of the axes."""
    axes = [length for length in shape if length != 1]
    expected_axes = [length for length in expected_shape if length != 1]
    is_flattened = 1 in (len(axes), len(expected_axes))
    if axes != expected_axes and not (is_flattened and math.prod(axes) == math.prod(expected_axes)):
        raise UserError(
            f"An observation has shape {list(shape)}. "
            f"Send {dtype} arrays of {list(expected_shape)}, one for each observation."
        )


def _to_array(state: TypedBytes) -> np.ndarray:
    if state.dtype not in _DTYPES:
        raise UserError(
            f'An observation has dtype "{state.dtype[:50]}". Valid values: {", ".join(_DTYPES)}.'
        )
    dtype = _DTYPES[state.dtype]
    if len(state) != math.prod(state.shape) * dtype.itemsize:
        raise UserError(
            f"An observation has {len(state)} bytes, which is not the size of {state.dtype} "
            f"values of shape {list(state.shape)}. Correct its array_type."
        )
    return np.frombuffer(state, dtype)


def _cast_values(values: np.ndarray, dtype: str) -> bytes:
    """Round to float32, or cast exactly to uint8: 3.0 becomes 3, but 0.5 and 256 are refused."""
    with np.errstate(invalid="ignore", over="ignore"):
        cast_values = values.astype(dtype)
    if dtype == "uint8":
        is_valid = cast_values == values
        requirement = "integers from 0 to 255, without normalization"
    else:
        is_valid = np.isfinite(cast_values)
        requirement = "finite numbers within the range of float32"
    if not is_valid.all():
        raise UserError(
            f"An observation contains {values[~is_valid][0]}, but the model takes {dtype}. "
            f"Send {requirement}."
        )
    return cast_values.tobytes()
