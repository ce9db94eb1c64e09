"""The schema that a job declares for a row format, and its resolution against a file's columns."""

import dataclasses
import re
import typing
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Any, NamedTuple, Self

from tidemill_core.errors import InputError, UsageError
from tidemill_core.formats.filters import RowFilter
from tidemill_core.runtime.task_context import format_short_repr

_IGNORED_CHARACTERS = re.compile(r"[\s_\-\u200b\ufeff]+")


def normalize_column_name(name: str) -> str:
    """Return one key for "Unit Price", "unit_price" and "unitPrice"."""
    return _IGNORED_CHARACTERS.sub("", unicodedata.normalize("NFKC", name).casefold())


class PartitionValue(NamedTuple):
    """The value of a `name=value` directory."""

    text: str | None
    type_name: str


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    # A type or a parser function. None leaves the value unconverted.
    value_type: Any = None
    # Whether None is allowed, and whether the annotation includes it explicitly.
    is_nullable: bool = True
    is_optional: bool = False
    default: Callable[[], Any] | None = None
    # The value in rows that do not have the field themselves.
    partition_value: PartitionValue | None = None
    # Whether it is read for `filters=`, and is not a field of the resulting rows.
    is_filter_only: bool = False


def _make_field(name: str, annotation: Any, is_strict: bool = False, default: Any = None) -> Field:
    while isinstance(annotation, typing.TypeAliasType | typing.NewType):
        annotation = getattr(annotation, "__supertype__", None) or annotation.__value__  # type: ignore[union-attr]
    if annotation in (None, Any, object):
        return Field(name, default=default)
    members = typing.get_args(annotation) if typing.get_origin(annotation) is typing.Union else ()
    if NoneType in members:
        others = tuple(member for member in members if member is not NoneType)
        return Field(name, typing.Union[others], True, True, default)  # noqa: UP007
    return Field(name, annotation, not is_strict, False, default)


def _get_default_factory(field: dataclasses.Field[Any]) -> Callable[[], Any] | None:
    if field.default is not dataclasses.MISSING:
        return lambda: field.default
    return None if field.default_factory is dataclasses.MISSING else field.default_factory


class RowSchema:
    def __init__(
        self, columns: Sequence[str] | None, types: Mapping[str, Any] | None, rows: Any
    ) -> None:
        self.row_class = rows
        # `bind_file` sets these three.
        self.partition_values: Mapping[str, PartitionValue] = {}
        self.row_filter: RowFilter | None = None
        self.filter_fields: list[Field] = []
        # Whether columns that the job did not declare are kept.
        self.allows_undeclared_columns = rows is None and columns is None
        if rows is None:
            names = dict.fromkeys([*(columns or ()), *(types or ())])
            self.fields = [_make_field(name, (types or {}).get(name)) for name in names]
            return
        try:
            hints = typing.get_type_hints(rows)
        except NameError as error:
            raise UsageError(f"A type in {rows.__name__} is not defined: {error}.") from None
        self.fields = [
            _make_field(field.name, hints[field.name], True, _get_default_factory(field))
            for field in dataclasses.fields(rows)
            if field.init
        ]

    def bind_file(
        self, partition_values: Mapping[str, PartitionValue], row_filter: RowFilter | None
    ) -> Self:
        """Add the partition columns of one file, and the columns that `row_filter` needs."""

        def attach_value(field: Field) -> Field:
            names = [field.name, *self.find_aliases(field, partition_values)]
            value = next(filter(None, map(partition_values.get, names)), None)
            return dataclasses.replace(field, partition_value=value) if value else field

        self.partition_values, self.row_filter = partition_values, row_filter
        if partition_values:
            self.fields = list(map(attach_value, self.fields))
        if row_filter and not self.allows_undeclared_columns:
            declared_names = {field.name for field in self.fields}
            self.filter_fields = [
                attach_value(Field(name, is_filter_only=True))
                for name in row_filter.columns
                if name not in declared_names
            ]
        return self

    @property
    def stored_fields(self) -> list[Field]:
        """The declared fields, other than partition columns."""
        return [field for field in self.fields if field.partition_value is None]

    def find_aliases(self, field: Field, names: Iterable[str]) -> list[str]:
        """Return the `names` that normalize to the name of `field`, and name no other field."""
        field_names, normalized_name = (
            {each.name for each in self.fields},
            normalize_column_name(field.name),
        )
        return sorted(
            name
            for name in names
            if name not in field_names and normalize_column_name(name) == normalized_name
        )

    def match_columns(self, names: Sequence[str], file: str) -> list[tuple[str | None, Field]]:
        """Return each field of a row with its column in `names`, or None to use its default."""
        pairs: list[tuple[str | None, Field]] = []
        name_set = set(names)
        for field in (*self.fields, *self.filter_fields):
            found = [field.name] if field.name in name_set else self.find_aliases(field, names)
            if len(found) > 1 or not (found or field.default or field.partition_value):
                raise InputError(
                    f"{file} has {'more than one' if found else 'no'} column like {field.name!r}. "
                    f"Its columns are {format_short_repr(list(names))}. Use one of those names, "
                    "or correct the header.",
                    file=file,
                )
            pairs.append((found[0] if found else None, field))
        if not self.allows_undeclared_columns:
            return pairs
        fields_by_source = dict(pairs)
        absent = [field for source, field in pairs if source is None]
        pairs = [(name, fields_by_source.get(name) or Field(name)) for name in names]
        name_set |= {field.name for _, field in pairs}
        for name, value in self.partition_values.items():
            declared = (field for field in absent if field.partition_value is value)
            if name not in name_set:
                pairs.append((None, next(declared, Field(name, partition_value=value))))
        field_names = [field.name for _, field in pairs]
        for name in self.row_filter.columns if self.row_filter else ():
            if name not in field_names:
                raise InputError(
                    f"filters= has the column {name!r}, but the columns of {file} are "
                    f"{format_short_repr(field_names)}. Use one of those names.",
                    file=file,
                )
        return pairs
