"""The operators that only pipelines use."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tidemill_core.errors import UsageError
from tidemill_core.jobs.physical_plan import BroadcastReader
from tidemill_core.operators.aggregates import Aggregate, PartialAggregate
from tidemill_core.operators.internal import (
    DropKeys,
    KeyByIndex,
    KeyByRecord,
    LocalTopK,
    UnwrapPairs,
)
from tidemill_core.operators.udf import UdfOperator
from tidemill_core.pipelines.fusion import FusedCalls
from tidemill_core.runtime.interfaces import GroupSink, Operator, Partitioner, Sink
from tidemill_proto.job_pb2 import SplittableJoin

if TYPE_CHECKING:
    import polars as pl

    from tidemill_core.columnar.grouped_batch import GroupedBatch
    from tidemill_core.columnar.sort import Indices
    from tidemill_core.operators.aggregates_exec import Aggregator
    from tidemill_core.runtime.interfaces import UdfStep
    from tidemill_core.runtime.task_context import TaskContext

# These select records of the left side, and ignore the values of the right.
FILTERING_JOIN_TYPES = ("semi", "anti")


def select_key(key: Any, value: Any) -> tuple[None, Any]:
    return None, key


def select_value(key: Any, value: Any) -> tuple[None, Any]:
    return None, value


@dataclass(frozen=True)
class Fold(Operator):
    """A reducer and combiner that folds each key's values with an associative `function`."""

    function: Callable[[Any, Any], Any]

    def open_reducer(self, task: TaskContext, sink: Sink) -> GroupSink:
        return self.open_combiner(task).open_reducer(sink, input_is_partial=True)

    def open_combiner(self, task: TaskContext) -> Aggregator:
        from tidemill_core.operators.aggregates_exec import ReduceAggregator

        function, reduce = self.function, functools.reduce
        reducer = UdfOperator(
            lambda key, values: [(key, reduce(function, values))],
            "reduce",
            steps=self.get_udf_steps(),
        )
        return ReduceAggregator(task, self, reducer.open_combiner(task))

    def get_udf_steps(self) -> Sequence[UdfStep]:
        return [("fold", self.function)]

    def get_implicit_combiner(self) -> Operator:
        return self

    def __str__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


@dataclass(frozen=True)
class Accumulate(Operator):
    """The map side of `aggregate_by_key`, which turns values into accumulators."""

    zero: Any
    function: Callable[[Any, Any], Any]
    # As in `Shuffle`.
    key_decoder: Callable[[Any], object] | None = None

    def add_to_zero(self, value: Any) -> Any:
        """Return the accumulator of one value. `zero` must be immutable."""
        return self.function(self.zero, value)

    def add_values(self, key: Any, values: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        yield key, functools.reduce(self.function, values, copy.deepcopy(self.zero))

    def get_udf_steps(self) -> Sequence[UdfStep]:
        bound = functools.partial(self.function, self.zero)
        return [("accumulate", functools.update_wrapper(bound, self.function, updated=()))]

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        from tidemill_core.pipelines.grouping_exec import ReduceBatchesExec

        with task.use_key_decoder(self.key_decoder):
            operator = UdfOperator(self.add_values, "reduce", steps=self.get_udf_steps())
            reducer = operator.open_reducer(task, sink)
        return ReduceBatchesExec(task, reducer)

    def __str__(self) -> str:
        return f"accumulate({getattr(self.function, '__name__', type(self.function).__name__)})"


@dataclass(frozen=True)
class Sample(Operator):
    """Keeps each record with the probability `fraction`."""

    fraction: float
    seed: int

    keeps_keys = True

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        from tidemill_core.pipelines.selection_exec import SampleExec

        return SampleExec(task, sink, self.fraction, self.seed)

    def __str__(self) -> str:
        return f"sample {self.fraction}"


class RoundRobin(Operator, Partitioner):
    """Wraps each pair as a value, under a key by which it then deals the pairs to partitions."""

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        from tidemill_core.pipelines.grouping_exec import NumberRecordsExec

        return NumberRecordsExec(task, sink)

    def assign_partitions(self, key_frame: pl.DataFrame, count: int, /) -> Indices:
        from tidemill_core.pipelines.grouping_exec import assign_round_robin

        return assign_round_robin(key_frame, count)

    def __str__(self) -> str:
        return "round robin"


@dataclass(frozen=True)
class MissingKeysCheck(DropKeys):
    """Raises `message` at run time, not compile time, as a test may replace the file with pairs."""

    message: str

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        raise UsageError(self.message)

    def __str__(self) -> str:
        return "(fails: no keys)"


@dataclass(frozen=True)
class CollectGroups(Operator):
    """A reducer that emits each key with the list of its values."""

    def open_reducer(self, task: TaskContext, sink: Sink) -> GroupSink:
        from tidemill_core.operators.group_exec import CollectGroupsExec

        return CollectGroupsExec(sink)

    def __str__(self) -> str:
        return "group"


class First(Aggregate):
    """Emits each key with its first value."""

    def create_aggregator(self, task: TaskContext) -> Aggregator:
        from tidemill_core.operators.aggregates_exec import FirstAggregator

        return FirstAggregator(task, self)


@dataclass(frozen=True)
class TagJoinSide(Operator):
    """Tags each value with its join side."""

    is_right: bool
    keeps_values: bool = True

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        from tidemill_core.pipelines.join_exec import TagValuesExec

        return TagValuesExec(sink, self.is_right, self.keeps_values)

    def tag_groups(self, groups: GroupedBatch) -> GroupedBatch:
        from tidemill_core.pipelines.join_exec import tag_values

        values = groups.values if self.keeps_values else None
        return replace(groups, values=tag_values(self.is_right, values, groups.values.height))

    def __str__(self) -> str:
        return "right side" if self.is_right else "left side"


@dataclass(frozen=True)
class TagInput(Operator):
    """Tags each value with the `index` of its pipeline among those of a `cogroup`."""

    index: int

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        from tidemill_core.pipelines.join_exec import TagValuesExec

        return TagValuesExec(sink, self.index)

    def __str__(self) -> str:
        return f"input {self.index + 1}"


@dataclass(frozen=True)
class CollectCoGroups(Operator):
    """A reducer that emits each key with a list for each index of `TagInput`."""

    input_count: int

    def open_reducer(self, task: TaskContext, sink: Sink) -> GroupSink:
        from tidemill_core.pipelines.grouping_exec import CoGroupExec

        return CoGroupExec(sink, self.input_count)

    def __str__(self) -> str:
        return "cogroup"


@dataclass(frozen=True)
class SortMergeJoin(Operator):
    """Joins the values that `TagJoinSide` tagged. Each key's right values must come first."""

    how: str
    # How many inputs of the shuffle's writer are the right side. None if one side is static.
    right_input_count: int | None = None

    def get_splittable_join(self, mappers: Sequence[Operator]) -> SplittableJoin | None:
        if self.right_input_count is None or not all(
            isinstance(mapper, _TASK_INDEPENDENT_MAPPERS) for mapper in mappers
        ):
            return None
        return SplittableJoin(
            right_input_count=self.right_input_count,
            can_split_right=self.how not in FILTERING_JOIN_TYPES,
        )

    def open_reducer(self, task: TaskContext, sink: Sink) -> GroupSink:
        from tidemill_core.pipelines.join_exec import SemiJoinExec, SortMergeJoinExec

        if self.how in FILTERING_JOIN_TYPES:
            return SemiJoinExec(sink, keeps_matches=self.how == "semi")
        return SortMergeJoinExec(task, sink, self.how)

    def __str__(self) -> str:
        return f"{self.how} join"


@dataclass(frozen=True, kw_only=True)
class BroadcastJoin(BroadcastReader):
    how: str

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        from tidemill_core.pipelines.join_exec import BroadcastJoinExec, BroadcastSemiJoinExec

        if self.how in FILTERING_JOIN_TYPES:
            return BroadcastSemiJoinExec(task, sink, self.index, keeps_matches=self.how == "semi")
        return BroadcastJoinExec(task, sink, self.how, self.index)

    def __str__(self) -> str:
        return f"{self.how} broadcast join"


# With these mappers, a job's result does not depend on how their input is divided among tasks.
_TASK_INDEPENDENT_MAPPERS = (
    Accumulate,
    BroadcastJoin,
    DropKeys,
    FusedCalls,
    KeyByIndex,
    KeyByRecord,
    LocalTopK,
    PartialAggregate,
    TagInput,
    TagJoinSide,
    UnwrapPairs,
)
