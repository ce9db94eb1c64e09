"""Submits or attaches to a job, displays its progress, and exits with the matching status."""

import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn, Unpack

import typer

from tidemill.cli import EXIT_FAILED
from tidemill.cli.output import format_log_line, print_json, print_message, print_reconnect_notice
from tidemill.cli.standard_streams import (
    STDOUT_PATHS,
    copy_output_to_stdout,
    spool_standard_streams,
)
from tidemill.cluster import Cluster, connect
from tidemill.display.progress import ProgressDisplay, StageProgress, open_display
from tidemill.options import SubmitOptions
from tidemill.text_format import escape_control_characters, truncate_text
from tidemill_core.errors import FIRST_ERROR_PREFIX, TidemillError, UsageError

if TYPE_CHECKING:
    from tidemill.job_handle import JobHandle
    from tidemill.reports import JobReport

LOG_TAIL_LINES = 10
MAX_LOG_LINE_LENGTH = 400


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    cluster: str | None = None
    slots: int | None = None
    memory: str | None = None
    detach: bool = False
    json: bool = False
    logs: bool = False
    ui: bool = False


def run_and_report(
    job: object,
    inputs: Sequence[str],
    output: str,
    run_options: RunOptions,
    **options: Unpack[SubmitOptions],
) -> NoReturn:
    if run_options.detach and not (run_options.cluster or os.environ.get("TIDEMILL_CLUSTER")):
        raise UsageError(
            "--detach needs a cluster that outlives this command. Name one with --cluster."
        )
    is_stdout = output in STDOUT_PATHS
    if is_stdout and (run_options.json or run_options.detach):
        flag = "--json" if run_options.json else "--detach"
        raise UsageError(
            f"The output {output} and {flag} both write to stdout. "
            "Name a file or a directory as the output."
        )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        spool_standard_streams(inputs, output) as paths,
        connect(run_options.cluster, slots=run_options.slots, memory=run_options.memory) as cluster,
    ):
        cluster.is_detached = run_options.detach
        with _display_progress(cluster) as display:
            # Keeps a job file's import-time prints out of the result.
            with redirect_stdout(sys.stderr):
                handle = cluster.submit(job, paths.inputs, paths.output, **options)
            with _kill_on_interrupt(cluster, handle, run_options):
                if run_options.ui:
                    from tidemill.cli.ui import open_job_page

                    open_job_page(cluster.connection, handle.id)
                report = (
                    handle.status()
                    if run_options.detach
                    else _follow_job(handle, display, run_options.logs)
                )
        if run_options.detach:
            _report_detached(handle, report, run_options)
        elif is_stdout and report.state == "succeeded":
            _report_to_stdout(cluster, handle, report, run_options, paths.output)
        else:
            _report_completion(cluster, handle, report, run_options)
        _print_decoding_hint(job, report)
        if run_options.ui and cluster.is_embedded:
            from tidemill.cli.ui import wait_for_enter

            wait_for_enter()
    raise typer.Exit(0 if run_options.detach or report.state == "succeeded" else EXIT_FAILED)


def watch_and_report(cluster: Cluster, handle: JobHandle, run_options: RunOptions) -> NoReturn:
    try:
        with _display_progress(cluster) as display:
            report = _follow_job(handle, display, run_options.logs)
    except KeyboardInterrupt:
        print_message(f"Job {handle.id} is still running. To stop it: tidemill kill {handle.id}")
        raise
    _report_completion(cluster, handle, report, run_options)
    raise typer.Exit(0 if report.state == "succeeded" else EXIT_FAILED)


@contextmanager
def _display_progress(cluster: Cluster) -> Iterator[ProgressDisplay]:
    with open_display() as display:
        cluster.on_transfer = lambda label, done, total: display.show_progress(
            StageProgress(label, label, done, total, is_done=done >= total)
        )
        if not cluster.is_embedded:
            cluster.connection.on_disconnect = print_reconnect_notice
        yield display


@contextmanager
def _kill_on_interrupt(
    cluster: Cluster, handle: JobHandle, run_options: RunOptions
) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        final_report = cluster.kill_with_timeout(lambda: handle)
        if final_report is None:
            print_message(
                f"Interrupted. The cluster did not respond, so job {handle.id} may be running."
            )
        elif final_report.state == "killed":
            print_message(
                f"Stopped. {final_report.title} keeps its committed batches, and the same command "
                "resumes it."
                if handle.is_stream
                else f"Interrupted. {final_report.title} was killed, and left no output."
            )
            if run_options.json:
                print_json(final_report)
            else:
                _print_profile(final_report)
        else:
            print_message(f"Interrupted. {final_report.title} had already {final_report.state}.")
            if final_report.state == "succeeded":
                _print_fetch_hint(handle)
        raise


def _follow_job(handle: JobHandle, display: ProgressDisplay, with_logs: bool) -> JobReport:
    log_printer = threading.Thread(target=_print_logs, args=[handle], daemon=True)
    if with_logs:
        log_printer.start()
    is_error_shown = False
    for report in handle.watch():
        display.show_report(report)
        for note in report.notes:
            if note.startswith(FIRST_ERROR_PREFIX) and not (is_error_shown or report.has_ended):
                print_message(escape_control_characters(note))
                is_error_shown = True
    if with_logs:
        log_printer.join()
    return handle.result() if report.state == "succeeded" else report


def _report_detached(handle: JobHandle, report: JobReport, run_options: RunOptions) -> None:
    if run_options.json:
        print_json(report)
    else:
        print(report.id)
    _print_fetch_hint(handle)


def _print_fetch_hint(handle: JobHandle) -> None:
    if handle.has_output_to_fetch:
        print_message(f"To download the output: tidemill watch {handle.id}")


def _print_decoding_hint(job: object, report: JobReport) -> None:
    """The text readers name their options as Python keywords, which a script cannot pass."""
    from tidemill_core.code.bundler import is_javascript_file

    if report.failure and "encoding=" in report.failure.message and is_javascript_file(job):
        print_message("For a .js job, those options are --encoding NAME and --errors HANDLER.")


def _report_completion(
    cluster: Cluster, handle: JobHandle, report: JobReport, run_options: RunOptions
) -> None:
    from tidemill.cli.summary import print_summary
    from tidemill.reports import JobFailed

    if not run_options.logs and report.state != "killed":
        _print_log_tail(cluster, handle, report)
    if run_options.json:
        print_json(report)
    if report.state != "succeeded":
        _print_profile(report)
        print_message(str(JobFailed(report)))
    elif not run_options.json:
        print_summary(cluster, report)


def _print_profile(report: JobReport) -> None:
    """Print the profile of a job that failed or was killed, beside the reason on stderr."""
    from tidemill.cli.summary import format_profile

    for line in format_profile(report.profile):
        print_message(line)


def _report_to_stdout(
    cluster: Cluster, handle: JobHandle, report: JobReport, run_options: RunOptions, path: str
) -> None:
    from tidemill.cli.summary import format_report

    if report.output != os.path.abspath(path):
        raise UsageError(f"The job wrote to its own output, {report.output}, and not to stdout.")
    if not run_options.logs:
        _print_log_tail(cluster, handle, report)
    print_message(format_report(report))
    copy_output_to_stdout(path)


def _print_logs(handle: JobHandle) -> None:
    # The main thread, which watches the job, gets and reports the same error.
    with suppress(TidemillError):
        for line in handle.logs(follow=True):
            print_message(format_log_line(line))


def _print_log_tail(cluster: Cluster, handle: JobHandle, report: JobReport) -> None:
    """Print the last lines of a failed attempt's log, or of an embedded cluster's logs."""
    attempt_id = report.failure.attempt_id if report.failure else ""
    if not attempt_id and not cluster.is_embedded:
        return
    tail = deque(enumerate(handle.logs(attempt_id), start=1), maxlen=LOG_TAIL_LINES)
    if not tail:
        return
    advice = "Run with --logs" if cluster.is_embedded else f"Run `tidemill logs {handle.id}`"
    subject = "The failed task" if attempt_id else "Tasks"
    line_count = tail[-1][0]
    print_message(
        f"{subject} printed {line_count:,} lines, ending with these. {advice} to see all."
        if line_count > len(tail)
        else f"{subject} printed:"
    )
    for _, line in tail:
        print_message(truncate_text(f"  {format_log_line(line)}", MAX_LOG_LINE_LENGTH))
