"""Descriptors of the built-in reducers. Each one is also its own combiner."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from tidemill_core.runtime.interfaces import Combiner, GroupSink, Operator, Sink
from tidemill_core.validation import (
    check_count,
    check_optional_function,
    check_type,
    make_argument_error,
)

if TYPE_CHECKING:
    from tidemill_core.operators.aggregates_exec import Aggregator
    from tidemill_core.runtime.task_context import TaskContext


class Aggregate(Operator, ABC):
    # Whether its output is valid as its input. If not, it combines through `PartialAggregate`.
    is_mergeable: ClassVar[bool] = True

    @abstractmethod
    def create_aggregator(self, task: TaskContext) -> Aggregator: ...

    def open_reducer(self, task: TaskContext, sink: Sink) -> GroupSink:
        return self.create_aggregator(task).open_reducer(sink, input_is_partial=False)

    def open_combiner(self, task: TaskContext) -> Combiner:
        return self.create_aggregator(task) if self.is_mergeable else super().open_combiner(task)

    def get_implicit_combiner(self) -> Operator | None:
        return self if self.is_mergeable else None


@dataclass(frozen=True)
class PartialAggregate(Operator):
    """A two-phase aggregation.

    The mapper creates accumulators, the combiner merges them, and the reducer extracts the output.
    """

    aggregate: Aggregate

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        return self.aggregate.create_aggregator(task).open_mapper(sink)

    def open_combiner(self, task: TaskContext) -> Combiner:
        return self.aggregate.create_aggregator(task)

    def open_reducer(self, task: TaskContext, sink: Sink) -> GroupSink:
        return self.aggregate.create_aggregator(task).open_reducer(sink, input_is_partial=True)

    def __str__(self) -> str:
        return str(self.aggregate)


@dataclass(frozen=True)
class Sum(Aggregate):
    """Emits each key with `sum(values)`. Ints are added exactly, and tuples field by field."""

    def create_aggregator(self, task: TaskContext) -> Aggregator:
        from tidemill_core.operators.aggregates_exec import SumAggregator

        return SumAggregator(task, self)


@dataclass(frozen=True)
class Count(Aggregate):
    """Emits each key with the number of its values."""

    is_mergeable = False

    def create_aggregator(self, task: TaskContext) -> Aggregator:
        from tidemill_core.operators.aggregates_exec import CountAggregator

        return CountAggregator(task, self)


@dataclass(frozen=True)
class Mean(Aggregate):
    """Emits each key with `sum(values) / len(values)`, for tuples field by field."""

    is_mergeable = False

    def create_aggregator(self, task: TaskContext) -> Aggregator:
        from tidemill_core.operators.aggregates_exec import MeanAggregator

        return MeanAggregator(task, self)


@dataclass(frozen=True)
class Top(Aggregate):
    """Emits each key with each of its `n` largest values, in descending order.

    `key` ranks the values, as in `sorted`. Ties go to the earlier value. With `smallest`, it emits
    the `n` smallest values in ascending order.
    """

    n: int
    _: KW_ONLY
    key: Callable[[Any], Any] | None = None
    smallest: bool = False

    def __post_init__(self) -> None:
        check_count("Top's n", self.n, minimum=1)
        check_optional_function("key=", self.key, "value")
        check_type("smallest=", self.smallest, bool, "True or False")

    def create_aggregator(self, task: TaskContext) -> Aggregator:
        from tidemill_core.operators.aggregates_exec import TopKAggregator

        return TopKAggregator(task, self, self.n, self.key, self.smallest)


@dataclass(frozen=True, kw_only=True)
class _MinMaxAggregate(Aggregate):
    key: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        check_optional_function("key=", self.key, "value")

    def create_aggregator(self, task: TaskContext) -> Aggregator:
        from tidemill_core.operators.aggregates_exec import TopKAggregator

        return TopKAggregator(task, self, 1, self.key, smallest=isinstance(self, Min))


class Min(_MinMaxAggregate):
    """Emits each key with `min(values, key=key)`."""


class Max(_MinMaxAggregate):
    """Emits each key with `max(values, key=key)`."""


@dataclass(frozen=True)
class Distinct(Aggregate):
    """Emits each key with each of its distinct values, ascending. They must be valid keys."""

    def create_aggregator(self, task: TaskContext) -> Aggregator:
        from tidemill_core.operators.aggregates_exec import DistinctAggregator

        return DistinctAggregator(task, self)


@dataclass(frozen=True)
class Fieldwise(Aggregate):
    """Reduces tuples, each field with the reducer at its index in `fields`."""

    fields: tuple[Aggregate, ...]

    is_mergeable = False

    def __post_init__(self) -> None:
        if not self.fields or not all(
            isinstance(field, Sum | Count | Mean | Min | Max) for field in self.fields
        ):
            expected = "made of tm.Sum(), tm.Count(), tm.Mean(), tm.Min() and tm.Max()"
            raise make_argument_error("A tuple of reducers", self.fields, expected)

    def create_aggregator(self, task: TaskContext) -> Aggregator:
        from tidemill_core.operators.aggregates_exec import FieldwiseAggregator

        return FieldwiseAggregator(task, self, [f.create_aggregator(task) for f in self.fields])

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.fields))})"
