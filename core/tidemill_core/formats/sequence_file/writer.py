"""Writes pairs as a SequenceFile. The header names the types, so the first pair triggers it."""

import os
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from tidemill_core.columnar.batches import Batch
from tidemill_core.columnar.byte_ranges import concat_rows
from tidemill_core.columnar.key_columns import concat_bytes
from tidemill_core.errors import ContractError
from tidemill_core.formats.compression import get_codec
from tidemill_core.formats.sequence_file import columns, writables
from tidemill_core.formats.sequence_file.format import (
    MAGIC,
    MARKER_BYTES,
    SYNC_ESCAPE,
    SequenceFile,
)
from tidemill_core.formats.sequence_file.writables import TEXT, Writable, encode_vint, encode_vints
from tidemill_core.formats.text.value_formatter import convert_numpy, format_field
from tidemill_core.runtime.interfaces import Sink
from tidemill_core.runtime.task_context import format_short_repr

# The sync interval and the block size are Hadoop's defaults.
_SYNC_BYTES = 100 * 1024
_BLOCK_BYTES = 1_000_000
_MAX_BLOCK_RECORDS = 1_000_000
_RECORDS_PER_STEP = 256


def _format_text(item: Any) -> str:
    return "\t".join(map(_format_text, item)) if isinstance(item, tuple) else format_field(item)


class SequenceFileWriter(Sink):
    def __init__(self, stream: BinaryIO, options: SequenceFile) -> None:
        self._stream = stream
        self._options = options
        self._codec = get_codec(options.compression)
        self._has_blocks = self._codec is not None and options.compress == "block"
        # Random, so that no data is likely to contain it.
        self._sync = SYNC_ESCAPE + os.urandom(MARKER_BYTES)
        self._writables: list[Writable] = []
        self._block_buffer: tuple[list[bytes], list[bytes]] = ([], [])
        self._bytes_since_sync = 0

    def snapshot_value(self, value: Any) -> object:
        value = bytes(value) if isinstance(value, bytearray) else convert_numpy(value)
        return value if writables.find_writable(type(value)) else _format_text(value)

    def put(self, batch: Batch) -> None:
        keys, values = batch.get_key_series(), batch.get_value_series()
        if not self._writables:
            self._write_header(batch.keys()[0], batch.values()[0])
        key_parts = self._encode_side("key", self._writables[0], keys, batch.keys)
        value_parts = self._encode_side("value", self._writables[1], values, batch.values)
        if not self._has_blocks:
            self._write_records(key_parts, value_parts)
            return
        stored_keys = concat_bytes(*key_parts).to_list()
        stored_values = concat_bytes(*value_parts).to_list()
        for start in range(0, len(batch), _RECORDS_PER_STEP):
            chunk = slice(start, start + _RECORDS_PER_STEP)
            self._add_to_block(stored_keys[chunk], stored_values[chunk])

    def close(self) -> None:
        if not self._writables:
            self._write_header("", "")
        if self._block_buffer[0]:
            self._write_block()

    def _write_header(self, key: Any, value: Any) -> None:
        self._writables = [
            writables.get_writable(declared or type(self.snapshot_value(first)))
            for declared, first in (
                (self._options.key_type, key),
                (self._options.value_type, value),
            )
        ]
        names = [f"{writables.PACKAGE}{role.name}".encode() for role in self._writables]
        flags = bytes([self._codec is not None, self._has_blocks])
        codec = [self._codec.hadoop_class.encode()] if self._codec else []
        no_metadata, marker = bytes(4), self._sync[len(SYNC_ESCAPE) :]
        parts = [MAGIC, *TEXT.encode(names), flags, *TEXT.encode(codec), no_metadata, marker]
        self._stream.write(b"".join(parts))

    def _encode_side(
        self,
        role: str,
        writable: Writable,
        series: pl.Series | None,
        get_items: Callable[[], Sequence[Any]],
    ) -> list[pl.Series]:
        return columns.encode_column(writable, series) or [
            pl.Series(self._encode_items(role, writable, get_items()), dtype=pl.Binary)
        ]

    def _encode_items(self, role: str, writable: Writable, items: Sequence[Any]) -> list[bytes]:
        if set(map(type, items)) != {writable.python_type}:
            items = [self._coerce_item(role, writable, self.snapshot_value(item)) for item in items]
        try:
            if writable.python_type is str:
                items = list(map(str.encode, items, repeat("utf-8"), repeat(self._options.errors)))
            if (
                writable.value_bits
                and not -(1 << writable.value_bits)
                <= min(items)
                <= max(items)
                < 1 << writable.value_bits
            ):
                raise OverflowError(f"it has {writable.value_bits + 1} bits")
            return writable.encode(items)
        except (UnicodeEncodeError, OverflowError) as error:
            raise ContractError(
                f"A {role} does not fit its {writable.name} ({error}). Pass "
                f"another {role}_type=, or errors= if it is text."
            ) from None

    def _coerce_item(self, role: str, writable: Writable, item: Any) -> Any:
        is_declared = getattr(self._options, f"{role}_type") is not None
        if type(item) is writable.python_type:
            return item
        if writable.python_type is float and type(item) is int and abs(item) <= 2**53:
            return float(item)
        if writable.python_type is str and is_declared:
            return (
                item.decode("utf-8", "surrogateescape")
                if type(item) is bytes
                else _format_text(item)
            )
        raise ContractError(
            f"All {role}s of a SequenceFile have one type, here {writable.name}, but the "
            f"{type(item).__name__} {format_short_repr(item)} was emitted. Emit one type, or pass "
            f"{role}_type=float for numbers, or {role}_type=str to write them all as text."
        )

    def _write_records(self, key_parts: list[pl.Series], value_parts: list[pl.Series]) -> None:
        if self._codec is not None:
            compressed = map(self._codec.compress, concat_bytes(*value_parts).to_list())
            value_parts = [pl.Series(list(compressed), dtype=pl.Binary)]
        key_lengths, value_lengths = (
            np.add.reduce([part.bin.size().to_numpy() for part in parts])
            for parts in (key_parts, value_parts)
        )
        headers = np.stack([key_lengths + value_lengths, key_lengths], axis=1).astype(">i4")
        data = concat_rows(columns.pack_numbers(headers), *key_parts, *value_parts).data
        ends = np.cumsum(key_lengths + value_lengths + headers[0].nbytes, dtype=np.int64)
        start = 0
        while start < len(data):
            if self._bytes_since_sync >= _SYNC_BYTES:
                self._stream.write(self._sync)
                self._bytes_since_sync = 0
            last = np.searchsorted(ends[:-1], start + _SYNC_BYTES - self._bytes_since_sync)
            end = int(ends[last])
            self._stream.write(data[start:end])
            self._bytes_since_sync += end - start
            start = end

    def _add_to_block(self, keys: list[bytes], values: list[bytes]) -> None:
        self._block_buffer[0].extend(keys)
        self._block_buffer[1].extend(values)
        self._bytes_since_sync += sum(map(len, keys)) + sum(map(len, values))
        if (
            self._bytes_since_sync >= _BLOCK_BYTES
            or len(self._block_buffer[0]) >= _MAX_BLOCK_RECORDS
        ):
            self._write_block()

    def _write_block(self) -> None:
        assert self._codec is not None
        parts = [self._sync, encode_vint(len(self._block_buffer[0]))]
        for items in self._block_buffer:
            for section in (encode_vints(list(map(len, items))), items):
                stored = self._codec.compress(b"".join(section))
                parts += encode_vint(len(stored)), stored
        self._stream.write(b"".join(parts))
        self._block_buffer, self._bytes_since_sync = ([], []), 0
