"""Compiles a simple regular expression to the steps that `regex_scanner` executes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import takewhile
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

MAX_LITERAL_BYTES = 8
UNBOUNDED: int = _parser.MAXREPEAT
_SINGLE_CHARACTERS = ("LITERAL", "NOT_LITERAL", "ANY", "IN")


@dataclass(frozen=True)
class CharacterClass:
    """The characters that `pattern` matches."""

    pattern: re.Pattern[str]

    def __contains__(self, character: str) -> bool:
        return self.pattern.match(character) is not None

    @cached_property
    def ascii_members(self) -> bytes:
        return bytes(code_point for code_point in range(0x80) if chr(code_point) in self)


@dataclass(frozen=True)
class Run:
    """As many characters of `members` as there are, up to `maximum`."""

    members: CharacterClass
    minimum: int
    maximum: int
    # If set, the run ends where this literal last occurs in it, or first if it `is_lazy`.
    terminator: bytes = b""
    is_lazy: bool = False
    # How many bytes of `terminator` are members. It is most often at the end, as in `\S+Z`.
    reserved_bytes: int = 0


@dataclass(frozen=True)
class Branches:
    """The first of `options` that matches. None of them can match in more than one way."""

    options: tuple[tuple[Step, ...], ...]


# Bytes are a literal. An int is a capture boundary: `2 * group`, plus 1 at its end. None is `$`.
type Step = bytes | Run | Branches | int | None


class _UnscannableError(Exception):
    pass


@lru_cache(maxsize=256)
def compile_steps(pattern: re.Pattern[str]) -> tuple[Step, ...] | None:
    """Return None unless the scanner supports `pattern`, which `translate_pattern` accepts."""
    with suppress(_UnscannableError):
        if not pattern.flags & re.IGNORECASE:
            nodes = [*_parser.parse(pattern.pattern, pattern.flags)]
            if nodes and nodes[0] == (_parser.AT, _parser.AT_BEGINNING):
                return (b"", *_compile_sequence(nodes[1:], pattern.flags))
            return _compile_sequence(nodes, pattern.flags)
    return None


def iter_classes(steps: tuple[Step, ...]) -> Iterator[CharacterClass]:
    for step in steps:
        if isinstance(step, Run):
            yield step.members
        for option in step.options if isinstance(step, Branches) else ():
            yield from iter_classes(option)


def _flatten_groups(nodes: Any) -> Iterator[tuple[Any, Any]]:
    for operation, value in nodes:
        if operation in (_parser.MAX_REPEAT, _parser.MIN_REPEAT):
            yield operation, (value[0], value[1], [*value[2]])
        elif operation is not _parser.SUBPATTERN:
            yield operation, value
        elif group := value[0]:
            yield from ((None, 2 * group), *_flatten_groups(value[3]), (None, 2 * group + 1))
        else:
            yield from _flatten_groups(value[3])


def _iter_literal(nodes: Any) -> Iterator[str]:
    """Yield the literal characters with which `nodes` begin, across capture boundaries."""
    for operation, value in nodes:
        if operation is _parser.LITERAL:
            yield chr(value)
        elif operation is not None:
            return


def _compile_sequence(nodes: Any, flags: int) -> tuple[Step, ...]:
    nodes = [*_flatten_groups(nodes)]
    steps: list[Step] = []

    def get_class(node: Any) -> CharacterClass:
        pattern = _compiler.compile(_parser.SubPattern(_parser.State(), [node]), flags)
        return CharacterClass(pattern)

    for index, (operation, value) in enumerate(nodes):
        match getattr(operation, "name", None), value:
            case None, boundary:
                steps.append(boundary)
            case "LITERAL", code_point:
                literal, last = chr(code_point).encode(), steps[-1] if steps else None
                if isinstance(last, bytes) and len(last + literal) <= MAX_LITERAL_BYTES:
                    steps[-1] = last + literal
                else:
                    steps.append(literal)
            case name, _ if name in _SINGLE_CHARACTERS:
                steps.append(Run(get_class(nodes[index]), 1, 1))
            case "MAX_REPEAT" | "MIN_REPEAT" as name, (minimum, maximum, [node]) if (
                node[0].name in _SINGLE_CHARACTERS
            ):
                run = Run(get_class(node), minimum, maximum, is_lazy=name == "MIN_REPEAT")
                steps.append(_add_terminator(run, "".join(_iter_literal(nodes[index + 1 :]))))
            case "MAX_REPEAT", (0, 1, body):
                steps.append(_compile_branches([body, []], flags))
            case "BRANCH", (_, branches):
                steps.append(_compile_branches(branches, flags))
            case "AT", _parser.AT_END | _parser.AT_END_STRING:
                steps.append(None)
            case _:
                raise _UnscannableError
    return tuple(steps)


def _add_terminator(run: Run, literal: str) -> Run:
    """Python tries other lengths of the run, but fails at once unless `literal` follows."""
    terminator = literal.encode()[:MAX_LITERAL_BYTES]
    if run.is_lazy:
        if not literal or run.minimum > 1 or run.maximum != UNBOUNDED:
            raise _UnscannableError
        return replace(run, terminator=terminator)
    reserved_bytes = len("".join(takewhile(run.members.__contains__, literal)).encode())
    if not reserved_bytes or run.maximum != UNBOUNDED:
        return run
    return replace(run, terminator=terminator, reserved_bytes=reserved_bytes)


def _compile_branches(branches: Any, flags: int) -> Branches:
    options = tuple(_compile_sequence(branch, flags) for branch in branches)
    for steps in options:
        # Python could backtrack into an earlier run, and so match where the scanner does not.
        if not all(isinstance(step, bytes) for step in steps[:-1]) or any(
            not isinstance(step, bytes | Run) for step in steps[-1:]
        ):
            raise _UnscannableError
    return Branches(options)
