"""`urllib.parse` for ordinary URLs and query strings."""

import re
import urllib.parse
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.vectorizer.conversion import merge_parts, to_strings
from tidemill_core.vectorizer.dictionary import encode_dictionary
from tidemill_core.vectorizer.dispatch import Guarded, Result, kernel
from tidemill_core.vectorizer.operations.regex_scanner import Scanner
from tidemill_core.vectorizer.operations.regex_steps import compile_steps
from tidemill_core.vectorizer.operations.splitting import partition_strings, split_on_separator
from tidemill_core.vectorizer.vectors import Constant, Lists, Record, Strings

# Python removes some control characters, and validates brackets and hosts that are not ASCII.
_PATH_AND_REST = r"([^?#\0-\x1f]*)\??([^#\0-\x1f]*)#?([^\0-\x1f]*)\Z"
_ABSOLUTE_URL = re.compile(rf"([a-z][a-z0-9+.-]*)://([\w.:@%~-]*){_PATH_AND_REST}", re.ASCII)
_RELATIVE_URL = re.compile(rf"()(){_PATH_AND_REST}")
_RESULT_TYPES = (urllib.parse.SplitResult, urllib.parse.ParseResult)


@kernel(urllib.parse.urlsplit, urllib.parse.urlparse)
def split_urls(function: Any, text: Strings, /) -> Result:
    is_relative = text.series[0].startswith("/")
    steps = compile_steps(_RELATIVE_URL if is_relative else _ABSOLUTE_URL)
    assert steps is not None
    scanner = Scanner(steps, text)
    scheme, netloc, path, query, fragment = map(scanner.get_group, range(1, 6))
    is_rooted = path.series.str.starts_with("/").to_numpy()
    if is_relative:
        is_exact = scanner.is_match & is_rooted & ~path.series.str.starts_with("//").to_numpy()
    else:
        is_exact = scanner.is_match & (is_rooted | (path.byte_lengths == 0))
    if function is urllib.parse.urlsplit:
        fields: tuple[Any, ...] = scheme, netloc, path, query, fragment
        return Guarded(Record(urllib.parse.SplitResult, fields), is_exact)
    fields = scheme, netloc, path, Constant("", len(text)), query, fragment
    is_exact &= ~path.series.str.contains(";", literal=True).to_numpy()
    return Guarded(Record(urllib.parse.ParseResult, fields), is_exact)


@kernel(getattr)
def get_host_name(urls: Record, name: str, /) -> Result:
    if name != "hostname" or urls.record_type not in _RESULT_TYPES:
        return None
    if (netloc := to_strings(urls.fields[1])) is None:
        return None
    return Guarded(netloc, netloc.series.str.contains("^[a-z0-9._-]+$").to_numpy())


@kernel(urllib.parse.parse_qsl, urllib.parse.parse_qs)
def parse_queries(function: Any, text: Strings, /, keep_blank_values: bool = False) -> Result:
    members = split_on_separator(text, "&")
    assert isinstance(members.items, Strings)
    partitioned: Any = partition_strings(members.items, "=")
    names, _, values = partitioned.fields
    rows = np.flatnonzero((members.items if keep_blank_values else values).byte_lengths)
    if not len(rows):
        return None
    names, values = _unquote_fields(names.take(rows)), _unquote_fields(values.take(rows))
    parents = members.parents.take(rows)
    if function is urllib.parse.parse_qsl:
        return Lists.from_parents(list, Record(tuple, (names, values)), parents, len(text))
    # Python collects the values of a repeated name. A hash collision only sends it more rows.
    hashes = names.series.hash().to_numpy() >> np.uint64(32) | parents.view(np.uint64) << 32
    hashes.sort()
    is_exact = np.ones(len(text), bool)
    is_exact[hashes[1:][hashes[1:] == hashes[:-1]] >> 32] = False
    items = Record(tuple, (names, Lists.from_lengths(list, values, np.ones(len(rows), np.int64))))
    return Guarded(Lists.from_parents(dict, items, parents, len(text)), is_exact)


def _unquote_fields(text: Strings) -> Strings:
    is_escaped = text.series.str.contains_any(["%", "+"]).to_numpy()
    if not len(rows := np.flatnonzero(is_escaped)):
        return text
    escaped, other_rows = text.take(rows), np.flatnonzero(~is_escaped)
    distinct, indices = encode_dictionary(escaped) or (escaped, None)
    unquoted = pl.Series([*map(urllib.parse.unquote_plus, distinct.to_objects())])
    parts = [(rows, Strings(unquoted, indices)), (other_rows, text.take(other_rows))]
    return merge_parts(parts, len(text))  # type: ignore[return-value]
