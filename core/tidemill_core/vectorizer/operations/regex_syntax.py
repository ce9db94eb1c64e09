"""Translates a Python regular expression to the syntax of Rust's regex crate, which Polars uses."""

import re
from dataclasses import dataclass
from functools import lru_cache
from re import _parser  # type: ignore[attr-defined]
from typing import Any

import polars as pl

from tidemill_core.vectorizer.operations.unicode import get_common_ranges

_PREDICATES_BY_CATEGORY = {
    "DIGIT": re.compile(r"\d").match,
    "WORD": re.compile(r"\w").match,
    "SPACE": re.compile(r"\s").match,
}
_SYNTAX_BY_ANCHOR = {
    "AT_BEGINNING": r"\A",
    "AT_BEGINNING_STRING": r"\A",
    "AT_END": r"\z",
    "AT_END_STRING": r"\z",
    "AT_BOUNDARY": r"(?-u:\b)",
}


class _UntranslatableError(Exception):
    pass


@dataclass
class Translation:
    syntax: str = ""
    # The two engines step over empty matches differently.
    may_be_empty: bool = False
    # Word boundaries and case folding are translated for ASCII text only.
    requires_ascii: bool = False
    # Categories such as `\w` are translated for the characters of common alphabets.
    has_categories: bool = False
    # Python's `$` also matches before a final newline.
    has_dollar: bool = False


@lru_cache(maxsize=256)
def translate_pattern(pattern: re.Pattern[Any]) -> Translation | None:
    """Return None if the pattern uses a feature whose meaning could differ."""
    if not isinstance(pattern.pattern, str):
        return None
    if pattern.flags & ~(re.UNICODE | re.IGNORECASE | re.DOTALL | re.VERBOSE):
        return None
    ignores_case = bool(pattern.flags & re.IGNORECASE)
    parsed = _parser.parse(pattern.pattern, pattern.flags)
    translation = Translation(may_be_empty=parsed.getwidth()[0] == 0, requires_ascii=ignores_case)
    flags = "i" * ignores_case + "s" * bool(pattern.flags & re.DOTALL)
    try:
        translation.syntax = (
            f"(?{flags}:{_Translator(translation, ignores_case).translate(parsed)})"
        )
        pl.Series([""]).str.contains(translation.syntax)
    except _UntranslatableError, pl.exceptions.PolarsError:
        return None
    return translation


@dataclass
class _Translator:
    translation: Translation
    ignores_case: bool
    repeat_depth: int = 0

    def translate(self, nodes: Any) -> str:
        return "".join(self._translate_node(operation.name, value) for operation, value in nodes)

    def _translate_node(self, operation: str, value: Any) -> str:
        match operation, value:
            case "LITERAL", code_point:
                return self._escape(code_point)
            case "NOT_LITERAL", code_point:
                return f"[^{self._escape(code_point)}]"
            case "ANY", _:
                return "."
            case "IN", members:
                return f"[{self.translate(members)}]"
            case "NEGATE", _:
                return "^"
            case "RANGE", (first, last):
                return f"{self._escape(first)}-{self._escape(last)}"
            case "CATEGORY", category:
                self.translation.has_categories = True
                negation = "^" if "_NOT_" in category.name else ""
                predicate = _PREDICATES_BY_CATEGORY[category.name.rpartition("_")[2]]
                return f"[{negation}{get_common_ranges(predicate)}]"
            case "BRANCH", (_, branches):
                return f"(?:{'|'.join(map(self.translate, branches))})"
            # The engines keep different captures from the earlier rounds of a repetition.
            case "SUBPATTERN", (group, 0, 0, body) if not (group and self.repeat_depth):
                return f"({'' if group else '?:'}{self.translate(body)})"
            case "MAX_REPEAT" | "MIN_REPEAT", (minimum, maximum, body) if (
                maximum and body.getwidth()[0]
            ):
                self.repeat_depth += maximum > 1
                syntax = self.translate(body)
                self.repeat_depth -= maximum > 1
                limit = "" if maximum == _parser.MAXREPEAT else maximum
                return f"(?:{syntax}){{{minimum},{limit}}}{'?' * (operation == 'MIN_REPEAT')}"
            case "AT", anchor if anchor.name in _SYNTAX_BY_ANCHOR:
                self.translation.requires_ascii |= anchor.name == "AT_BOUNDARY"
                self.translation.has_dollar |= anchor.name == "AT_END"
                return _SYNTAX_BY_ANCHOR[anchor.name]
        raise _UntranslatableError

    def _escape(self, code_point: int) -> str:
        if self.ignores_case and code_point > 0x7F:
            raise _UntranslatableError
        return f"\\x{{{code_point:x}}}"
