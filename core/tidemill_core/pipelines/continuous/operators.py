"""The operators of a windowed aggregation. `window_keys` describes the keys between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tidemill_core.pipelines.continuous.windows import WindowSpec
from tidemill_core.runtime.interfaces import Combiner, GroupSink, Operator, Partitioner, Sink

if TYPE_CHECKING:
    import polars as pl

    from tidemill_core.columnar.sort import Indices
    from tidemill_core.runtime.interfaces import UdfStep
    from tidemill_core.runtime.task_context import TaskContext

LATE_OUTPUT = "late"


@dataclass(frozen=True)
class StreamOptions:
    lateness_micros: int
    # Whether each value is a tuple of the value to aggregate and the record's original value.
    has_original_values: bool
    # Whether the state has values of the types that enter the window.
    stores_value_types: bool
    # Changes with the code that computes the keys and the values.
    code_version: str


@dataclass(frozen=True)
class AssignWindows(Operator):
    """Replaces each key `(key, timestamp)` by the key of each of its windows."""

    spec: WindowSpec
    # None for a bounded input, which has no watermark and no late records.
    stream: StreamOptions | None
    # If set, it emits a pane instead of sliding windows, and the reducing task expands that.
    uses_panes: bool

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        from tidemill_core.pipelines.continuous.operators_exec import AssignWindowsExec

        return AssignWindowsExec(self, task, sink)

    def __str__(self) -> str:
        return str(self.spec)


@dataclass(frozen=True)
class WindowReducer(Operator):
    """Runs `reducer` on complete windows. The task selects those from its input and its state."""

    spec: WindowSpec
    reducer: Operator
    uses_panes: bool

    def open_reducer(self, task: TaskContext, sink: Sink) -> GroupSink:
        from tidemill_core.pipelines.continuous.operators_exec import RestoreKeysExec

        return self.reducer.open_reducer(task, RestoreKeysExec(sink))

    def get_udf_steps(self) -> Sequence[UdfStep]:
        return self.reducer.get_udf_steps()

    def __str__(self) -> str:
        return str(self.reducer)


@dataclass(frozen=True)
class MergeSessions(Operator):
    """A combiner that merges overlapping session fragments, and their values with `combiner`."""

    gap: int
    combiner: Operator

    def open_combiner(self, task: TaskContext) -> Combiner:
        from tidemill_core.pipelines.continuous.sessions_exec import SessionCombiner

        return SessionCombiner(self.gap, self.combiner.open_combiner(task))

    def __str__(self) -> str:
        return str(self.combiner)


def decode_window_key(key: tuple[object, ...]) -> object:
    from tidemill_core.pipelines.continuous.window_keys import decode_key

    return decode_key(key)


class UserKeyPartitioner(Partitioner):
    """Keeps a key's panes or session fragments together, since several make up one window."""

    def assign_partitions(self, key_frame: pl.DataFrame, count: int, /) -> Indices:
        from tidemill_core.pipelines.continuous.window_keys import assign_partitions

        return assign_partitions(key_frame, count)
