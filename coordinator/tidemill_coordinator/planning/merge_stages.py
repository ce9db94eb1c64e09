"""Inserts a merge stage into each shuffle that would otherwise have very many small runs.

Without it, a shuffle has a run for each map and partition. With it, a map writes one run for all
partitions, and each merge task combines the runs of consecutive maps into one run per partition.
Since the maps of a merge task are consecutive, values stay in input order.
"""

from collections import Counter

from tidemill_coordinator.planning.splits import (
    DEFAULT_SLOT_COUNT,
    MAX_SPLIT_BYTES,
    choose_partition_count,
    get_split_size,
)
from tidemill_core.sizes import KB
from tidemill_proto.job_pb2 import Plan, Stage, StageInput, StageLabel
from tidemill_proto.journal_pb2 import InputSplits, JobDefinition, StageSplits

# The extra pass over the data costs less than this many runs of less than this size.
MIN_RUN_COUNT = 50_000
MAX_RUN_INPUT_BYTES = 128 * KB
MIN_PARTITIONS = 16
# There is a merge task for each slot, so this is the least factor by which the runs get fewer.
MIN_SPILLS_PER_SLOT = 8


def insert_merge_stages(definition: JobDefinition, slot_count: int) -> None:
    writer_indexes = _find_writers_of_small_runs(definition, slot_count or DEFAULT_SLOT_COUNT)
    for inserted_count, writer_index in enumerate(writer_indexes):
        insert_merge_stage(definition, writer_index + inserted_count)


def insert_merge_stage(definition: JobDefinition, writer_index: int) -> None:
    """Insert a merge stage after stage `writer_index`, which follows all earlier merge stages."""
    plan, merge_stages = definition.spec.plan, definition.spec.payload.settings.merge_stages
    writer = plan.stages[writer_index]
    merged_shuffle = len(plan.shuffles)
    plan.shuffles.add()
    for stage in plan.stages:
        stage.needed_results[:] = [index + (index > writer_index) for index in stage.needed_results]
        for stage_input in stage.inputs:
            if stage_input.HasField("shuffle") and stage_input.shuffle == writer.shuffle:
                stage_input.shuffle = merged_shuffle
    merge_stages.append(writer_index + 1)
    merge_stage = Stage(
        name=f"merge{len(merge_stages) if len(merge_stages) > 1 else ''}",
        inputs=[StageInput(shuffle=writer.shuffle)] * len(writer.inputs),
        shuffle=merged_shuffle,
        is_merge=True,
        label=StageLabel(purpose="Merge the map output"),
    )
    splits = StageSplits(inputs=[InputSplits()] * len(writer.inputs))
    plan.stages.insert(writer_index + 1, merge_stage)
    definition.stages.insert(writer_index + 1, splits)


def _find_writers_of_small_runs(definition: JobDefinition, slot_count: int) -> list[int]:
    """Return stage indexes. The estimates assume that each stage writes as much as it reads."""
    plan = definition.spec.plan
    mergeable_shuffles = _find_mergeable_shuffles(plan)
    bytes_by_shuffle: Counter[int] = Counter()
    partitions_by_shuffle: Counter[int] = Counter()
    writer_indexes = []
    for index, stage in enumerate(plan.stages):
        if not stage.HasField("shuffle"):
            continue
        splits = [split for entry in definition.stages[index].inputs for split in entry.splits]
        sources = [entry.shuffle for entry in stage.inputs if entry.HasField("shuffle")]
        task_count = len(splits) + sum(partitions_by_shuffle[source] for source in sources)
        input_bytes = sum(map(get_split_size, splits))
        input_bytes += sum(bytes_by_shuffle[source] for source in sources)
        shuffle = plan.shuffles[stage.shuffle]
        partition_count = (
            task_count
            if shuffle.one_to_one
            else shuffle.partitions or choose_partition_count(input_bytes, slot_count)
        )
        bytes_by_shuffle[stage.shuffle] += input_bytes
        partitions_by_shuffle[stage.shuffle] = partition_count
        spill_count = max(task_count, input_bytes // (4 * MAX_SPLIT_BYTES))
        run_count = spill_count * partition_count
        if (
            stage.shuffle in mergeable_shuffles
            and run_count >= MIN_RUN_COUNT
            and input_bytes < run_count * MAX_RUN_INPUT_BYTES
            and partition_count >= MIN_PARTITIONS
            and spill_count >= MIN_SPILLS_PER_SLOT * slot_count
        ):
            writer_indexes.append(index)
    return writer_indexes


def _find_mergeable_shuffles(plan: Plan) -> set[int]:
    writer_counts = Counter(stage.shuffle for stage in plan.stages if stage.HasField("shuffle"))
    shuffles = {
        shuffle
        for shuffle, writer_count in writer_counts.items()
        if writer_count == 1 and not plan.shuffles[shuffle].one_to_one
    }
    for stage in plan.stages:
        # A loop may drop its rounds, and a static shuffle determines a partition count.
        if stage.HasField("repeat"):
            shuffles.discard(stage.shuffle)
        shuffles -= {entry.shuffle for entry in stage.inputs if entry.HasField("static_shuffle")}
    return shuffles
