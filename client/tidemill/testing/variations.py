"""Execution choices that a cluster may make, and that must not change a job's output."""

from dataclasses import dataclass, replace

import numpy as np

from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.sort import Indices, expand_ranges
from tidemill_core.columnar.spilled_group import SpilledGroup
from tidemill_core.jobs.physical_plan import PhysicalPlan, Shuffle, ShuffleSource
from tidemill_core.operators.aggregates import Aggregate, PartialAggregate
from tidemill_core.operators.internal import Identity
from tidemill_core.pipelines.continuous.operators import MergeSessions, WindowReducer
from tidemill_core.pipelines.operators import SortMergeJoin
from tidemill_core.runtime.interfaces import Combiner, GroupSink, Operator, Sink
from tidemill_core.runtime.task_context import TaskContext


@dataclass(frozen=True)
class Variation:
    title: str
    # Printed if the output differs from the baseline.
    advice: str
    splits: int = 1
    partitions: int = 1
    combiner_passes: int = 1
    combines_in_parts: bool = False
    reverses_values: bool = False

    @property
    def varies_combiner(self) -> bool:
        return self.combiner_passes > 1 or self.combines_in_parts

    def apply_to(self, physical_plan: PhysicalPlan) -> None:
        combined = set()
        for shuffle in _get_shuffles(physical_plan):
            if shuffle.combiner is not None and not _is_builtin(shuffle.combiner):
                shuffle.combiner = _VariedOperator(shuffle.combiner, self)
                combined.add(shuffle)
        if not self.reverses_values:
            return
        for stage in physical_plan.stages:
            stage_inputs = list(stage.inputs)
            for index, stage_input in enumerate(stage_inputs):
                source = stage_input.source
                if not isinstance(source, ShuffleSource) or _is_builtin(source.reducer):
                    continue
                ordering = source.shuffle.ordering
                if not (source.shuffle in combined or ordering.sort_values or ordering.group_by):
                    varied = replace(source, reducer=_VariedOperator(source.reducer, self))
                    stage_inputs[index] = replace(stage_input, source=varied)
            stage.inputs = tuple(stage_inputs)


BASELINE = Variation(
    "the same run again",
    "The job is not deterministic, so a retried task produces different output. Look for random "
    "numbers, the clock, and state kept in global variables.",
)
_COMBINER_ADVICE = (
    "A combiner may receive any subset of a key's values, and its own output. For a mean, emit "
    "(total, count) and divide in the reducer, or use tm.Mean(); for a count, use tm.Count()."
)
_SPLITS_ADVICE = (
    "A mapper's output depends on which records share its task. Look for state that it keeps "
    "between records, such as a line number or a header that it skips."
)
VARIATIONS = (
    BASELINE,
    Variation("the combiner run twice", _COMBINER_ADVICE, combiner_passes=2),
    Variation("the combiner run on parts", _COMBINER_ADVICE, combines_in_parts=True),
    Variation("2 splits", _SPLITS_ADVICE, splits=2),
    Variation("7 splits", _SPLITS_ADVICE, splits=7),
    Variation(
        "3 reducers",
        "A reducer's output depends on which keys share its task. If it must see every key, give "
        "the job reducers=1.",
        partitions=3,
    ),
    Variation(
        "values in reverse order",
        "Values arrive in input order, so the output changes if the input is reordered. Give the "
        "job sort_values=True, or if that order is intended, check with --input-order.",
        reverses_values=True,
    ),
)


def _get_shuffles(physical_plan: PhysicalPlan) -> set[Shuffle]:
    return {stage.sink for stage in physical_plan.stages if isinstance(stage.sink, Shuffle)}


def has_combiner(physical_plan: PhysicalPlan) -> bool:
    return any(
        shuffle.combiner and not _is_builtin(shuffle.combiner)
        for shuffle in _get_shuffles(physical_plan)
    )


def _is_builtin(operator: Operator) -> bool:
    is_window = isinstance(operator, WindowReducer | MergeSessions)
    return is_window or isinstance(
        operator, Aggregate | PartialAggregate | Identity | SortMergeJoin
    )


def _reverse_values(groups: GroupedBatch) -> GroupedBatch:
    rows = np.repeat(groups.group_offsets[:-1] + groups.group_offsets[1:] - 1, groups.counts)
    return groups.replace_values(groups.counts, groups.values[rows - np.arange(len(rows))])


@dataclass(frozen=True)
class _VariedOperator(Operator):
    operator: Operator
    variation: Variation

    def open_combiner(self, task: TaskContext) -> Combiner:
        return _VariedCombiner(self.operator.open_combiner(task), self.variation)

    def open_reducer(self, task: TaskContext, sink: Sink) -> GroupSink:
        return _ReversingSink(self.operator.open_reducer(task, sink))


class _VariedCombiner(Combiner):
    def __init__(self, combiner: Combiner, variation: Variation) -> None:
        self._combiner = combiner
        self._variation = variation

    def combine(self, groups: GroupedBatch) -> GroupedBatch:
        if self._variation.reverses_values:
            groups = _reverse_values(groups)
        if self._variation.combines_in_parts:
            # The parts are unequal, since a mean of means is correct for equal halves.
            head_counts = (groups.counts + 2) // 3
            starts = groups.group_offsets[:-1]
            parts = [(starts, head_counts), (starts + head_counts, groups.counts - head_counts)]
            combined = [self._combine_rows(groups, *part) for part in parts if part[1].any()]
            concatenated = GroupedBatch.concat(combined)
            return concatenated.sort_by_key() if len(concatenated) else concatenated
        for _ in range(self._variation.combiner_passes):
            groups = self._combiner.combine(groups) if len(groups) else groups
        return groups

    def _combine_rows(self, groups: GroupedBatch, starts: Indices, counts: Indices) -> GroupedBatch:
        rows = expand_ranges(starts[counts > 0], counts[counts > 0])
        return self._combiner.combine(groups.replace_values(counts, groups.values[rows]))

    def close(self) -> None:
        self._combiner.close()

    def abort(self) -> None:
        self._combiner.abort()


class _ReversingSink(GroupSink):
    def __init__(self, reducer: GroupSink) -> None:
        self._reducer = reducer

    def put(self, groups: GroupedBatch) -> None:
        self._reducer.put(_reverse_values(groups))

    def put_spilled_group(self, group: SpilledGroup) -> None:
        self._reducer.put_spilled_group(group)

    def close(self) -> None:
        self._reducer.close()

    def abort(self) -> None:
        self._reducer.abort()
