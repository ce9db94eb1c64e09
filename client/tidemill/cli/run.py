"""`tidemill run`."""

from pathlib import Path
from typing import Annotated

import typer

from tidemill.cli.job_monitor import RunOptions, run_and_report
from tidemill.cli.options import (
    ClusterOption,
    ConfOption,
    DefineOption,
    JsonOption,
    MemoryOption,
    SlotsOption,
    format_examples,
    read_conf,
)
from tidemill_core.limits import DEFAULT_STALL_SECONDS


def register_commands(app: typer.Typer) -> None:
    app.command(
        "run",
        epilog=format_examples(
            "tidemill run wordcount.py books/ -o counts",
            "tidemill run grep.py 'logs/*.gz' -o errors -D pattern=FATAL",
        ),
    )(run_job_file)


def run_job_file(
    job_file: Annotated[str, typer.Argument(help="A file that defines `job`.")],
    output: Annotated[
        str | None,
        typer.Option(
            "-o",
            "--output",
            metavar="OUTPUT",
            help="A new directory, one file like result.csv, or - for stdout.",
        ),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="INPUT...", help="Files, directories, globs, URLs, or - for stdin."),
    ] = None,
    define: DefineOption = None,
    conf: ConfOption = None,
    name: Annotated[str | None, typer.Option(help="The job's display name.")] = None,
    reducers: Annotated[
        int | None, typer.Option(metavar="N", help="Reduce tasks. 0 writes the map output.")
    ] = None,
    split_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Input size per map task, like 64MB.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier job's output.")
    ] = False,
    incremental: Annotated[
        bool,
        typer.Option(
            "--incremental", help="Replace the output, mapping only new or changed files."
        ),
    ] = False,
    mode: Annotated[
        str | None,
        typer.Option(
            "--mode",
            metavar="MODE",
            help="If the output exists: error, overwrite, append or overwrite_partitions.",
        ),
    ] = None,
    commit_id: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Change the table only if no earlier job had this id."),
    ] = None,
    once: Annotated[
        bool,
        typer.Option(
            "--once", help="For tm.read_stream: process the input that is there, and exit."
        ),
    ] = False,
    files: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="A file or directory to copy to each task's working directory. PATH#NAME renames "
            "it, and ARCHIVE#DIR/ extracts it. Repeatable.",
        ),
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="An environment variable for tasks. Never shown. Repeatable."
        ),
    ] = None,
    wheels: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Install dependencies only from this wheel directory."),
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For a .js job: the input's encoding, like cp1252."),
    ] = None,
    errors: Annotated[
        str | None,
        typer.Option(
            metavar="HANDLER", help="For a .js job: how to decode invalid bytes, like replace."
        ),
    ] = None,
    skip_bad_records: Annotated[
        str | None, typer.Option(metavar="N|N%", help="Skip up to this many records that fail.")
    ] = None,
    skip_unreadable_records: Annotated[
        str | None,
        typer.Option(metavar="N|N%", help="The same, but an error in a mapper fails the job."),
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Fail the job if it has not finished by then."),
    ] = None,
    stall_timeout: Annotated[
        float,
        typer.Option(metavar="SECONDS", help="Retry a task that stalls this long. 0: never."),
    ] = DEFAULT_STALL_SECONDS,
    priority: Annotated[
        int, typer.Option(metavar="N", help="-5 to 5. Each step doubles the job's share of slots.")
    ] = 0,
    no_backups: Annotated[
        bool, typer.Option("--no-backups", help="Disable speculative execution of slow tasks.")
    ] = False,
    no_vectorize: Annotated[
        bool, typer.Option("--no-vectorize", help="Run every function in the interpreter.")
    ] = False,
    profile: Annotated[
        bool, typer.Option("--profile", help="Show where the job's code spends its time.")
    ] = False,
    logs: Annotated[
        bool, typer.Option("--logs", help="Stream everything that tasks print.")
    ] = False,
    ui: Annotated[bool, typer.Option("--ui", help="Open the job's web page.")] = False,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the job's id and leave it running.")
    ] = False,
    json: JsonOption = False,
    cluster: ClusterOption = None,
    slots: SlotsOption = None,
    memory: MemoryOption = None,
) -> None:
    """Run a job, on the given cluster or else on an embedded one."""
    run_and_report(
        job_file,
        inputs or [],
        output or "",
        RunOptions(
            cluster=cluster, slots=slots, memory=memory, detach=detach, json=json, logs=logs, ui=ui
        ),
        name=name,
        conf=read_conf(conf, define),
        reducers=reducers,
        split_size=split_size,
        overwrite=overwrite,
        incremental=incremental,
        mode=mode,
        commit_id=commit_id,
        once=once,
        priority=priority,
        backups=not no_backups,
        skip_bad_records=skip_bad_records,
        skip_unreadable_records=skip_unreadable_records,
        timeout=timeout,
        stall_timeout=stall_timeout,
        files=files,
        env=env,
        wheels=wheels,
        encoding=encoding,
        errors=errors,
        vectorize=not no_vectorize,
        profile=profile,
    )
