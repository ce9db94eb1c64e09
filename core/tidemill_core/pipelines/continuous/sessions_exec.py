"""Merges sorted session fragments into sessions, on columns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from tidemill_core.columnar import frame_ops, key_columns
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.key_columns import SORT_KEY_COLUMN
from tidemill_core.columnar.sort import Indices, differs_from_previous
from tidemill_core.columnar.spilled_group import SpilledGroup
from tidemill_core.columnar.union_columns import KEY, VALUE
from tidemill_core.pipelines.continuous.window_keys import (
    FRAGMENT_FIRST,
    FRAGMENT_LAST,
    encode_fragment_keys,
)
from tidemill_core.runtime.interfaces import Combiner
from tidemill_core.runtime.task_context import TaskContext

# An incomplete session is spilled when it exceeds this multiple of the task's `batch_bytes`.
SPILL_SIZE_FACTOR = 4


@dataclass(frozen=True)
class SessionChunk:
    """Consecutive fragments, with the sessions that they belong to."""

    fragments: GroupedBatch
    # A raw fragment key that spans each whole session.
    session_keys: pl.DataFrame
    # The index of each session's first fragment in `fragments`.
    offsets: Indices

    def to_fragments(self) -> GroupedBatch:
        """Return one fragment for each session."""
        return self._group_values(self.session_keys)

    def to_windows(self) -> GroupedBatch:
        """Return each session under a window's key. The keys are not in sort order."""
        values = frame_ops.rename_prefix(self.session_keys, KEY, VALUE)
        keys, firsts, _, time_types = frame_ops.unzip_columns(values, 4)
        zipped = frame_ops.zip_columns(firsts, keys, time_types)
        return self._group_values(frame_ops.rename_prefix(zipped, VALUE, KEY))

    def _group_values(self, raw_keys: pl.DataFrame) -> GroupedBatch:
        counts = np.add.reduceat(self.fragments.counts, self.offsets)
        return GroupedBatch(key_columns.add_sort_key(raw_keys), counts, self.fragments.values)


def _find_sessions(keys: pl.DataFrame, gap: int) -> tuple[pl.DataFrame, Indices]:
    """Return the raw key of each session of the sorted fragment `keys`, and its first row."""
    is_first = differs_from_previous(encode_fragment_keys(keys)).copy()
    # A cumulative maximum for each key. Ranks leave room for the key's index in one integer.
    lasts, ranks = np.unique(keys.get_column(FRAGMENT_LAST).to_numpy(), return_inverse=True)
    maximums = lasts[np.maximum.accumulate(np.cumsum(is_first) * len(lasts) + ranks) % len(lasts)]
    is_first[1:] |= keys.get_column(FRAGMENT_FIRST).to_numpy()[1:] >= maximums[:-1] + gap
    offsets = np.flatnonzero(is_first)
    session_lasts = pl.Series(FRAGMENT_LAST, maximums[np.append(offsets[1:], keys.height) - 1])
    session_keys = keys.drop(SORT_KEY_COLUMN, strict=False)[offsets]
    return session_keys.with_columns(session_lasts), offsets


class SessionCombiner(Combiner):
    def __init__(self, gap: int, combiner: Combiner) -> None:
        self._gap = gap
        self._combiner = combiner

    def combine(self, groups: GroupedBatch) -> GroupedBatch:
        sessions = SessionChunk(groups, *_find_sessions(groups.keys, self._gap))
        return self._combiner.combine(sessions.to_fragments())

    def close(self) -> None:
        self._combiner.close()

    def abort(self) -> None:
        self._combiner.abort()


class _IncompleteSession:
    """The last session so far, whose end is unknown until a later fragment starts another."""

    def __init__(self, task: TaskContext) -> None:
        self._task = task
        self._chunks: list[GroupedBatch] = []
        self._byte_count = 0
        self._spilled: SpilledGroup | None = None

    def append(self, fragments: GroupedBatch) -> None:
        self._chunks.append(fragments)
        self._byte_count += fragments.coarse_estimated_bytes
        if self._byte_count > SPILL_SIZE_FACTOR * self._task.batch_bytes:
            directory = self._task.spill_directory
            assert directory is not None
            self._spilled = self._spilled or SpilledGroup(directory, self._task.report_progress)
            for chunk in self._chunks:
                self._spilled.append(chunk)
            self._chunks.clear()

    def iter_chunks(self, session_key: pl.DataFrame) -> Iterator[SessionChunk]:
        for fragments in self._spilled.iter_chunks() if self._spilled else self._chunks:
            yield SessionChunk(fragments, session_key, np.zeros(1, np.int64))


def select_sessions(
    chunks: Iterable[GroupedBatch], gap: int, after: int, until: int, task: TaskContext
) -> Iterator[SessionChunk]:
    """Yield the sessions of the sorted `chunks` that end in the interval (`after`, `until`]."""
    incomplete, incomplete_key = _IncompleteSession(task), None
    is_selected = np.zeros(1, bool)
    for chunk in chunks:
        keys = chunk.keys.drop(SORT_KEY_COLUMN)
        if incomplete_key is not None:
            keys = frame_ops.concat_frames([incomplete_key, keys])
        session_keys, offsets = _find_sessions(keys, gap)
        # The first session may have no fragment in this chunk.
        offsets = (offsets - (keys.height - len(chunk))).clip(0)
        ends = session_keys.get_column(FRAGMENT_LAST).to_numpy() + gap
        is_selected = (after < ends) & (ends <= until)
        if len(offsets) > 1:
            if is_selected[0]:
                yield from incomplete.iter_chunks(session_keys.head(1))
            incomplete = _IncompleteSession(task)
            lengths = np.diff(offsets) * is_selected[:-1]
            if len(sessions := np.flatnonzero(lengths)):
                rows = np.flatnonzero(np.repeat(is_selected[:-1], np.diff(offsets)))
                selected_offsets = (np.cumsum(lengths) - lengths)[sessions]
                yield SessionChunk(chunk.take(rows), session_keys[sessions], selected_offsets)
        incomplete.append(chunk.slice(int(offsets[-1]), len(chunk)))
        incomplete_key = session_keys.tail(1)
    if incomplete_key is not None and is_selected[-1]:
        yield from incomplete.iter_chunks(incomplete_key)
