"""Reads, writes and converts batches of lines."""

import codecs
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import polars as pl

from tidemill_core.columnar.batches import Batch, SeriesBatch
from tidemill_core.columnar.byte_ranges import ByteRanges
from tidemill_core.errors import ContractError
from tidemill_core.formats.base import FileSplit
from tidemill_core.formats.compression import CompressedStream, get_codec
from tidemill_core.formats.text.line_splitter import read_blocks
from tidemill_core.mrjob_adapter.api.job import Writer
from tidemill_core.mrjob_adapter.api.protocol import JSONProtocol, JSONValueProtocol
from tidemill_core.mrjob_adapter.api.py2 import to_unicode
from tidemill_core.mrjob_adapter.json_exec import dump_vector
from tidemill_core.mrjob_adapter.operators import uses_protocol
from tidemill_core.runtime.interfaces import Sink
from tidemill_core.runtime.task_context import format_short_repr
from tidemill_core.vectorizer.columns import VectorBatch, from_batch
from tidemill_core.vectorizer.conversion import from_objects
from tidemill_core.vectorizer.operations.json_text import concat_texts
from tidemill_core.vectorizer.vectors import Constant, Strings, Vector


@dataclass(frozen=True)
class ListBatch(Batch):
    """Objects that reach the consumer as they are, such as an iterator."""

    key_list: Sequence[Any]
    value_list: Sequence[Any]

    def __len__(self) -> int:
        return len(self.key_list)

    def keys(self) -> Sequence[Any]:
        return self.key_list

    def values(self) -> Sequence[Any]:
        return self.value_list


class LineBlock(Batch):
    """The LF-terminated lines in `data`, which starts at `offset` if it is from an input file."""

    def __init__(self, data: bytes, offset: int | None = None) -> None:
        self.data = data
        self._offset = offset

    def __len__(self) -> int:
        return len(self.ranges.ends)

    @cached_property
    def ranges(self) -> ByteRanges:
        return ByteRanges.from_lines(self.data)

    def keys(self) -> list[None]:
        return [None] * len(self)

    def values(self) -> list[bytes]:
        return self.data.split(b"\n")[:-1]

    def get_position(self, index: int) -> int | None:
        return None if self._offset is None else self._offset + int(self.ranges.starts[index])


class RecordLines(VectorBatch):
    """The lines of `block` as a protocol reads them, with no trailing CR. Text if `decodes`."""

    def __init__(self, block: LineBlock, decodes: bool) -> None:
        self._block = block
        if b"\r\n" in block.data:
            data = block.data.replace(b"\r\n", b"\n")
            block = LineBlock(re.sub(rb"(?<!\r)\r+\n", b"\n", data) if b"\r\n" in data else data)
        lines = _decode_lines(block) if decodes else from_objects(block.values())
        super().__init__(Constant(None, len(lines)), lines)

    def get_position(self, index: int) -> int | None:
        return self._block.get_position(index)


def _decode_lines(block: LineBlock) -> Vector:
    try:
        block.data.decode()
    except UnicodeDecodeError:
        return from_objects(list(map(to_unicode, block.values())))
    return Strings(block.ranges.to_strings())


def to_block(batch: Batch) -> LineBlock:
    return batch if isinstance(batch, LineBlock) else _join_lines(batch.values())


def _join_lines(lines: Sequence[bytes]) -> LineBlock:
    return LineBlock(b"\n".join([*lines, b""]))


def read_lines(split: FileSplit) -> Iterator[Batch]:
    """As in mrjob, only LF ends a line, and a BOM is part of the first line."""
    for block in read_blocks(split, delimiter="\n"):
        data, offset = block.data, block.offset
        if block.is_first and offset:
            data, offset = codecs.BOM_UTF8 + data, 0
        yield LineBlock(data if data.endswith(b"\n") else data + b"\n", offset)


def read_path(split: FileSplit) -> Iterator[Batch]:
    if split.local_path is not None:
        yield ListBatch([str(split.local_path)], [split.name])
        return
    with tempfile.TemporaryDirectory(dir=split.scratch_directory) as directory:
        path = Path(directory, PurePosixPath(split.name.removeprefix("store:")).name)
        with path.open("wb") as file:
            shutil.copyfileobj(split.stream, file)
        yield ListBatch([str(path)], [split.name])


def format_lines(batch: Batch, write: Writer) -> LineBlock:
    if uses_protocol(write, JSONProtocol):
        keys, values = map(dump_vector, from_batch(batch))
        texts = concat_texts(keys, "\t", values)
    elif uses_protocol(write, JSONValueProtocol):
        texts = dump_vector(from_batch(batch)[1])
    else:
        lines = list(map(write, batch.keys(), batch.values(), strict=True))
        try:
            return _join_lines(lines)
        except TypeError:
            line = next(line for line in lines if not isinstance(line, bytes))
            raise ContractError(
                f"A protocol's write must return bytes, not {format_short_repr(line)}."
            ) from None
    return LineBlock(texts.str.join("\n").item().encode() + b"\n")


def add_line_keys(batch: Batch) -> Batch:
    lines = to_block(batch).values()
    keys = [line.partition(b"\t")[0] for line in lines]
    return SeriesBatch(pl.Series(keys, dtype=pl.Binary), pl.Series(lines, dtype=pl.Binary))


class ConvertingSink(Sink):
    def __init__(self, convert: Callable[[Batch], Batch], sink: Sink) -> None:
        self._convert = convert
        self._sink = sink

    def put(self, batch: Batch) -> None:
        self._sink.put(self._convert(batch))


class LineWriter(Sink):
    def __init__(self, stream: BinaryIO, compression: str | None) -> None:
        self._stream = CompressedStream(stream, get_codec(compression))

    def put(self, batch: Batch) -> None:
        self._stream.write(to_block(batch).data)

    def close(self) -> None:
        self._stream.finish()
