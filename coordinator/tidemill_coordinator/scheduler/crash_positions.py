"""Where in its input an attempt was when its worker crashed.

A poison task crashes each worker at the same record. Crashes at different records are unrelated.
"""

import re
from dataclasses import dataclass

from tidemill_proto.job_pb2 import Progress

# The last sample precedes a crash by about one heartbeat, so another attempt can report a few later
# positions and still crash at the same record.
_SAMPLE_COUNT = 4
_NUMBER = re.compile(r"\d{1,20}")

# The bytes read, and the offset, line or row of the current record within them.
type InputPosition = tuple[int, int]
# The last distinct positions that an attempt has reported, in increasing order.
type PositionSamples = tuple[InputPosition, ...]

INITIAL_SAMPLES: PositionSamples = ((0, 0),)


def add_position_sample(samples: PositionSamples, progress: Progress) -> PositionSamples:
    match = _NUMBER.search(progress.place.position.replace(",", ""))
    position = (progress.bytes_done, int(match[0]) if match else 0)
    return (*samples, position)[-_SAMPLE_COUNT:] if position > samples[-1] else samples


@dataclass(frozen=True, slots=True)
class WorkerCrash:
    worker_id: str
    positions: PositionSamples

    def overlaps(self, other: WorkerCrash) -> bool:
        """Whether both crashes may have happened at the same record."""
        return self.positions[0] <= other.positions[-1] and other.positions[0] <= self.positions[-1]
