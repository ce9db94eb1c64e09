"""The transitions of a stream's checkpoint. They do no I/O."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from tidemill_core.storage.stream_checkpoints import CHECKPOINT_VERSION
from tidemill_proto.continuous_pb2 import BatchResult, Checkpoint
from tidemill_proto.job_pb2 import BatchInput, BatchOutput


def create_checkpoint(signature: Mapping[str, str], state_partitions: int) -> Checkpoint:
    """Return the checkpoint of a new stream."""
    return Checkpoint(
        version=CHECKPOINT_VERSION,
        stream_id=os.urandom(4).hex(),
        signature=signature,
        state_partitions=state_partitions,
    )


def make_batch_input(checkpoint: Checkpoint, get_url: Callable[[str], str]) -> BatchInput:
    """Return the input of the next batch. `get_url` takes the name of a state file."""
    batch = BatchInput(
        index=checkpoint.batch_count,
        watermark=find_max_watermark([checkpoint]),
        properties=checkpoint.properties,
        state_partitions=checkpoint.state_partitions,
        state_files=checkpoint.state_files,
        table=checkpoint.table if checkpoint.HasField("table") else None,
    )
    for file in batch.state_files:
        file.url = get_url(file.name)
    return batch


def advance_checkpoint(checkpoint: Checkpoint, offsets: bytes, result: BatchResult) -> Checkpoint:
    """Return the checkpoint after the batch of `result`, which read the source up to `offsets`."""
    removed_names = {name for output in result.outputs for name in output.removed_state_names}
    counters = Counter(checkpoint.counters)
    counters.update(result.counters)
    properties = dict(checkpoint.properties)
    for output in result.outputs:
        properties.update(output.properties)
    return Checkpoint(
        version=CHECKPOINT_VERSION,
        stream_id=checkpoint.stream_id,
        batch_count=checkpoint.batch_count + 1,
        signature=checkpoint.signature,
        source_offsets=offsets,
        watermark=find_max_watermark([checkpoint, *result.outputs]),
        properties=properties,
        state_partitions=checkpoint.state_partitions,
        state_files=[
            *(file for file in checkpoint.state_files if file.name not in removed_names),
            *(file for output in result.outputs for file in output.added_state_files),
        ],
        counters=counters,
        table=checkpoint.table if checkpoint.HasField("table") else None,
        staged_files=result.files,
    )


def find_max_watermark(messages: Iterable[Checkpoint | BatchInput | BatchOutput]) -> float | None:
    return max((each.watermark for each in messages if each.HasField("watermark")), default=None)
