"""`tidemill new`, `check` and `replay`: the commands for writing and debugging a job."""

import os
import shlex
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from tidemill.cli import EXIT_FAILED
from tidemill.cli.options import (
    ClusterOption,
    ConfOption,
    DefineOption,
    JobArgument,
    format_examples,
    read_conf,
)
from tidemill.cli.output import print_message
from tidemill.text_format import escape_control_characters

if TYPE_CHECKING:
    from tidemill.testing.checker import CheckResult
    from tidemill_proto.job_pb2 import Failure

MAX_DISPLAYED_RECORDS = 3


def register_commands(app: typer.Typer) -> None:
    app.command("new", epilog=format_examples("tidemill new top_words"))(create_job)
    app.command("check", epilog=format_examples("tidemill check wordcount.py books/"))(check_job)
    app.command("replay", epilog=format_examples("tidemill replay latest --pdb"))(replay_task)


def create_job(name: Annotated[str, typer.Argument(help="The name of the job file.")]) -> None:
    """Write a starter job and its test."""
    from tidemill.cli.job_template import write_job_template

    job_path, test_path = (shlex.quote(str(path)) for path in write_job_template(name))
    _print_escaped(
        f"Wrote {job_path} and {test_path}. Try:\n  pytest {test_path}\n"
        f"  tidemill run {job_path} {job_path} -o counts"
    )


def check_job(
    job_file: Annotated[str, typer.Argument(help="A file that defines `job`.")],
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="INPUT...", help="Files, directories, globs or URLs."),
    ] = None,
    define: DefineOption = None,
    conf: ConfOption = None,
    files: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="A side file, as for `run`.")
    ] = None,
    sample: Annotated[
        int, typer.Option(metavar="N", min=1, help="Records to sample from each input.")
    ] = 5000,
    input_order: Annotated[
        bool, typer.Option("--input-order", help="Allow the output to depend on input order.")
    ] = False,
    cluster: ClusterOption = None,
) -> None:
    """Check on a sample that the output does not depend on splits, partitions or combiner runs."""
    _restart_with_task_hash_seed()
    from contextlib import ExitStack, redirect_stdout

    from tidemill.connection import Connection
    from tidemill.submission import build_spec
    from tidemill.testing.checker import DeterminismChecker, SampleRunError
    from tidemill.testing.task_environment import enter_task_environment, use_cluster_store
    from tidemill_core.errors import UsageError

    with ExitStack() as stack:
        inputs = inputs or []
        needs_store = any(path.startswith("store:") for path in [*inputs, *(files or [])])
        has_cluster = cluster or os.environ.get("TIDEMILL_CLUSTER") or needs_store
        store = use_cluster_store(stack.enter_context(Connection(cluster))) if has_cluster else None
        options = {"conf": read_conf(conf, define), "files": files}
        spec = build_spec(job_file, inputs, "output", options, lambda: store, is_dry_run=True)  # type: ignore[arg-type]
        job, scratch_directory = stack.enter_context(enter_task_environment(spec.payload.code))
        try:
            # Keeps the job's prints out of the report.
            with redirect_stdout(sys.stderr):
                checker = DeterminismChecker(job, spec, scratch_directory, sample)
                results = list(checker.run_checks(check_value_order=not input_order))
        except SampleRunError as error:
            print_message(f"The job fails on the sample:\n{_format_failure(error.failure)}")
            raise typer.Exit(EXIT_FAILED) from None
    baseline = checker.baseline
    output_record_count = len(baseline) + sum(map(len, baseline.outputs.values()))
    _print_escaped(
        f"A sample of {checker.sample_record_count:,} records gives {output_record_count:,}."
    )
    for result in results:
        _print_check_result(result)
    if not results[-1].matches_baseline:
        raise typer.Exit(EXIT_FAILED)
    if not output_record_count:
        raise UsageError(
            "The sample has no output, so nothing was checked. Use more input or a larger --sample."
        )


def _print_check_result(result: CheckResult) -> None:
    from tidemill_core.runtime.task_context import format_short_repr

    verdict = "same" if result.matches_baseline else "FAILS" if result.failure else "DIFFERS"
    _print_escaped(f"  {verdict:<8}with {result.variation.title}")
    if result.matches_baseline:
        return
    _print_escaped("")
    if result.failure is not None:
        _print_escaped(_format_failure(result.failure))
    for label, records in (("expected", result.missing), ("got", result.unexpected)):
        for output, key, value in records[:MAX_DISPLAYED_RECORDS]:
            _print_escaped(
                f"  {label:<9}{format_short_repr((key, value))}{output and f' in {output}'}"
            )
        if len(records) > MAX_DISPLAYED_RECORDS:
            _print_escaped(f"  {'':<9}and {len(records) - MAX_DISPLAYED_RECORDS:,} more")
    _print_escaped(f"\n{result.variation.advice}")


def replay_task(
    job: JobArgument = "latest",
    attempt: Annotated[
        str, typer.Option(metavar="ID", help="Default: the attempt that failed the job.")
    ] = "",
    debug: Annotated[
        bool, typer.Option("--pdb", help="Open the debugger where the exception is raised.")
    ] = False,
    cluster: ClusterOption = None,
) -> None:
    """Rerun a job's failed task locally, in the foreground."""
    _restart_with_task_hash_seed()
    import faulthandler

    from tidemill.connection import Connection
    from tidemill.testing.local_runner import LocalJobRunner
    from tidemill.testing.task_environment import (
        debug_user_code,
        enter_task_environment,
        use_cluster_store,
    )
    from tidemill_core.jobs.commit_stages import disable_external_output
    from tidemill_core.jobs.compiler import compile_job
    from tidemill_proto.cluster_pb2 import AttemptQuery
    from tidemill_worker.task import error_classifier

    faulthandler.enable()
    with Connection(cluster) as connection:
        replay_info = connection.call(
            connection.jobs.GetReplay, AttemptQuery(job=job, attempt_id=attempt)
        )
        use_cluster_store(connection)
        with enter_task_environment(replay_info.payload.code) as (loaded_job, scratch_directory):
            physical_plan = compile_job(loaded_job, replay_info.payload.settings)
            disable_external_output(physical_plan)
            runner = LocalJobRunner(
                physical_plan,
                replay_info.plan,
                replay_info.payload,
                scratch_directory,
                results=dict(replay_info.samples),
            )
            assignment = replay_info.assignment
            if assignment.HasField("read") or assignment.broadcast_reads:
                print_message("Running the earlier stages here to recompute the task's input.")
            task_name = f"{replay_info.plan.stages[assignment.stage].name}-{assignment.task}"
            try:
                runner.replay_attempt(
                    assignment, on_start=lambda: print_message(f"Replaying {task_name}.")
                )
            except (Exception, SystemExit) as error:
                print_message(
                    _format_failure(error_classifier.describe_failure(error, runner.error_location))
                )
                if debug:
                    debug_user_code(error)
                raise typer.Exit(EXIT_FAILED) from None
    print_message("The task succeeded here, and its output was discarded.")
    if replay_info.HasField("failure"):
        print_message(
            "The worker may differ in memory, installed libraries, or variables from "
            f"--env. There it failed with:\n{_format_failure(replay_info.failure)}"
        )


def _restart_with_task_hash_seed() -> None:
    """Re-execute with the tasks' PYTHONHASHSEED, which can affect partitioners and set order."""
    if sys.flags.hash_randomization and not sys.flags.ignore_environment:
        command = [sys.executable, *sys.orig_argv[1:]]
        os.execve(sys.executable, command, os.environ | {"PYTHONHASHSEED": "0"})


def _format_failure(failure: Failure) -> str:
    from tidemill.reports import FailureReport

    return str(FailureReport.from_proto(failure, ""))


def _print_escaped(text: str) -> None:
    print(escape_control_characters(text, multiline=True), flush=True)
