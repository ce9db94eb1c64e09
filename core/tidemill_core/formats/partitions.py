"""Hive's partition directories: `name=value`, one level for each partition column."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime
from typing import Any
from urllib.parse import unquote

NULL_TEXT = "__HIVE_DEFAULT_PARTITION__"
# Hive has one directory for null and "". This tag in a part's name lists the levels that are "".
_EMPTY_TAG = re.compile(r"part-[^.]*-empty((?:_\d+)+)(?:\..*)?")
_ESCAPED_CHARACTER = re.compile(r"""[\x00-\x1f\x7f"#%'*/:=?\\{\[\]^]""")
_TRAILING_DIRECTORIES = re.compile(r"(?:(?:^|/)[^/=]+=[^/]*)+\Z")
_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def _parse_boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError(f"{text!r} is not true or false")
    return text.lower() == "true"


# The keys are stored in manifests.
PARSERS_BY_TYPE_NAME: dict[str, Callable[[str], Any]] = {
    "str": str,
    "int": int,
    "bool": _parse_boolean,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
}


def _escape(text: str) -> str:
    return _ESCAPED_CHARACTER.sub(lambda match: f"%{ord(match[0]):02X}", text)


def format_directory_name(column: str, value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else _escape(str(value))
    if value is None or not text:
        text = NULL_TEXT
    elif text == NULL_TEXT:
        text = f"%5F{text[1:]}"
    return f"{_escape(column)}={text}"


def format_empty_tag(values: Sequence[object]) -> str:
    """Return the end of the stem of a part's name, for a partition with these `values`."""
    levels = "".join(f"_{level}" for level, value in enumerate(values[::-1]) if value == "")
    return levels and f"-empty{levels}"


def strip_partition_directories(directory: str) -> str:
    """Return `directory` without its trailing `name=value` components."""
    return _TRAILING_DIRECTORIES.sub("", directory) if "=" in directory else directory


def parse_partition_texts(path: str) -> dict[str, str | None]:
    """Return the unescaped values of the `name=value` directories directly above a file."""
    directory, _, file_name = path.rpartition("/")
    names = directory[len(strip_partition_directories(directory)) :].lstrip("/")
    texts: dict[str, str | None] = {}
    for name in names.split("/") if names else ():
        column, _, text = name.partition("=")
        texts[_unescape(column)] = None if text == NULL_TEXT else _unescape(text)
    if tag := _EMPTY_TAG.fullmatch(file_name):
        # Levels count up from the file, as the table's own directory may be named `name=value`.
        columns = list(texts)[::-1]
        for level in map(int, tag[1][1:].split("_")):
            if level < len(columns) and texts[columns[level]] is None:
                texts[columns[level]] = ""
    return texts


def _unescape(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        return text


def infer_type_name(text: str) -> str:
    """Return the type of a value that another engine wrote. It formats to `text` again."""
    return "int" if _CANONICAL_INTEGER.fullmatch(text) else "str"


def has_type(text: str | None, type_name: str) -> bool:
    """Whether a value that any engine wrote can be read as `type_name` with nothing lost."""
    if text is None:
        return True
    try:
        value = parse_value(text, type_name)
    except ValueError:
        return False
    if type_name == "datetime":
        return ":" in text
    return type_name == "bool" or str(value) == text


def find_common_types(types: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Return one type name for each column. Values of different types are read as strings."""
    common: dict[str, str] = {}
    for names_by_column in types:
        for column, name in names_by_column.items():
            if common.setdefault(column, name) != name:
                common[column] = "str"
    return common


def parse_value(text: str | None, type_name: str) -> Any:
    return None if text is None else PARSERS_BY_TYPE_NAME[type_name](text)
