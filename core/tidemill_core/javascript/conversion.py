"""Serializes columns to and from V8 as JSON, extended with NaN, infinities and big integers."""

import dataclasses
import json
import pickle
import re
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from tidemill_core.columnar import record_schema, union_columns
from tidemill_core.columnar.batches import Batch, ObjectBatch, SeriesBatch
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.record_buffer import FieldColumns, ObjectColumn
from tidemill_core.columnar.union_columns import VALUE
from tidemill_core.errors import ContractError
from tidemill_core.formats.text import column_formatter
from tidemill_core.runtime.task_context import format_short_repr

MAX_SAFE_INTEGER = 2**53 - 1

_DIGITS_AS_ZEROS = str.maketrans("123456789", "0" * 9)
_STRING_OR_NON_FINITE = re.compile(r'"(?:[^"\\]++|\\.)*+"|NaN|Infinity')
# JSON.parse reads 1e999 as Infinity. serialization.js recognizes the literal 0e999 as NaN.
_NON_FINITE_LITERALS = {"NaN": "0e999", "Infinity": "1e999"}
_DTYPE_BY_TAG = {"s": pl.String, "i": pl.Int64}


def encode_column(series: pl.Series | None, get_objects: Callable[[], Sequence[Any]]) -> str:
    """Return a JSON array: from `series` if its dtype allows, otherwise from `get_objects()`."""
    if series is not None and _is_json_safe(series):
        return series.implode().alias("").to_frame().write_ndjson()[len('{"":') : -len("}\n")]
    try:
        text = json.dumps(list(get_objects()), separators=(",", ":"), default=_convert_dataclass)
    except (TypeError, ValueError) as error:
        raise ContractError(f"A record cannot be passed to JavaScript: {error}.") from None
    # Substring checks, because a regex search is slower than the serialization itself.
    if not ("NaN" in text or "Infinity" in text or "0" * 16 in text.translate(_DIGITS_AS_ZEROS)):
        return text
    return "n" + _STRING_OR_NON_FINITE.sub(
        lambda match: _NON_FINITE_LITERALS.get(match[0], match[0]), text
    )


def encode_values(groups: GroupedBatch) -> str:
    series = union_columns.get_native_series(groups.values, VALUE)
    return encode_column(
        _to_struct(groups.values) if series is None else series, groups.decode_values
    )


def _to_struct(values: pl.DataFrame) -> pl.Series | None:
    """Return `values` as a struct if all are flat dicts with the same keys, otherwise None."""
    match list(union_columns.iter_variants(values, VALUE)):
        case [(type_tag, column)] if (
            serialized_schema := union_columns.get_serialized_schema(type_tag)
        ) and not column.has_nulls():
            record_type, names = pickle.loads(serialized_schema)
            fields = column_formatter._flatten_union_columns(values, column.name)
            if (
                record_type is dict
                and isinstance(fields, list)
                and all(map(str.isidentifier, names))
            ):
                return pl.DataFrame(dict(zip(names, fields, strict=True))).to_struct()
    return None


def _is_json_safe(series: pl.Series) -> bool:
    if series.dtype == pl.Int64:
        return bool(series.is_between(-MAX_SAFE_INTEGER, MAX_SAFE_INTEGER).all())
    if isinstance(series.dtype, pl.Struct):
        return all(map(_is_json_safe, series.struct.unnest()))
    return series.dtype == pl.String


def _convert_dataclass(item: object) -> dict[str, Any]:
    if dataclasses.is_dataclass(item):
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    raise TypeError(f"the {type(item).__name__} {format_short_repr(item)} is not JSON serializable")


def decode_pairs(keys_text: str, values_text: str) -> Batch:
    keys, values = _decode_series(keys_text), _decode_series(values_text)
    if keys is not None and values is not None:
        return SeriesBatch(keys, values)
    key_objects = json.loads(keys_text[1:])
    if keys is None:
        key_objects = list(map(_to_key, key_objects))
    return ObjectBatch(key_objects, _decode_values(values_text))


def _decode_values(text: str) -> ObjectColumn:
    if text[0] != "o":
        return ObjectColumn(json.loads(text[1:]))
    # Flat objects with equal keys are encoded as the key list, then one column per key.
    names, *columns = (json.loads(part[1:]) for part in text.split("\t"))
    if (schema := record_schema.infer_schema(dict.fromkeys(names))) is None:
        return ObjectColumn(
            [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        )
    return ObjectColumn.from_field_columns(
        FieldColumns(schema._replace(fields=(None,) * len(names)), columns)
    )


def _decode_series(text: str) -> pl.Series | None:
    # JSON.stringify escapes only lone surrogates, which Polars cannot store.
    if text[0] not in _DTYPE_BY_TAG or "\\ud" in text:
        return None
    dtype = pl.List(_DTYPE_BY_TAG[text[0]])
    return pl.Series([text[1:]]).str.json_decode(dtype).explode(empty_as_null=False)


def _to_key(item: Any) -> Any:
    return tuple(map(_to_key, item)) if type(item) is list else item
