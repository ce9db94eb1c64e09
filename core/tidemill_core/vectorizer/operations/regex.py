"""`re` on columns, for the patterns that mean the same in Polars' regex engine."""

import operator
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.vectorizer.conversion import merge_parts, select_rows
from tidemill_core.vectorizer.dispatch import Guarded, Result, kernel
from tidemill_core.vectorizer.operations.regex_scanner import Scanner, find_runs
from tidemill_core.vectorizer.operations.regex_steps import compile_steps
from tidemill_core.vectorizer.operations.regex_syntax import Translation, translate_pattern
from tidemill_core.vectorizer.operations.strings import (
    from_list_series,
    is_encodable,
)
from tidemill_core.vectorizer.operations.unicode import get_ascii_mask, get_ranges_mask
from tidemill_core.vectorizer.vectors import (
    Constant,
    Mask,
    Record,
    Rows,
    Strings,
    Vector,
    check_size,
)

# Python computes the rows that the scanner leaves, so Polars is faster if there are many.
MIN_SCANNED_SHARE = 0.85
SCANNED_SAMPLE_ROWS = 128

_ANCHORS_BY_METHOD: dict[Any, str] = {
    re.Pattern.search: "(?:{})",
    re.Pattern.match: r"\A(?:{})",
    re.Pattern.fullmatch: r"\A(?:{})\z",
}
_METHOD_BY_FUNCTION: dict[Any, Any] = {
    re.search: re.Pattern.search,
    re.match: re.Pattern.match,
    re.fullmatch: re.Pattern.fullmatch,
}


@dataclass(frozen=True, eq=False)
class Matches(Vector):
    """The match objects that `method(pattern, text)` returns."""

    method: Any
    pattern: re.Pattern[str]
    text: Vector
    groups: tuple[Vector, ...]

    def __len__(self) -> int:
        return len(self.text)

    @property
    def python_type(self) -> Any:
        return re.Match

    def take(self, rows: Rows) -> Matches:
        groups = tuple(group.take(rows) for group in self.groups)
        return replace(self, text=self.text.take(rows), groups=groups)

    def to_objects(self) -> list[Any]:
        return [self.method(self.pattern, text) for text in self.text.to_objects()]


def _get_exact_mask(text: Strings, translation: Translation) -> Mask:
    is_exact = text.byte_lengths > 0
    if translation.requires_ascii:
        is_exact &= get_ascii_mask(text)
    elif translation.has_categories:
        is_exact &= get_ranges_mask(text)
    if translation.has_dollar:
        is_exact &= ~text.series.str.ends_with("\n").to_numpy()
    return is_exact


def _translate(pattern: re.Pattern[str] | str) -> Translation | None:
    try:
        return translate_pattern(re.compile(pattern))
    except re.PatternError:
        return None


def from_nullable_strings(series: pl.Series) -> Vector:
    if not series.has_nulls():
        return Strings(series)
    strings = Strings(series.fill_null(""))
    return select_rows(series.is_null().to_numpy(), Constant(None, len(series)), strings)


def _scan(
    method: Any, pattern: re.Pattern[str], text: Strings, offsets: Rows | None = None
) -> Guarded | None:
    """Return the matches at the byte `offsets`, or None unless the scanner finds most of them."""
    if (steps := compile_steps(pattern)) is None:
        return None
    steps += (None,) * (method is re.Pattern.fullmatch)
    offsets = np.zeros(len(text), np.int64) if offsets is None else offsets
    rows = np.arange(0, len(text), len(text) // SCANNED_SAMPLE_ROWS + 1)
    if Scanner(steps, text.take(rows), offsets[rows]).is_match.mean() < MIN_SCANNED_SHARE:
        return None
    scanner = Scanner(steps, text, offsets)
    groups = tuple(map(scanner.get_group, range(1, pattern.groups + 1)))
    return Guarded(Matches(method, pattern, text, groups), scanner.is_match)


def _scan_matched(
    method: Any, pattern: re.Pattern[str], syntax: str, text: Strings
) -> Guarded | None:
    """As `_scan`, for rows in which Polars has found `syntax`."""
    if method is not re.Pattern.search or not (steps := compile_steps(pattern)):
        return _scan(method, pattern, text)
    # A match at the first occurrence of its leading literal is the leftmost, and is faster to find.
    prefix = steps[0].decode() if isinstance(steps[0], bytes) else ""
    for target, is_literal in [(prefix, True)] * bool(prefix) + [(syntax, False)]:
        offsets = text.series.str.find(target, literal=is_literal).cast(int).to_numpy()
        if scanned := _scan(method, pattern, text, offsets):
            return scanned
    return None


@kernel(*_ANCHORS_BY_METHOD, *_METHOD_BY_FUNCTION)
def match_pattern(function: Any, pattern: re.Pattern[str] | str, text: Strings, /) -> Result:
    if (translation := _translate(pattern)) is None:
        return None
    method, pattern = _METHOD_BY_FUNCTION.get(function, function), re.compile(pattern)
    # A match at offset 0 is also the one that `search` finds. With no groups, a DFA is faster.
    if pattern.groups and (scanned := _scan(method, pattern, text)):
        return scanned
    syntax = _ANCHORS_BY_METHOD[method].format(translation.syntax)
    # The DFA selects the rows, since Polars takes several times as long to capture groups.
    is_match = text.series.str.contains(syntax).to_numpy()
    rows, other_rows = np.flatnonzero(is_match), np.flatnonzero(~is_match)
    matched, is_exact = text.take(rows), _get_exact_mask(text, translation)
    matches: Vector = Matches(method, pattern, matched, ())
    if pattern.groups and len(rows):
        if scanned := _scan_matched(method, pattern, syntax, matched):
            matches = scanned.vector
            is_exact[rows] &= scanned.is_exact
        else:
            groups = matched.series.str.extract_groups(syntax).struct.unnest()
            matches = Matches(method, pattern, matched, tuple(map(from_nullable_strings, groups)))
    parts = [(rows, matches), (other_rows, Constant(None, len(other_rows)))]
    return Guarded(merge_parts(parts, len(text)), is_exact)


@kernel(bool)
def is_true(matches: Matches, /) -> Result:
    return Constant(True, len(matches))


@kernel(re.Match.group, operator.getitem)
def get_groups(matches: Matches, *names: int | str) -> Result:
    indices: list[Any] = [matches.pattern.groupindex.get(name, name) for name in names]  # type: ignore[arg-type]
    if not indices or not set(indices) <= set(range(1, len(matches.groups) + 1)):
        return None
    groups = tuple(matches.groups[index - 1] for index in indices)
    return groups[0] if len(groups) == 1 else Record(tuple, groups)


@kernel(re.Match.groups)
def get_all_groups(matches: Matches, /) -> Result:
    return Record(tuple, matches.groups) if matches.groups else None


@kernel(re.Match.groupdict)
def get_named_groups(matches: Matches, /) -> Result:
    indices_by_name = matches.pattern.groupindex
    groups = tuple(matches.groups[index - 1] for index in indices_by_name.values())
    return Record(dict, groups, tuple(indices_by_name)) if groups else None


@kernel(re.Pattern.findall, re.findall)
def find_all(pattern: re.Pattern[str] | str, text: Strings, /) -> Result:
    translation = _translate(pattern)
    if translation is None or translation.may_be_empty or re.compile(pattern).groups:
        return None
    if runs := find_runs(re.compile(pattern), text):
        return runs
    lists = from_list_series(text.series.str.extract_all(translation.syntax))
    return Guarded(lists, _get_exact_mask(text, translation))


@kernel(re.Pattern.sub, re.sub)
def replace_matches(pattern: re.Pattern[str] | str, replacement: str, text: Strings, /) -> Result:
    translation = _translate(pattern)
    if translation is None or translation.may_be_empty:
        return None
    if "\\" in replacement or "$" in replacement or not is_encodable(replacement):
        return None
    check_size(byte_count=int(text.byte_lengths.sum()) * len(replacement) // 16)
    replaced = text.series.str.replace_all(translation.syntax, replacement)
    return Guarded(Strings(replaced), _get_exact_mask(text, translation))


@kernel(re.Pattern.split, re.split)
def split_on_matches(pattern: re.Pattern[str] | str, text: Strings, /) -> Result:
    translation = _translate(pattern)
    if translation is None or translation.may_be_empty or re.compile(pattern).groups:
        return None
    split = pl.lit(text.series).str.split(translation.syntax, literal=False)
    lists = from_list_series(pl.select(split).to_series())
    return Guarded(lists, _get_exact_mask(text, translation))
