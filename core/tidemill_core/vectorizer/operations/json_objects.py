"""`json.loads` that builds only the fields that the function reads."""

import json
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any

import msgspec
import numpy as np
import polars as pl

from tidemill_core.columnar.byte_ranges import ByteRanges
from tidemill_core.runtime.json_loading import decode_document, load_json
from tidemill_core.vectorizer.conversion import (
    concat_vectors,
    from_objects,
    merge_parts,
    select_rows,
    to_strings,
)
from tidemill_core.vectorizer.dispatch import Guarded, Result, kernel
from tidemill_core.vectorizer.vectors import (
    ConcatenableVector,
    Constant,
    Mask,
    Numbers,
    Rows,
    Strings,
    Union,
    Vector,
)

# Longer text may exceed Python's limits on digits and on nesting in a field that is skipped.
MAX_SKIPPING_BYTES = 4000

# The size of a row's text and its struct, relative to the text.
_DECODED_SIZE_RATIO = 3
_DECODE_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)


@dataclass(frozen=True)
class Projection:
    """The fields to decode."""

    names: tuple[str, ...]
    # Objects and arrays are kept as text, since a function often reads them in few rows.
    deferred_names: tuple[str, ...]

    @staticmethod
    def from_sample(names: tuple[str, ...], sample: str | bytes) -> Projection:
        try:
            fields = decode_document(sample)
        except _DECODE_ERRORS:
            fields = {}
        return Projection(names, tuple(n for n in names if type(fields.get(n)) in (dict, list)))


class DecodedFields:
    """Converts the structs of `create_decoder(projection)` to vectors, a field at a time."""

    def __init__(self, structs: list[Any], projection: Projection) -> None:
        self.structs = structs
        self.projection = projection
        self._vectors_by_name: dict[str, Vector] = {}

    def get_vector(self, name: str, rows: Rows) -> Vector:
        if name not in self._vectors_by_name:
            if 2 * len(rows) < len(self.structs):
                return self._extract_field(name, [self.structs[row] for row in rows.tolist()])
            self._vectors_by_name[name] = self._extract_field(name, self.structs)
        return self._vectors_by_name[name].take(rows)

    def _extract_field(self, name: str, structs: list[Any]) -> Vector:
        vector = from_objects(compile_field_getter(self.projection.names.index(name))(structs))
        if not isinstance(vector, Union):
            return self._convert_values(vector)
        parts = [(rows, self._convert_values(part)) for rows, part in vector.split_by_type()]
        return merge_parts(parts, len(vector))

    def _convert_values(self, vector: Vector) -> Vector:
        if vector.python_type is msgspec.Raw:
            return _decode_deferred(vector.to_objects(), self.projection.names)
        return to_strings(vector) or vector


@dataclass(frozen=True, eq=False)
class JsonObjects(ConcatenableVector):
    """Dicts, as their JSON text and some decoded fields. A missing field is `msgspec.UNSET`."""

    text: Strings
    fields: DecodedFields
    # The row in `fields` of each row of this vector.
    indices: Rows

    def __len__(self) -> int:
        return len(self.text)

    @property
    def python_type(self) -> Any:
        return dict

    def take(self, rows: Rows) -> JsonObjects:
        return replace(self, text=self.text.take(rows), indices=self.indices.take(rows))

    @property
    def schema(self) -> Hashable:
        return type(self), self.fields.projection

    def concat(self, others: Sequence[JsonObjects]) -> Vector:
        vectors = [self, *others]
        text: Any = concat_vectors([vector.text for vector in vectors])
        if all(vector.fields is self.fields for vector in others):
            return replace(self, text=text, indices=np.concatenate([v.indices for v in vectors]))
        structs: list[Any] = []
        indices = []
        for vector in vectors:
            source = vector.fields.structs
            # With at most one struct per row, a loop that merges a variable cannot grow the list.
            if len(vector) < len(source):
                indices.append(np.arange(len(vector)) + len(structs))
                structs += [source[index] for index in vector.indices.tolist()]
            else:
                indices.append(vector.indices + len(structs))
                structs += source
        fields = DecodedFields(structs, self.fields.projection)
        return replace(self, text=text, fields=fields, indices=np.concatenate(indices))

    def to_objects(self) -> list[Any]:
        return list(map(load_json, self.text.to_objects()))

    def estimate_row_bytes(self) -> int:
        text_bytes = int(self.text.source.estimated_size()) // max(len(self.text.source), 1)
        return _DECODED_SIZE_RATIO * text_bytes + 1

    @cached_property
    def _vectors_by_name(self) -> dict[str, Vector]:
        return {}

    def get_field(self, name: str) -> Vector | None:
        if name in self.fields.projection.names and name not in self._vectors_by_name:
            self._vectors_by_name[name] = self.fields.get_vector(name, self.indices)
        return self._vectors_by_name.get(name)


def load_fields(text: Any, field_names: tuple[str, ...]) -> Any:
    """The Python meaning of `json.loads(text)`. The caller expects to read `field_names`."""
    return load_json(text)


def select_decodable_names(field_names: Iterable[str]) -> tuple[str, ...]:
    # msgspec cannot name a field that JSON would escape.
    return tuple(name for name in field_names if json.dumps(name) == f'"{name}"')


@lru_cache(maxsize=64)
def create_decoder(projection: Projection) -> Any:
    attributes = {f"field{index}": name for index, name in enumerate(projection.names)}
    fields = [
        (attribute, msgspec.Raw if name in projection.deferred_names else Any, msgspec.UNSET)
        for attribute, name in attributes.items()
    ]
    return msgspec.json.Decoder(msgspec.defstruct("Fields", fields, rename=attributes, gc=False))


@kernel(load_fields)
def decode_fields(text: Strings, field_names: tuple[str, ...], /) -> Guarded | None:
    field_names = select_decodable_names(field_names)
    methods = text.series.str
    is_exact = (methods.starts_with("{") & methods.ends_with("}")).to_numpy()
    is_exact = is_exact & (text.byte_lengths < MAX_SKIPPING_BYTES)
    if not field_names or not is_exact.any():
        return None
    rows = np.flatnonzero(is_exact)
    candidates = text if len(rows) == len(text) else text.take(rows)
    projection = Projection.from_sample(field_names, candidates.series[0])
    structs, invalid_indices = _decode_objects(create_decoder(projection), candidates)
    is_exact[rows[invalid_indices]] = False
    if not structs:
        return None
    indices = np.maximum(np.cumsum(is_exact) - 1, 0)
    return Guarded(JsonObjects(text, DecodedFields(structs, projection), indices), is_exact)


def _decode_deferred(values: Sequence[Any], field_names: tuple[str, ...]) -> Vector:
    """Decode `msgspec.Raw` values. Objects are projected if the first has one of `field_names`."""
    first = str(values[0], "utf-8")
    if first.startswith("{") and any(f'"{name}"' in first for name in field_names):
        lengths = np.fromiter(map(len, values), np.int64, len(values))
        text = Strings(ByteRanges.from_lengths(b"".join(values), lengths).to_strings())
        if (decoded := decode_fields(text, field_names)) is not None:
            if decoded.is_exact.all():
                return decoded.vector
            rows, other_rows = np.flatnonzero(decoded.is_exact), np.flatnonzero(~decoded.is_exact)
            others = from_objects([*map(load_json, text.take(other_rows).to_objects())])
            return merge_parts([(rows, decoded.vector.take(rows)), (other_rows, others)], len(text))
    return from_objects(load_json(f"[{b','.join(values).decode()}]"))


def _decode_objects(decoder: Any, text: Strings) -> tuple[list[Any], list[int]]:
    """Return the structs of the valid rows, and the other rows. Each row is enclosed in braces."""
    # No JSON value has `}` and `{` on two sides of a line break, so none can span two rows.
    with suppress(*_DECODE_ERRORS):
        structs = decoder.decode_lines(text.series.str.join("\n").cast(pl.Binary).item())
        if len(structs) == len(text):
            return structs, []
    structs = []
    invalid_rows: list[int] = []
    decoded = map(decoder.decode, text.to_objects())
    while len(structs) + len(invalid_rows) < len(text):
        try:
            structs.extend(decoded)
        except _DECODE_ERRORS:
            invalid_rows.append(len(structs) + len(invalid_rows))
    return structs, invalid_rows


@cache
def compile_field_getter(index: int) -> Callable[[list[Any]], list[Any]]:
    """Return a function that lists one field of structs. It is much faster than `attrgetter`."""
    return eval(f"lambda structs: [struct.field{index} for struct in structs]")  # type: ignore[no-any-return]


def _get_present_mask(field: Vector) -> Mask:
    is_present = np.ones(len(field), bool)
    for rows, part in field.split_by_type():
        is_present[rows] = part.python_type is not msgspec.UnsetType
    return is_present


@kernel(operator.getitem)
def get_field(objects: JsonObjects, name: str, /) -> Result:
    field = objects.get_field(name)
    return None if field is None else Guarded(field, _get_present_mask(field))


@kernel(dict.get)
def get_field_or_default(
    objects: JsonObjects, name: str, default: Vector | None = None, /
) -> Result:
    if (field := objects.get_field(name)) is None:
        return None
    if (is_present := _get_present_mask(field)).all():
        return field
    return select_rows(is_present, field, default or Constant(None, len(field)))


@kernel(bool)
def is_nonempty(objects: JsonObjects, /) -> Result:
    return Numbers(objects.text.series.str.contains('"', literal=True).to_numpy())


@kernel(operator.contains)
def has_field(objects: JsonObjects, name: str, /) -> Result:
    field = objects.get_field(name)
    return None if field is None else Numbers(_get_present_mask(field))
