"""Splits strings into fields."""

import csv
from collections.abc import Iterator

import numpy as np
import polars as pl

from tidemill_core.columnar.byte_ranges import ByteRanges, join_terminated
from tidemill_core.vectorizer.conversion import to_strings
from tidemill_core.vectorizer.dispatch import Guarded, Result, kernel
from tidemill_core.vectorizer.operations.strings import WHITESPACE, from_list_series, is_encodable
from tidemill_core.vectorizer.vectors import Lists, Mask, Record, Strings


def _to_lists(text: Strings, fields: ByteRanges) -> Lists:
    """Return the `fields` of each row. They are ranges of `join_terminated` with one byte."""
    row_ends = np.cumsum(text.byte_lengths + 1)
    lengths = np.diff(np.searchsorted(fields.ends, row_ends), prepend=0)
    return Lists.from_lengths(list, Strings(fields.to_strings()), lengths)


def split_on_separator(text: Strings, separator: str) -> Lists:
    if len(separator.encode()) > 1:
        return from_list_series(text.series.str.split(separator))
    data = join_terminated(text.series, separator)
    return _to_lists(text, ByteRanges.from_terminated(data, ord(separator)))


def _split_on_whitespace(text: Strings) -> Lists:
    data = join_terminated(text.series, " ")
    # In UTF-8, other white space begins with a control character or a byte that is not ASCII.
    if np.frombuffer(data, np.int8).min(initial=ord(" ")) < ord(" "):
        candidates = [each for each in WHITESPACE.replace(" ", "") if each.encode()[0] in data]
        if candidates and text.series.str.contains_any(candidates).any():
            text = Strings(text.series.str.replace_many(candidates, [" "]))
            data = join_terminated(text.series, " ")
    words = ByteRanges.from_terminated(data, ord(" "))
    if not (is_word := words.starts < words.ends).all():
        words = ByteRanges(data, words.starts[is_word], words.ends[is_word])
    return _to_lists(text, words)


@kernel(str.split)
def split_strings(text: Strings, /, sep: str | None = None, maxsplit: int = -1) -> Result:
    if sep == "" or not is_encodable(sep) or maxsplit > 64:
        return None
    if maxsplit < 0:
        return split_on_separator(text, sep) if sep else _split_on_whitespace(text)
    if sep and text.series[0].count(sep) <= maxsplit:
        # A full split is twice as fast, and the same if no row has more separators.
        lists = split_on_separator(text, sep)
        if (is_exact := lists.lengths <= maxsplit + 1).mean() > 0.95:
            return Guarded(lists, is_exact)
    fields = text.series.str.splitn(sep or " ", maxsplit + 1).struct.unnest().get_columns()
    lengths = np.add.reduce([field.is_not_null().to_numpy() for field in fields], dtype=np.int64)
    starts = np.arange(len(text)) * len(fields)
    column_major = np.arange(len(text) * len(fields)).reshape(len(fields), -1).T.ravel()
    items = Strings(pl.concat(fields, rechunk=True).fill_null(""), column_major)
    lists = Lists(list, items, starts, lengths)
    if sep:
        return lists
    other_whitespace = f"^$|^ |  | $|[{WHITESPACE.replace(' ', '')}]"
    return Guarded(lists, ~text.series.str.contains(other_whitespace).to_numpy())


@kernel(str.partition)
def partition_strings(text: Strings, separator: str, /) -> Result:
    if not separator or not is_encodable(separator):
        return None
    head, tail = text.series.str.splitn(separator, 2).struct.unnest().get_columns()
    middle = Strings(pl.Series(["", separator]), tail.is_not_null().to_numpy().astype(np.int64))
    return Record(tuple, (Strings(head), middle, Strings(tail.fill_null(""))))


def _split_at_last(text: Strings, separator: str) -> tuple[Strings, Strings, Mask]:
    """Return the text before and after the last `separator`, and the rows that have one."""
    fields = ByteRanges.from_terminated(join_terminated(text.series, separator), ord(separator))
    ends = np.cumsum(text.byte_lengths + 1) - 1
    starts, tail_starts = ends - text.byte_lengths, fields.starts[fields.ends.searchsorted(ends)]
    heads = ByteRanges(fields.data, starts, np.maximum(starts, tail_starts - 1))
    tails = ByteRanges(fields.data, tail_starts, ends)
    return Strings(heads.to_strings()), Strings(tails.to_strings()), tail_starts > starts


def _is_single_byte(separator: str) -> bool:
    return len(separator) == 1 and separator.isascii()


@kernel(str.rpartition)
def partition_from_right(text: Strings, separator: str, /) -> Result:
    if not _is_single_byte(separator):
        return None
    head, tail, is_split = _split_at_last(text, separator)
    middle = Strings(pl.Series(["", separator]), is_split.astype(np.int64))
    return Record(tuple, (head, middle, tail))


@kernel(str.rsplit)
def split_from_right(text: Strings, /, sep: str, maxsplit: int) -> Result:
    if maxsplit != 1 or not _is_single_byte(sep):
        return None
    head, tail, is_split = _split_at_last(text, sep)
    indices = np.arange(2 * len(text)).reshape(2, -1).T.ravel()
    items = Strings(pl.concat([head.series, tail.series], rechunk=True), indices)
    return Lists(list, items, 2 * np.arange(len(text)) + ~is_split, is_split + np.int64(1))


@kernel(csv.reader)
def read_unquoted_line(lines: Record, /, delimiter: str = ",") -> Result:
    if lines.schema != (list, (), 1) or delimiter not in (",", ";", "|", "\t"):
        return None
    if (line := to_strings(lines.fields[0])) is None:
        return None
    is_exact = ~line.series.str.contains_any(['"', "\r", "\n"]).to_numpy()
    is_exact &= (line.byte_lengths > 0) & (line.byte_lengths < csv.field_size_limit())
    rows = Lists.from_lengths(
        Iterator, split_on_separator(line, delimiter), np.ones(len(line), np.int64)
    )
    return Guarded(rows, is_exact)
