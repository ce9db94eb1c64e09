"""The commands that monitor a cluster and kill its jobs."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from tidemill.cli.job_monitor import RunOptions, watch_and_report
from tidemill.cli.options import ClusterOption, JobArgument, JsonOption, format_examples
from tidemill.cli.output import (
    format_log_line,
    print_json,
    print_json_line,
    print_message,
    print_reconnect_notice,
    print_table,
)
from tidemill.cluster import Cluster
from tidemill.text_format import format_duration
from tidemill_core.sizes import format_size

if TYPE_CHECKING:
    from tidemill.reports import JobReport

MAX_LISTED_JOBS = 10_000


def register_commands(app: typer.Typer) -> None:
    app.command("jobs", epilog=format_examples("tidemill jobs --limit 5"))(list_jobs)
    app.command("status", epilog=format_examples("tidemill status latest"))(show_status)
    app.command("watch", epilog=format_examples("tidemill watch 3fa9"))(watch_job)
    app.command("logs", epilog=format_examples("tidemill logs latest --task map-3 --follow"))(
        show_logs
    )
    app.command("kill", epilog=format_examples("tidemill kill 3fa9"))(kill_job)
    app.command("workers", epilog=format_examples("tidemill workers --json"))(list_workers)


def list_jobs(
    limit: Annotated[
        int,
        typer.Option(metavar="N", min=1, max=MAX_LISTED_JOBS, help="The number of jobs to list."),
    ] = 20,
    json: JsonOption = False,
    cluster: ClusterOption = None,
) -> None:
    """List a cluster's jobs, newest first."""
    with connect_to_cluster(cluster) as client:
        reports = client.jobs(limit)
    if json:
        print_json(reports)
    elif not reports:
        print_message("The cluster has no jobs yet.")
    else:
        print_table(
            ["ID", "NAME", "STATE", "TASKS", "SUBMITTED", "TIME"],
            map(_format_job_row, reports),
            truncated_column="NAME",
            numeric_columns=["TASKS", "TIME"],
        )


def show_status(
    job: JobArgument = "latest", json: JsonOption = False, cluster: ClusterOption = None
) -> None:
    """Show a job's progress, and why it is waiting or has failed."""
    from tidemill.cli.summary import print_status

    with connect_to_cluster(cluster) as client:
        handle = client.job(job)
        report = handle.status()
        running = [] if json or report.has_ended else handle.running_tasks()
    if json:
        print_json(report)
    else:
        print_status(report, running)


def watch_job(
    job: JobArgument = "latest", json: JsonOption = False, cluster: ClusterOption = None
) -> None:
    """Follow a job until it ends, and download its output. Ctrl-C leaves it running."""
    with connect_to_cluster(cluster) as client:
        watch_and_report(client, client.job(job), RunOptions(json=json))


def show_logs(
    job: JobArgument = "latest",
    task: Annotated[
        str,
        typer.Option(metavar="NAME", help="Only this task, like map-3, or attempt, like map-3.2."),
    ] = "",
    follow: Annotated[
        bool, typer.Option("-f", "--follow", help="Stream logs until the job ends.")
    ] = False,
    json: JsonOption = False,
    cluster: ClusterOption = None,
) -> None:
    """Show what a job's tasks have printed."""
    with connect_to_cluster(cluster) as client:
        for line in client.job(job).logs(task, follow=follow):
            if json:
                print_json_line(line)
            else:
                print(format_log_line(line), flush=follow)


def kill_job(
    job: Annotated[str, typer.Argument(help="A job id, a unique prefix of one, or `latest`.")],
    json: JsonOption = False,
    cluster: ClusterOption = None,
) -> None:
    """Stop a job. It leaves no output, except the committed batches of a continuous job."""
    from tidemill.cli.summary import format_profile

    with connect_to_cluster(cluster) as client:
        report = client.job(job).kill()
    if json:
        print_json(report)
    elif report.state == "killed":
        print("\n".join([f"{report.title} was killed.", *format_profile(report.profile)]))
    else:
        print(f"{report.title} had already {report.state}.")


def list_workers(json: JsonOption = False, cluster: ClusterOption = None) -> None:
    """List a cluster's workers."""
    with connect_to_cluster(cluster) as client:
        reports = client.workers()
        address = client.connection.address
    if json:
        print_json(reports)
    elif not reports:
        print_message(
            f"The cluster has no workers. Start one with: tidemill worker --cluster {address}"
        )
    else:
        rows = [
            [
                worker.id,
                worker.host,
                f"{worker.slots_busy}/{worker.slots}",
                format_size(worker.slot_memory_bytes),
                format_size(worker.disk_free_bytes),
                f"{format_duration(time.time() - worker.last_heartbeat_at)} ago",
            ]
            for worker in reports
        ]
        headings = ["ID", "HOST", "BUSY", "MEMORY", "DISK FREE", "HEARTBEAT"]
        print_table(headings, rows, truncated_column="HOST", numeric_columns=headings[2:])
        for worker in reports:
            if worker.set_aside:
                print_message(f"{worker.id} is excluded: {worker.set_aside}")


def connect_to_cluster(address: str | None) -> Cluster:
    from tidemill.connection import Connection

    connection = Connection(address)
    connection.on_disconnect = print_reconnect_notice
    return Cluster(connection=connection)


def _format_job_row(report: JobReport) -> list[str]:
    tasks_done = sum(stage.tasks_done for stage in report.stages)
    task_count = sum(stage.tasks for stage in report.stages)
    is_waiting = report.waiting_for and not any(stage.attempts_running for stage in report.stages)
    return [
        report.id,
        report.name,
        "unfetched" if report.unfetched_url else "waiting" if is_waiting else report.state,
        f"batch {report.stream.batch_count}" if report.stream else f"{tasks_done}/{task_count}",
        time.strftime("%b %d %H:%M", time.localtime(report.submitted_at)),
        format_duration(report.seconds),
    ]
