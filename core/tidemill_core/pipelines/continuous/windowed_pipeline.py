"""What `Pipeline.window` returns: records that have windows, and await their aggregation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn, Self

from tidemill_core.errors import UsageError
from tidemill_core.pipelines import logical_plan
from tidemill_core.pipelines.fusion import UdfCall
from tidemill_core.pipelines.operators import Accumulate

if TYPE_CHECKING:
    from tidemill_core.pipelines.pipeline import Merger, Pipeline, ValueFunction

_ADVICE = "Follow window() with reduce_by_key, aggregate_by_key or group_by_key."


class _MissingAggregationError(UsageError, AttributeError):
    pass


@dataclass(frozen=True, repr=False)
class WindowedPipeline[P: Pipeline]:
    """Its aggregations are those of `Pipeline`, and emit the keys `(key, window_start)`."""

    _source: P
    # Its reducer is not yet set.
    _node: logical_plan.Window
    # The operations since `window`, on a placeholder input.
    _operations: Pipeline

    def map_values(self, function: ValueFunction) -> Self:
        """Replace each value by `function(value)`. The record keeps its timestamp."""
        return replace(self, _operations=self._operations.map_values(function))

    def reduce_by_key(self, function: Merger, *, reducers: int | None = None) -> P:
        """Merge the values of each key in each window."""
        return self._append_window(self._operations.reduce_by_key(function, reducers=reducers))

    def aggregate_by_key(
        self,
        zero: Any,
        add: Callable[[Any, Any], Any],
        merge: Merger,
        *,
        reducers: int | None = None,
    ) -> P:
        """Fold the values of each key in each window into copies of `zero`."""
        operations = self._operations.aggregate_by_key(zero, add, merge, reducers=reducers)
        return self._append_window(operations)

    def group_by_key(self, *, reducers: int | None = None) -> P:
        """Emit the list of the values of each key in each window, which must fit in memory."""
        return self._append_window(self._operations.group_by_key(reducers=reducers))

    def _append_window(self, operations: Pipeline) -> P:
        *nodes, root = logical_plan.iter_nodes(operations._root)
        assert isinstance(root, logical_plan.ReduceByKey)
        steps = [node.step for node in nodes if isinstance(node, logical_plan.Map)]
        return self._source._append_node(
            replace(
                self._node,
                value_functions=tuple(step.function for step in steps if isinstance(step, UdfCall)),
                accumulate=next((step for step in steps if isinstance(step, Accumulate)), None),
                reducer=root.reducer,
                reducers=root.reducers,
            )
        )

    def compile(self, settings: object) -> NoReturn:
        raise UsageError(f"The pipeline ends with window(), and so has no result. {_ADVICE}")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(self._source, name):
            raise AttributeError(f"A windowed pipeline has no attribute {name!r}.", name=name)
        hint = "Use reduce_by_key(tm.Distinct()). " if name == "distinct" else ""
        raise _MissingAggregationError(
            f"{name} cannot directly follow window(). {hint}{_ADVICE} Other steps, except for "
            "map_values, go before window() or after the aggregation."
        )

    def __repr__(self) -> str:
        return f"<Pipeline in windows of {self._node.spec}. {_ADVICE}>"
