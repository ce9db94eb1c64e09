"""The `Pipeline` API. Each operation lazily adds a node to an immutable logical plan."""

import copy
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self, get_args

from tidemill_core.errors import UsageError
from tidemill_core.formats import JsonLines
from tidemill_core.formats.base import InputFormat, OutputFormat
from tidemill_core.jobs.job import (
    BaseJob,
    OperatorLike,
    build_operator,
)
from tidemill_core.operators.aggregates import Aggregate, Fieldwise
from tidemill_core.operators.udf import UdfOperator
from tidemill_core.pipelines import logical_plan
from tidemill_core.pipelines.continuous.windowed_pipeline import WindowedPipeline
from tidemill_core.pipelines.continuous.windows import (
    Duration,
    Session,
    Sliding,
    Tumbling,
    to_micros,
)
from tidemill_core.pipelines.fusion import UdfCall
from tidemill_core.pipelines.logical_plan import JoinType, Node, PairFunction
from tidemill_core.pipelines.operators import (
    Accumulate,
    CollectGroups,
    Fold,
    Sample,
    select_key,
    select_value,
)
from tidemill_core.pipelines.pipeline_job import PipelineJob
from tidemill_core.runtime.context_parameter import takes_context
from tidemill_core.runtime.interfaces import Operator
from tidemill_core.storage.modes import check_mode
from tidemill_core.validation import (
    PathLike,
    accepts_arguments,
    check_count,
    check_function,
    check_optional_function,
    check_type,
    make_argument_error,
    to_paths,
)

# Every task process compiles the whole plan.
MAX_DEPTH = 5000
# A right side that `take` limits to at most this many records is broadcast automatically.
MAX_BROADCAST_RECORDS = 1000

type ValueFunction = Callable[[Any], Any]
type Merger = Callable[[Any, Any], Any] | Aggregate | tuple[Aggregate, ...]


@dataclass(frozen=True, repr=False)
class Pipeline(PipelineJob):
    """A lazy dataset of (key, value) pairs. Create one with `read`."""

    _depth: int = 0

    @classmethod
    def read(
        cls,
        path: PathLike | Sequence[PathLike] | None = None,
        format: InputFormat | None = None,
        *,
        name: str = "",
        files: PathLike | Sequence[PathLike] = (),
    ) -> Self:
        """Read the files, directories or globs in `path`, or by default those passed at submission.

        `name` and `files` have the same meaning as in `Job`.
        """
        if isinstance(path, InputFormat) and format is None:
            raise UsageError("read's first argument is a path. Use read(format=...).")
        check_type("format=", format, InputFormat | None, "a format such as tm.Csv()")
        check_type("name=", name, str, "a string")
        source = logical_plan.Read(to_paths("The path to read", path), format)
        return cls(source, name, to_paths("files=", files))

    def map(self, function: PairFunction) -> Self:
        """Replace each pair by the pair that `function(key, value)` returns."""
        _check_pair_function("map", function, "map_values")
        return self._append_step(UdfCall("map", function))

    def flat_map(self, mapper: OperatorLike) -> Self:
        """Replace each pair by the pairs that `mapper`, a function, class or batch UDF, emits."""
        step = build_operator(mapper, "mapper")
        is_function = isinstance(step, UdfOperator) and not hasattr(step.target, "map")
        if isinstance(step, UdfOperator) and is_function and not takes_context(step.target, 2):
            step = UdfCall("flat_map", step.target)
        return self._append_step(step)

    def filter(self, function: PairFunction) -> Self:
        """Keep the pairs for which `function(key, value)` is true."""
        _check_pair_function("filter", function, "lambda _, value: ...")
        return self._append_step(UdfCall("filter", function))

    def map_reduce(self, job: BaseJob) -> Self:
        """Run `job` on the pairs."""
        check_type("map_reduce's argument", job, BaseJob, "a tm.Job")
        job.check_can_follow()
        return self._append_node(logical_plan.MapReduce(self._root, job))

    def map_values(self, function: ValueFunction) -> Self:
        """Replace each value by `function(value)`."""
        check_function("map_values's argument", function, "value")
        return self._append_step(UdfCall("map_values", function))

    def flat_map_values(self, function: ValueFunction) -> Self:
        """Emit the key with each of the values that `function(value)` returns or yields."""
        check_function("flat_map_values's argument", function, "value")
        return self._append_step(UdfCall("flat_map_values", function))

    def key_by(self, function: ValueFunction) -> Self:
        """Replace each key by `function(value)`."""
        check_function("key_by's argument", function, "value")
        return self._append_step(UdfCall("key_by", function))

    def keys(self) -> Self:
        """Replace each pair by `(None, key)`."""
        return self._append_step(UdfCall("map", select_key))

    def values(self) -> Self:
        """Replace each pair by `(None, value)`."""
        return self._append_step(UdfCall("map", select_value))

    def sample(self, fraction: float, *, seed: int = 0) -> Self:
        """Keep each pair with the probability `fraction`. Equal seeds and splits select alike."""
        if isinstance(fraction, bool) or not (isinstance(fraction, Real) and 0 <= fraction <= 1):
            raise make_argument_error("sample's fraction", fraction, "a number from 0 to 1")
        check_count("seed=", seed, minimum=0)
        return self._append_step(Sample(float(fraction), seed))

    def reduce_by_key(self, function: Merger, *, reducers: int | None = None) -> Self:
        """Merge each key's values with a built-in reducer or an associative `function(a, b)`.

        A tuple of built-in reducers merges tuples field by field.
        """
        reducer: Operator
        if isinstance(function, Aggregate):
            reducer = function
        elif isinstance(function, tuple):
            reducer = Fieldwise(function)
        elif isinstance(function, Operator | type) or function is sum:
            raise make_argument_error(
                "reduce_by_key's argument", function, "like tm.Sum() or operator.add"
            )
        else:
            check_function("reduce_by_key's argument", function, "value", "next_value")
            reducer = Fold(function)
        return self._append_shuffle(logical_plan.ReduceByKey(self._root, reducer), reducers)

    def aggregate_by_key(
        self,
        zero: Any,
        add: Callable[[Any, Any], Any],
        merge: Merger,
        *,
        reducers: int | None = None,
    ) -> Self:
        """Fold each key's values into copies of `zero` with `add(accumulator, value)`.

        `merge` combines the accumulators, as in `reduce_by_key`. `zero` must be neutral for it.
        """
        check_function("aggregate_by_key's add", add, "accumulator", "value")
        if callable(zero):
            raise make_argument_error("aggregate_by_key's zero", zero, "a value, such as 0 or []")
        step = Accumulate(copy.deepcopy(zero), add)
        # An immutable zero needs no copy per key, so the values need no grouping first.
        is_immutable = step.zero is zero
        accumulated = self.map_values(step.add_to_zero) if is_immutable else self._append_step(step)
        return accumulated.reduce_by_key(merge, reducers=reducers)

    def group_by_key(self, *, reducers: int | None = None) -> Self:
        """Emit each key with the list of its values, which must fit in memory."""
        return self._append_shuffle(logical_plan.ReduceByKey(self._root, CollectGroups()), reducers)

    def window(
        self,
        window: Tumbling | Sliding | Session,
        *,
        timestamp: PairFunction,
        lateness: Duration = 0,
        late_format: OutputFormat | None = None,
    ) -> WindowedPipeline[Self]:
        """Make the next aggregation emit a result for each key in each window of event time.

        `timestamp(key, value)` returns seconds since 1970 or a datetime. A stream emits a window
        once it has seen a timestamp `lateness` seconds after the window's end. It writes later
        records to the named output "late", as `late_format`, which defaults to JSON Lines.
        """
        expected = "tm.Tumbling(seconds), tm.Sliding(seconds, every) or tm.Session(gap)"
        check_type("window's argument", window, Tumbling | Sliding | Session, expected)
        check_function("timestamp=", timestamp, "key", "value")
        check_type("late_format=", late_format, OutputFormat | None, "a format such as tm.Csv()")
        if logical_plan.find_stream_window(self._root):
            raise UsageError(
                "A stream can have only one window(), because it has one watermark. To aggregate "
                "its results again, start a second stream with tm.read_stream(output)."
            )
        node = logical_plan.Window(
            self._root,
            window.to_spec(),
            timestamp,
            self.is_stream,
            to_micros("lateness=", lateness, allows_zero=True),
            late_format or JsonLines(),
        )
        return WindowedPipeline(self, node, Pipeline.read())

    def cogroup(self, other: Pipeline, *others: Pipeline, reducers: int | None = None) -> Self:
        """Emit each key with a tuple that has the list of its values in each pipeline."""
        merged = self._merge_settings([other, *others], "cogroup")
        roots = tuple(pipeline._root for pipeline in (other, *others))
        return merged._append_shuffle(logical_plan.CoGroup(self._root, roots), reducers)

    def join(
        self,
        other: Pipeline,
        *,
        how: JoinType = "inner",
        broadcast: bool = False,
        reducers: int | None = None,
    ) -> Self:
        """Emit `(key, (value, other_value))` for every two records with equal keys.

        `how` selects the sides whose unmatched records are kept, with None for the missing value.
        "semi" and "anti" instead keep the pairs whose key is, or is not, in `other`.
        `broadcast` sends all of `other` to every task, so that this side is not shuffled.
        """
        if how not in get_args(JoinType.__value__):
            expected = '"inner", "left", "right", "outer", "semi" or "anti"'
            raise make_argument_error("how=", how, expected)
        check_type("broadcast=", broadcast, bool, "True or False")
        can_broadcast = how not in ("right", "outer")
        if broadcast and not can_broadcast:
            raise UsageError(
                f'A broadcast join cannot be how="{how}", because no single task knows which '
                "broadcast records are unmatched. Remove broadcast=True."
            )
        if broadcast and reducers is not None:
            raise UsageError(
                "A broadcast join has no reducers. Remove reducers= or broadcast=True."
            )
        merged = self._merge_settings([other], "join")
        right = other._root
        is_small = isinstance(right, logical_plan.Limit) and right.count <= MAX_BROADCAST_RECORDS
        broadcast |= is_small and can_broadcast and reducers is None
        return merged._append_shuffle(
            logical_plan.Join(self._root, right, how, broadcast), reducers
        )

    def union(self, other: Pipeline | None = None, *others: Pipeline) -> Self:
        """Emit the records of this pipeline and then of each other one, including duplicates."""
        pipelines = [other, *others] if other is not None else [*others]
        merged = self._merge_settings(pipelines, "union")
        roots = tuple(pipeline._root for pipeline in pipelines)
        return merged._append_node(logical_plan.UnionAll(self._root, roots))

    def repartition(self, partitions: int) -> Self:
        """Deal the pairs evenly to `partitions` tasks, whatever their keys."""
        check_count("repartition's argument", partitions, minimum=1)
        return self._append_node(logical_plan.Repartition(self._root, partitions))

    def distinct(self, by: PairFunction | None = None, *, reducers: int | None = None) -> Self:
        """Keep the first of each set of equal pairs, or of pairs with equal `by(key, value)`."""
        check_optional_function("distinct's argument", by, "key", "value")
        root = self._root
        if (
            by is None
            and isinstance(root, logical_plan.ReduceByKey)
            and not isinstance(root.reducer, Aggregate)
        ):
            return self._append_shuffle(root, reducers)
        return self._append_shuffle(logical_plan.Deduplicate(root, by), reducers)

    def order_by(
        self,
        by: PairFunction | None = None,
        *,
        descending: bool = False,
        reducers: int | None = None,
    ) -> Self:
        """Sort stably by key, or by `by(key, value)`, which must return a valid key."""
        check_optional_function("order_by's argument", by, "key", "value")
        check_type("descending=", descending, bool, "True or False")
        if by is None and isinstance(self._root, logical_plan.ReduceByKey):
            merged = replace(self._root, total_order=True, descending=descending)
            return self._append_shuffle(merged, reducers)
        return self._append_shuffle(logical_plan.Sort(self._root, by, descending), reducers)

    def take(self, count: int) -> Self:
        """Keep the first `count` pairs. After `order_by`, this runs as a top-k, not a full sort."""
        check_count("take's count", count, minimum=0)
        return self._append_node(logical_plan.push_down_limit(self._root, count))

    def write(
        self,
        path: PathLike | None = None,
        format: OutputFormat | None = None,
        *,
        mode: str | None = None,
    ) -> Self:
        """Write to the directory or single file `path`, unless an output is set at submission."""
        if isinstance(path, OutputFormat) and format is None:
            raise UsageError("write's first argument is a path. Use write(format=...).")
        check_type("The path to write", path, str | os.PathLike | None, "a path")
        check_type("format=", format, OutputFormat | None, "a format such as tm.Csv()")
        check_mode(mode)
        return replace(self._append_node(self._root), _target=(os.fspath(path or ""), format, mode))

    def _append_node(self, root: Node) -> Self:
        if self._target is not None:
            raise UsageError("No step can follow write(). Move that to the end of the pipeline.")
        if self._depth == MAX_DEPTH:
            raise UsageError(
                f"The pipeline exceeds the limit of {MAX_DEPTH:,} operations. To iterate, use "
                "map_reduce(job.repeat(rounds)). To read many paths, pass a list to read."
            )
        return replace(self, _root=root, _depth=self._depth + 1)

    def _append_step(self, step: Operator) -> Self:
        return self._append_node(logical_plan.Map(self._root, step))

    def _append_shuffle(self, node: logical_plan.ShuffleNode, reducers: int | None) -> Self:
        if reducers is not None:
            check_count("reducers=", reducers, minimum=1)
            node = replace(node, reducers=reducers)
        return self._append_node(node)

    def _merge_settings(self, others: Sequence[Pipeline], operation: str) -> Self:
        for other in others:
            check_type(
                f"{operation}'s argument", other, Pipeline, "a pipeline, such as tm.read(path)"
            )
            if other.is_stream:
                raise UsageError(
                    f"{operation}'s argument cannot be a stream, because its records never end. "
                    "To join a stream with a static table, write stream.join(table)."
                )
        pipelines: list[Pipeline] = [self, *others]
        return replace(
            self,
            _name=next((pipeline._name for pipeline in pipelines if pipeline._name), ""),
            _files=tuple(dict.fromkeys(path for pipeline in pipelines for path in pipeline._files)),
            _depth=max(pipeline._depth for pipeline in pipelines),
            _target=next((pipeline._target for pipeline in pipelines if pipeline._target), None),
        )


def _check_pair_function(operation: str, function: object, alternative: str) -> None:
    """Spark passes one argument, so the error for such a function names the `alternative`."""
    try:
        check_function(f"{operation}'s argument", function, "key", "value")
    except UsageError as error:
        if callable(function) and accepts_arguments(function, 1):
            raise UsageError(f"{error} For the value alone, use `{alternative}`.") from None
        raise
