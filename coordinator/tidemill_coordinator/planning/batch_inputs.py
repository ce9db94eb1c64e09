"""Splits the input of one batch of a continuous job."""

from copy import deepcopy

from tidemill_coordinator.planning.splits import compute_splits
from tidemill_core.storage.listing import unify_partition_types
from tidemill_proto.continuous_pb2 import BatchRequest
from tidemill_proto.job_pb2 import Stage
from tidemill_proto.journal_pb2 import JobDefinition, Split

# A stage's plan, and the splits of each of its inputs.
type StageInputs = tuple[Stage, list[list[Split]]]


def plan_batch_inputs(
    definition: JobDefinition, request: BatchRequest, slot_count: int
) -> dict[int, StageInputs]:
    """Return the inputs of each stage that reads the stream, by stage index."""
    unify_partition_types(request.files)
    inputs_by_stage = {}
    for index, planned_stage in enumerate(definition.spec.plan.stages):
        if not any(entry.files.is_stream for entry in planned_stage.inputs):
            continue
        # A message never frees the memory of a replaced field, so each batch gets a copy.
        stage = deepcopy(planned_stage)
        splits = [list(entry.splits) for entry in definition.stages[index].inputs]
        for input_index, source in enumerate(entry.files for entry in stage.inputs):
            if source.is_stream and source.HasField("external_split_count"):
                splits[input_index] = [Split()] * max(1, len(request.input.splits))
            elif source.is_stream:
                source.files.extend(request.files)
                splits[input_index] = compute_splits(
                    source, slot_count, definition.spec.split_bytes
                )
        inputs_by_stage[index] = stage, splits
    return inputs_by_stage
