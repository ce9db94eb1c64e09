"""Aggregators for the built-in reducers: columnar where the types allow, or else in Python."""

import heapq
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, total_ordering
from itertools import pairwise
from operator import truediv
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.columnar import encoder, frame_ops, key_columns, union_columns
from tidemill_core.columnar.batches import Batch, ColumnBatch
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.numpy_numbers import MAX_INT64, sum_widened
from tidemill_core.columnar.sort import Indices, argsort_ranks, expand_ranges, sort_rows
from tidemill_core.columnar.spilled_group import SpilledGroup
from tidemill_core.columnar.union_columns import VALUE
from tidemill_core.errors import ContractError
from tidemill_core.runtime.interfaces import Combiner, GroupSink, ObjectCombiner, Operator, Sink
from tidemill_core.runtime.task_context import TaskContext, format_short_repr, make_key_location

type Adder = Callable[[Any], Any]


class Aggregator(Combiner):
    """Creates accumulators from values, merges them in `combine`, and extracts the output."""

    def __init__(self, task: TaskContext, operator: Operator) -> None:
        self.task = task
        self._key_decoder = task.key_decoder
        self._name = f"tm.{operator}()"

    @property
    def transforms_values(self) -> bool:
        return type(self).create_accumulators is not Aggregator.create_accumulators

    def create_accumulators(self, batch: Batch) -> pl.DataFrame:
        return batch.get_value_columns()

    def extract_output(self, values: pl.DataFrame) -> pl.DataFrame:
        return values

    def combine_spilled_group(self, chunks: Iterator[GroupedBatch]) -> Iterator[GroupedBatch]:
        accumulated = self.combine(next(chunks))
        for chunk in chunks:
            values = frame_ops.concat_frames([accumulated.values, chunk.values])
            accumulated = self.combine(
                accumulated.replace_values(np.array([values.height]), values)
            )
        yield accumulated

    def open_mapper(self, sink: Sink) -> Sink:
        return _AccumulatorMapper(self, sink)

    def open_reducer(self, sink: Sink, input_is_partial: bool) -> GroupSink:
        return _AggregatorReducer(self, sink, input_is_partial)

    def _iter_chunks(self, groups: GroupedBatch) -> Iterator[GroupedBatch]:
        """Yield `groups` in chunks. A whole spill as objects would exceed the task's memory."""
        for chunk in groups.split_at_group_boundaries(self.task.batch_bytes):
            self.task.report_progress()
            yield chunk

    def _make_group_error(self, groups: GroupedBatch, index: int, problem: str) -> ContractError:
        key = groups.slice(index, index + 1).decode_keys()[0]
        error = ContractError(f"{self._name} {problem}")
        self.task.set_error_location(error, make_key_location(key, self._key_decoder))
        return error


class _AccumulatorMapper(Sink):
    def __init__(self, aggregator: Aggregator, sink: Sink) -> None:
        self._aggregator = aggregator
        self._sink = sink

    def put(self, batch: Batch) -> None:
        if self._aggregator.transforms_values:
            accumulators = self._aggregator.create_accumulators(batch)
            batch = ColumnBatch(batch.get_raw_key_columns(), accumulators)
        self._sink.put(batch)

    def snapshot_key(self, key: object) -> object:
        return self._sink.snapshot_key(key)

    def snapshot_value(self, value: object) -> object:
        return (
            None if isinstance(self._aggregator, CountAggregator) else super().snapshot_value(value)
        )


class _AggregatorReducer(GroupSink):
    # Columns are cheaper than objects, and `_iter_chunks` bounds the objects.
    batch_size_factor = 4

    def __init__(self, aggregator: Aggregator, sink: Sink, input_is_partial: bool) -> None:
        self._aggregator = aggregator
        self._sink = sink
        self._input_is_partial = input_is_partial

    def put(self, groups: GroupedBatch) -> None:
        self._emit_groups(self._aggregator.combine(self._to_accumulators(groups)))

    def put_spilled_group(self, group: SpilledGroup) -> None:
        for combined in self._aggregator.combine_spilled_group(
            map(self._to_accumulators, group.iter_chunks())
        ):
            self._emit_groups(combined)

    def _to_accumulators(self, groups: GroupedBatch) -> GroupedBatch:
        if self._input_is_partial or not self._aggregator.transforms_values:
            return groups
        return groups.replace_values(
            groups.counts, self._aggregator.create_accumulators(groups.to_pairs())
        )

    def _emit_groups(self, groups: GroupedBatch) -> None:
        self._aggregator.task.report_progress()
        if len(groups):
            finished = groups.replace_values(
                groups.counts, self._aggregator.extract_output(groups.values)
            )
            self._sink.put(finished.to_pairs())


class SumAggregator(Aggregator):
    def combine(self, groups: GroupedBatch) -> GroupedBatch:
        return groups.replace_values(np.ones(len(groups), np.int64), self._compute_sums(groups))

    def _compute_sums(self, groups: GroupedBatch) -> pl.DataFrame:
        if field_count := _get_tuple_length(groups.values):
            return frame_ops.zip_columns(*map(self._compute_sums, _unzip(groups, field_count)))
        column = union_columns.get_native_series(groups.values, VALUE)
        if column is not None and column.dtype in (pl.Int64, pl.Boolean) and not column.has_nulls():
            numbers = column.cast(pl.Int64).to_numpy()
            largest = max(int(numbers.max()), -int(numbers.min()))
            if largest * int(groups.counts.max()) <= MAX_INT64:
                sums = np.add.reduceat(numbers, groups.group_offsets[:-1])
                return encoder.encode_series(pl.Series(sums), VALUE)
        # Floats take this path too: Python's `sum` is compensated, and NumPy's is not.
        return frame_ops.concat_frames(
            [self._sum_in_python(chunk) for chunk in self._iter_chunks(groups)]
        )

    def _sum_in_python(self, groups: GroupedBatch) -> pl.DataFrame:
        sums: list[Any] = []
        add_values: Adder = sum_widened if _has_numpy_values(groups.values) else sum
        if _may_have_tuples(groups.values):
            add_values = partial(_sum_fields, add_values)
        try:
            sums.extend(map(add_values, groups.iter_value_lists()))
        except TypeError:
            values = groups.slice(len(sums), len(sums) + 1).decode_values()
            examples = {type(value): value for value in values}.values()
            problem = (
                f"cannot add values such as {', '.join(map(format_short_repr, examples))}. "
                "Emit numbers that can be added to each other, converting text with int or float, "
                "or tuples of them that have one length."
            )
            raise self._make_group_error(groups, len(sums), problem) from None
        return encoder.encode_objects(sums, VALUE)


def _has_numpy_values(values: pl.DataFrame) -> bool:
    """Return whether `values` has an array, or a pickle that names the module NumPy."""
    return any(
        name.endswith(".ndarray")
        or (name.endswith(f".{union_columns.PICKLE}") and values[name].bin.contains(b"numpy").any())
        for name in values.columns
    )


def _may_have_tuples(values: pl.DataFrame) -> bool:
    tags = (tag for tag, _ in union_columns.iter_variants(values, VALUE))
    return any(tag[0] in ("t", union_columns.RECORD) or tag == union_columns.PICKLE for tag in tags)


def _get_tuple_length(values: pl.DataFrame) -> int:
    """Return n if all `values` are plain tuples that have columns for n fields, or else 0."""
    match list(union_columns.iter_variants(values, VALUE)):
        case [(tag, column)] if re.fullmatch(r"t\d+", tag) and not column.has_nulls():
            return int(tag[1:])
    return 0


def _unzip(groups: GroupedBatch, field_count: int) -> list[GroupedBatch]:
    fields = frame_ops.unzip_columns(groups.values, field_count)
    return [groups.replace_values(groups.counts, field) for field in fields]


def _make_tuple_like(example: tuple[Any, ...], fields: Iterable[Any]) -> Any:
    return getattr(type(example), "_make", tuple)(fields)


def _sum_fields(add_values: Adder, values: Sequence[Any]) -> Any:
    first = values[0]
    if not isinstance(first, tuple):
        return add_values(values)
    if not all(isinstance(value, tuple) and len(value) == len(first) for value in values):
        raise TypeError
    return _make_tuple_like(first, (_sum_fields(add_values, f) for f in zip(*values, strict=True)))


def _divide_fields(total: Any, count: int) -> Any:
    if not isinstance(total, tuple):
        return total / count
    return _make_tuple_like(total, (_divide_fields(field, count) for field in total))


def _encode_ones(count: int) -> pl.DataFrame:
    return encoder.encode_constant(1, count, VALUE)


class CountAggregator(SumAggregator):
    def create_accumulators(self, batch: Batch) -> pl.DataFrame:
        return _encode_ones(len(batch))


class MeanAggregator(SumAggregator):
    def create_accumulators(self, batch: Batch) -> pl.DataFrame:
        return frame_ops.zip_columns(batch.get_value_columns(), _encode_ones(len(batch)))

    def extract_output(self, values: pl.DataFrame) -> pl.DataFrame:
        totals, counts = (
            union_columns.decode_objects(field, VALUE)
            for field in frame_ops.unzip_columns(values, 2)
        )
        divide = (
            _divide_fields if _may_have_tuples(frame_ops.unzip_columns(values, 2)[0]) else truediv
        )
        return encoder.encode_objects(list(map(divide, totals, counts, strict=True)), VALUE)


class FieldwiseAggregator(Aggregator):
    def __init__(self, task: TaskContext, operator: Operator, fields: Sequence[Aggregator]) -> None:
        super().__init__(task, operator)
        self._fields = fields

    def create_accumulators(self, batch: Batch) -> pl.DataFrame:
        keys = encoder.encode_constant(None, len(batch), union_columns.KEY)
        pairs = zip(self._fields, self._split_fields(batch.get_value_columns()), strict=True)
        return frame_ops.zip_columns(
            *(field.create_accumulators(ColumnBatch(keys, values)) for field, values in pairs)
        )

    def _split_fields(self, values: pl.DataFrame) -> list[pl.DataFrame]:
        field_count = len(self._fields)
        if _get_tuple_length(values) == field_count:
            return frame_ops.unzip_columns(values, field_count)
        rows = union_columns.decode_objects(values, VALUE)
        for row in rows:
            if not isinstance(row, tuple) or len(row) != field_count:
                raise ContractError(
                    f"A tuple of {field_count} reducers needs values that are tuples of "
                    f"{field_count} fields, not {format_short_repr(row)}."
                )
        return [encoder.encode_objects(field, VALUE) for field in zip(*rows, strict=True)]

    def combine(self, groups: GroupedBatch) -> GroupedBatch:
        pairs = zip(self._fields, _unzip(groups, len(self._fields)), strict=True)
        values = frame_ops.zip_columns(*(field.combine(part).values for field, part in pairs))
        return groups.replace_values(np.ones(len(groups), np.int64), values)

    def extract_output(self, values: pl.DataFrame) -> pl.DataFrame:
        pairs = zip(self._fields, frame_ops.unzip_columns(values, len(self._fields)), strict=True)
        return frame_ops.zip_columns(*(field.extract_output(part) for field, part in pairs))


class TopKAggregator(Aggregator):
    """Keeps each key's `count` largest or smallest values, in rank order."""

    def __init__(
        self,
        task: TaskContext,
        operator: Operator,
        count: int,
        rank: Callable[[Any], Any] | None,
        smallest: bool,
    ) -> None:
        super().__init__(task, operator)
        self._count = min(count, MAX_INT64)
        self._rank = rank
        self._smallest = smallest

    def combine(self, groups: GroupedBatch) -> GroupedBatch:
        counts = np.minimum(groups.counts, self._count)
        if self._rank is not None or not _is_uniform(groups.values, VALUE):
            chunks = [
                chunk.values[self._select_in_python(chunk)] for chunk in self._iter_chunks(groups)
            ]
            return groups.replace_values(counts, frame_ops.concat_frames(chunks))
        column = union_columns.get_native_series(groups.values, VALUE)
        if self._count == 1 and column is not None and column.dtype.is_numeric():
            extreme = np.minimum if self._smallest else np.maximum
            numbers, starts = column.to_numpy(), groups.group_offsets[:-1]
            best = extreme.reduceat(numbers, starts)
            # NaN is greater than every number, and the first of 0.0 and -0.0 must win.
            if not np.isnan(best).any():
                if column.dtype.is_float() and not best.all():
                    ties = np.flatnonzero(numbers == np.repeat(best, groups.counts))
                    best = numbers[ties[np.searchsorted(ties, starts)]]
                return groups.replace_values(counts, encoder.encode_series(pl.Series(best), VALUE))
        sort_keys = key_columns.encode_nested_sort_keys(groups.values, VALUE)
        rows, _ = sort_rows(sort_keys if self._smallest else key_columns.invert_bytes(sort_keys))
        group_ids = _compute_group_ids(groups).astype(np.min_scalar_type(len(groups)))
        rows = rows[argsort_ranks(group_ids[rows])]
        return groups.replace_values(
            counts, groups.values[rows[expand_ranges(groups.group_offsets[:-1], counts)]]
        )

    def _select_in_python(self, groups: GroupedBatch) -> list[int]:
        values, rank = groups.decode_values(), self._rank
        select = heapq.nsmallest if self._smallest else heapq.nlargest
        rows: list[int] = []
        for index, (start, end) in enumerate(pairwise(groups.group_offsets.tolist())):
            try:
                ranks = [_replace_nan(v if rank is None else rank(v)) for v in values[start:end]]
            except Exception as error:
                location = make_key_location(groups.decode_keys()[index], self._key_decoder)
                self.task.set_error_location(error, location)
                raise
            try:
                best = select(self._count, range(len(ranks)), key=ranks.__getitem__)
            except TypeError as error:
                problem = f"cannot compare these values: {error}. Pass a key= function."
                raise self._make_group_error(groups, index, problem) from None
            rows += [start + row for row in best]
        return rows


def _is_uniform(frame: pl.DataFrame, prefix: str) -> bool:
    """Return whether the rows have one primitive type, whose sort key order matches Python's."""
    match list(union_columns.iter_variants(frame, prefix)):
        case [(tag, column)] if not union_columns.is_object_tag(tag) and not column.has_nulls():
            return all(
                _is_uniform(frame, f) for f in union_columns.get_field_prefixes(tag, column) or ()
            )
    return False


@total_ordering
class _NanSentinel:
    """Replaces NaN as the greatest value. NaN comparisons would make results depend on splits."""

    def __lt__(self, other: object) -> bool:
        return False


_NAN_SENTINEL = _NanSentinel()
_FLOAT_TYPES = (float, np.floating)


def _replace_nan(rank: Any) -> Any:
    if isinstance(rank, _FLOAT_TYPES):
        return float(rank) if rank == rank else _NAN_SENTINEL
    return tuple(map(_replace_nan, rank)) if isinstance(rank, tuple) else rank


def _compute_group_ids(groups: GroupedBatch) -> Indices:
    """Return the group index of each value."""
    return np.repeat(np.arange(len(groups)), groups.counts)


class DistinctAggregator(Aggregator):
    def combine(self, groups: GroupedBatch) -> GroupedBatch:
        return self._select_rows(
            groups, self._find_first_occurrences(groups, self._encode_sort_keys(groups))
        )

    def combine_spilled_group(self, chunks: Iterator[GroupedBatch]) -> Iterator[GroupedBatch]:
        # The values are sorted, so a chunk can only duplicate the last value of the previous one.
        last = None
        for chunk in chunks:
            sort_keys = self._encode_sort_keys(chunk)
            rows = self._find_first_occurrences(chunk, sort_keys)
            yield self._select_rows(chunk, rows[1:] if sort_keys[0] == last else rows)
            last = sort_keys[-1]

    def _encode_sort_keys(self, groups: GroupedBatch) -> pl.Series:
        return key_columns.encode_value_sort_keys(
            groups.values, f"{self._name} compares values as keys."
        )

    @staticmethod
    def _find_first_occurrences(groups: GroupedBatch, sort_keys: pl.Series) -> Indices:
        frame = pl.DataFrame({"group_id": _compute_group_ids(groups), "order": sort_keys})
        return np.flatnonzero(frame.select(pl.struct(pl.all()).is_first_distinct()).to_series())

    @staticmethod
    def _select_rows(groups: GroupedBatch, rows: Indices) -> GroupedBatch:
        counts = np.diff(np.searchsorted(rows, groups.group_offsets))
        return groups.replace_values(counts, groups.values[rows])


class FirstAggregator(Aggregator):
    def combine(self, groups: GroupedBatch) -> GroupedBatch:
        return groups.replace_values(
            np.ones(len(groups), np.int64), groups.values[groups.group_offsets[:-1]]
        )


class ReduceAggregator(Aggregator):
    """Reduces each group to one value with `merge`, skipping the single-value groups."""

    def __init__(self, task: TaskContext, operator: Operator, merge: Combiner) -> None:
        super().__init__(task, operator)
        self._merge = merge

    def get_object_combiner(self) -> ObjectCombiner | None:
        return self._merge.get_object_combiner()

    def combine(self, groups: GroupedBatch) -> GroupedBatch:
        multi_value_groups = np.flatnonzero(groups.counts > 1)
        if len(multi_value_groups) == 0:
            return groups
        if 2 * len(multi_value_groups) > len(groups):
            return self._merge.combine(groups)
        merged = self._merge.combine(groups.take(multi_value_groups)).values
        rows = groups.group_offsets[:-1].copy()
        rows[multi_value_groups] = groups.values.height + np.arange(len(multi_value_groups))
        values = frame_ops.concat_frames([groups.values, merged])[rows]
        return groups.replace_values(np.ones(len(groups), np.int64), values)
