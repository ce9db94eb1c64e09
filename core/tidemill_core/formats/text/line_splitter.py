"""Reads a split of a text file as blocks of complete records, like Hadoop's LineRecordReader."""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tidemill_core.columnar import large_values
from tidemill_core.errors import InputError
from tidemill_core.formats.base import FileSplit
from tidemill_core.formats.compression import CorruptDataError, get_codec_for_file
from tidemill_core.formats.text.encoding import (
    HEAD_BYTES,
    UTF_8,
    check_is_text,
    is_byte_splittable,
    make_decode_error,
    normalize_encoding,
)
from tidemill_core.sizes import GB, KB, format_size

MAX_RECORD_BYTES = GB
# A batch's size in memory relative to its text. A sample reads less, as it needs few records.
_BATCH_SIZE_RATIO, _SAMPLE_SIZE_RATIO = 2, 4
_MIN_CHUNK_BYTES = 4 * KB
_LF, _CR = 10, 13
_LINE_END = re.compile(rb"\r\n?|\n")

type Offsets = NDArray[np.int64]


class LineSplitter:
    """Finds records that end in LF, CRLF or CR. `data` always starts at a record boundary."""

    delimiter_size = 2

    def find_last_boundary(self, data: bytes | bytearray, search_start: int) -> int:
        """Return the end of the last complete record, or 0. None ends before `search_start`."""
        after_lf = data.rfind(b"\n", search_start) + 1
        return max(after_lf, data.rfind(b"\r", max(after_lf, search_start), -1) + 1)

    def find_next_start(self, data: bytes, limit: int) -> int:
        """Return the first record boundary at or after `limit`."""
        found = _LINE_END.search(data, limit - 1)
        return found.end() if found else len(data)

    def find_starts(self, data: bytes) -> Offsets:
        return self._mark_line_starts(data).nonzero()[0]

    def count_lines(self, data: bytes) -> int:
        return int(np.count_nonzero(self._mark_line_starts(data)))

    def _mark_line_starts(self, data: bytes) -> NDArray[np.bool_]:
        units = np.frombuffer(data, np.uint8)
        begins = np.empty(len(units), bool)
        begins[0] = True
        np.equal(units[:-1], _LF, out=begins[1:])
        if b"\r" in data:
            begins[1:] |= (units[:-1] == _CR) & (units[1:] != _LF)
        return begins

    def find_scan_offset(self, split: FileSplit) -> int:
        """Return an offset before `split` from which a scan finds the true record boundaries."""
        return split.start - 1


@dataclass(frozen=True)
class DelimiterSplitter(LineSplitter):
    """Finds records that end in `delimiter`. If occurrences overlap, the first one counts."""

    delimiter: bytes

    @property
    def delimiter_size(self) -> int:  # type: ignore[override]
        return len(self.delimiter)

    def find_last_boundary(self, data: bytes | bytearray, search_start: int) -> int:
        if (found := data.rfind(self.delimiter, search_start)) < 0:
            return 0
        if self._is_inside_delimiter(data, found):
            return len(data) - len(data.split(self.delimiter)[-1])
        return found + self.delimiter_size

    def find_next_start(self, data: bytes, limit: int) -> int:
        found = data.find(self.delimiter, self.find_last_boundary(data[: limit - 1], 0))
        return len(data) if found < 0 else found + self.delimiter_size

    def find_starts(self, data: bytes) -> Offsets:
        lengths = np.fromiter(map(len, data.split(self.delimiter)), np.int64) + self.delimiter_size
        starts: Offsets = lengths.cumsum() - lengths
        return starts[starts < len(data)]

    def find_scan_offset(self, split: FileSplit) -> int:
        offset = split.start - 1
        while offset > 0:
            window_start = max(offset - _MIN_CHUNK_BYTES - self.delimiter_size, 0)
            split.stream.seek(window_start)
            window = split.stream.read(offset - window_start + self.delimiter_size)
            while offset > (window_start and window_start + self.delimiter_size):
                if not self._is_inside_delimiter(window, offset - window_start):
                    return offset
                offset -= 1
        return 0

    def _is_inside_delimiter(self, data: bytes | bytearray, index: int) -> bool:
        return (
            data.find(
                self.delimiter,
                max(index - self.delimiter_size + 1, 0),
                index + self.delimiter_size - 1,
            )
            >= 0
        )


LINE_SPLITTER = LineSplitter()


@dataclass(frozen=True, slots=True)
class TextBlock:
    # Complete records with their terminators, which a file's last may lack. Never empty.
    data: bytes
    # The offset of `data` in the decompressed file.
    offset: int
    encoding: str
    errors: str
    # Whether this is the file's first block, ignoring a BOM.
    is_first: bool = False
    # The file's encoding, if `data` was transcoded to UTF-8 to find its records.
    stored_encoding: str = ""

    def get_offsets(self, indices: Offsets) -> Offsets:
        """Return the file offsets of the ascending `indices` of `data`."""
        if self.stored_encoding:
            encode = codecs.getincrementalencoder(self.stored_encoding)("replace").encode
            segments = (self.data[a:b] for a, b in pairwise([0, *indices.tolist()]))
            lengths = [len(encode(each.decode(UTF_8, self.errors))) for each in segments]
            offsets = np.cumsum(lengths, dtype=np.int64) + self.offset
        else:
            offsets = indices + self.offset
        if self.is_first and len(indices) and indices[0] == 0:
            offsets[0] = 0
        return offsets

    def get_offset(self, index: int) -> int:
        return int(self.get_offsets(np.array([index]))[0])

    def slice(self, start: int, end: int | None = None) -> TextBlock:
        offset = self.get_offset(start) if start else self.offset
        is_first = self.is_first and not start
        data = self.data[start:end]
        return TextBlock(data, offset, self.encoding, self.errors, is_first, self.stored_encoding)


def get_block_bytes(split: FileSplit) -> int:
    return max(
        split.batch_bytes // (_SAMPLE_SIZE_RATIO if split.is_sample else _BATCH_SIZE_RATIO), 1
    )


def read_chunks(split: FileSplit, offset: int = 0) -> Iterator[bytes]:
    """Yield the file from `offset`, or all of it decompressed if its suffix names a codec."""
    split.stream.seek(offset)
    max_bytes = get_block_bytes(split)
    if (codec := get_codec_for_file(split.name)) is not None:
        try:
            yield from _coalesce_chunks(codec.decompress(split.stream.read, max_bytes), max_bytes)
        except CorruptDataError as error:
            raise InputError(
                f"{split.name} is truncated or corrupt, or is not {codec.name} as its suffix says "
                f"({error}). Copy the file again, or correct its suffix.",
                file=split.name,
            ) from None
        return
    while offset < split.size:
        # Past the split's end, the read size starts small and doubles while a record continues.
        read_ahead_bytes = abs(split.end - offset) + _MIN_CHUNK_BYTES
        if not (chunk := split.stream.read(min(max_bytes, read_ahead_bytes, split.size - offset))):
            return
        offset += len(chunk)
        yield chunk


def _coalesce_chunks(chunks: Iterable[bytes], max_bytes: int) -> Iterator[bytes]:
    """Join consecutive `chunks` up to at least half of `max_bytes`, as a batch has a fixed cost."""
    pending: list[bytes] = []
    pending_bytes = 0
    for chunk in chunks:
        pending.append(chunk)
        if (pending_bytes := pending_bytes + len(chunk)) * 2 >= max_bytes:
            yield b"".join(pending)
            pending, pending_bytes = [], 0
    if pending:
        yield b"".join(pending)


def create_splitter(delimiter: str | None, encoding: str) -> LineSplitter:
    return LINE_SPLITTER if delimiter is None else DelimiterSplitter(delimiter.encode(encoding))


def read_blocks(
    split: FileSplit,
    encoding: str = UTF_8,
    errors: str = "strict",
    delimiter: str | None = None,
    special_characters: str = "",
) -> Iterator[TextBlock]:
    """Yield the records that start in `split`. `special_characters` stay searchable as bytes."""
    encoding = normalize_encoding(encoding)
    if not is_byte_splittable(encoding, (delimiter or "") + special_characters):
        yield from _read_transcoded_blocks(
            split, encoding, errors, create_splitter(delimiter, UTF_8)
        )
        return
    splitter = create_splitter(delimiter, encoding)
    start, end = split.start, None if split.end >= split.size else split.end
    offset = splitter.find_scan_offset(split) if start else 0
    size = None if get_codec_for_file(split.name) else split.size
    for data in _align_chunks(split, read_chunks(split, offset), splitter, offset, size):
        next_offset = offset + len(data)
        if end is not None and next_offset > end:
            data = data[: splitter.find_next_start(data, end - offset)]
        skipped = splitter.find_next_start(data, start - offset) if offset < start else 0
        is_first = offset + skipped == 0
        if is_first and encoding == UTF_8 and data.startswith(codecs.BOM_UTF8):
            skipped = len(codecs.BOM_UTF8)
        if skipped < len(data):
            yield TextBlock(data[skipped:], offset + skipped, encoding, errors, is_first)
        offset = next_offset
        if end is not None and offset >= end:
            return


def _align_chunks(
    split: FileSplit, chunks: Iterable[bytes], splitter: LineSplitter, offset: int, size: int | None
) -> Iterator[bytes]:
    buffer = bytearray()
    for chunk in chunks:
        # A very long line gets a block of its own, which is never converted to a column.
        if (
            splitter is LINE_SPLITTER
            and len(buffer) >= large_values.MIN_LENGTH
            and not buffer.endswith(b"\r")
            and splitter.find_last_boundary(chunk, 0)
        ):
            end = splitter.find_next_start(chunk, 1)
            data, buffer, chunk = b"".join([buffer, chunk[:end]]), bytearray(), chunk[end:]
            offset += len(data)
            yield data
        is_last = offset + len(buffer) + len(chunk) == size
        # A line break is a boundary whatever precedes it, so the chunk needs only one copy.
        if (
            splitter is LINE_SPLITTER
            and not is_last
            and (end := splitter.find_last_boundary(chunk, 0))
        ):
            data, buffer = b"".join([buffer, memoryview(chunk)[:end]]), bytearray(chunk[end:])
            offset += len(data)
            yield data
            continue
        search_start = max(len(buffer) - splitter.delimiter_size + 1, 0)
        buffer += chunk
        if (
            boundary := len(buffer)
            if is_last
            else splitter.find_last_boundary(buffer, search_start)
        ):
            data = bytes(memoryview(buffer)[:boundary])
            buffer = buffer[boundary:]
            offset += boundary
            yield data
        elif offset < split.start and offset + len(buffer) > split.end:
            return  # The split is inside one record, which an earlier split reads.
        elif len(buffer) > MAX_RECORD_BYTES:
            raise InputError(
                f"{split.name} has a record of more than {format_size(MAX_RECORD_BYTES)} at byte "
                f"{offset:,}. If its records do not end with line breaks, pass delimiter=.",
                file=split.name,
                position=offset,
            )
    if buffer:
        data = bytes(buffer)
        buffer.clear()
        yield data


def _read_transcoded_blocks(
    split: FileSplit, encoding: str, errors: str, splitter: LineSplitter
) -> Iterator[TextBlock]:
    stored_encoding, offset = encoding, 0

    def transcode_chunks() -> Iterator[bytes]:
        decoder = codecs.getincrementaldecoder(encoding)(errors)
        read_bytes = 0
        try:
            for chunk in read_chunks(split):
                read_bytes += len(chunk)
                yield decoder.decode(chunk).encode(UTF_8, "surrogatepass")
            yield decoder.decode(b"", final=True).encode(UTF_8, "surrogatepass")
        except UnicodeDecodeError as error:
            error_offset = read_bytes - len(error.object) + error.start
            raise make_decode_error(split.name, encoding, error, error_offset) from None

    if encoding in ("utf-16", "utf-32"):
        # Their decoders consume the BOM. Only lengths matter below, so either byte order works.
        stored_encoding, offset = f"{encoding}-le", len("".encode(encoding))
    is_first = True
    for data in _align_chunks(split, transcode_chunks(), splitter, 0, None):
        if is_first and data.startswith(codecs.BOM_UTF8):
            data = data.removeprefix(codecs.BOM_UTF8)
            offset += len("\ufeff".encode(stored_encoding, "replace"))
        if data:
            block = TextBlock(data, offset, UTF_8, "surrogatepass", is_first, stored_encoding)
            yield block
            offset, is_first = block.get_offset(len(data)), False


def filter_decodable(
    split: FileSplit, block: TextBlock, splitter: LineSplitter = LINE_SPLITTER
) -> Iterator[tuple[TextBlock, str | None]]:
    """Yield the runs of decodable records in `block`, each with its text if already decoded."""
    if block.errors in ("replace", "ignore", "backslashreplace", "surrogateescape") or (
        block.encoding == UTF_8 and block.data.isascii()
    ):
        yield block, None
        return
    try:
        text = block.data.decode(block.encoding, block.errors)
    except UnicodeDecodeError:
        pass
    else:
        yield block, text
        return
    if split.start:
        # This split may fail before the first one does, and must report the same cause.
        offset = split.stream.tell()
        split.stream.seek(0)
        check_is_text(split.name, split.stream.read(HEAD_BYTES), block.errors, "\0")
        split.stream.seek(offset)
    valid_start = 0
    for start, end in pairwise([*splitter.find_starts(block.data).tolist(), len(block.data)]):
        record = block.data[start:end]
        try:
            record.decode(block.encoding, block.errors)
        except UnicodeDecodeError as error:
            if valid_start < start:
                yield block.slice(valid_start, start), None
            valid_start, error_offset = end, block.offset + start + error.start
            split.reject(
                make_decode_error(
                    split.name, block.encoding, error, error_offset, record.rstrip(b"\r\n")
                )
            )
    if valid_start < len(block.data):
        yield block.slice(valid_start), None
