"""Read the tf.train.Example records of a gzipped TFRecord file, in bounded memory."""

import gzip
import struct
from collections.abc import Iterator
from functools import cache
from itertools import count, islice
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from tabiya.domains.atari.importers.integrity import (
    CorruptFileError,
    get_max_decompressed_bytes,
    open_gzip,
    verify_gzip_checksum,
)

MAX_RECORD_BYTES = 1 << 28
_MAX_FEATURES = 256
_MAX_BYTES_PER_NUMBER = 11  # a tag and the longest varint
_LENGTH_DELIMITED = 2
_NOT_AN_EXAMPLE = "it is not a tf.train.Example"
# The numeric variants of tf.train.Feature.
_FEATURE = """
    name: "feature.proto"
    message_type {
        name: "Feature"
        field { name: "floats" number: 2 type_name: "Floats" }
        field { name: "ints" number: 3 type_name: "Ints" }
    }
    message_type {
        name: "Floats" field { name: "values" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT }
    }
    message_type {
        name: "Ints" field { name: "values" number: 1 label: LABEL_REPEATED type: TYPE_INT64 }
    }
"""


def read_records(path: Path) -> Iterator[bytes]:
    """Yield each record of `path` after verifying its checksums."""
    max_bytes = get_max_decompressed_bytes(path)
    with open_gzip(path) as file:
        for number in count(1):
            if not file.peek(1):
                return
            try:
                record = _read_record(file, max_bytes, is_first=number == 1)
            except ValueError as error:
                raise type(error)(f"record {number:,}: {error}") from None
            yield record


def _read_record(file: gzip.GzipFile, max_bytes: int, is_first: bool) -> bytes:
    try:
        [length] = struct.unpack("<Q", _read_checked(file, 8))
    except CorruptFileError as error:
        if not is_first:
            raise
        verify_gzip_checksum(file)
        raise ValueError(f"{error}, so this is not a TFRecord file") from None
    if length > max_bytes:
        raise CorruptFileError("it is cut off")
    if length > MAX_RECORD_BYTES:
        raise ValueError(f"it has {length:,} bytes, and may have {MAX_RECORD_BYTES:,}")
    return _read_checked(file, length)


def _read_checked(file: gzip.GzipFile, length: int) -> bytes:
    data, stored = file.read(length), file.read(4)
    if len(stored) < 4:
        raise CorruptFileError("it is cut off")
    crc = google_crc32c.value(data)
    if ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32 != int.from_bytes(stored, "little"):
        raise CorruptFileError("its checksum is wrong")
    return data


class Example:
    """A tf.train.Example whose features are decoded on request, up to `max_values` values each.

    The protobuf library cannot limit a repeated field, which takes many times its encoded size.
    """

    def __init__(self, record: bytes, max_values: int) -> None:
        self._max_values = max_values
        self._features: dict[str, memoryview] = {}
        features = _get_field(memoryview(record), 1)
        for _, entry in _split_fields(features, _MAX_FEATURES):
            key = str(_get_field(entry, 1), "utf-8", "replace")
            self._features[key] = _get_field(entry, 2)

    def __contains__(self, key: str) -> bool:
        return key in self._features

    def read_bytes(self, key: str) -> list[memoryview]:
        bytes_list = _get_field(self._features[key], 1)
        return [value for _, value in _split_fields(bytes_list, self._max_values)]

    def read_floats(self, key: str) -> np.ndarray:
        return np.array(self._parse_numbers(key).floats.values, float)

    def read_ints(self, key: str) -> np.ndarray:
        return np.array(self._parse_numbers(key).ints.values, int)

    def _parse_numbers(self, key: str) -> Any:
        feature = self._features[key]
        if len(feature) > _MAX_BYTES_PER_NUMBER * self._max_values:
            raise ValueError(f'its "{key}" has over {self._max_values:,} values')
        try:
            return _build_feature_class().FromString(bytes(feature))
        except DecodeError:
            raise ValueError(_NOT_AN_EXAMPLE) from None


@cache
def _build_feature_class() -> Any:
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_FEATURE, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Feature"))


def _get_field(message: memoryview, field_number: int) -> memoryview:
    """Return a singular field of `message`, which is empty if it is absent."""
    return dict(_split_fields(message, _MAX_FEATURES)).get(field_number, message[:0])


def _split_fields(message: memoryview, max_count: int) -> list[tuple[int, memoryview]]:
    """Return the number and content of each field. All must be length-delimited."""
    fields: list[tuple[int, memoryview]] = []
    while message:
        if len(fields) == max_count:
            raise ValueError(f"it has a list of over {max_count:,} values")
        tag, message = _split_varint(message)
        length, message = _split_varint(message)
        if tag & 7 != _LENGTH_DELIMITED or length > len(message):
            raise ValueError(_NOT_AN_EXAMPLE)
        fields.append((tag >> 3, message[:length]))
        message = message[length:]
    return fields


def _split_varint(data: memoryview) -> tuple[int, memoryview]:
    """Return the varint at the start of `data`, and the bytes after it: AC 02 gives 300."""
    value = 0
    for index, byte in enumerate(islice(data, 10)):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, data[index + 1 :]
    raise ValueError(_NOT_AN_EXAMPLE)
