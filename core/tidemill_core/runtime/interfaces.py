"""Operator interfaces. Execution is push-based: from the reader, through sinks, to a writer.

Job files import this module, so it must not import Polars. Operators import it when opened.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from tidemill_core.columnar.pickled_value import serialize_value
from tidemill_core.errors import UsageError

if TYPE_CHECKING:
    import polars as pl

    from tidemill_core.columnar.batches import Batch
    from tidemill_core.columnar.grouped_batch import GroupedBatch
    from tidemill_core.columnar.sort import Indices
    from tidemill_core.columnar.spilled_group import SpilledGroup
    from tidemill_core.runtime.task_context import TaskContext
    from tidemill_proto.job_pb2 import SplittableJoin

# A kind and a function. The kinds are those of pipeline steps, and "fold" for `reduce_by_key`.
# The kind "accumulate" has a `functools.partial` of the function and its first accumulator.
type UdfStep = tuple[str, Callable[..., Any]]
# Takes keys and a list of values for each. Returns each key's count of outputs, and the outputs.
type ObjectCombiner = Callable[[list[Any], Iterable[list[Any]]], tuple[Indices, pl.DataFrame]]


class Sink(ABC):
    """Consumes batches. The code that opens a sink closes it, not the upstream operator."""

    # Whether it runs user code, which may read `context.input_file`.
    needs_file_boundaries = False

    @abstractmethod
    def put(self, batch: Batch) -> None:
        """Consume `batch`, which is never empty."""

    def end_file(self) -> None:  # noqa: B027
        """Mark the end of an input file. Called only if `needs_file_boundaries` is set."""

    def close(self) -> None:  # noqa: B027
        """Flush any buffered records, after the last batch."""

    def abort(self) -> None:  # noqa: B027
        """Called instead of `close` when the attempt has failed."""

    def snapshot_value(self, value: object) -> object:
        """Return the snapshot to buffer instead of `value`, which may be mutable.

        It is called when the value is emitted, and must return its own snapshots unchanged. It
        receives only the first value of each record schema (see `record_schema`).
        """
        return serialize_value(value)

    def snapshot_key(self, key: object) -> object:
        return self.snapshot_value(key)


class GroupSink(ABC):
    """Consumes complete groups in key order."""

    # Its preferred input size, as a multiple of the task's `batch_bytes`.
    batch_size_factor = 1

    @abstractmethod
    def put(self, groups: GroupedBatch) -> None: ...

    @abstractmethod
    def put_spilled_group(self, group: SpilledGroup) -> None: ...

    def close(self) -> None:  # noqa: B027
        pass

    def abort(self) -> None:  # noqa: B027
        pass


class Combiner(ABC):
    # If true, `combine` may return any keys, sorted. They stay in the partition of its input.
    may_change_keys = False

    @abstractmethod
    def combine(self, groups: GroupedBatch) -> GroupedBatch:
        """Combine `groups`, the sorted content of one spill. Return a sorted subset of its keys."""

    def get_object_combiner(self) -> ObjectCombiner | None:
        """Return the combiner as a function of Python objects, if it has that form."""
        return None

    def close(self) -> None:  # noqa: B027
        pass

    def abort(self) -> None:  # noqa: B027
        pass


class Operator:
    """A picklable descriptor of a UDF or built-in function, which each task opens."""

    # It only converts records for a neighboring operator, so the stage graph omits it.
    is_adapter = False

    @property
    def keeps_keys(self) -> bool:
        """Whether, as a mapper, it emits only the keys that it receives."""
        return False

    def get_udf_steps(self) -> Sequence[UdfStep]:
        """Return the per-record Python functions that it runs, for `explain`."""
        return ()

    def open_mapper(self, task: TaskContext, sink: Sink) -> Sink:
        raise UsageError(f"{self} cannot be a mapper.")

    def open_reducer(self, task: TaskContext, sink: Sink) -> GroupSink:
        raise UsageError(f"{self} cannot be a reducer.")

    def open_combiner(self, task: TaskContext) -> Combiner:
        raise UsageError(f"{self} cannot be a combiner.")

    def get_implicit_combiner(self) -> Operator | None:
        """Return the combiner that this reducer implies, if any."""
        return None

    def get_splittable_join(self, mappers: Sequence[Operator]) -> SplittableJoin | None:
        """Return how a partition of this reducer can be divided if `mappers` follow it, or None."""
        return None

    def __str__(self) -> str:
        return type(self).__name__


class Partitioner(ABC):
    # False if it runs user code, which may partition a key differently in another attempt.
    is_deterministic = True

    @abstractmethod
    def assign_partitions(self, key_frame: pl.DataFrame, count: int, /) -> Indices:
        """Return a partition index below `count` for each row of the sorted `key_frame`."""
