"""String methods, slices, comparisons and concatenation."""

import operator
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.columnar import string_views
from tidemill_core.columnar.byte_ranges import ByteRanges, join_row_groups
from tidemill_core.vectorizer.conversion import to_strings
from tidemill_core.vectorizer.dispatch import Guarded, Result, kernel
from tidemill_core.vectorizer.operations.numbers import COMPARISONS
from tidemill_core.vectorizer.operations.unicode import (
    COMMON_CHARACTERS,
    format_ranges,
    get_ascii_mask,
    get_common_ranges,
    get_ranges_mask,
)
from tidemill_core.vectorizer.vectors import (
    HASHED_TYPES,
    Constant,
    Lists,
    Numbers,
    Record,
    Rows,
    Strings,
    check_size,
)

# What `str.isspace` accepts. Polars' default leaves out U+001C to U+001F.
WHITESPACE = (
    "\t\n\v\f\r\x1c\x1d\x1e\x1f \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007"
    "\u2008\u2009\u200a\u2028\u2029\u202f\u205f\u3000"
)
MAX_SLICE_BOUND = 2**31
# With more bytes that are not ASCII, Polars changes the case faster than Python does those rows.
_MAX_ENCODED_BYTES_PER_ROW = 0.2


def is_encodable(*texts: str | None) -> bool:
    """Whether Polars can hold each of `texts`, that is, none has a lone surrogate."""
    return all(text is None or to_strings(Constant(text, 0)) is not None for text in texts)


def from_list_series(lists: pl.Series) -> Lists:
    items = Strings(lists.explode(empty_as_null=False))
    return Lists.from_lengths(list, items, lists.list.len().to_numpy().astype(np.int64))


def concat_strings(*parts: str) -> str:
    """The Python meaning of an f-string whose fields are formatted."""
    return "".join(parts)


@kernel(concat_strings, operator.add)
def concat_columns(*parts: Strings) -> Result:
    columns = [pl.lit(part.source if len(part.source) == 1 else part.series) for part in parts]
    result = pl.select(pl.concat_str(columns)).to_series()
    return Strings(result, np.zeros(len(parts[0]), np.int64) if len(result) == 1 else None)


@kernel(str)
def convert_to_string(text: Strings, /) -> Result:
    return text


@kernel(format)
def format_strings(text: Strings, spec: str, /) -> Result:
    return None if spec else text


@kernel(len)
def count_characters(text: Strings, /) -> Result:
    return Numbers(text.character_lengths)


@kernel(bool)
def is_nonempty(text: Strings, /) -> Result:
    return Numbers(text.byte_lengths > 0)


@kernel(*COMPARISONS)
def compare_strings(function: Any, left: Strings, right: Strings, /) -> Result:
    # UTF-8 bytes sort as their code points do. Polars broadcasts a single row.
    other = right.source if len(right.source) == 1 else right.series
    return Numbers(function(left.series, other).to_numpy())


@kernel(min, max)
def select_extreme_string(function: Any, left: Strings, right: Strings, /) -> Result:
    is_right = right.series < left.series if function is min else right.series > left.series
    return Strings(right.series.zip_with(is_right, left.series))


def _change_case(function: Any, series: pl.Series) -> pl.Series:
    return series.str.to_uppercase() if function is str.upper else series.str.to_lowercase()


@cache
def _get_ranges_with_same_case(function: Any) -> str:
    results = _change_case(function, pl.Series([*COMMON_CHARACTERS]))
    pairs = zip(COMMON_CHARACTERS, results, strict=True)
    # The lower case of a sigma depends on its neighbors.
    return format_ranges(c for c, result in pairs if function(c) == result and c != "\u03a3")


@kernel(str.lower, str.casefold, str.upper)
def change_ascii_case(function: Any, text: Strings, /) -> Result:
    if len(text) < string_views.MIN_VIEW_ROWS:
        return None
    units = string_views.flatten_bytes(text.series)
    if np.count_nonzero(is_encoded := units >= 0x80) > _MAX_ENCODED_BYTES_PER_ROW * len(text):
        return None
    is_changed = units - np.uint8(ord("a" if function is str.upper else "A")) < 26
    changed = units ^ (is_changed.view(np.uint8) * np.uint8(ord("a") - ord("A")))
    rows = ByteRanges.from_lengths(changed.tobytes(), text.byte_lengths)
    is_ascii = np.ones(len(text), bool)
    is_ascii[rows.ends.searchsorted(np.flatnonzero(is_encoded), "right")] = False
    return Guarded(Strings(rows.to_strings()), is_ascii)


@kernel(str.lower, str.casefold, str.upper)
def change_case(function: Any, text: Strings, /) -> Result:
    is_exact = get_ranges_mask(text, partial(_get_ranges_with_same_case, function))
    return Guarded(Strings(_change_case(function, text.series)), is_exact)


@cache
def _get_member_table(function: Any) -> bytes:
    """Return 1 for each byte that is an ASCII member of the class, and 0 for the others."""
    return bytes(function(chr(code_point)) for code_point in range(0x80)).ljust(256, b"\0")


@kernel(str.isdigit, str.isdecimal, str.isnumeric, str.isalpha, str.isalnum)
def check_character_class(function: Any, text: Strings, /) -> Result:
    matches, is_exact = np.zeros(len(text), bool), np.ones(len(text), bool)
    rows = np.arange(len(text))
    if len(text) >= string_views.MIN_VIEW_ROWS:
        # A short row is decided by its view, and so is a long one that starts with others.
        views = string_views.get_views(text.series)
        lengths = views[:, 0]
        flags = np.frombuffer(views.tobytes().translate(_get_member_table(function)), np.uint32)
        counts = np.bitwise_count(flags).reshape(-1, 4)
        is_short = lengths <= string_views.MAX_INLINE_BYTES
        matches = is_short & (lengths > 0) & (counts[:, 1] + counts[:, 2] + counts[:, 3] == lengths)
        high_bits = (views[:, 1] | (views[:, 2] | views[:, 3]) * is_short) & 0x80808080
        rows = np.flatnonzero((high_bits != 0) | (~is_short & (counts[:, 1] == 4)))
        text = text.take(rows)
    if len(text):
        matches[rows] = text.series.str.contains(f"^[{get_common_ranges(function)}]+$").to_numpy()
        is_exact[rows] = get_ranges_mask(text)
    return Guarded(Numbers(matches), is_exact)


_POLARS_NAME_BY_METHOD = {
    str.strip: "strip_chars",
    str.lstrip: "strip_chars_start",
    str.rstrip: "strip_chars_end",
    str.removeprefix: "strip_prefix",
    str.removesuffix: "strip_suffix",
    str.startswith: "starts_with",
    str.endswith: "ends_with",
}


@kernel(str.strip, str.lstrip, str.rstrip)
def strip_characters(function: Any, text: Strings, characters: str | None = None, /) -> Result:
    if characters == "" or not is_encodable(characters):
        return None
    strip = getattr(text.series.str, _POLARS_NAME_BY_METHOD[function])
    return Strings(strip(characters or WHITESPACE))


@kernel(str.removeprefix, str.removesuffix)
def remove_affix(function: Any, text: Strings, affix: str, /) -> Result:
    remove = getattr(text.series.str, _POLARS_NAME_BY_METHOD[function])
    return Strings(remove(affix)) if is_encodable(affix) else None


@kernel(str.startswith, str.endswith)
def has_affix(function: Any, text: Strings, affixes: str | tuple[Any, ...], /) -> Result:
    affixes = (affixes,) if isinstance(affixes, str) else affixes
    if set(map(type, affixes)) != {str} or not is_encodable(*affixes):
        return None
    check = getattr(text.series.str, _POLARS_NAME_BY_METHOD[function])
    return Numbers(np.logical_or.reduce([check(affix).to_numpy() for affix in affixes]))


@kernel(operator.contains)
def contains_substring(text: Strings, substring: str, /) -> Result:
    if not is_encodable(substring):
        return None
    return Numbers(text.series.str.contains(substring, literal=True).to_numpy())


@kernel(str.count)
def count_substring(text: Strings, substring: str, /) -> Result:
    if not substring or not is_encodable(substring):
        return None
    counts = text.series.str.count_matches(substring, literal=True)
    return Numbers(counts.to_numpy().astype(np.int64))


@kernel(str.find, str.index)
def find_substring(function: Any, text: Strings, substring: str, /) -> Result:
    if not substring or not is_encodable(substring):
        return None
    # Polars returns a byte offset.
    offsets = text.series.str.find(substring, literal=True).cast(pl.Int64).fill_null(-1).to_numpy()
    is_exact = get_ascii_mask(text) & ((offsets >= 0) | (function is str.find))
    return Guarded(Numbers(offsets), is_exact)


@kernel(str.replace)
def replace_substring(text: Strings, old: str, new: str, /) -> Result:
    if not old or not is_encodable(old, new):
        return None
    check_size(byte_count=int(text.byte_lengths.sum()) * (len(new) // len(old)) // 4)
    return Strings(text.series.str.replace_all(old, new, literal=True))


@kernel(str.translate)
def translate_characters(text: Strings, table: dict[Any, Any], /) -> Result:
    if not table or not all(
        type(code) is int
        and 0 <= code < 128
        and (new is None or (type(new) is int and 0 <= new < 128))
        for code, new in table.items()
    ):
        return None
    characters = list(map(chr, table))
    replacements = [character.translate(table) for character in characters]
    return Strings(text.series.str.replace_many(characters, replacements))


@kernel(str.join)
def join_strings(separator: str, lists: Lists, /) -> Result:
    if lists.container_type in HASHED_TYPES or not is_encodable(separator):
        return None
    if not lists.lengths.any() or (items := to_strings(lists.flat_items)) is None:
        return None
    return Strings(join_row_groups(items.series, separator, lists.lengths))


@kernel(str.join)
def join_fields(separator: str, record: Record, /) -> Result:
    if record.record_type not in (list, tuple):
        return None
    parts = [part for field in record.fields for part in (Constant(separator, len(record)), field)]
    strings: list[Any] = [to_strings(part) for part in parts[1:]]
    return None if None in strings else concat_columns(*strings)


def get_slice(sequence: Any, start: Any, stop: Any) -> Any:
    """The Python meaning of a slice with no step."""
    return sequence[start:stop]


def resolve_slice(lengths: Rows, start: Numbers | None, stop: Numbers | None) -> Any:
    """Return the starts and lengths of a slice of each sequence, or None if a bound is no int."""
    bounds = []
    for bound, default in ((start, np.zeros_like(lengths)), (stop, lengths)):
        if bound is not None and bound.python_type is not int:
            return None
        index = default if bound is None else bound.array
        if index.min() < 0:
            index = np.maximum(np.where(index < 0, index + lengths, index), 0)
        bounds.append(np.minimum(index, lengths))
    return bounds[0], np.maximum(bounds[1] - bounds[0], 0)


@kernel(get_slice)
def slice_with_constants(text: Strings, start: int | None, stop: int | None, /) -> Result:
    start = start or 0
    if not 0 <= start <= (start if stop is None else stop) < MAX_SLICE_BOUND:
        return None
    return Strings(text.series.str.slice(start, None if stop is None else stop - start))


@kernel(get_slice)
def slice_strings(text: Strings, start: Numbers | None, stop: Numbers | None, /) -> Result:
    lengths = text.character_lengths
    if (bounds := resolve_slice(lengths, start, stop)) is None:
        return None
    offsets: Any = [pl.Series(bound) for bound in bounds]
    if get_ascii_mask(text).all():
        # Polars finds a character's offset by decoding all the text before it.
        return Strings(text.series.cast(pl.Binary).bin.slice(*offsets).cast(pl.String))
    return Strings(text.series.str.slice(*offsets))


@kernel(operator.getitem)
def get_character(text: Strings, index: int, /) -> Result:
    if abs(index) >= MAX_SLICE_BOUND:
        return None
    lengths = text.character_lengths
    is_in_range = lengths > (index if index >= 0 else -index - 1)
    return Guarded(Strings(text.series.str.slice(index, 1)), is_in_range)


@kernel(operator.contains)
def is_in_constants(container: Constant, text: Strings, /) -> Result:
    if container.python_type not in (set, frozenset, dict, tuple, list):
        return None
    members: list[Any] = [*container.value] if len(container.value) <= len(text) + 64 else [None]
    if set(map(type, members)) != {str} or not is_encodable("".join(members)):
        return None
    return Numbers(text.series.is_in(pl.Series(members).implode()).to_numpy())
