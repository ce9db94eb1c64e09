"""Operator fusion: generates one Python generator function from adjacent per-record steps."""

import linecache
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, groupby
from types import GeneratorType
from typing import TYPE_CHECKING, Any, Literal

from tidemill_core.errors import ContractError
from tidemill_core.operators.udf import UdfOperator
from tidemill_core.runtime.generator_check import create_return_check
from tidemill_core.runtime.interfaces import Operator, Sink
from tidemill_core.runtime.pairs import UNPACK_PAIR_SOURCE, to_mapped_pair, to_pair, to_pairs

if TYPE_CHECKING:
    from tidemill_core.runtime.interfaces import UdfStep
    from tidemill_core.runtime.task_context import TaskContext

# Python allows at most 20 nested blocks.
MAX_FUSED_CALLS = 16


@dataclass(frozen=True)
class UdfCall(Operator):
    """A pipeline step that calls `function` on each record.

    `kind` names the `Pipeline` method. "rank" emits `function(key, value)` with the pair as value.
    """

    kind: Literal["map", "flat_map", "filter", "rank", "map_values", "flat_map_values", "key_by"]
    function: Callable[..., Any]

    @property
    def keeps_keys(self) -> bool:
        return self.kind in ("filter", "map_values", "flat_map_values")

    @property
    def is_one_to_one(self) -> bool:
        return self.kind in ("map", "rank", "map_values", "key_by")

    def __str__(self) -> str:
        return f"{self.kind}({getattr(self.function, '__name__', type(self.function).__name__)})"


@dataclass(frozen=True)
class FusedCalls(Operator):
    calls: tuple[UdfCall, ...]

    def get_udf_steps(self) -> Sequence[UdfStep]:
        return [(call.kind, call.function) for call in self.calls]

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        is_one_mapper = [call.kind for call in self.calls] == ["flat_map"]
        function = self.calls[0].function if is_one_mapper else compile_fused_function(self.calls)
        steps = () if is_one_mapper else self.get_udf_steps()
        return UdfOperator(function, "map", steps=steps).open_mapper(task, sink)

    def __str__(self) -> str:
        return " + ".join(map(str, self.calls))


def fuse_calls(steps: Sequence[Operator]) -> list[Operator]:
    """Return `steps` with each run of adjacent calls, fused or not, merged into `FusedCalls`."""
    fused: list[Operator] = []
    for are_calls, run in groupby(steps, lambda step: isinstance(step, UdfCall | FusedCalls)):
        if are_calls:
            calls = (call for step in run for call in getattr(step, "calls", [step]))
            fused += map(FusedCalls, batched(calls, MAX_FUSED_CALLS, strict=False))
        else:
            fused += run
    return fused


def _to_values(returned: Any) -> Iterable[Any]:
    try:
        values: Iterator[Any] = iter(returned)
    except TypeError:
        raise ContractError(
            f"The function passed to flat_map_values returned a value of type "
            f"{type(returned).__name__}, which is not iterable. For one value, use map_values."
        ) from None
    return values


def compile_fused_function(calls: Sequence[UdfCall]) -> Callable[[Any, Any], Any]:
    names: dict[str, Any] = {f"step{n}": call.function for n, call in enumerate(calls)}
    names |= {"to_pair": to_pair, "to_pairs": to_pairs, "GeneratorType": GeneratorType}
    names |= {"to_mapped_pair": to_mapped_pair, "to_values": _to_values}
    names |= {f"check{n}": create_return_check(call.function) for n, call in enumerate(calls)}
    lines = [f"{line}\n" for line in _generate_source(calls)]
    # The file name keeps this frame out of the user's tracebacks. The inliner needs the source.
    filename = f"{__file__}:{'+'.join(call.kind for call in calls)}"
    linecache.cache[filename] = (0, None, lines, filename)
    exec(compile("".join(lines), filename, "exec"), names)
    fused: Callable[[Any, Any], Any] = names["fused"]
    return fused


def _generate_source(calls: Sequence[UdfCall]) -> Iterator[str]:
    """Yield the lines of the fused function. Each step assigns its output to `key` and `value`."""
    yield "def fused(key, value):"
    indent, skip_statement = " ", "return"
    for index, call in enumerate(calls):
        call_source = f"step{index}(key, value)"
        match call.kind:
            case "filter":
                lines = [f"if not {call_source}: {skip_statement}"]
            case "rank":
                lines = [f"key, value = {call_source}, (key, value)"]
            case "map_values":
                lines = [f"value = step{index}(value)"]
            case "key_by":
                lines = [f"key = step{index}(value)"]
            case "flat_map_values":
                # Later steps reassign `key` inside the loop.
                lines = [
                    f"key{index}, values = key, step{index}(value)",
                    "if type(values) is not GeneratorType:",
                    f" if values is None: {skip_statement}",
                    " values = to_values(values)",
                    f"elif check{index} and values.gi_code is not check{index}.safe_code:",
                    f" values = check{index}.wrap_generator(values)",
                    "for value in values:",
                    f" key = key{index}",
                ]
            case "map":
                unpacking = (
                    line.replace("to_pair", "to_mapped_pair") for line in UNPACK_PAIR_SOURCE
                )
                lines = [f"pair = {call_source}", *unpacking]
            case "flat_map":
                lines = [
                    f"pairs = {call_source}",
                    "if type(pairs) is not GeneratorType:",
                    f" if pairs is None: {skip_statement}",
                    " pairs = to_pairs(pairs)",
                    f"elif check{index} and pairs.gi_code is not check{index}.safe_code:",
                    f" pairs = check{index}.wrap_generator(pairs)",
                    "for pair in pairs:",
                    *(f" {line}" for line in UNPACK_PAIR_SOURCE),
                ]
        yield from (indent + line for line in lines)
        if call.kind.startswith("flat_map"):
            indent, skip_statement = f"{indent} ", "continue"
    yield f"{indent}yield key, value"
