"""Restores a task's output from its memo, or else runs the task and saves one.

The coordinator names a memo after the task's split. The memo's header has a digest of everything
else that the output depends on. A restored attempt writes the same files as one that ran, so the
rest of the job cannot tell them apart.
"""

import functools
import os
from collections.abc import Callable
from pathlib import Path

import xxhash

from tidemill_core.code.random_state import has_loaded_generators
from tidemill_core.columnar import large_values
from tidemill_core.errors import TidemillError
from tidemill_core.jobs.physical_plan import PrescanSink, SampleSink, Shuffle, Stage
from tidemill_core.runtime.task_context import TaskContext, TaskProperty, escape_surrogates
from tidemill_core.storage.change_tokens import compute_digest
from tidemill_core.storage.deferred_sync import create_unsynced_staged_file
from tidemill_core.storage.local import LOCAL
from tidemill_core.storage.memo_files import (
    CorruptMemoError,
    MemoReader,
    compute_memo_size,
    open_memo,
    write_memo,
)
from tidemill_core.storage.staged_parts import locate_staged_part
from tidemill_core.storage.urls import STORE_PROXY_VARIABLE
from tidemill_core.version import TIDEMILL_VERSION
from tidemill_proto.job_pb2 import InputFile, Payload, StagedFile, Success, TaskReuse
from tidemill_proto.memo_pb2 import MapOutputLayout, MemoHeader
from tidemill_proto.task_pb2 import TaskRequest
from tidemill_worker.task.dependency_tracker import DependencyTracker
from tidemill_worker.task.memory_budget import MemoryBudget
from tidemill_worker.task.output_writer import get_part_id
from tidemill_worker.task.partitioners import create_partitioner
from tidemill_worker.task.range_sampler import find_range_boundaries
from tidemill_worker.task.repartitioner import repartition_map_output
from tidemill_worker.task.spill_writer import SpillWriter

_NO_MEMO = "new or changed input"
_CONSTANTS = "constants"


class _MemoMissError(Exception):
    """The message is the reason that the job's summary shows."""


class TaskMemoizer:
    def __init__(
        self,
        stage: Stage,
        payload: Payload,
        request: TaskRequest,
        task: TaskContext,
        tracker: DependencyTracker,
        constant_digest: str,
    ) -> None:
        self._stage = stage
        self._payload = payload
        self._request = request
        self._assignment = assignment = request.assignment
        self._task = task
        self._tracker = tracker
        self._part_id = get_part_id(stage, assignment)
        self._layout = MapOutputLayout(
            partitions=assignment.partitions,
            writes_merge_input=assignment.writes_merge_input,
            reports_frequent_keys=assignment.reports_frequent_keys,
            range_boundaries=find_range_boundaries(stage, assignment),
        )
        self._fingerprints = self._compute_fingerprints() | {_CONSTANTS: constant_digest}
        self._digests_by_property: dict[str, str] = {
            TaskProperty.INDEX: str(assignment.task),
            TaskProperty.IS_FIRST_PART: str(assignment.part_number == 0),
            TaskProperty.PARTITIONING: compute_digest(self._layout.SerializeToString()),
        }

    def restore_or_run(self, run_task: Callable[[], Success]) -> Success:
        try:
            return self._restore_output()
        except _MemoMissError as miss:
            miss_reason = str(miss)
        success = run_task()
        properties = self._task.used_properties
        if has_loaded_generators():
            # Each task's random stream is seeded with its index.
            properties.add(TaskProperty.INDEX)
        dependencies = self._fingerprints | self._tracker.list_dependencies()
        dependencies |= {
            name: digest for name, digest in self._digests_by_property.items() if name in properties
        }
        if TaskProperty.RUN_ID in properties:
            reuse = TaskReuse(save_error="the job reads context.job_id or context.attempt_id")
        elif self._tracker.error:
            reuse = TaskReuse(save_error=self._tracker.error)
        else:
            reuse = self._save_memo(success, dependencies)
        reuse.miss_reason = miss_reason
        success.reuse.CopyFrom(reuse)
        return success

    def _compute_fingerprints(self) -> dict[str, str]:
        """Return digests of the dependencies that are known before the task runs."""
        payload, assignment = self._payload, self._assignment
        prescans = [
            list(results.results)
            for stage, results in zip(self._stage.needed_results, assignment.results, strict=True)
            if not isinstance(stage.sink, SampleSink)
        ]
        # The result of a pre-scan contains these, and the URL of an uploaded file may change.
        is_prescan = isinstance(self._stage.sink, PrescanSink)
        urls = [file_range.file.url for file_range in assignment.ranges if is_prescan]
        variables = sorted(
            item for item in payload.environment.items() if item[0] != STORE_PROXY_VARIABLE
        )
        broadcasts = (
            tuple((run.path, run.offset, run.length) for run in broadcast.runs)
            for broadcast in self._request.broadcast_runs
        )
        return {
            **payload.incremental.fingerprints,
            "Tidemill version": TIDEMILL_VERSION,
            "libraries": self._tracker.library_digest,
            # These may be secrets, so their digests are not in the job's journal records.
            "configuration": compute_digest([sorted(payload.conf.items()), variables]),
            "table schema": compute_digest(
                payload.output.table.SerializeToString(deterministic=True)
            ),
            "pre-scan result": compute_digest([prescans, urls]),
            "broadcast input": compute_digest(list(map(_hash_runs, broadcasts))),
        }

    def _restore_output(self) -> Success:
        old_layout_path = Path(self._request.spill_directory, "memoized-map-output")
        try:
            with open_memo(self._assignment.memo.url) as reader:
                header = MemoHeader.FromString(reader.header)
                self._check_header(header)
                is_repartitioned = header.layout != self._layout
                if header.HasField("map_output_bytes"):
                    path = old_layout_path if is_repartitioned else self._request.shuffle_path
                    with open(path, "wb") as file:
                        self._copy_section(reader, header.map_output_bytes, file.write)
                for index, staged_file in enumerate(header.success.files):
                    self._restore_file(reader, staged_file, index, header.part_id)
        except FileNotFoundError:
            raise _MemoMissError(_NO_MEMO) from None
        except CorruptMemoError:
            raise _MemoMissError("damaged memo") from None
        except OSError, TidemillError:
            # If the error was in writing the output, the task now reports it.
            raise _MemoMissError("unreadable memo") from None
        success, reuse = header.success, TaskReuse(memo_bytes=reader.file_size)
        if is_repartitioned:
            self._repartition(old_layout_path, header)
            old_layout_path.unlink()
            # Range boundaries differ in every run, so only a new partition count is worth saving.
            if not self._layout.range_boundaries:
                reuse = self._save_memo(success, dict(header.dependencies))
        reuse.is_reused = True
        success.reuse.CopyFrom(reuse)
        return success

    def _check_header(self, header: MemoHeader) -> None:
        known_digests = self._fingerprints | self._digests_by_property
        names = dict.fromkeys([*sorted(self._fingerprints), *sorted(header.dependencies)])
        # A changed file or variable is the more specific reason for a changed constant.
        for name in sorted(names, key=lambda name: name == _CONSTANTS):
            digest = known_digests.get(name) or self._tracker.get_digest(name)
            if header.dependencies.get(name) != digest:
                raise _MemoMissError(f"changed {name}")

    def _copy_section(
        self, reader: MemoReader, size: int, write: Callable[[bytes], object]
    ) -> None:
        for chunk in reader.read_section(size):
            write(chunk)
            self._task.report_progress()

    def _restore_file(
        self, reader: MemoReader, file: StagedFile, index: int, old_part_id: str
    ) -> None:
        # Distinct from the names that the task uses if a later section is corrupt.
        file.staged_name = f"{self._assignment.attempt_id}.memo-{index}"
        directory, separator, name = file.final_name.rpartition("/")
        for prefix in ("part-", "_skipped-"):
            if name.startswith(prefix + old_part_id):
                suffix = name.removeprefix(prefix + old_part_id)
                file.final_name = f"{directory}{separator}{prefix}{self._part_id}{suffix}"
        assert self._task.unsynced_paths is not None
        with create_unsynced_staged_file(
            self._payload.output,
            self._assignment.job_id,
            file.staged_name,
            self._task.unsynced_paths,
        ) as stream:
            self._copy_section(reader, file.size, stream.write)

    def _repartition(self, source: Path, header: MemoHeader) -> None:
        """Write the attempt's map output from `source`, and update `header.success`."""
        shuffle, budget = self._stage.sink, MemoryBudget(self._request.memory_bytes)
        assert isinstance(shuffle, Shuffle)
        with large_values.open_store(source.parent), open(self._request.shuffle_path, "wb") as file:
            spill_writer = SpillWriter(
                file,
                create_partitioner(shuffle, self._layout.range_boundaries[:], self._task),
                self._layout.partitions,
                budget.block_bytes,
                is_merge_input=self._layout.writes_merge_input,
                reports_frequent_keys=self._layout.reports_frequent_keys,
            )
            repartition_map_output(
                source,
                spill_writer,
                is_merge_input=header.layout.writes_merge_input,
                buffer_bytes=budget.get_sort_buffer_bytes(False) // 2,
                on_read=lambda _: self._task.report_progress(),
            )
            spill_writer.run_writer.finish_file(header.success)
        # Only a nondeterministic partitioner adds to the digest.
        digests = header.success.digest, spill_writer.digest.digest()
        header.success.digest = (sum(map(int.from_bytes, digests)) % 2**64).to_bytes(8)

    def _save_memo(self, success: Success, dependencies: dict[str, str]) -> TaskReuse:
        header = MemoHeader(
            dependencies=dependencies, success=success, layout=self._layout, part_id=self._part_id
        )
        for name in ("profile", "fetch_requests"):
            header.success.ClearField(name)
        output, memo = self._payload.output, self._assignment.memo
        files = [locate_staged_part(output, self._assignment.job_id, f) for f in success.files]
        if isinstance(self._stage.sink, Shuffle):
            path = self._request.shuffle_path
            header.map_output_bytes = os.path.getsize(path)
            files.insert(0, InputFile(url=LOCAL.get_url(path), size=header.map_output_bytes))
        header_bytes = header.SerializeToString()
        if (memo_bytes := compute_memo_size(header_bytes, files)) > memo.max_bytes:
            return TaskReuse(save_error="the size limit is reached")
        try:
            write_memo(memo.url, header_bytes, files, on_progress=self._task.report_progress)
        except (OSError, TidemillError) as error:
            # The message of `error` has the memo's name, so it would differ for each task.
            cause = error.__cause__ or error
            reason = getattr(cause, "strerror", None) or type(cause).__name__
            return TaskReuse(save_error=escape_surrogates(reason))
        return TaskReuse(memo_bytes=memo_bytes)


# All tasks of a stage read the same broadcast runs.
@functools.lru_cache(maxsize=16)
def _hash_runs(runs: tuple[tuple[str, int, int], ...]) -> str:
    digest = xxhash.xxh3_128()
    for path, offset, length in runs:
        for chunk in LOCAL.read_chunks(path, offset + length, "", offset):
            digest.update(chunk)
    return digest.hexdigest()
