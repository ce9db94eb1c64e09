"""The input splits of an incremental job, which stay the same from one run to the next.

A split of the previous run is retained if its files are unchanged and still consecutive. Only the
other files are split anew. Concatenated, the splits equal the files in order, as in any job.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from math import ceil
from typing import NamedTuple

from tidemill_coordinator.planning import splits
from tidemill_coordinator.planning.splits import FILE_OPEN_COST_BYTES, SplitRange
from tidemill_core.sizes import MB
from tidemill_proto.job_pb2 import FileInput, InputFile, Stage
from tidemill_proto.journal_pb2 import JobDefinition, Split
from tidemill_proto.memo_pb2 import FileGroup, MemoManifest

# A split has a fixed cost, and its own copy of each combined key. So if a run has more new input
# than this, it packs small files together, although a change to one then maps its whole pack.
MAX_UNPACKED_FILES = 32
MAX_UNPACKED_BYTES = 16 * MB
MIN_PACK_COUNT = 16
MAX_PACK_BYTES = 64 * MB
# Each reused split costs a task, so beyond this many small ones, they are mapped again and packed.
MAX_SMALL_SPLITS = 512
# Splits end at file boundaries, so they fill the slots evenly only if there are several waves.
WAVE_COUNT = 4


class _Group(NamedTuple):
    """A FileGroup in the current listing."""

    file_indexes: range
    boundaries: Sequence[int] = ()


class StableSplitter:
    def __init__(self, previous_run: MemoManifest, slots: int, split_bytes: int) -> None:
        self._slots = slots or splits.DEFAULT_SLOT_COUNT
        self._split_bytes = split_bytes
        self._groups_by_first_id: dict[bytes, list[FileGroup]] = defaultdict(list)
        self._known_ids: set[bytes] = set()
        for group in previous_run.groups if previous_run.split_bytes == split_bytes else ():
            self._groups_by_first_id[group.file_ids[0]].append(group)
            self._known_ids.update(group.file_ids)

    def compute_splits(self, stage: Stage, input_index: int) -> list[Split]:
        """Return at least one split. A pre-scan and its map stage get the same boundaries."""
        source = stage.inputs[input_index].files
        files = list(source.files)
        file_ids = list(map(_compute_file_id, files))
        splittable = splits.find_splittable_files(source, files)
        _, pack_bytes = self._choose_sizes(source, files, files)
        groups = _drop_fragments(list(self._find_retained(file_ids, splittable)), files, pack_bytes)
        retained_indexes = {index for group in groups for index in group.file_indexes}
        new_indexes = [index for index in range(len(files)) if index not in retained_indexes]
        groups += self._group_files(source, files, file_ids, splittable, new_indexes)
        groups.sort(key=lambda group: group.file_indexes.start)
        result = []
        for ranges in (ranges for group in groups for ranges in _list_ranges(group, files)):
            # A pre-scan skips the last range of each file.
            if not stage.result or ranges[0].end < files[ranges[0].file_index].size:
                result.append(split := splits.make_split(files, ranges))
                identity = [(file_ids[index], start, end) for index, start, end in ranges]
                split.memo_name = _compute_digest((stage.name, input_index, identity)).hex()
        return result or [Split()]

    def _find_retained(self, file_ids: list[bytes], splittable: list[bool]) -> Iterator[_Group]:
        start = 0
        while start < len(file_ids):
            end = start + 1
            for group in self._groups_by_first_id.get(file_ids[start], ()):
                group_ids = group.file_ids[:]
                if file_ids[start : start + len(group_ids)] == group_ids and (
                    splittable[start] or not group.boundaries
                ):
                    end = start + len(group_ids)
                    yield _Group(range(start, end), group.boundaries)
                    break
            start = end

    def _choose_sizes(
        self, source: FileInput, files: list[InputFile], new_files: list[InputFile]
    ) -> tuple[int, int]:
        """Return the size at which to divide each of `new_files`, and up to which to pack them."""
        total_cost = _sum_costs(files)
        split_bytes = self._split_bytes or min(
            splits.choose_source_split_bytes(source, new_files, self._slots),
            max(splits.MIN_SPLIT_BYTES, ceil(total_cost / (WAVE_COUNT * self._slots))),
        )
        if len(new_files) <= MAX_UNPACKED_FILES and _sum_costs(new_files) <= MAX_UNPACKED_BYTES:
            return split_bytes, 0
        pack_bytes = min(split_bytes, total_cost // MIN_PACK_COUNT, MAX_PACK_BYTES)
        return split_bytes, self._split_bytes or pack_bytes

    def _group_files(
        self,
        source: FileInput,
        files: list[InputFile],
        file_ids: list[bytes],
        splittable: list[bool],
        indexes: list[int],
    ) -> Iterator[_Group]:
        """Yield groups for the files at `indexes`."""
        new_files = [files[index] for index in indexes]
        split_bytes, pack_bytes = self._choose_sizes(source, files, new_files)
        splits.check_split_count(new_files, [splittable[index] for index in indexes], split_bytes)
        # A changed file may change again, so it shares no split with the files that did not.
        for _, entries in groupby(
            enumerate(indexes),
            lambda entry: (entry[1] - entry[0], file_ids[entry[1]] in self._known_ids),
        ):
            consecutive_indexes = [index for _, index in entries]
            for pack in _pack_files(files, consecutive_indexes, pack_bytes):
                first = pack.start
                is_divided = len(pack) == 1 and splittable[first]
                yield _Group(
                    pack, _find_boundaries(files[first], split_bytes) if is_divided else ()
                )


def _pack_files(files: list[InputFile], indexes: list[int], max_bytes: int) -> Iterator[range]:
    """Divide the consecutive `indexes` into ranges of one file, or of up to `max_bytes`."""
    start, pack_bytes = indexes[0], 0
    for index in indexes:
        file_bytes = files[index].size + FILE_OPEN_COST_BYTES
        is_full = pack_bytes + file_bytes > max_bytes or index - start == splits.MAX_FILES_PER_SPLIT
        if pack_bytes and is_full:
            yield range(start, index)
            start, pack_bytes = index, 0
        pack_bytes += file_bytes
    yield range(start, indexes[-1] + 1)


def _find_boundaries(file: InputFile, split_bytes: int) -> list[int]:
    if len(file.blocks) > 1:
        return [each.start for each in splits.split_at_blocks(0, file, split_bytes)][1:]
    count = ceil(file.size / split_bytes)
    return [file.size * index // count for index in range(1, count)]


def _drop_fragments(groups: list[_Group], files: list[InputFile], pack_bytes: int) -> list[_Group]:
    """Return `groups`, without its small ones if many runs have accumulated too many."""
    small_bytes = pack_bytes // 4
    large_groups = [
        group
        for group in groups
        if _sum_costs(files[group.file_indexes.start : group.file_indexes.stop]) >= small_bytes
    ]
    small_count = len(groups) - len(large_groups)
    # Small files between large ones cannot be packed, so mapping them again would gain nothing.
    is_fragmented = small_count > MAX_SMALL_SPLITS + 4 * len(large_groups)
    return large_groups if is_fragmented else groups


def _sum_costs(files: Sequence[InputFile]) -> int:
    return sum(file.size + FILE_OPEN_COST_BYTES for file in files)


def _list_ranges(group: _Group, files: list[InputFile]) -> list[list[SplitRange]]:
    """Return the ranges of each split of `group`."""
    if not group.boundaries:
        return [[SplitRange(index, 0, files[index].size) for index in group.file_indexes]]
    index = group.file_indexes.start
    offsets = [0, *group.boundaries, files[index].size]
    return [[SplitRange(index, start, end)] for start, end in pairwise(offsets)]


def _compute_file_id(file: InputFile) -> bytes:
    """Return a digest of all that a task can observe of `file`."""
    types = sorted(file.partition_types.items())
    return _compute_digest((file.name, file.size, file.change_token, file.is_job_output, types))


def _compute_digest(value: object) -> bytes:
    return hashlib.sha256(repr(value).encode()).digest()[:16]


def build_manifest(definition: JobDefinition) -> MemoManifest:
    """Return the manifest from which the next run recovers the splits of `definition`."""
    spec = definition.spec
    manifest = MemoManifest(
        name=spec.payload.incremental.name, job_name=spec.name, split_bytes=spec.split_bytes
    )
    for stage, stage_splits in zip(spec.plan.stages, definition.stages, strict=True):
        for entry, input_splits in zip(stage.inputs, stage_splits.inputs, strict=True):
            for split in () if stage.result else input_splits.splits:
                if split.memo_name and split.starts[0]:
                    manifest.groups[-1].boundaries.append(split.starts[0])
                elif split.memo_name:
                    files = (entry.files.files[index] for index in split.files)
                    manifest.groups.add(file_ids=map(_compute_file_id, files))
    return manifest
