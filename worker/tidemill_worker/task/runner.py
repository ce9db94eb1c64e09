"""Runs one job's attempts in a task process."""

import gc
from contextlib import nullcontext, suppress
from pathlib import Path

from tidemill_core.code.importer import user_files
from tidemill_core.code.random_state import select_random_stream
from tidemill_core.errors import TableMismatchError
from tidemill_core.jobs.compiler import compile_job
from tidemill_core.jobs.physical_plan import FileSource, PhysicalPlan
from tidemill_core.runtime.task_context import escape_surrogates
from tidemill_proto.job_pb2 import Outcome, Payload, Progress, RecordLocation, Success
from tidemill_proto.task_pb2 import TaskRequest
from tidemill_worker.task import error_classifier
from tidemill_worker.task.attempt import AttemptRunner
from tidemill_worker.task.constant_digest import compute_constant_digest
from tidemill_worker.task.dependency_tracker import DependencyTracker
from tidemill_worker.task.memoizer import TaskMemoizer
from tidemill_worker.task.process_pools import load_job_for_pools
from tidemill_worker.task.profiler import Profiler

# Batches keep thousands of young objects alive, which the default would scan again and again.
GC_THRESHOLD = 100_000
TINY_INPUT_BYTES = 4096


class TaskRunner:
    def __init__(self, payload: Payload, working_directory: Path) -> None:
        self._payload = payload
        self._working_directory = working_directory
        self._plan: PhysicalPlan | None = None
        self._tracker = (
            DependencyTracker(working_directory.parent) if payload.HasField("incremental") else None
        )
        self._constant_digests_by_stage: dict[int, str] = {}
        self._attempt: AttemptRunner | None = None
        self._profiler = Profiler(user_files)
        self._last_probe_values: list[int] = []
        self._activity = 0
        # The output files of the last attempt that the caller must sync.
        self.unsynced_paths: list[str] = []

    def run_attempt(self, request: TaskRequest) -> Outcome:
        """Return the outcome of `request`. Every exception becomes a failure outcome."""
        self._profiler = Profiler(user_files)
        try:
            plan = self._load_plan()
            stage, index = request.assignment.stage, request.assignment.task
            # The first task continues the script's sequence. A retry repeats its task's numbers.
            batch = request.assignment.batch
            stream_name = f"{stage}/{index}/{batch.index}" if batch.index else f"{stage}/{index}"
            select_random_stream(stream_name if stage or index or batch.index else None)
            if batch.HasField("table") and batch.table != self._payload.output.table:
                self._payload.output.table.CopyFrom(batch.table)
            elif request.assignment.HasField("batch") and not batch.HasField("table"):
                self._payload.output.ClearField("table")
            self._attempt = AttemptRunner(plan, self._payload, request)
            self._attempt.task.unsynced_paths = self.unsynced_paths = []
            self._attempt.task.has_tiny_input = 0 < self._attempt.bytes_total < TINY_INPUT_BYTES
            with self._profiler.sample_task() if self._payload.profile else nullcontext():
                success = self._restore_or_run(plan, request, self._attempt)
            success.profile.update(self._profiler.seconds_by_line)
            return Outcome(success=success)
        except BaseException as error:
            location = (
                RecordLocation()
                if self._attempt is None
                else self._attempt.task.get_error_location(error)
            )
            skip = self._payload.skip
            if location.key and (skip.records or skip.percent) and not skip.unreadable_only:
                error.add_note("--skip-bad-records covers only readers and mappers.")
            if isinstance(error, TableMismatchError) and request.assignment.batch.HasField("table"):
                error.add_note(
                    "All parts of a stream's output have the same columns. To change them, move "
                    "the existing parts to another directory, and declare the new columns in the "
                    "output format. The stream keeps its position and its open windows."
                )
            failure = error_classifier.describe_failure(error, location)
            return Outcome(failure=failure, profile=self._profiler.get_slowest_lines())
        finally:
            self._attempt = None
            if request.assignment.HasField("batch"):
                # The reference cycles of hundreds of small attempts would stay below GC_THRESHOLD.
                gc.collect(0)

    def _restore_or_run(
        self, plan: PhysicalPlan, request: TaskRequest, attempt: AttemptRunner
    ) -> Success:
        if self._tracker is None:
            return attempt.run()
        assignment = request.assignment
        self._tracker.set_input_files(file_range.file for file_range in assignment.ranges)
        if not assignment.HasField("memo"):
            return attempt.run()
        stage = plan.stages[assignment.stage]
        constant_digest = self._constant_digests_by_stage[assignment.stage]
        memoizer = TaskMemoizer(
            stage, self._payload, request, attempt.task, self._tracker, constant_digest
        )
        return memoizer.restore_or_run(attempt.run)

    def _load_plan(self) -> PhysicalPlan:
        if self._plan is None:
            job = load_job_for_pools(self._payload.code, self._working_directory)
            self._plan = compile_job(job, self._payload.settings)
            if self._tracker:
                self._constant_digests_by_stage = {
                    index: compute_constant_digest(stage, self._working_directory.parent)
                    for index, stage in enumerate(self._plan.stages)
                    if any(isinstance(entry.source, FileSource) for entry in stage.inputs)
                }
            gc.freeze()
            gc.set_threshold(GC_THRESHOLD)
        return self._plan

    def get_progress(self) -> Progress:
        """Return the current attempt's progress. Safe to call from another thread."""
        attempt = self._attempt
        if attempt is None:
            return Progress(activity=self._activity)
        task = attempt.task
        probe_values = [task.progress_count, *(probe() for probe in task.progress_probes)]
        if probe_values != self._last_probe_values:
            self._last_probe_values = probe_values
            self._activity += 1
        location = None
        # The record's repr is user code, and the record may be mutated concurrently.
        with suppress(Exception):
            location = task.get_current_location and task.get_current_location()
        progress = Progress(
            activity=self._activity,
            status=escape_surrogates(task.status),
            place=location,
            profile=self._profiler.get_slowest_lines(),
        )
        progress.MergeFrom(attempt.measure_progress())
        return progress
