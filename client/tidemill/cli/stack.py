"""The command that shows what a job's tasks are executing."""

from typing import Annotated

import typer

from tidemill.cli.jobs import connect_to_cluster
from tidemill.cli.options import ClusterOption, JobArgument, JsonOption, format_examples
from tidemill.cli.output import print_json, print_message


def register_commands(app: typer.Typer) -> None:
    app.command("stack", epilog=format_examples("tidemill stack latest --profile 5"))(show_stacks)


def show_stacks(
    job: JobArgument = "latest",
    task: Annotated[
        str, typer.Option(metavar="NAME", help="Only this task, like map-3, or this attempt.")
    ] = "",
    profile: Annotated[
        float, typer.Option(metavar="SECONDS", help="Also sample the tasks for this long.")
    ] = 0,
    json: JsonOption = False,
    cluster: ClusterOption = None,
) -> None:
    """Show what each running task is executing now, with its record or key."""
    from tidemill.cli.summary import format_profile

    with connect_to_cluster(cluster) as client:
        handle = client.job(job)
        stacks = handle.get_stacks(task, profile_seconds=profile)
        if json:
            print_json(stacks)
        elif stacks.tasks or stacks.profile:
            sections = [str(stacks), "\n".join(format_profile(stacks.profile))]
            print("\n\n".join(filter(None, sections)))
        elif (report := handle.status()).has_ended:
            print_message(f"{report.title} has ended, so it has no running task.")
        else:
            subject = f"Task {task} is not running" if task else "No task is running"
            reason = f" The job is waiting for {report.waiting_for}" if report.waiting_for else ""
            print_message(f"{subject}.{reason}")
