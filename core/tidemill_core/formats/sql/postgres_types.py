"""How PostgreSQL's types are selected and converted to Python's.

ADBC's driver returns many types as their binary wire format, and flattens nested arrays. All but
the plain types are therefore selected as text, and parsed here.
"""

import json
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

type Parser = Callable[[str], Any]

_NATIVE_TYPES = frozenset(
    {"boolean", "smallint", "integer", "bigint", "real", "double precision", "bytea", "text"}
)
_DATE_TYPES = ("date", "timestamp without time zone", "timestamp with time zone")
_PARSERS: dict[str, Parser] = {
    **dict.fromkeys(["smallint", "integer", "bigint"], int),
    **dict.fromkeys(["real", "double precision"], float),
    **dict.fromkeys(["json", "jsonb"], json.loads),
    **dict.fromkeys(_DATE_TYPES[1:], datetime.fromisoformat),
    **dict.fromkeys(["time without time zone", "time with time zone"], time.fromisoformat),
    "date": date.fromisoformat,
    "boolean": lambda text: text == "true",
    "bytea": lambda text: bytes.fromhex(text[2:]),
    "numeric": Decimal,
    "uuid": UUID,
}


def _parse_items(parse: Parser, item: Any) -> Any:
    if isinstance(item, list):
        return [_parse_items(parse, each) for each in item]
    return None if item is None else parse(item)


def _parse_array(parse: Parser, text: str) -> Any:
    return _parse_items(parse, json.loads(text))


def _parse_seconds(text: str) -> timedelta:
    return timedelta(microseconds=int(Decimal(text) * 1_000_000))


def plan_projection(column: str, type_name: str) -> tuple[str, Parser | None]:
    """Return the expression that selects `column`, and the parser of its text if it needs one."""
    if type_name in _NATIVE_TYPES:
        return column, None
    if type_name in _DATE_TYPES:
        # Python has no infinite dates.
        return (
            f"CASE {column} WHEN 'infinity' THEN '9999-12-31 23:59:59.999999+00' "
            f"WHEN '-infinity' THEN '0001-01-01 00:00+00' ELSE {column} END"
        ), None
    if type_name.endswith("[]"):
        parse = _PARSERS.get(type_name.removesuffix("[]"), str)
        return f"to_json({column}::text[])::text", partial(_parse_array, parse)
    if type_name == "interval":
        return f"extract(epoch FROM {column})::text", _parse_seconds
    if type_name == "money":
        return f"{column}::numeric::text", Decimal
    return f"{column}::text", _PARSERS.get(type_name)
