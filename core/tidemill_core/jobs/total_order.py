"""Removes the materialization from a total order whose preceding steps may run twice.

A total order has three stages. The first writes its input to a one-to-one shuffle, the second
samples that, and the third partitions it by range. So the user's functions run once. If they have
no side effects, it is faster to run them on a sample of the files, and then on all of the input.
"""

from dataclasses import replace
from types import BuiltinFunctionType, FunctionType
from typing import NamedTuple

from tidemill_core.jobs.physical_plan import (
    FileSource,
    OneToOneShuffle,
    SampleSink,
    Shuffle,
    ShuffleSource,
    Stage,
    StageInput,
)
from tidemill_core.operators.aggregates import PartialAggregate
from tidemill_core.operators.internal import DropKeys, UnwrapPairs
from tidemill_core.runtime.interfaces import Operator
from tidemill_core.vectorizer.errors import UnsupportedError
from tidemill_proto.job_pb2 import Settings


class TotalOrder(NamedTuple):
    shuffle: Shuffle
    # None once it has been removed.
    materializing_stage: Stage | None
    sample_stage: Stage
    partition_stage: Stage


def list_total_orders(stages: list[Stage]) -> list[TotalOrder]:
    writers = {stage.sink: stage for stage in stages if isinstance(stage.sink, Shuffle)}
    total_orders = []
    for stage in stages:
        if isinstance(stage.sink, SampleSink):
            source = stage.inputs[0].source
            is_materialized = (
                isinstance(source, ShuffleSource)
                and isinstance(source.shuffle, OneToOneShuffle)
                and source.shuffle.is_sort_input
            )
            materializing_stage = writers[source.shuffle] if is_materialized else None  # type: ignore[union-attr]
            shuffle = stage.sink.shuffle
            total_orders.append(TotalOrder(shuffle, materializing_stage, stage, writers[shuffle]))
    return total_orders


def remove_materialization(stages: list[Stage], total_order: TotalOrder) -> None:
    shuffle, removed, sample_stage, partition_stage = total_order
    if removed is None:
        return
    assert isinstance(removed.sink, Shuffle)
    stages.remove(removed)
    shuffle.combiner = removed.sink.combiner
    sample_stage.inputs = tuple(map(_to_sampled_input, removed.inputs))
    partition_stage.name, partition_stage.inputs = removed.name, removed.inputs
    partition_stage.needed_results = (*removed.needed_results, sample_stage)
    sample_stage.broadcast_shuffles = removed.broadcast_shuffles
    partition_stage.broadcast_shuffles = removed.broadcast_shuffles


def apply_pure_total_orders(stages: list[Stage], settings: Settings) -> None:
    if settings.pure_total_orders:
        total_orders = list_total_orders(stages)
        for index in settings.pure_total_orders:
            remove_materialization(stages, total_orders[index])


def optimize_total_orders(stages: list[Stage], settings: Settings) -> None:
    """Remove each needless materialization, and record it in `settings`.

    Tasks follow that record, since the analysis could give another result in their processes.
    """
    for index, total_order in enumerate(list_total_orders(stages)):
        stage = total_order.materializing_stage
        if stage is not None and all(map(_can_run_twice, stage.inputs)):
            settings.pure_total_orders.append(index)
    apply_pure_total_orders(stages, settings)


def _can_run_twice(stage_input: StageInput) -> bool:
    source = stage_input.source
    is_readable = isinstance(source, FileSource) or isinstance(source.shuffle, OneToOneShuffle)
    return is_readable and all(map(_is_pure, stage_input.mappers))


def _is_pure(mapper: Operator) -> bool:
    if isinstance(mapper, DropKeys | UnwrapPairs | PartialAggregate):
        return True
    steps = mapper.get_udf_steps()
    # The analysis does not cover the `setup` and `cleanup` of a class.
    if not steps or not all(
        isinstance(function, FunctionType | BuiltinFunctionType) for _, function in steps
    ):
        return False
    from tidemill_core.vectorizer.analysis import check_steps

    try:
        check_steps(steps)
    except UnsupportedError:
        return False
    return True


def _to_sampled_input(stage_input: StageInput) -> StageInput:
    if isinstance(stage_input.source, FileSource):
        return replace(
            stage_input, source=replace(stage_input.source, sample=True, prescan_stage=None)
        )
    return stage_input
