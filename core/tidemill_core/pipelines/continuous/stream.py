"""The `Stream` API: a pipeline with an unbounded input, and so without operations on all of it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, Self

from tidemill_core.errors import UsageError
from tidemill_core.formats.base import InputFormat
from tidemill_core.formats.external import ExternalInputFormat
from tidemill_core.jobs.job import BaseJob
from tidemill_core.pipelines import logical_plan
from tidemill_core.pipelines.logical_plan import JoinType
from tidemill_core.pipelines.pipeline import Pipeline
from tidemill_core.pipelines.planner import find_unbound_reads
from tidemill_core.validation import PathLike, check_type

_READ_OUTPUT = "run it on the stream's output, with tm.read(output)"
_AGGREGATION_ADVICE = (
    "a key's values never end. Put .window(tm.Tumbling(seconds=60), timestamp=...) before it. To "
    f"aggregate the results of windows, {_READ_OUTPUT}"
)
_ACTION_ADVICE = (
    f"its records never end. Run the stream with cluster.run or tidemill run, and {_READ_OUTPUT}. "
    "In a test, use tidemill.testing.StreamRunner"
)


def _make_refusal(operation: str, reason: str) -> Callable[..., NoReturn]:
    def refuse_operation(*arguments: Any, **keywords: Any) -> NoReturn:
        raise UsageError(f"{operation}() cannot be used on a stream, because {reason}.")

    refuse_operation.__doc__ = f"Raise UsageError, because {reason}."
    return refuse_operation


class Stream(Pipeline):
    """A pipeline whose input keeps arriving. Create one with `read_stream`."""

    is_stream = True

    @classmethod
    def read_stream(
        cls,
        path: PathLike | Sequence[PathLike] | None = None,
        format: InputFormat | None = None,
        *,
        name: str = "",
        files: PathLike | Sequence[PathLike] = (),
    ) -> Self:
        """Follow the directories in `path`, or the source `format`, such as `tm.Kafka`.

        Without either, follow the paths that are passed at submission.
        """
        if isinstance(path, InputFormat) and format is None:
            raise UsageError("read_stream's first argument is a path. Use read_stream(format=...).")
        stream = super().read(path, format, name=name, files=files)
        if isinstance(format, ExternalInputFormat) and not format.is_unbounded:
            raise UsageError(
                f"tm.{type(format).__name__} cannot be read as a stream, because it does not tell "
                "which records are new. Use tm.read, or join a stream with it."
            )
        assert isinstance(stream._root, logical_plan.Read)
        return replace(stream, _root=replace(stream._root, is_stream=True))

    @property
    def has_bound_source(self) -> bool:
        """Whether the job names its source, and so takes no path for it at submission."""
        return not find_unbound_reads(next(logical_plan.iter_nodes(self._root)))

    def map_reduce(self, job: BaseJob) -> Self:
        """Run `job`, which must have no shuffle and no input of its own, on the pairs."""
        stream = super().map_reduce(job)
        if any(step.has_shuffle or len(step.inputs) > 1 for step in job.list_jobs()):
            raise UsageError(
                "A job with a reducer, a total order or a second input cannot be used on a stream, "
                "because a key's values never end. Use window() with an aggregation, or join()."
            )
        return stream

    def join(
        self,
        other: Pipeline,
        *,
        how: JoinType = "inner",
        broadcast: bool | None = None,
        reducers: int | None = None,
    ) -> Self:
        """Join each record with the static pipeline `other`.

        By default `other` is computed once and broadcast. With `broadcast=False` or `reducers`, it
        is shuffled with each batch, and need not fit in memory.
        """
        check_type("broadcast=", broadcast, bool | None, "True or False")
        if how in ("right", "outer"):
            raise UsageError(
                f'how="{how}" cannot be used on a stream, because a later record may still match '
                'any row of the table. Use "inner", "left", "semi" or "anti".'
            )
        broadcast = reducers is None if broadcast is None else broadcast
        return super().join(other, how=how, broadcast=broadcast, reducers=reducers)

    if not TYPE_CHECKING:
        read = read_stream
        reduce_by_key = _make_refusal("reduce_by_key", _AGGREGATION_ADVICE)
        aggregate_by_key = _make_refusal("aggregate_by_key", _AGGREGATION_ADVICE)
        group_by_key = _make_refusal("group_by_key", _AGGREGATION_ADVICE)
        cogroup = _make_refusal(
            "cogroup", "a key's values never end. To add the rows of a table, use join()"
        )
        distinct = _make_refusal(
            "distinct",
            "it would have to store every record forever. For the distinct values in each window, "
            "use .window(...).reduce_by_key(tm.Distinct())",
        )
        order_by = _make_refusal(
            "order_by",
            "a later record may sort first. For the largest values in each window, use "
            f".window(...).reduce_by_key(tm.Top(n)). For a full sort, {_READ_OUTPUT}",
        )
        take = _make_refusal(
            "take",
            "it would discard all later input. Use sample() or filter(), or for the largest values "
            "in each window .window(...).reduce_by_key(tm.Top(n))",
        )
        union = _make_refusal(
            "union",
            "a stream has one source. To follow several directories, pass a list to read_stream",
        )
        cache = _make_refusal(
            "cache", "each batch is read once. The table of a join() is kept without it"
        )
        unpersist = _make_refusal("unpersist", "a stream has no cache")
        collect = _make_refusal("collect", _ACTION_ADVICE)
        count = _make_refusal("count", _ACTION_ADVICE)
        first = _make_refusal("first", _ACTION_ADVICE)
        head = _make_refusal("head", _ACTION_ADVICE)
        reduce = _make_refusal("reduce", _ACTION_ADVICE)
        to_pandas = _make_refusal("to_pandas", _ACTION_ADVICE)

    def __repr__(self) -> str:
        return "<Stream, not yet run: explain() shows its plan, and cluster.run starts it>"


read_stream = Stream.read_stream
