"""A phase: the mapper, combiner or reducer of one step, which mrjob runs as one process."""

import ast
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tidemill_core.hadoop_streaming.environment import get_task_properties, to_environment
from tidemill_core.hadoop_streaming.properties import NEW_NAMES_BY_OLD
from tidemill_core.mrjob_adapter.api.job import MRJob
from tidemill_core.mrjob_adapter.api.step import MRStep
from tidemill_core.runtime.function_source import find_function_node
from tidemill_core.runtime.task_context import TaskContext

# Each of these reads an iterable argument at most once, and returns no view of it.
_CONSUMERS = frozenset(
    {"sum", "min", "max", "list", "tuple", "set", "frozenset", "dict", "sorted", "any", "all"}
    | {"join", "Counter", "reduce", "mean"}
)
# These are lazy, so their result must be consumed in turn.
_ADAPTERS = frozenset({"zip", "map", "filter", "enumerate"})


@dataclass(frozen=True)
class Phase:
    # The instance that the plan is made from. No task calls its methods.
    job: MRJob
    arguments: tuple[str, ...]
    step_index: int
    step: MRStep
    role: str
    jobconf: Mapping[str, str]

    def __str__(self) -> str:
        function = self.step["mapper_raw"] if self.is_raw else self.step[self.role]
        return getattr(function, "__name__", self.role)

    def _get_fingerprint_state(self) -> object:
        """Omit the input paths, since a shell glob changes them in every run."""
        return vars(self) | {"arguments": None}

    @property
    def is_raw(self) -> bool:
        return self.role == "mapper" and bool(self.step["mapper_raw"])

    def create_job(self) -> MRJob:
        job = type(self.job)(list(self.arguments))
        vars(job.options).update({"step_num": self.step_index, f"run_{self.role}": True})
        return job

    def get_function(self, step: MRStep) -> Callable[..., Any]:
        """Return the per-record function of `step`, which is this step in any instance."""
        if self.role == "mapper":
            return step["mapper_raw"] or step["mapper"] or copy_pair
        function: Callable[..., Any] = step[self.role] or copy_values
        if reads_values_once(function):
            return function

        def pass_iterator(key: Any, values: Any) -> Any:
            return function(key, iter(values))

        return pass_iterator

    def build_variables(self, task: TaskContext, range_index: int = 0) -> dict[str, str]:
        """Return the properties of the phase as environment variables."""
        assert task.spill_directory is not None
        properties = get_task_properties(
            task,
            is_map=self.role != "reducer",
            process_number=task.assignment.task + range_index * task.assignment.stage_tasks,
            output_directory=task.spill_directory,
            client_directory="",
            range_index=range_index,
        )
        # A file in that directory would not be published.
        del properties["mapreduce.task.output.dir"]
        if range_index < len(task.assignment.ranges):
            name = task.assignment.ranges[range_index].file.name
            properties["mapreduce.map.input.file"] = to_input_uri(name)
        return to_environment(normalize_jobconf(self.jobconf, task.conf) | properties, None)


def to_input_uri(name: str) -> str:
    return name if name.startswith("store:") or "://" in name else f"file://{name}"


def normalize_jobconf(*layers: Mapping[str, Any]) -> dict[str, str]:
    """Merge `layers` under Hadoop 2 names. A later layer wins, and None removes a property."""
    merged = {NEW_NAMES_BY_OLD.get(n, n): value for layer in layers for n, value in layer.items()}
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in merged.items()
        if value is not None
    }


@contextmanager
def use_variables(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables` temporarily, since several phases may be pipelined in one process."""
    previous = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def copy_pair(key: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    yield key, value


def copy_values(key: Any, values: Any) -> Iterator[tuple[Any, Any]]:
    for value in values:
        yield key, value


def reads_values_once(function: Callable[..., Any]) -> bool:
    """Whether a list, which the vectorizer needs, is equivalent to the iterator that mrjob passes.

    That holds if the last parameter is used once, outside any loop, by something that consumes it.
    """
    code = getattr(function, "__code__", None)
    definition = code and find_function_node(code)
    if not isinstance(definition, ast.FunctionDef):
        return False
    parameters = definition.args.args[hasattr(function, "__self__") :]
    if len(parameters) != 2:
        return False
    nodes = list(ast.walk(definition))
    uses = [n for n in nodes if isinstance(n, ast.Name) and n.id == parameters[1].arg]
    loads = [use for use in uses if isinstance(use.ctx, ast.Load)]
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    # After `values = list(values)`, the name no longer refers to the iterator.
    match next((s for s in definition.body if set(ast.walk(s)) & set(uses)), None):
        case ast.Assign([ast.Name() as target], value) if target in uses:
            loads = [load for load in loads if load in set(ast.walk(value))]
    if len(loads) != 1:
        return not loads
    is_consumed = False
    node: ast.AST = loads[0]
    while (parent := parents[node]) is not definition:
        match parent:
            case ast.For(iter=iterable) if iterable is node:
                is_consumed = True
            case ast.comprehension(iter=iterable) if iterable is node:
                owner = parents[parent]
                if parent is not owner.generators[0]:  # type: ignore[attr-defined]
                    return False
                is_consumed |= not isinstance(owner, ast.GeneratorExp)
                parent = owner
            case (
                ast.For()
                | ast.While()
                | ast.Lambda()
                | ast.FunctionDef()
                | ast.comprehension()
                | ast.GeneratorExp()
                | ast.ListComp()
                | ast.SetComp()
                | ast.DictComp()
            ):
                return False
            case _ if is_consumed:
                pass
            case ast.Call(ast.Name(name) | ast.Attribute(_, name)) if name in _CONSUMERS:
                is_consumed = True
            case ast.Call(ast.Name(name)) if name in _ADAPTERS:
                pass
            case ast.Starred():
                is_consumed = True
            case _:
                return False
        node = parent
    return is_consumed
