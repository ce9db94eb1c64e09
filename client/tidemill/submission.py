"""Builds the JobSpec for the coordinator from a job, its paths and its options."""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from tidemill.external_io import add_external_settings, check_external_output
from tidemill.options import PathLike, SubmitOptions
from tidemill.transfer.sqlite_files import checkpoint_database, find_sqlite_logs
from tidemill_core.code.bundler import (
    LoadedJob,
    bundle_job_object,
    is_javascript_file,
    open_job_file,
    translate_user_errors,
)
from tidemill_core.code.driver_requirements import pin_driver_requirements
from tidemill_core.code.file_tracking import FileDependency
from tidemill_core.code.requirements import WHEELS_DIRECTORY
from tidemill_core.errors import UsageError
from tidemill_core.formats import Text
from tidemill_core.jobs.compiler import compile_job
from tidemill_core.jobs.physical_plan import OutputSink, PhysicalPlan
from tidemill_core.jobs.total_order import optimize_total_orders
from tidemill_core.limits import DEFAULT_STALL_SECONDS, MAX_PRIORITY, MAX_REDUCERS
from tidemill_core.pipelines.cache_snapshots import apply_snapshot
from tidemill_core.pipelines.caching import CacheJob
from tidemill_core.pipelines.naming import derive_job_name
from tidemill_core.pipelines.stage_labels import build_labeled_graph
from tidemill_core.side_files import SideFileEntry
from tidemill_core.sizes import MB, format_size, parse_size
from tidemill_core.storage import is_client_path, list_inputs, modes, to_url
from tidemill_core.storage.filesystem import FileSystem
from tidemill_proto.job_pb2 import (
    InputFile,
    JobSpec,
    Output,
    Payload,
    Plan,
    Settings,
    SideFile,
    SkipLimit,
)

MAX_UNDECLARED_FILE_BYTES = 100 * MB

# Called lazily, since an embedded cluster is still starting while the job is loaded.
type StoreGetter = Callable[[], FileSystem | None]


def build_spec(
    job: object,
    inputs: Sequence[str],
    output: str,
    options: SubmitOptions,
    get_store: StoreGetter,
    cache_jobs: Mapping[str, str] | None = None,
    *,
    is_dry_run: bool = False,
) -> JobSpec:
    return build_spec_and_plan(
        job, inputs, output, options, get_store, cache_jobs, is_dry_run=is_dry_run
    )[0]


def build_spec_and_plan(
    job: object,
    inputs: Sequence[str],
    output: str,
    options: SubmitOptions,
    get_store: StoreGetter,
    cache_jobs: Mapping[str, str] | None = None,
    *,
    is_dry_run: bool = False,
) -> tuple[JobSpec, PhysicalPlan]:
    """Return the JobSpec for `job`. Client files have file:// URLs until they are uploaded.

    `cache_jobs` is the value of `Settings.cache_jobs`. With `is_dry_run`, `output` may replace a
    database table.
    """
    if unknown := options.keys() - SubmitOptions.__optional_keys__:
        raise TypeError(
            f"{min(unknown)!r} is not an option of a job. "
            f"The options are {', '.join(sorted(SubmitOptions.__optional_keys__))}."
        )
    spec = JobSpec(
        submission_id=os.urandom(16).hex(),
        payload=_build_payload(options),
        priority=_validate_integer(
            "The priority", options.get("priority", 0), -MAX_PRIORITY, MAX_PRIORITY
        ),
        split_bytes=_parse_split_size(options.get("split_size")),
        timeout_seconds=_validate_timeout(options.get("timeout")),
        no_backups=not options.get("backups", True),
    )
    settings = _build_settings(inputs, output, options.get("reducers"))
    settings.cache_jobs.update(cache_jobs or {})
    files = to_path_list(options.get("files"))
    wheels = Path(path) if (path := options.get("wheels")) else None
    dependencies = options.get("dependencies")
    script_input = _build_script_input(job, options)
    with (
        (
            open_job_file(job, files, wheels, dependencies or (), script_input)
            if isinstance(job, str | os.PathLike)
            else nullcontext(
                bundle_job_object(
                    job, pin_driver_requirements(dependencies, wheels, lambda: get_store() is None)
                )
            )
        ) as loaded,
        translate_user_errors("Compiling the job"),
    ):
        physical_plan = compile_job(loaded.job, settings)
        optimize_total_orders(physical_plan.stages, settings)
        spec.plan.CopyFrom(build_labeled_graph(physical_plan))
    name = options.get("name") or physical_plan.name or loaded.name
    spec.name = _validate_utf8(name or derive_job_name(physical_plan))
    _list_client_inputs(spec.plan, get_store)
    payload = spec.payload
    payload.settings.CopyFrom(settings)
    payload.code.CopyFrom(loaded.code)
    if isinstance(job, CacheJob):
        apply_snapshot(job, payload.code)
    payload.code.side_files.extend(
        _collect_side_files(loaded, physical_plan.files, files, get_store)
    )
    add_external_settings(loaded.job, physical_plan, payload)
    if physical_plan.external_output and not is_dry_run:
        _set_output_mode(payload.output, physical_plan, options)
        check_external_output(physical_plan, payload)
    if physical_plan.output:
        payload.output.url = to_url(physical_plan.output)
        if is_client_path(physical_plan.output):
            payload.output.client_path = payload.output.url.removeprefix("file://")
        _set_output_mode(payload.output, physical_plan, options)
        payload.output.single_file = physical_plan.single_file
    if options.get("incremental"):
        from tidemill.incremental import add_incremental_settings

        add_incremental_settings(spec, loaded, physical_plan)
    return spec, physical_plan


def _build_script_input(job: object, options: SubmitOptions) -> Text | None:
    encoding, errors = options.get("encoding"), options.get("errors")
    if encoding is None and errors is None:
        return None
    if not is_javascript_file(job):
        raise UsageError(
            "The options encoding and errors are for a .js job file. A Python job passes them to "
            'its input format, as in tm.Job(input=tm.Text(encoding="cp1252")).'
        )
    return Text(encoding=encoding or "utf-8", errors=errors or "strict")


def _set_output_mode(output: Output, plan: PhysicalPlan, options: SubmitOptions) -> None:
    modes.check_mode(mode := options.get("mode"))
    if options.get("overwrite"):
        if mode not in (None, modes.OVERWRITE):
            raise UsageError(f"overwrite conflicts with the mode {mode!r}. Pass one of them.")
        mode = modes.OVERWRITE
    mode = mode or plan.mode
    # A database table has no manifest to show that a job wrote it, so it needs an explicit mode.
    if mode is None and options.get("incremental") and plan.output:
        mode = modes.OVERWRITE
    output.overwrite = mode == modes.OVERWRITE
    output.commit_id = _validate_utf8(str(options.get("commit_id") or ""))
    if mode in modes.TABLE_MODES:
        output.table_mode = mode
        if output.url:
            _check_table_plan(plan, mode)
    elif output.commit_id:
        raise UsageError("A commit id needs the mode append or overwrite_partitions.")


def _check_table_plan(plan: PhysicalPlan, mode: str) -> None:
    if plan.named_outputs and plan.find_stream_source() is None:
        raise UsageError(f"A job with named outputs cannot use the mode {mode}.")
    sinks = [stage.sink for stage in plan.stages if isinstance(stage.sink, OutputSink)]
    if mode == modes.OVERWRITE_PARTITIONS and not all(sink.format.partition_by for sink in sinks):
        raise UsageError(
            f"The mode {mode} needs an output format with partition_by=, such as "
            'tm.Parquet(partition_by=["day"]).'
        )


def to_path_list(paths: PathLike | Sequence[PathLike] | None) -> list[str]:
    if paths is None:
        return []
    return [
        os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)
    ]


def _build_settings(inputs: Sequence[str], output: str, reducers: int | None) -> Settings:
    if reducers is not None:
        _validate_integer("The number of reducers", reducers, 0, MAX_REDUCERS)
    return Settings(
        inputs=map(_validate_utf8, inputs), output=_validate_utf8(output), reducers=reducers
    )


def _validate_utf8(name: str) -> str:
    if re.search("[\ud800-\udfff]", name):
        raise UsageError(f"The name {name!a} is not valid UTF-8. Choose another.")
    return name


def _build_payload(options: SubmitOptions) -> Payload:
    stall_seconds = options.get("stall_timeout", DEFAULT_STALL_SECONDS)
    if not (math.isfinite(stall_seconds) and stall_seconds >= 0):
        raise UsageError("The stall timeout must be a number of seconds, or 0 for none.")
    try:
        return Payload(
            conf={name: str(value) for name, value in (options.get("conf") or {}).items()},
            skip=_build_skip_limit(options),
            stall_seconds=stall_seconds,
            environment=resolve_environment(options.get("env") or {}),
            profile=options.get("profile", False),
            no_vectorize=not options.get("vectorize", True),
        )
    except UnicodeEncodeError:
        raise UsageError("Settings and variables for tasks must be UTF-8 text.") from None


def _validate_timeout(timeout: float | None) -> float:
    if timeout is not None and not (isinstance(timeout, int | float) and 0 <= timeout < math.inf):
        raise UsageError(
            f"The timeout must be a number of seconds, or 0 for none, not {timeout!r}."
        )
    return timeout or 0


def _validate_integer(description: str, value: int, minimum: int, maximum: int) -> int:
    if not isinstance(value, int) or not minimum <= value <= maximum:
        raise UsageError(
            f"{description} must be an integer from {minimum} to {maximum:,}, not {value!r}."
        )
    return value


def _parse_split_size(size: str | int | None) -> int:
    if size is None:
        return 0
    return _validate_integer("The split size in bytes", parse_size(size), 1, 2**50)


def _build_skip_limit(options: SubmitOptions) -> SkipLimit:
    bad, unreadable = options.get("skip_bad_records"), options.get("skip_unreadable_records")
    if bad and unreadable:
        raise UsageError("--skip-bad-records includes --skip-unreadable-records. Pass one of them.")
    limit = _parse_skip_limit(bad or unreadable or 0)
    limit.unreadable_only = bool(unreadable)
    return limit


def _parse_skip_limit(limit: str | int) -> SkipLimit:
    text = str(limit).strip()
    if re.fullmatch(r"[0-9]{1,18}", text):
        return SkipLimit(records=int(text))
    if re.fullmatch(r"[0-9]*\.?[0-9]+ ?%", text) and float(text[:-1]) <= 100:
        return SkipLimit(percent=float(text[:-1]))
    raise UsageError(
        f"{limit!r} is not a valid skip limit. Write a count or a percentage, like 100 or 0.5%."
    )


def resolve_environment(variables: Mapping[str, str] | Sequence[str]) -> dict[str, str]:
    values_by_name = {}
    if isinstance(variables, Mapping):
        values_by_name = {name: str(value) for name, value in variables.items()}
    else:
        for entry in [variables] if isinstance(variables, str) else variables:
            name, has_value, value = entry.partition("=")
            if not has_value and name not in os.environ:
                raise UsageError(f"The environment variable {name} is not set on this client.")
            values_by_name[name] = value if has_value else os.environ[name]
    for name, value in values_by_name.items():
        if not name or "=" in name or "\0" in name + value:
            raise UsageError(
                f"Invalid environment variable {name!r}: the name is empty or contains =, or the "
                "name or value contains a NUL byte."
            )
    return values_by_name


def _list_client_inputs(plan: Plan, get_store: StoreGetter) -> None:
    # A sampling stage reads the same files as the stage after it.
    listings: dict[tuple[str, str], list[InputFile]] = {}
    for stage in plan.stages:
        for source in (entry.files for entry in stage.inputs if entry.HasField("files")):
            patterns = list(source.patterns)
            del source.patterns[:]
            for pattern in patterns:
                if not is_client_path(pattern):
                    source.patterns.append(to_url(pattern))
                    continue
                if (key := (pattern, source.partition_filter)) not in listings:
                    listings[key] = list_inputs(pattern, None, source.partition_filter)
                    logs = find_sqlite_logs(
                        (file.url.removeprefix("file://"), file.size) for file in listings[key]
                    )
                    # The embedded cluster reads the original database, together with its log.
                    if logs and get_store() is not None:
                        for database_path, log_path in logs.items():
                            checkpoint_database(database_path, log_path)
                        listings[key] = list_inputs(pattern, None, source.partition_filter)
                source.files.extend(listings[key])


def _collect_side_files(
    loaded: LoadedJob,
    job_entries: Sequence[str],
    extra_entries: Sequence[str],
    get_store: StoreGetter,
) -> list[SideFile]:
    entries = [
        *(
            _resolve_entry(loaded.base_directory, SideFileEntry.parse(entry))
            for entry in job_entries
        ),
        *map(SideFileEntry.parse, extra_entries),
        *(SideFileEntry(str(wheel), f"{WHEELS_DIRECTORY}/{wheel.name}") for wheel in loaded.wheels),
    ]
    files_by_name: dict[str, SideFile] = {}
    for entry in entries:
        for side_file in _expand_entry(entry, get_store):
            existing = files_by_name.setdefault(side_file.name, side_file)
            if existing.file.url != side_file.file.url:
                raise UsageError(
                    f"The side files {existing.file.name} and {side_file.file.name} would both be "
                    f"named {side_file.name} in tasks. Rename one, as in {entry.source}#other."
                )
    declared_paths = [Path(side_file.file.name) for side_file in files_by_name.values()]
    for dependency in loaded.file_dependencies:
        if dependency.name in files_by_name:
            continue
        # The same file may be declared under the name that the job reads it by in tasks.
        if dependency.path in declared_paths and not dependency.is_relative:
            continue
        # As in `load_job`, modules then keep their own directory as their `__file__`.
        uses_client_directory = get_store() is None and not any(
            path.is_relative_to(dependency.base_directory) for path in declared_paths
        )
        if uses_client_directory and not dependency.is_relative:
            continue
        _check_dependency(dependency, is_uploaded=get_store() is not None)
        [side_file] = _expand_entry(SideFileEntry(str(dependency.path), dependency.name), get_store)
        if uses_client_directory:
            side_file.file.name = dependency.name
        files_by_name[dependency.name] = side_file
    return list(files_by_name.values())


def _check_dependency(dependency: FileDependency, is_uploaded: bool) -> None:
    """Raise UsageError unless the undeclared file `dependency` is safe to send automatically."""
    parts = Path(dependency.name).parts
    advice = "Add it to the job's files= or to --files, or do not read it at import time."
    if parts[0] == "..":
        reason = "is outside the working directory"
        advice = f"Add it to the job's files=, and open tm.file({dependency.name!r})."
    elif is_uploaded and any(part.startswith(".") for part in parts):
        reason = "is a hidden file and may contain secrets"
    elif dependency.path.stat().st_size > MAX_UNDECLARED_FILE_BYTES:
        reason = f"is larger than {format_size(MAX_UNDECLARED_FILE_BYTES)}"
    else:
        return
    raise UsageError(
        f"The job reads {dependency.name} as it loads, so its tasks need that file. It is not sent "
        f"automatically, because it {reason}. {advice}"
    )


def _resolve_entry(base_directory: Path, entry: SideFileEntry) -> SideFileEntry:
    if not is_client_path(entry.source):
        return entry
    return replace(entry, source=str(base_directory / os.path.expanduser(entry.source)))


def _expand_entry(entry: SideFileEntry, get_store: StoreGetter) -> Iterator[SideFile]:
    if not is_client_path(entry.source):
        files = list_inputs(entry.source, get_store())
        if len(files) != 1:
            raise UsageError(f"The side file {entry.source} must be one file or archive.")
        yield SideFile(name=entry.name, file=files[0], unpack=entry.unpack)
        return
    source = Path(entry.source).expanduser()
    if not source.exists():
        raise UsageError(f"The side file {entry.source} does not exist.")
    paths = sorted(source.rglob("*")) if source.is_dir() else [source]
    sizes = ((path, path.stat().st_size) for path in paths if path.is_file())
    for database_path, log_path in find_sqlite_logs(sizes).items():
        checkpoint_database(database_path, log_path)
    for path in paths:
        if path.is_file() and "__pycache__" not in path.relative_to(source).parts:
            yield SideFile(
                name=str(entry.name / path.relative_to(source)),
                # Absolute, so that tasks can match it to the modules in the same directory.
                file=list_inputs(path.absolute())[0],
                unpack=entry.unpack and path == source,
                executable=os.access(path, os.X_OK),
            )
