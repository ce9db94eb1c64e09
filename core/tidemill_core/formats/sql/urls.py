"""Parses database URLs. No error message quotes one, as it may contain a password."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from tidemill_core.errors import UsageError
from tidemill_core.formats.external import get_client_directory

# As in libpq, the user and password end at the first @ or /. SQLAlchemy's +driver is ignored.
_POSTGRES_URL = re.compile(
    r"postgres(?:ql)?(?:\+\w+)?://(?P<rest>(?:[^:@/]*(?::(?P<password>[^@/]*))?@)?"
    r"(?:(?:\[[^\]@]*\]|[^:@/?,]*)(?::[0-9]*)?,?)*+(?:/[^@?]*)?(?:\?(?P<query>.*))?)"
)
_PASSWORD_PARAMETER = re.compile(r"(?:^|&)(?:ssl)?password=([^&]*)")
_SQLITE_PREFIX = "sqlite:///"


@dataclass(frozen=True)
class PostgresUrl:
    text: str = field(repr=False)
    # Each password, percent-encoded and decoded.
    secrets: tuple[str, ...] = field(repr=False)


@dataclass(frozen=True)
class SqliteUrl:
    path: str
    secrets: tuple[str, ...] = ()


def parse_url(url: object) -> PostgresUrl | SqliteUrl:
    if isinstance(url, str) and url.startswith(_SQLITE_PREFIX):
        path = os.path.expanduser(url.removeprefix(_SQLITE_PREFIX))
        if path not in ("", ":memory:"):
            return SqliteUrl(os.path.join(get_client_directory(), path))
    elif isinstance(url, str) and (match := _POSTGRES_URL.fullmatch(url)):
        passwords = [match["password"], *_PASSWORD_PARAMETER.findall(match["query"] or "")]
        spellings = (text for each in passwords if each for text in (each, unquote(each)))
        text = f"postgresql://{match['rest']}"
        if "connect_timeout=" not in text:
            text += f"{'&' if match['query'] else '?' * (match['query'] is None)}connect_timeout=10"
        return PostgresUrl(text, tuple(dict.fromkeys(spellings)))
    raise UsageError(
        "The database URL must be like postgresql://user@host:5432/name, sqlite:///relative.db or "
        "sqlite:////absolute.db. In a password, write @ as %40, / as %2F and % as %25."
    )
