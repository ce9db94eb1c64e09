"""Collects a job's output into memory, preserving its Python types."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tidemill_core.columnar.nanoseconds import NanosecondValue
from tidemill_core.formats.pickle_file.format import Pickle, load_pairs
from tidemill_core.jobs.compiler import compile_base_plan, list_cache_jobs
from tidemill_core.jobs.html_output import format_paragraph, format_table, wrap_html
from tidemill_core.jobs.physical_plan import OutputSink, PhysicalPlan, Shuffle
from tidemill_proto.job_pb2 import Settings

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl


type Pair = tuple[Any, Any]

MAX_EXACT_FLOAT_INTEGER = 2**53
MAX_DISPLAYED_PAIRS = 20
# A wider row is displayed as one dict.
MAX_DISPLAYED_FIELDS = 100
_format_cell = reprlib.Repr(maxstring=200, maxother=200, maxlist=20, maxtuple=20, maxdict=20).repr


class Results(list[Pair]):
    """A list of (key, value) pairs, with the job's counters and its named outputs."""

    def __init__(
        self,
        pairs: Iterable[Pair] = (),
        counters: Mapping[str, int] | None = None,
        outputs: Mapping[str, Results] | None = None,
    ) -> None:
        super().__init__(pairs)
        self.counters = dict(counters or {})
        self.outputs = dict(outputs or {})

    def frame(self) -> pl.DataFrame:
        """Return a frame of `key` and `value`, or of the values' fields if all keys are None."""
        import polars as pl

        from tidemill_core.columnar.batches import ObjectBatch

        frame = ObjectBatch([key for key, _ in self], [value for _, value in self]).to_frame()
        if frame.schema["key"] == pl.Null and isinstance(frame.schema["value"], pl.Struct):
            return frame.get_column("value").struct.unnest()
        return frame

    def to_pandas(self) -> pd.DataFrame:
        """Return a pandas DataFrame with the columns of `frame()`. Cells may be any objects."""
        import pandas as pd

        keys, values = [key for key, _ in self], [value for _, value in self]
        has_rows = values and any(
            all(map(is_row, values))
            for is_row in (
                lambda v: isinstance(v, dict),
                lambda v: isinstance(v, tuple),
                is_dataclass,
            )
        )

        def build_frame(dtype: type | None) -> pd.DataFrame:
            if has_rows and all(key is None for key in keys):
                return pd.DataFrame(values, dtype=dtype)
            return pd.DataFrame(
                {"key": pd.Series(keys, dtype=dtype), "value": pd.Series(values, dtype=dtype)}
            )

        frame = build_frame(None)
        # Beside a None or a float, pandas converts integers to floats, which rounds large ones.
        floats = frame.select_dtypes(float)
        if len(names := floats.columns[(floats.abs() >= MAX_EXACT_FLOAT_INTEGER).any()]):
            objects = build_frame(object)
            for name in names:
                if not all(item is None or isinstance(item, float) for item in objects[name]):
                    frame[name] = objects[name]
        # pandas reads a NanosecondValue as its base type, which has microseconds.
        if len(names := frame.select_dtypes(["datetime", "datetimetz", "timedelta"]).columns):
            objects = build_frame(object)
            for name in names:
                remainders = [
                    item.nanosecond if isinstance(item, NanosecondValue) else 0
                    for item in objects[name]
                ]
                if any(remainders):
                    frame[name] += pd.to_timedelta(remainders, unit="ns")
        return frame

    def _repr_html_(self) -> str:
        pairs = self[:MAX_DISPLAYED_PAIRS]
        headings, rows = ["key", "value"], [list(pair) for pair in pairs]
        if pairs and all(key is None for key, _ in pairs):
            first = pairs[0][1]
            headings, rows = ["value"], [[value] for _, value in pairs]
            fields = list(first)[:MAX_DISPLAYED_FIELDS] if isinstance(first, dict) else []
            if fields and all(isinstance(v, dict) and list(v) == fields for _, v in pairs):
                headings, rows = list(map(str, first)), [list(v.values()) for _, v in pairs]
        caption = f"{len(self):,} pair{'s' * (len(self) != 1)}"
        if len(pairs) < len(self):
            caption = f"The first {len(pairs)} of {caption}"
        cells = ([_format_cell(item) for item in row] for row in rows)
        return wrap_html(format_table(headings, cells) + format_paragraph(caption))


def read_results(
    directory: Path, counters: Mapping[str, int], output_names: Iterable[str]
) -> Results:
    """Return the pairs in `directory`, with the named outputs `output_names`."""
    outputs = {name: Results(_read_pairs(directory / name)) for name in output_names}
    return Results(_read_pairs(directory), counters, outputs)


def _read_pairs(directory: Path) -> Iterator[Pair]:
    for path in sorted(directory.glob("part-*"), key=lambda path: (len(path.name), path.name)):
        yield from load_pairs(path)


@dataclass(frozen=True)
class CollectJob:
    """Wraps `job` so that all of its outputs use `Pickle`."""

    job: object

    def list_cache_jobs(self) -> Sequence[object]:
        return list_cache_jobs(self.job)

    def compile(self, settings: Settings) -> PhysicalPlan:
        plan = compile_base_plan(self.job, settings)
        for stage in plan.stages:
            if isinstance(stage.sink, Shuffle) and stage.sink.table_format:
                # The stage after it would only write the partition directories.
                plan.stages.pop()
                stage.sink = OutputSink(Pickle())
            elif isinstance(stage.sink, OutputSink):
                stage.sink = OutputSink(Pickle())
        plan.named_outputs = dict.fromkeys(plan.named_outputs, Pickle())
        return plan
