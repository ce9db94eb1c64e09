"""`filters=`: a predicate in disjunctive normal form, for directories, row groups and rows."""

import json
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from tidemill_core.errors import UsageError
from tidemill_core.formats.partitions import PARSERS_BY_TYPE_NAME, parse_value

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_EQUALITY_OPERATORS = {"=": "in", "==": "in", "!=": "not in"}
_PARSERS: dict[str, Callable[[str], Any]] = {
    **PARSERS_BY_TYPE_NAME,
    "float": float,
    "Decimal": Decimal,
}
# Raised for a cell and a literal that have no common type.
COMPARISON_ERRORS = (TypeError, ValueError, ArithmeticError)
_EXAMPLE = 'filters=[("day", ">=", "2026-03-01"), ("country", "in", ["DE", "FR"])]'


def _parse_text(text: str, value_type: type) -> Any:
    if value_type is int:
        with suppress(ValueError):
            return int(text)
        return float(text)
    if value_type.__name__ not in _PARSERS:
        raise TypeError(f"a {value_type.__name__} is not comparable with a string")
    return _PARSERS[value_type.__name__](text)


def _convert_literal(literal: Any, cell_type: type) -> Any:
    if issubclass(cell_type, datetime):
        cell_type = datetime
    if type(literal) is str:
        return _parse_text(literal, cell_type)
    if cell_type is datetime and type(literal) is date:
        return datetime.combine(literal, time())
    return Decimal(str(literal)) if cell_type is Decimal and type(literal) is float else literal


@dataclass(frozen=True)
class Condition:
    """A comparison of a column with literals. `==` is stored as "in", and `!=` as "not in"."""

    column: str
    operator: str
    literals: tuple[Any, ...]
    # Whether None was among the literals.
    has_null: bool = False
    # Whether the job declares the column's type, so a directory's recorded type does not apply.
    is_declared: bool = False
    _literals_by_cell_type: dict[type, frozenset[Any]] = field(
        default_factory=dict, init=False, compare=False
    )

    @property
    def matches_null(self) -> bool:
        return self.has_null and self.operator == "in"

    def get_literals(self, cell_type: type) -> frozenset[Any]:
        """Return the literals as values that compare with a cell of `cell_type`."""
        if cell_type not in self._literals_by_cell_type:
            converted = frozenset(_convert_literal(each, cell_type) for each in self.literals)
            self._literals_by_cell_type[cell_type] = converted
        return self._literals_by_cell_type[cell_type]

    def matches(self, cell: Any) -> bool:
        """Raise one of COMPARISON_ERRORS if `cell` is not comparable with the literals."""
        if cell is not None and not self.literals:
            return self.operator == "not in"
        if type(cell) is str and type(self.literals[0]) is not str:
            cell = _parse_text(cell, type(self.literals[0])) if cell else None
        if cell is None:
            return self.matches_null
        if type(cell) is date and type(self.literals[0]) is datetime:
            cell = datetime.combine(cell, time())
        literals = self.get_literals(type(cell))
        first = next(iter(literals))
        # Unlike equality, ordering raises for unrelated types, and for naive and aware times.
        is_ordered = COMPARISONS.get(self.operator, COMPARISONS["<="])(cell, first)
        if self.operator in COMPARISONS:
            return bool(is_ordered)
        return (cell in literals) == (self.operator == "in")

    def may_match_range(self, minimum: Any, maximum: Any) -> bool:
        """Whether a non-null cell from `minimum` to `maximum` can match."""
        if self.operator == "not in" or not self.literals:
            return self.operator == "not in"
        if type(minimum) is str and type(self.literals[0]) is not str:
            return True
        try:
            if self.operator in COMPARISONS:
                return self.matches(minimum) or self.matches(maximum)
            return any(minimum <= each <= maximum for each in self.get_literals(type(minimum)))
        except COMPARISON_ERRORS:
            return True


@dataclass(frozen=True)
class RowFilter:
    """A row matches if it meets every condition of at least one conjunction."""

    conjunctions: tuple[tuple[Condition, ...], ...]

    @staticmethod
    def parse(filters: object) -> RowFilter | None:
        """Parse a list of conditions, or a list of such lists. Return None if there are none."""
        if filters is None or filters == []:
            return None
        if not isinstance(filters, list | tuple) or not all(
            isinstance(item, list | tuple) and item for item in filters
        ):
            raise UsageError(f"filters= must be a list like {_EXAMPLE}, not {filters!r}.")
        is_flat = all(isinstance(item[0], str) for item in filters)
        return RowFilter(
            tuple(
                tuple(map(_parse_condition, each)) for each in ([filters] if is_flat else filters)
            )
        )

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(c.column for each in self.conjunctions for c in each))

    def evaluate(self, is_met: Callable[[Condition], bool]) -> bool:
        return any(all(map(is_met, conjunction)) for conjunction in self.conjunctions)

    def may_match_partition(
        self, texts: Mapping[str, str | None], types: Mapping[str, str]
    ) -> bool:
        """Whether a row in the directories with these `texts` and type names can match."""

        def may_match(condition: Condition) -> bool:
            column = condition.column
            # A declared field may have a default for an empty value.
            if column not in texts or (condition.is_declared and not texts[column]):
                return True
            type_name = "str" if condition.is_declared else types.get(column, "str")
            try:
                return condition.matches(parse_value(texts[column], type_name))
            except COMPARISON_ERRORS:
                return True  # The task that reads the file reports it.

        return self.evaluate(may_match)

    def encode(self, declared_types: Mapping[str, Any]) -> str:
        """Return JSON for `decode`, with the conditions that need none of the job's code."""

        def encode_condition(condition: Condition) -> list[Any]:
            literals = [(type(each).__name__, str(each)) for each in condition.literals]
            is_declared = condition.column in declared_types
            return [condition.column, condition.operator, literals, condition.has_null, is_declared]

        def is_pushable(condition: Condition) -> bool:
            if condition.column not in declared_types:
                return True
            literal_types = set(map(type, condition.literals))
            return not condition.has_null and literal_types == {declared_types[condition.column]}

        return json.dumps(
            [list(map(encode_condition, filter(is_pushable, each))) for each in self.conjunctions]
        )

    @staticmethod
    def decode(text: str) -> RowFilter:
        def decode_condition(fields: list[Any]) -> Condition:
            literals = tuple(_PARSERS[name](literal) for name, literal in fields[2])
            return replace(Condition(*fields), literals=literals)

        return RowFilter(tuple(tuple(map(decode_condition, each)) for each in json.loads(text)))


def _parse_condition(item: Any) -> Condition:
    if not (isinstance(item, list | tuple) and len(item) == 3 and isinstance(item[0], str)):
        raise UsageError(f"{item!r} is not a (column, operator, value) tuple, as in {_EXAMPLE}.")
    column, name, value = item
    operators = [*_EQUALITY_OPERATORS, *COMPARISONS, "in", "not in"]
    if name not in operators:
        raise UsageError(f"The operator of {item!r} must be one of {', '.join(operators)}.")
    is_membership = name in ("in", "not in")
    if is_membership and not isinstance(value, list | tuple | set | frozenset | range):
        raise UsageError(f"The operator of {item!r} needs a list of values.")
    values = list(value) if is_membership else [value]
    literals = tuple(each for each in values if each is not None)
    types = set(map(type, literals))
    if (
        not {each.__name__ for each in types} <= _PARSERS.keys()
        or (len(types) > 1 and types != {int, float})
        or (name in COMPARISONS and not literals)
    ):
        raise UsageError(
            f"The filter on {column!r} must have values of one type among {', '.join(_PARSERS)}. "
            "None is allowed with ==, !=, in and not in."
        )
    has_null = len(literals) < len(values)
    return Condition(column, _EQUALITY_OPERATORS.get(name) or name, literals, has_null)
