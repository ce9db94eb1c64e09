"""`tidemill ui` and `run --ui`, which open the web UI with a one-time login link."""

import sys
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from tidemill.cli.options import ClusterOption, format_examples
from tidemill.cli.output import print_message
from tidemill.web_links import build_login_link, is_loopback, request_login_code, resolve_web_url
from tidemill_core.errors import UsageError

if TYPE_CHECKING:
    from tidemill.connection import Connection


def register_commands(app: typer.Typer) -> None:
    examples = ("tidemill ui", "tidemill ui latest", "tidemill ui --url https://mill.example.org")
    app.command("ui", epilog=format_examples(*examples))(open_web_ui)


def open_web_ui(
    job: Annotated[
        str | None, typer.Argument(metavar="[JOB]", help="Open this job's page.")
    ] = None,
    cluster: ClusterOption = None,
    url: Annotated[
        str | None,
        typer.Option(
            "--url", metavar="URL", help="The web UI's external URL, if it is behind a proxy."
        ),
    ] = None,
    browser: Annotated[bool, typer.Option(help="Also open the link in a browser.")] = True,
) -> None:
    """Open the cluster's web UI with a one-time login link."""
    from tidemill.connection import Connection
    from tidemill_proto.cluster_pb2 import JobQuery

    if url is not None:
        _check_url(url)
    with Connection(cluster) as connection:
        job_id = job and connection.call(connection.jobs.GetStatus, JobQuery(job=job)).id
        login_code = request_login_code(connection)
    base_url, tunnel_command = (
        (url, "") if url else resolve_web_url(login_code.url, connection.active_address)
    )
    link = build_login_link(base_url, login_code, job_id)
    print(link, flush=True)
    print_message(f"The link works once, within {login_code.valid_seconds / 60:.0f} minutes.")
    _open_link(link, tunnel_command, browser)


def open_job_page(connection: Connection, job_id: str) -> None:
    login_code = request_login_code(connection)
    base_url, tunnel_command = resolve_web_url(login_code.url, connection.active_address)
    link = build_login_link(base_url, login_code, job_id)
    print_message(f"Watch it at {link}")
    _open_link(link, tunnel_command, True)


def wait_for_enter() -> None:
    """Block until the user presses Enter, since an embedded cluster's web UI exits with it."""
    if sys.stdin and sys.stdin.isatty():
        print_message("The pages stay up until you press Enter.")
        sys.stdin.readline()


def _open_link(link: str, tunnel_command: str, launch_browser: bool) -> None:
    if tunnel_command:
        # Without the tunnel, the code would go to whichever local process listens on that port.
        print_message(
            "The web UI listens on the coordinator's loopback interface. "
            f"Before you open the link, run: {tunnel_command}"
        )
    elif launch_browser:
        typer.launch(link)


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    is_private = parts.scheme == "http" and is_loopback(parts.hostname or "")
    if not (is_private or (parts.scheme == "https" and parts.hostname)):
        raise UsageError("--url takes https://HOST[:PORT], or http://127.0.0.1:PORT for a tunnel.")
