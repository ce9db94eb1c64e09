"""Fields of tuples, dicts and dataclasses, and type tests."""

import copy
import operator
from dataclasses import replace
from enum import Enum
from types import NoneType
from typing import Any

from tidemill_core.vectorizer.conversion import select_rows
from tidemill_core.vectorizer.dispatch import Guarded, Result, kernel
from tidemill_core.vectorizer.errors import UnsupportedError
from tidemill_core.vectorizer.operations.strings import get_slice
from tidemill_core.vectorizer.vectors import Constant, Numbers, Record, Vector, make_constants


def set_item(container: Any, key: Any, value: Any) -> Any:
    """The value of a list or dict after `container[key] = value`."""
    container = copy.copy(container)
    container[key] = value
    return container


def set_attribute(record: Any, name: str, value: Any) -> Any:
    """The value of a dataclass after `setattr(record, name, value)`."""
    record = copy.copy(record)
    setattr(record, name, value)
    return record


def _is_sequence(record: Record) -> bool:
    return not record.names


def _get_field_index(record: Record, key: Any) -> int | None:
    if record.record_type is dict:
        return record.names.index(key) if key in record.names else None
    field_count = len(record.fields)
    is_in_range = _is_sequence(record) and type(key) is int and -field_count <= key < field_count
    return key % field_count if is_in_range else None


def _replace_field(record: Record, index: int, value: Vector) -> Record:
    return replace(record, fields=(*record.fields[:index], value, *record.fields[index + 1 :]))


@kernel(operator.getitem)
def get_field(record: Record, key: str | int, /) -> Result:
    index = _get_field_index(record, key)
    return None if index is None else record.fields[index]


@kernel(dict.get)
def get_field_or_default(record: Record, key: str, default: Vector | None = None, /) -> Result:
    if (index := _get_field_index(record, key)) is not None:
        return record.fields[index]
    return Constant(None, len(record)) if default is None else default


@kernel(getattr)
def get_attribute(record: Record, name: str, /) -> Result:
    names = getattr(record.record_type, "_fields", record.names)
    if record.record_type is dict or name not in names:
        return None
    return record.fields[names.index(name)]


@kernel(hasattr)
def has_attribute(vector: Vector, name: str, /) -> Result:
    python_type = vector.python_type
    if python_type in (str, int, float, bool, list, tuple, dict, set):
        return Constant(name in dir(python_type), len(vector))
    return None


@kernel(set_item)
def set_field(record: Record, key: str | int, value: Vector, /) -> Result:
    if record.record_type not in (dict, list):
        return None
    if (index := _get_field_index(record, key)) is not None:
        return _replace_field(record, index, value)
    if record.record_type is dict and isinstance(key, str):
        return Record(dict, (*record.fields, value), (*record.names, key))
    return None


@kernel(set_item)
def set_field_by_index(record: Record, index: Numbers, value: Vector, /) -> Result:
    if record.record_type is not list or index.python_type is not int:
        return None
    fields = (select_rows(index.array == i, value, field) for i, field in enumerate(record.fields))
    is_exact = (index.array >= 0) & (index.array < len(record.fields))
    return Guarded(Record(list, tuple(fields)), is_exact)


@kernel(set_item)
def set_first_field(mapping: dict[Any, Any], key: str, value: Vector, /) -> Result:
    return None if mapping else Record(dict, (value,), (key,))


@kernel(operator.or_)
def merge_dicts(left: Record | dict[Any, Any], right: Record, /) -> Result:
    if right.record_type is not dict or getattr(left, "record_type", dict) is not dict:
        return None
    if not isinstance(left, Record):
        return None if left else right
    fields_by_name = dict(zip(left.names + right.names, left.fields + right.fields, strict=True))
    return Record(dict, tuple(fields_by_name.values()), tuple(fields_by_name))


@kernel(set_attribute)
def set_dataclass_field(record: Record, name: str, value: Vector, /) -> Result:
    parameters = getattr(record.record_type, "__dataclass_params__", None)
    if parameters is None or parameters.frozen or name not in record.names:
        return None
    return _replace_field(record, record.names.index(name), value)


@kernel(get_slice)
def slice_fields(record: Record, start: int | None, stop: int | None, /) -> Result:
    if not _is_sequence(record) or not (fields := record.fields[start:stop]):
        return None
    return Record(list if record.record_type is list else tuple, fields)


@kernel(operator.contains)
def has_field(record: Record, key: str, /) -> Result:
    return Constant(key in record.names, len(record)) if record.record_type is dict else None


@kernel(len, bool)
def count_fields(function: Any, record: Record, /) -> Result:
    if not _is_sequence(record) and record.record_type is not dict:
        return None
    return Constant(function(record.fields), len(record))


@kernel(dict, dict.copy)
def copy_dict(record: Record, /) -> Result:
    return record if record.record_type is dict else None


def iterate_values(mapping: Any) -> list[Any]:
    """The Python meaning of looping over `mapping.values()`."""
    return list(mapping.values())


def iterate_items(mapping: Any) -> list[Any]:
    """The Python meaning of looping over `mapping.items()`."""
    return list(mapping.items())


@kernel(iterate_values, iterate_items)
def list_fields(function: Any, record: Record, /) -> Result:
    if record.record_type is not dict:
        return None
    if function is iterate_values:
        return Record(list, record.fields)
    items = zip(make_constants(record.names, len(record)), record.fields, strict=True)
    return Record(list, tuple(Record(tuple, item) for item in items))


@kernel(operator.is_)
def is_identical(left: Vector, right: Vector, /) -> Result:
    singleton_types = (NoneType, bool, Enum, type)
    if None in (left.python_type, right.python_type):
        return None
    if left.python_type is not right.python_type:
        return Constant(False, len(left))
    if not issubclass(left.python_type, singleton_types):
        raise UnsupportedError(f"compares objects of type {left.python_type.__name__} with `is`")
    return None


@kernel(isinstance)
def is_instance(vector: Vector, types: type | tuple[Any, ...], /) -> Result:
    options = types if isinstance(types, tuple) else (types,)
    if vector.python_type is None or not all(type(option) is type for option in options):
        return None
    return Constant(issubclass(vector.python_type, types), len(vector))
