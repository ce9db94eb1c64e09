"""Matches simple patterns on all rows in step, which is several times as fast as a regex engine.

The scanner follows only the path that Python tries first, and never backtracks. Where that path
matches, it is Python's match. The other rows are left to an engine.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any

import numpy as np

from tidemill_core.columnar.byte_ranges import ByteRanges, join_terminated
from tidemill_core.vectorizer.operations.regex_steps import (
    UNBOUNDED,
    Branches,
    CharacterClass,
    Run,
    Step,
    compile_steps,
    iter_classes,
)
from tidemill_core.vectorizer.vectors import Lists, Mask, Rows, Strings

_WORD_BYTES = 8
# A word of a bitmap has the bits of this many bytes, at any offset within its first byte.
_STEP_BYTES = 56
# A run takes steps until its last row ends. Rows with a longer one are left to an engine.
_MAX_RUN_BYTES = 32 * _STEP_BYTES
# UTF-8 has no such byte, so it is in no character class and no literal.
_END_OF_ROW = 0xFF
# By a number of bytes, the highest bit of each of them in a word.
_HIGH_BITS = np.array([int.from_bytes(b"\x80" * count) for count in range(9)], np.uint64)
# These boundaries are redundant.
_BOUNDED_WORD = re.compile(r"\\b\\w(\+|\{\d+,\})\\b")


def _view_words(data: bytes | bytearray) -> Any:
    """Return the little-endian word that starts at each offset of `data`."""
    return np.ndarray(len(data) - _WORD_BYTES + 1, "<u8", data, strides=(1,))


def _join_rows(text: Strings) -> tuple[ByteRanges, bytearray]:
    """Return the rows in one buffer, and a padded copy of it that marks the end of each row."""
    ends = np.cumsum(text.byte_lengths + 1) - 1
    data = join_terminated(text.series, "\n")
    marked = bytearray().join([data, bytes([_END_OF_ROW]) * _WORD_BYTES])
    np.frombuffer(marked, np.uint8)[ends] = _END_OF_ROW
    return ByteRanges(data, ends - text.byte_lengths, ends), marked


def _find_stops(
    rows: ByteRanges, marked: bytearray, classes: Sequence[CharacterClass]
) -> Iterator[Any]:
    """Yield an array for each class, which is nonzero at the bytes of all other characters."""
    units = np.frombuffer(rows.data, np.int8)
    offsets = np.arange(0) if rows.data.isascii() else np.flatnonzero(units < 0)
    encoded = units.take(offsets)
    code_points = np.frombuffer(encoded.tobytes().decode().encode("utf-32-le"), np.uint32)
    distinct = np.flatnonzero(np.bincount(code_points))
    character_indices = np.cumsum(encoded.view(np.uint8) >= 0xC0) - 1
    # One pass finds the stops of eight classes, in a bit each.
    for group in batched(classes, 8, strict=False):
        table = np.full(max(256, int(distinct.max(initial=0)) + 1), 0xFF, np.uint8)
        for bit, members in enumerate(group):
            table[np.frombuffer(members.ascii_members, np.uint8)] ^= 1 << bit
        stops = np.frombuffer(marked.translate(table[:256].tobytes()), np.uint8)
        for bit, members in enumerate(group):
            table[distinct[[chr(point) in members for point in distinct.tolist()]]] ^= 1 << bit
        stops[offsets] = table.take(code_points).take(character_indices)
        yield from (stops & np.uint8(1 << bit) for bit in range(len(group)))


class Scanner:
    def __init__(self, steps: tuple[Step, ...], text: Strings, offsets: Rows | int = 0) -> None:
        """Match `steps` at the byte `offsets` of the rows of `text`."""
        self.rows, marked = _join_rows(text)
        self._words = _view_words(marked)
        classes = [*dict.fromkeys(iter_classes(steps))]
        self._bitmaps_by_class = {
            members: _view_words(
                np.packbits(stops, bitorder="little").tobytes() + bytes(_WORD_BYTES)
            )
            for members, stops in zip(classes, _find_stops(self.rows, marked, classes), strict=True)
        }
        self._boundaries: dict[int, Rows] = {}
        self._is_known = np.ones(len(text), bool)
        self.ends, self.is_match = self._scan(steps, self.rows.starts + offsets)
        self.is_match &= self._is_known

    def get_group(self, group: int) -> Strings:
        starts, ends = (
            np.where(self.is_match, self._boundaries[2 * group + side], self.rows.starts)
            for side in (0, 1)
        )
        return Strings(ByteRanges(self.rows.data, starts, ends).to_strings())

    def _scan(self, steps: tuple[Step, ...], offsets: Rows) -> tuple[Rows, Mask]:
        """Return where `steps` end in each row, never past its end, and whether they match."""
        is_match = np.ones(len(offsets), bool)
        for step in steps:
            match step:
                case None:
                    is_match &= offsets == self.rows.ends
                case int():
                    self._boundaries[step] = offsets
                case bytes():
                    is_match &= self._has_literal(offsets, step)
                    offsets = offsets + len(step) * is_match
                case Run(members, minimum, maximum):
                    lengths = self._measure_runs(members, offsets, maximum)
                    if step.terminator:
                        lengths = self._shorten_runs(step, offsets, lengths, is_match)
                    if minimum > 1 or maximum != UNBOUNDED:
                        self._is_known &= ~is_match | self._is_ascii(offsets, lengths)
                    is_match &= lengths >= minimum
                    offsets = offsets + lengths
                case Branches(options):
                    starts, has_option = offsets, np.zeros_like(is_match)
                    for ends, matches in (self._scan(o, starts) for o in reversed(options)):
                        offsets = np.where(matches, ends, offsets)
                        has_option |= matches
                    is_match &= has_option
        return offsets, is_match

    def _has_literal(self, offsets: Rows, literal: bytes) -> Mask:
        prefixes = self._words[offsets] & np.uint64(256 ** len(literal) - 1)
        has_literal: Mask = prefixes == np.uint64(int.from_bytes(literal, "little"))
        return has_literal

    def _shorten_runs(self, run: Run, starts: Rows, lengths: Rows, is_match: Mask) -> Rows:
        """Return the lengths after which `run.terminator` follows, in the rows where it can."""
        lengths = np.maximum(lengths - run.reserved_bytes, 0)
        if not run.is_lazy:
            is_match = is_match & ~self._has_literal(starts + lengths, run.terminator)
        if not is_match.any():
            return lengths
        offsets = np.flatnonzero(np.frombuffer(self.rows.data, np.uint8) == run.terminator[0])
        if not len(offsets := offsets[self._has_literal(offsets, run.terminator)]):
            return lengths
        if run.is_lazy:
            indices = offsets.searchsorted(starts + run.minimum)
        else:
            indices = offsets.searchsorted(starts + lengths, "right") - 1
        found = offsets.take(indices, mode="clip") - starts
        return np.where((found >= 0) & (found <= lengths), found, lengths)

    def _is_ascii(self, starts: Rows, lengths: Rows) -> Mask:
        """Return the rows whose range is certain to have as many characters as bytes."""
        is_ascii = np.ones(len(starts), bool)
        for step in range(0, min(int(lengths.max()), _MAX_RUN_BYTES), _WORD_BYTES):
            offsets = starts + np.minimum(lengths, step)
            is_ascii &= self._words[offsets] & _HIGH_BITS.take(lengths - step, mode="clip") == 0
        return is_ascii

    def _measure_runs(self, members: CharacterClass, starts: Rows, maximum: int) -> Rows:
        bitmap = self._bitmaps_by_class[members]

        def count_members(offsets: Rows) -> Any:
            stops = bitmap[offsets >> 3] >> (offsets & 7).view(np.uint64)
            stops |= np.uint64(1 << _STEP_BYTES)
            return np.bitwise_count(~stops & (stops - np.uint64(1))).astype(np.int64)

        lengths: Rows = count_members(starts)
        rows = np.flatnonzero(lengths == _STEP_BYTES)
        for length in range(_STEP_BYTES, maximum, _STEP_BYTES):
            if not len(rows) or length == _MAX_RUN_BYTES:
                self._is_known[rows] = False
                break
            counts = count_members(starts.take(rows) + length)
            lengths[rows] = counts + length
            rows = rows[counts == _STEP_BYTES]
        return np.minimum(lengths, maximum)


def find_runs(pattern: re.Pattern[str], text: Strings) -> Lists | None:
    """Return `findall` of each row, if the pattern is one run such as `\\w+`."""
    if _BOUNDED_WORD.fullmatch(pattern.pattern):
        pattern = re.compile(pattern.pattern[2:-2], pattern.flags)
    match compile_steps(pattern):
        case [Run(members, minimum, maximum)] if minimum and maximum == UNBOUNDED:
            rows, marked = _join_rows(text)
        case _:
            return None
    is_stop = next(_find_stops(rows, marked, [members])).view(bool)
    edges = np.flatnonzero(np.diff(is_stop, prepend=True))
    starts, ends = edges[::2], edges[1::2]
    items = Strings(ByteRanges(rows.data, starts, ends).to_strings())
    if minimum > 1:
        lengths = ends - starts if rows.data.isascii() else items.character_lengths
        indices = np.flatnonzero(lengths >= minimum)
        starts, items = starts.take(indices), items.take(indices)
    return Lists.from_lengths(list, items, np.diff(starts.searchsorted(rows.ends), prepend=0))
