"""The descriptor of a per-record UDF: a user function or class."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MethodType
from typing import TYPE_CHECKING, Any

from tidemill_core.errors import UsageError
from tidemill_core.runtime.context import Context
from tidemill_core.runtime.context_parameter import takes_context
from tidemill_core.runtime.interfaces import Combiner, GroupSink, Operator, Sink
from tidemill_core.validation import accepts_arguments

if TYPE_CHECKING:
    from tidemill_core.runtime.interfaces import UdfStep
    from tidemill_core.runtime.task_context import TaskContext

_HOOKS_BY_MRJOB_NAME = {
    f"{role}_{moment}": hook
    for role in ("mapper", "combiner", "reducer")
    for moment, hook in (("init", "setup"), ("final", "cleanup"))
}


class _UdfClass:
    if TYPE_CHECKING:
        # The context parameter is optional, so there is no single signature.
        setup: Callable[..., Any]
        cleanup: Callable[..., Any]


class Mapper(_UdfClass):
    """The class form of a mapper.

    Define `map(self, key, value)`, and optionally `setup` and `cleanup`. All three may take the
    context as a last argument, and may emit pairs. Each task attempt gets its own instance.
    """


class Reducer(_UdfClass):
    """The class form of a reducer or combiner: as `Mapper`, with `reduce(self, key, values)`."""


@dataclass(frozen=True)
class BoundUdf:
    """A UDF and its lifecycle hooks, bound to one attempt's context."""

    setup: Callable[[], Any] | None
    cleanup: Callable[[], Any] | None
    function: Callable[..., Any]
    # The arguments that follow the key and the value.
    extra_arguments: tuple[Context, ...]

    @cached_property
    def call(self) -> Callable[[Any, Any], Any]:
        if not self.extra_arguments:
            return self.function
        function, context = self.function, self.extra_arguments[0]
        return lambda key, value: function(key, value, context)


@dataclass(frozen=True)
class UdfOperator(Operator):
    """A function, or a class or object with the method `method`."""

    target: Any
    method: str
    # Overrides of the job's configuration for this step.
    conf: Mapping[str, str] = field(default_factory=dict)
    # The pipeline steps that `target` is generated from, if it is.
    steps: Sequence[UdfStep] = ()

    def __post_init__(self) -> None:
        role = {"map": "mapper", "reduce": "reducer"}[self.method]
        arguments = "key, value" if self.method == "map" else "key, values"
        if self._has_method:
            for mrjob_name, hook_name in _HOOKS_BY_MRJOB_NAME.items():
                if hasattr(self.target, mrjob_name) and not hasattr(self.target, hook_name):
                    raise UsageError(
                        f"{self}.{mrjob_name} would never be called. Name it `{hook_name}`."
                    )
            function = getattr(self.target, self.method)
            is_unbound = isinstance(self.target, type) and inspect.isfunction(
                inspect.getattr_static(self.target, self.method)
            )
            argument_count = 3 if is_unbound else 2
        elif isinstance(self.target, type | _UdfClass) or not callable(self.target):
            raise UsageError(
                f"A {role} must be a function, or a class with `{self.method}(self, {arguments})`. "
                f"{self} is neither."
            )
        else:
            function, argument_count = self.target, 2
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError(f"The {role} {self} is async. Define it with def, not async def.")
        if not (
            accepts_arguments(function, argument_count)
            or accepts_arguments(function, argument_count + 1)
        ):
            raise UsageError(
                f"The {role} {self} must take ({arguments}) or ({arguments}, context), "
                f"but it takes {inspect.signature(function)}."
            )

    @property
    def _has_method(self) -> bool:
        return callable(getattr(self.target, self.method, None))

    def __str__(self) -> str:
        return getattr(self.target, "__name__", None) or repr(self.target)

    @property
    def display_name(self) -> str:
        functions = [getattr(function, "wrapped_function", function) for _, function in self.steps]
        user_functions = [
            function
            for function in functions
            if not str(getattr(function, "__module__", "")).startswith("tidemill_core.")
        ]
        names = (getattr(each, "__name__", "function") for each in user_functions or functions)
        return " + ".join(names) or str(self)

    def get_udf_steps(self) -> Sequence[UdfStep]:
        function = getattr(self.target, self.method) if self._has_method else self.target
        if isinstance(self.target, type) and inspect.isfunction(
            inspect.getattr_static(self.target, self.method)
        ):
            function = MethodType(function, self.target)
        return [("flat_map", function)]

    def bind(
        self, task: TaskContext, write: Callable[[Any, Any], None]
    ) -> tuple[BoundUdf, Context]:
        context = Context(task, write, {**task.conf, **self.conf})
        if not self._has_method:
            return BoundUdf(None, None, *_pair_with_extra_arguments(self.target, context)), context
        instance = self.target() if isinstance(self.target, type) else _copy_instance(self.target)
        setup, cleanup = (_bind_hook(instance, name, context) for name in ("setup", "cleanup"))
        method = getattr(instance, self.method)
        return BoundUdf(setup, cleanup, *_pair_with_extra_arguments(method, context)), context

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        from tidemill_core.operators.vectorized_exec import VectorizedMapper

        return VectorizedMapper(self, task, sink)

    def open_reducer(self, task: TaskContext, sink: Sink) -> GroupSink:
        from tidemill_core.operators.vectorized_exec import VectorizedReducer

        return VectorizedReducer(self, task, sink)

    def open_combiner(self, task: TaskContext) -> Combiner:
        from tidemill_core.operators.vectorized_exec import VectorizedCombiner

        return VectorizedCombiner(self, task)


def to_operator(target: object, method: str) -> Operator:
    if isinstance(target, type) and issubclass(target, Operator):
        return target()
    return target if isinstance(target, Operator) else UdfOperator(target, method)


def _copy_instance(instance: object) -> object:
    # A task process runs many attempts, which must not share the instance's state.
    try:
        return copy.deepcopy(instance)
    except TypeError as error:
        raise UsageError(
            f"Each task needs its own copy of the {type(instance).__name__} object ({error}). "
            "Open files, locks and connections in `setup`, not in `__init__`."
        ) from None


def _pair_with_extra_arguments(
    function: Callable[..., Any], context: Context
) -> tuple[Callable[..., Any], tuple[Context, ...]]:
    return function, (context,) if takes_context(function, 2) else ()


def _bind_hook(instance: object, name: str, context: Context) -> Callable[[], Any] | None:
    method: Callable[..., Any] | None = getattr(instance, name, None)
    if method is not None and takes_context(method, 0):
        return lambda: method(context)
    return method
