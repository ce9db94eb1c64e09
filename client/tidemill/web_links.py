"""Links to the coordinator's web UI."""

import ipaddress
import re
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

if TYPE_CHECKING:
    from tidemill.connection import Connection
    from tidemill_proto.web_pb2 import LoginCode


def create_job_link(connection: Connection, job_id: str, signs_in: bool) -> str:
    """Return the URL of the job's page. An embedded cluster starts its web server for it."""
    login_code = request_login_code(connection)
    base_url, _ = resolve_web_url(login_code.url, connection.active_address)
    link = build_login_link(base_url, login_code, job_id)
    return link if signs_in else remove_login_code(link)


def remove_login_code(job_link: str) -> str:
    return re.sub("#code=.*&job=", "#/jobs/", job_link)


def resolve_web_url(listening_url: str, cluster_address: str) -> tuple[str, str]:
    """Return the web UI's URL for a local browser, and the SSH tunnel command it needs or ""."""
    parsed_url = urlsplit(listening_url)
    is_embedded = cluster_address.startswith("unix:")
    cluster_host = "127.0.0.1" if is_embedded else cluster_address.rpartition(":")[0]
    host = parsed_url.netloc.rpartition(":")[0]
    loopback = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host)
    if parsed_url.scheme == "https":
        is_only_local = is_loopback(host) and not is_loopback(cluster_host)
        if not is_only_local:
            return f"https://{host if is_loopback(host) else cluster_host}:{parsed_url.port}", ""
    host = loopback or host
    if is_loopback(cluster_host) and is_loopback(host):
        return f"{parsed_url.scheme}://{host}:{parsed_url.port}", ""
    tunnel_command = (
        f"ssh -N -L {parsed_url.port}:{host}:{parsed_url.port} {cluster_host.strip('[]')}"
    )
    return f"{parsed_url.scheme}://127.0.0.1:{parsed_url.port}", tunnel_command


def request_login_code(connection: Connection) -> LoginCode:
    from tidemill_proto.web_pb2 import LoginCodeRequest
    from tidemill_proto.web_pb2_grpc import WebStub

    login_code: LoginCode = connection.call(
        WebStub(connection.channel).CreateLoginCode, LoginCodeRequest()
    )
    return login_code


def build_login_link(base_url: str, login_code: LoginCode, job_id: str | None) -> str:
    # Browsers do not send the URL fragment, so the code appears in no access log.
    job_fragment = f"&job={quote(job_id)}" if job_id else ""
    return f"{base_url.rstrip('/')}/#code={login_code.code}{job_fragment}"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False
