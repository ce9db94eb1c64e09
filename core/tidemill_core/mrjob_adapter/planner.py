"""Compiles an `MRJob` class to a sequence of `Job`s."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

from tidemill_core.errors import UsageError
from tidemill_core.jobs.job import BaseJob, Job
from tidemill_core.jobs.physical_plan import PhysicalPlan
from tidemill_core.mrjob_adapter import operators
from tidemill_core.mrjob_adapter.api.job import MRJob, Writer, list_roles, split_file_entry
from tidemill_core.mrjob_adapter.api.protocol import JSONProtocol
from tidemill_core.mrjob_adapter.api.step import MRStep
from tidemill_core.mrjob_adapter.operators import uses_protocol
from tidemill_core.mrjob_adapter.phase import Phase, normalize_jobconf
from tidemill_core.operators.internal import Identity
from tidemill_core.runtime.interfaces import Operator
from tidemill_core.storage import is_client_path
from tidemill_proto.job_pb2 import Settings

# These change a job's result on Hadoop, and have no effect in mrjob's local runners.
_HADOOP_ONLY_PROPERTIES = (
    "mapreduce.job.output.key.comparator.class",
    "stream.num.map.output.key.fields",
    "stream.map.output.field.separator",
)


@dataclass(frozen=True)
class AdaptedJob:
    job_class: type[MRJob]

    def compile(self, settings: Settings) -> PhysicalPlan:
        """`settings.inputs` is the job's command line: input paths, and its own options."""
        arguments = tuple(settings.inputs)
        job = self.job_class(list(arguments))
        phases = list(_iter_phases(job, arguments))
        if job.options.runner not in ("local", "inline"):
            _check_hadoop_settings(job, phases)
        builder = _JobBuilder(bool(job.sort_values()))
        for phase in phases:
            builder.add_phase(phase)
        jobs = builder.build_jobs()
        jobs[0] = replace(
            jobs[0],
            input=operators.PathInput() if phases[0].is_raw else operators.LineInput(),
            files=list(_iter_side_files(job)),
        )
        jobs[-1] = replace(jobs[-1], output=operators.LineOutput())
        if settings.HasField("reducers") and not settings.reducers:
            raise UsageError("An MRJob class cannot run with --reducers 0. Remove the option.")
        job_settings = Settings()
        job_settings.CopyFrom(settings)
        job_settings.inputs[:] = job.options.args
        sequence: list[BaseJob] = [*jobs]
        return reduce(BaseJob.then, sequence).compile(job_settings)


def _iter_phases(job: MRJob, arguments: tuple[str, ...]) -> Iterator[Phase]:
    name = type(job).__name__
    if not (steps := job.steps()):
        raise UsageError(f"{name} has no steps. Define a mapper, a reducer or steps().")
    for index, step in enumerate(steps):
        if not isinstance(step, MRStep):
            raise UsageError(
                f"Step {index + 1} of {name} is a {type(step).__name__}, and Tidemill runs only "
                "MRStep. Rewrite the step as an MRStep, or run it separately."
            )
        if index and step["mapper_raw"]:
            raise UsageError(f"Step {index + 1} of {name} has mapper_raw. Only step 1 may have it.")
    for index, step in enumerate(steps):
        jobconf = normalize_jobconf(job.jobconf(), job.options.jobconf, step["jobconf"] or {})
        for role in list_roles(index, step):
            yield Phase(job, arguments, index, step, role, jobconf)


def _check_hadoop_settings(job: MRJob, phases: list[Phase]) -> None:
    values_by_setting = {
        "HADOOP_INPUT_FORMAT": job.hadoop_input_format(),
        "HADOOP_OUTPUT_FORMAT": job.hadoop_output_format(),
        "PARTITIONER": job.partitioner(),
        **{n: v for p in phases for n, v in p.jobconf.items() if n in _HADOOP_ONLY_PROPERTIES},
    }
    for setting, value in values_by_setting.items():
        if value:
            raise UsageError(
                f"{type(job).__name__} sets {setting} to {value!r}, which needs Hadoop. To ignore "
                "it, as mrjob's local runner does, end the command with `-- -r local`."
            )


def _iter_side_files(job: MRJob) -> Iterator[str]:
    files = [*job.files(), *job.dirs(), *job._tidemill_file_arguments]
    for entries, suffix in ((files, ""), (job.archives(), "/")):
        for path, name in map(split_file_entry, entries):
            yield f"{os.path.abspath(path) if is_client_path(path) else path}#{name}{suffix}"


class _JobBuilder:
    """Chains the phases. Pairs become lines only where JSON is not on both sides."""

    def __init__(self, sort_values: bool) -> None:
        self._sort_values = sort_values
        self._jobs: list[Job] = []
        # The operators since the last shuffle.
        self._mappers: list[Operator] = []
        # The function that is to write the current pairs. None if the records are lines.
        self._write: Writer | None = None

    def add_phase(self, phase: Phase) -> None:
        command = _build_command(phase)
        read, write = None, None
        if command is None or command.is_filter:
            read, write = phase.job.pick_protocols(phase.step_index, phase.role)
        is_json = command is None and all(
            uses_protocol(method, JSONProtocol) for method in (self._write, read)
        )
        if is_json and phase.role == "mapper":
            self._mappers += operators.ToJsonTypes(), operators.MapRecords(phase)
        elif is_json:
            self._mappers.append(operators.EncodeJson(self._sort_values))
            self._add_grouping(phase, operators.ReduceJson(phase, self._sort_values))
        else:
            self._convert_to_lines()
            if phase.role != "mapper":
                self._mappers.append(operators.KeyLines())
                self._add_grouping(phase, Identity())
            if command is not None:
                self._mappers.append(command)
            if read is not None and phase.role == "mapper":
                self._mappers.append(operators.MapRecords(phase, None if phase.is_raw else read))
            elif read is not None:
                self._mappers.append(operators.ReduceLines(phase, read))
        self._write = write

    def build_jobs(self) -> list[Job]:
        self._convert_to_lines()
        return [*self._jobs, Job(mapper=self._mappers)]

    def _convert_to_lines(self) -> None:
        if self._write is not None:
            self._mappers.append(operators.WriteLines(self._write))

    def _add_grouping(self, phase: Phase, reducer: Operator) -> None:
        if phase.role == "combiner":
            self._mappers.append(operators.GroupLocally(reducer, self._sort_values))
            return
        count = phase.jobconf.get("mapreduce.job.reduces")
        if count is not None and not (count.isdecimal() and int(count)):
            raise UsageError(
                f"Step {phase.step_index + 1} has a reducer, so mapreduce.job.reduces must be a "
                f"positive integer, not {count!r}."
            )
        self._jobs.append(
            Job(
                mapper=self._mappers,
                reducer=reducer,
                reducers=None if count is None else int(count),
                sort_values=self._sort_values,
            )
        )
        self._mappers = []


def _build_command(phase: Phase) -> operators.RunCommand | None:
    is_filter = bool(phase.step[f"{phase.role}_pre_filter"])
    if not (command := phase.step[f"{phase.role}_{'pre_filter' if is_filter else 'cmd'}"]):
        return None
    text = command if isinstance(command, str) else shlex.join(command)
    argv = ("sh", "-c", text) if is_filter else tuple(shlex.split(text))
    return operators.RunCommand(phase, argv, text, is_filter)
