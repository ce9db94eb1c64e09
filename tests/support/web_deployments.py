"""A cluster with its web UI on HTTPS and its store on S3. It needs its own network namespace."""

import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.browser import PUBLIC_HOST

from support.certificates import write_certificate
from support.daemons import DaemonCluster, wait_until
from support.storage_servers import run_s3_server

PUBLIC_URL = f"https://{PUBLIC_HOST}"
NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
_NGINX_SITE = Path(__file__).parents[2] / "deploy" / "nginx" / "tidemill.conf"


@contextmanager
def run_web_deployment(name, directory):
    """Yield a DaemonCluster at PUBLIC_URL. `name` is what terminates TLS: coordinator or nginx."""
    certificate, key = directory / "chain.pem", directory / "key.pem"
    write_certificate(certificate, key)
    with ExitStack() as stack:
        options = [f"--store={stack.enter_context(run_s3_server(directory))}/store"]
        if name == "nginx":
            stack.enter_context(_run_nginx(directory))
        else:
            options += ["--web=127.0.0.1:443", f"--web-certificate={certificate}"]
            options += [f"--web-key={key}"]
        yield stack.enter_context(DaemonCluster(coordinator_options=options))


@contextmanager
def _run_nginx(directory):
    site = _NGINX_SITE.read_text().replace("/etc/tidemill", str(directory))
    temporary_paths = "".join(
        f"{module}_temp_path {module};"
        for module in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (directory / "nginx.conf").write_text(
        "daemon off; master_process off; user root; pid nginx.pid; events {}\n"
        f"http {{ access_log off; {temporary_paths}\n{site}}}"
    )
    with subprocess.Popen([NGINX, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]) as nginx:

        def is_listening():
            assert nginx.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", 443)) == 0

        try:
            wait_until(is_listening)
            yield
        finally:
            nginx.kill()
