"""The public `Pipeline`, which adds the actions to the core's pipeline builder."""

# Keeps `inspect.signature` from evaluating the names that are imported under TYPE_CHECKING.
from __future__ import annotations

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from tidemill.cluster import Cluster, get_default_cluster
from tidemill.options import SubmitOptions
from tidemill.snapshots import write_frame, write_records
from tidemill_core import counters, pipelines
from tidemill_core.errors import UsageError
from tidemill_core.jobs.html_output import format_paragraph, format_preformatted, wrap_html
from tidemill_core.jobs.job import collect_named_outputs
from tidemill_core.jobs.results import CollectJob, Pair, Results, read_results
from tidemill_core.operators.aggregates import Count, Distinct, Sum, Top
from tidemill_core.operators.internal import DropKeys
from tidemill_core.pipelines.actions import CountJob, CountRecords, HeadJob
from tidemill_core.pipelines.caching import CacheJob, find_cache_jobs
from tidemill_core.pipelines.logical_plan import Cache
from tidemill_core.pipelines.pipeline import Merger
from tidemill_core.sizes import MB
from tidemill_core.validation import check_count, check_type

if TYPE_CHECKING:
    import pandas as pd

# `head` reads this much input first, and multiplies it until it has enough pairs.
HEAD_INITIAL_BYTES = MB
HEAD_GROWTH_FACTOR = 32
MAX_DISPLAYED_PLAN_LINES = 40


class Pipeline(pipelines.Pipeline):
    """A lazy dataset of (key, value) pairs.

    An action runs it on `cluster`, with the options of `Cluster.run`. The default is the innermost
    open `tm.connect()`, or else one cluster that the process shares.
    """

    def cache(self) -> Self:
        """Return this pipeline with its pairs kept on the workers once a job has computed them.

        They stay until `unpersist()`, or until the connection closes.
        """
        if isinstance(self._root, Cache) and self._root.handle.is_enabled:
            return self
        return self._append_node(Cache(self._root, self._name, self._files))

    def unpersist(self) -> Self:
        """Drop the pairs that `cache()` kept, on every cluster. Later jobs compute them again."""
        from tidemill.caches import release_cache_everywhere

        if not isinstance(self._root, Cache):
            raise UsageError(
                "unpersist() applies to the pipeline that cache() returned, and this is another. "
                "Keep that one, as in points = points.cache()."
            )
        self._root.handle.is_enabled = False
        release_cache_everywhere(self._root.handle.id)
        return self

    def list_cache_jobs(self) -> list[CacheJob]:
        return find_cache_jobs(self._root)

    def collect(self, cluster: Cluster | None = None, **options: Unpack[SubmitOptions]) -> Results:
        """Return all pairs."""
        self._check_action("collect", cluster)
        return self._run_action("collect", CollectJob(self), cluster, options)

    def to_pandas(
        self, cluster: Cluster | None = None, **options: Unpack[SubmitOptions]
    ) -> pd.DataFrame:
        """Return all pairs as a pandas DataFrame, with the columns of `Results.frame`."""
        import pandas  # noqa: F401  If it is missing, fail before the job runs.

        self._check_action("to_pandas", cluster)
        return self._run_action("to_pandas", CollectJob(self), cluster, options).to_pandas()

    def count(self, cluster: Cluster | None = None, **options: Unpack[SubmitOptions]) -> int:
        """Return the number of pairs."""
        self._check_action("count", cluster)
        job = CountJob(self.flat_map(CountRecords()))
        return sum(count for _, count in self._run_action("count", job, cluster, options))

    def head(
        self, count: int = 5, cluster: Cluster | None = None, **options: Unpack[SubmitOptions]
    ) -> Results:
        """Return the first `count` pairs. With no shuffle, it reads only a prefix of the input."""
        check_count("head's count", count, minimum=0)
        self._check_action("head", cluster)
        pipeline = self.take(count) if self.is_sorted else self
        may_skip_records = bool(options.get("skip_bad_records"))
        max_bytes = HEAD_INITIAL_BYTES
        while True:
            job = HeadJob(pipeline, count, max_bytes, may_skip_records)
            results = self._run_action("head", job, cluster, options)
            bytes_read = results.counters.get(counters.BYTES_READ, 0)
            if len(results) >= count or bytes_read < max_bytes or not job.reads_prefix():
                del results[count:]
                return results
            max_bytes = bytes_read * HEAD_GROWTH_FACTOR

    def first(self, cluster: Cluster | None = None, **options: Unpack[SubmitOptions]) -> Pair:
        """Return the first pair, as `head` finds it."""
        self._check_action("first", cluster)
        if not (results := self.head(1, cluster, **options)):
            raise UsageError("first() needs a pair, but the pipeline is empty. Use head(1).")
        return results[0]

    def reduce(
        self,
        function: Merger,
        cluster: Cluster | None = None,
        **options: Unpack[SubmitOptions],
    ) -> Any:
        """Merge all values, whatever their keys, as `reduce_by_key` merges those of one key.

        `tm.Top` and `tm.Distinct` return a list.
        """
        self._check_action("reduce", cluster)
        job = CollectJob(self.flat_map(DropKeys()).reduce_by_key(function))
        values = [value for _, value in self._run_action("reduce", job, cluster, options)]
        if isinstance(function, Top | Distinct):
            return values
        if not values and not isinstance(function, Sum | Count):
            raise UsageError("reduce() needs at least one value, but the pipeline is empty.")
        return values[0] if values else 0

    def _repr_html_(self) -> str:
        lines = self._format_plan().splitlines()
        if len(lines) > MAX_DISPLAYED_PLAN_LINES:
            lines[MAX_DISPLAYED_PLAN_LINES:] = ["... explain() prints the whole plan."]
        advice = "cluster.run" if self._target else "An action, such as head() or count(),"
        return wrap_html(
            format_paragraph(f"{self._name or 'A pipeline'}, not yet run. {advice} runs it.")
            + format_preformatted("\n".join(lines))
        )

    def _check_action(self, action: str, cluster: Cluster | None) -> None:
        check_type(f"{action}'s cluster", cluster, Cluster | None, "a cluster from tm.connect()")
        if self._target is not None:
            raise UsageError("A pipeline that ends with write() is run by cluster.run(pipeline).")
        if self.unbound_input_count:
            raise UsageError(f"{action}() needs an input. Give tm.read a path.")

    def _run_action(
        self, action: str, job: object, cluster: Cluster | None, options: SubmitOptions
    ) -> Results:
        if options.get("reducers") == 0 and action in ("count", "reduce"):
            raise UsageError(f"{action}() needs all of the pipeline's shuffles. Remove reducers=0.")
        with tempfile.TemporaryDirectory(prefix="tidemill-collect-") as directory:
            output = Path(directory, "pairs")
            report = (cluster or get_default_cluster()).run(job, None, output, **options)
            return read_results(output, report.counters, collect_named_outputs(self.list_jobs()))


read = Pipeline.read


def from_items(items: Iterable[Any], *, partitions: int | None = None, name: str = "") -> Pipeline:
    """Return a pipeline with the pair `(None, item)` for each of `items`, which are copied now.

    `partitions` is the number of map tasks. The default is one for each slot of the cluster.
    """
    return read(*write_records(items, partitions, are_pairs=False), name=name)


def from_pairs(
    pairs: Iterable[Pair] | Mapping[Any, Any], *, partitions: int | None = None, name: str = ""
) -> Pipeline:
    """As `from_items`, for (key, value) pairs or the items of a mapping."""
    return read(*write_records(pairs, partitions, are_pairs=True), name=name)


def from_frame(frame: Any, *, partitions: int | None = None, name: str = "") -> Pipeline:
    """As `from_items`, for a Polars, pandas or Arrow table. Rows are read as from Parquet."""
    return read(*write_frame(frame, partitions), name=name)
