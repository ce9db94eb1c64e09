"""Job and worker status as dataclasses. `--json` prints these fields, so they are public."""

import time
from dataclasses import dataclass, field, fields
from typing import Any, Self

from tidemill.text_format import escape_control_characters, format_count, format_duration
from tidemill_core.counters import LATE_RECORDS, MAP_INPUT_RECORDS
from tidemill_core.errors import WARNING_PREFIX, TidemillError
from tidemill_core.sizes import format_size
from tidemill_proto import cluster_pb2, continuous_pb2, job_pb2


def copy_fields(cls: type, message: object, /, **overrides: object) -> dict[str, Any]:
    """Return a value for each field of `cls`, from `overrides` or else from `message`."""
    names = [entry.name for entry in fields(cls) if entry.name not in overrides]
    return {name: getattr(message, name) for name in names} | overrides


@dataclass(frozen=True)
class FailureReport:
    kind: str
    message: str
    traceback: str
    input_file: str
    position: str
    record: str
    key: str
    attempt_id: str

    @classmethod
    def from_proto(cls, failure: job_pb2.Failure, attempt_id: str) -> Self:
        return cls(
            **copy_fields(
                cls,
                failure.place,
                kind=job_pb2.Failure.Kind.Name(failure.kind).lower(),
                message=failure.message,
                traceback=failure.traceback,
                attempt_id=attempt_id,
            )
        )

    def __str__(self) -> str:
        traceback = self.traceback.rstrip()
        explanation = [traceback] if traceback else []
        headline, _, advice = self.message.partition("\n")
        if not traceback.endswith(self.message):
            explanation.append(advice if advice and traceback.endswith(headline) else self.message)
        location = {
            "file": self.input_file,
            "position": self.position,
            "record": self.record,
            "key": self.key,
        }
        details = [
            f"  {label + ':':<9} {escape_control_characters(text)}"
            for label, text in location.items()
            if text
        ]
        return "\n".join(
            [escape_control_characters("\n".join(explanation), multiline=True), *details]
        )


@dataclass(frozen=True)
class StageReport:
    name: str
    tasks: int
    tasks_done: int
    attempts_running: int
    retries: int
    bytes_done: int
    bytes_total: int
    bytes_fetched: int
    bytes_to_fetch: int
    fetch_requests: int
    fetched_runs: int
    seconds: float
    heavy_keys: dict[str, int]
    # For each of `heavy_keys`, an index into `partition_bytes`.
    heavy_key_partitions: dict[str, int]
    # A list of jobs omits these, as there may be thousands.
    partition_bytes: list[int] = field(compare=False)
    tasks_recomputing: int
    seconds_left: int | None

    @classmethod
    def from_proto(cls, stage: cluster_pb2.StageStatus, now: float) -> Self:
        seconds = (stage.ended_at or now) - stage.started_at if stage.started_at else 0.0
        return cls(
            **copy_fields(
                cls,
                stage,
                seconds=seconds,
                heavy_keys={heavy.key: heavy.records for heavy in stage.heavy_keys},
                heavy_key_partitions={
                    heavy.key: heavy.partition
                    for heavy in stage.heavy_keys
                    if heavy.HasField("partition")
                },
                partition_bytes=list(stage.partition_bytes),
                seconds_left=stage.seconds_left if stage.HasField("seconds_left") else None,
            )
        )

    @property
    def is_done(self) -> bool:
        return 0 < self.tasks == self.tasks_done


@dataclass(frozen=True)
class VectorizationReport:
    function: str
    input_records: int
    vectorized_records: int
    # The source line and cause of the most frequent fallback to the interpreter, if any.
    reason: str


@dataclass(frozen=True)
class StreamReport:
    """A continuous job as of its last committed batch. Totals include its earlier runs."""

    batch_count: int
    input_records: int
    late_records: int
    # Seconds since 1970. None if the stream has no window, or no record yet.
    watermark: float | None
    # The input that has arrived and is not committed, in `backlog_unit`: files or records.
    backlog: int
    backlog_unit: str
    records_per_second: float
    # The last batch. These are zero until this run commits one.
    batch_records: int
    batch_seconds: float
    committed_at: float
    state_file_count: int
    state_bytes: int

    @classmethod
    def from_proto(cls, progress: continuous_pb2.StreamProgress) -> Self:
        return cls(
            **copy_fields(
                cls,
                progress,
                input_records=progress.total_counters.get(MAP_INPUT_RECORDS, 0),
                late_records=progress.total_counters.get(LATE_RECORDS, 0),
                watermark=progress.watermark if progress.HasField("watermark") else None,
            )
        )


@dataclass(frozen=True)
class ReuseReport:
    """How much of an incremental job's input was not mapped again."""

    splits: int
    reused_splits: int
    input_bytes: int
    reused_input_bytes: int
    # Split counts, by why they were mapped and by why their output was not saved.
    miss_reasons: dict[str, int]
    save_errors: dict[str, int]
    # Why some or all inputs were read in full. Those are not counted above.
    full_run_reasons: list[str]

    @classmethod
    def from_proto(cls, reuse: cluster_pb2.ReuseStatus) -> Self:
        return cls(
            **copy_fields(
                cls,
                reuse,
                miss_reasons=dict(sorted(reuse.miss_reasons.items())),
                save_errors=dict(sorted(reuse.save_errors.items())),
                full_run_reasons=list(reuse.full_run_reasons),
            )
        )

    def format_lines(self) -> list[str]:
        lines = [
            f"Reused {self.reused_splits:,} of {format_count(self.splits, 'split')}, "
            f"{format_size(self.reused_input_bytes)} of {format_size(self.input_bytes)}."
            if self.splits
            else "Reused nothing."
        ]
        lines += (f"  Read in full: {reason}." for reason in self.full_run_reasons)
        lines += (f"  {count:,} mapped: {reason}." for reason, count in self.miss_reasons.items())
        lines += (f"  {count:,} not saved: {error}." for error, count in self.save_errors.items())
        return list(map(escape_control_characters, lines))


@dataclass(frozen=True)
class JobReport:
    id: str
    name: str
    # One of running, committing, succeeded, failed and killed.
    state: str
    # An absolute local path, or a URL.
    output: str
    seconds: float
    counters: dict[str, int]
    inputs: list[str] = field(repr=False)
    submitted_at: float = field(repr=False)
    priority: int = field(repr=False)
    conf: dict[str, str] = field(repr=False)
    stages: list[StageReport] = field(repr=False)
    # The current round of a loop that may stop early, and its limit. Zero outside of one.
    loop_round: int = field(repr=False)
    loop_round_limit: int = field(repr=False)
    waiting_for: str = field(repr=False)
    notes: list[str] = field(repr=False)
    # Seconds by function, the slowest first.
    profile: dict[str, float] = field(repr=False)
    vectorization: list[VectorizationReport] = field(repr=False)
    failure: FailureReport | None = field(repr=False)
    # The output's URL in the store, if the job has succeeded and no client has fetched it.
    # Only `JobHandle.status` and `Cluster.jobs` query the store for this.
    unfetched_url: str = field(default="", repr=False)
    # None unless the job is incremental.
    reuse: ReuseReport | None = field(default=None, repr=False)
    # Set for a continuous job, whose `stages` are those of its latest batch.
    stream: StreamReport | None = field(default=None, repr=False)

    @classmethod
    def from_proto(cls, status: cluster_pb2.JobStatus, *, is_unfetched: bool = False) -> Self:
        now = status.ended_at or time.time()
        failure = FailureReport.from_proto(status.failure, status.failed_attempt_id)
        return cls(
            **copy_fields(
                cls,
                status,
                state=cluster_pb2.JobStatus.State.Name(status.state).lower(),
                output=status.output.client_path or status.output.url.removeprefix("file://"),
                seconds=now - status.submitted_at,
                counters=dict(sorted(status.counters.items())),
                inputs=list(status.settings.inputs),
                conf=dict(sorted(status.conf.items())),
                stages=[
                    StageReport.from_proto(stage, now)
                    for stage in status.stages
                    if not stage.dropped
                ],
                notes=list(status.notes),
                vectorization=[
                    VectorizationReport(**copy_fields(VectorizationReport, report))
                    for report in status.vectorization
                ],
                profile=dict(sorted(status.profile.items(), key=lambda item: -item[1])),
                reuse=ReuseReport.from_proto(status.reuse) if status.HasField("reuse") else None,
                unfetched_url=status.output.url if is_unfetched else "",
                failure=failure if status.HasField("failure") else None,
                stream=StreamReport.from_proto(status.stream)
                if status.HasField("stream")
                else None,
            )
        )

    @property
    def has_ended(self) -> bool:
        return self.state not in ("running", "committing")

    @property
    def title(self) -> str:
        return f"Job {self.id} ({escape_control_characters(self.name)})"

    def _repr_html_(self) -> str:
        from tidemill_core.jobs import html_output

        lines = [f"{self.title}: {self.state}, {format_duration(self.seconds)}"]
        lines += [f"Output: {self.output}"] * bool(self.output)
        lines += self.reuse.format_lines() if self.reuse else []
        counters = ([name, f"{count:,}"] for name, count in self.counters.items())
        return html_output.wrap_html(
            "".join(map(html_output.format_paragraph, [*lines, *self.notes]))
            + (html_output.format_preformatted(str(self.failure)) if self.failure else "")
            + html_output.format_table(["counter", "value"], counters)
        )


@dataclass(frozen=True)
class WorkerReport:
    id: str
    host: str
    address: str
    slots: int
    slots_busy: int
    slot_memory_bytes: int
    disk_free_bytes: int
    last_heartbeat_at: float
    set_aside: str

    @classmethod
    def from_proto(cls, status: cluster_pb2.WorkerStatus) -> Self:
        return cls(**copy_fields(cls, status))


@dataclass(frozen=True)
class RunningTask:
    name: str
    worker_id: str
    seconds: float
    # The last text that the task passed to `context.status`.
    status: str
    attempt: int
    is_speculative: bool


@dataclass(frozen=True)
class LogLine:
    task: str
    attempt: int
    attempt_id: str
    text: str


class JobFailed(TidemillError):
    """A job failed or was killed. `report` has the details, and `failure` is None if killed."""

    def __init__(self, report: JobReport) -> None:
        super().__init__(report)
        self.report = report
        self.failure = report.failure

    def __str__(self) -> str:
        outcome = "was killed." if self.report.state == "killed" else f"failed:\n{self.failure}"
        warnings = (note for note in self.report.notes if note.startswith(WARNING_PREFIX))
        lines = [f"{self.report.title} {outcome}", *map(escape_control_characters, warnings)]
        if self.report.stream:
            lines.append("The stream keeps its committed batches, and the same command resumes it.")
        return "\n".join(lines)
