"""Finds the frequent keys of a map's output, by which the scheduler slices a skewed join."""

from collections import Counter

import numpy as np

from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.sort import Indices
from tidemill_proto.job_pb2 import FrequentKey

# The coordinator stores these for each map.
MAX_KEYS = 8
MAX_KEY_BYTES = 256
MIN_RECORDS = 256


class FrequentKeyCounter:
    def __init__(self) -> None:
        self.record_count = 0
        self._records: Counter[tuple[int, bytes]] = Counter()

    def add_groups(self, groups: GroupedBatch, partition_ids: Indices) -> list[int]:
        """Return the rows of the frequent keys of `groups`. Both results and ids are ascending."""
        self.record_count += groups.values.height
        mean_records = groups.values.height // int(partition_ids[-1] - partition_ids[0] + 1)
        rows = np.flatnonzero(groups.counts >= max(MIN_RECORDS, mean_records // 4))
        frequent_rows = []
        for row in sorted(rows[np.argsort(-groups.counts[rows])[:MAX_KEYS]].tolist()):
            if len(sort_key := groups.sort_keys[row]) <= MAX_KEY_BYTES:
                self._records[int(partition_ids[row]), sort_key] += int(groups.counts[row])
                frequent_rows.append(row)
        return frequent_rows

    def list_keys(self) -> list[FrequentKey]:
        return [
            FrequentKey(sort_key=sort_key, partition=partition, records=record_count)
            for (partition, sort_key), record_count in self._records.most_common(MAX_KEYS)
        ]
