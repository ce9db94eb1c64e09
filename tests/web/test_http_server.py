import http.client
import json
import re
import socket
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support.command import run_tidemill, start_tidemill
from support.daemons import wait_until
from support.web import ApiClient
from tidemill.web_links import resolve_web_url
from tidemill_proto.credentials import TlsIdentity

BLOCKED_JOB = """
import os, time, tidemill as tm

def wait_at_barrier(offset, line):
    while not os.path.exists({barrier!r}):
        time.sleep(0.02)
    yield line, 1

job = tm.Job(mapper=wait_at_barrier)
"""


@pytest.mark.parametrize(
    ("listen_url", "cluster", "url", "tunnel"),
    [
        ("http://127.0.0.1:9", "unix:/socket", "http://127.0.0.1:9", ""),
        ("http://0.0.0.0:9", "localhost:7070", "http://127.0.0.1:9", ""),
        ("http://[::]:9", "[::1]:7070", "http://[::1]:9", ""),
        ("http://0.0.0.0:9", "mill:7070", "http://127.0.0.1:9", "ssh -N -L 9:127.0.0.1:9 mill"),
        ("https://0.0.0.0:9", "mill:7070", "https://mill:9", ""),
        ("https://127.0.0.1:9", "mill:1", "https://127.0.0.1:9", "ssh -N -L 9:127.0.0.1:9 mill"),
    ],
)
def test_resolve_web_url_never_returns_remote_plain_http(listen_url, cluster, url, tunnel):
    assert resolve_web_url(listen_url, cluster) == (url, tunnel)


def test_ui_rejects_remote_plain_http_url():
    result = run_tidemill("ui", "--url", "http://mill.example")
    assert result.returncode == 2 and "https://" in result.stderr


def test_run_with_ui_opens_the_page_of_its_embedded_job(tmp_path):
    barrier, link_file = tmp_path / "barrier", tmp_path / "opened"
    (tmp_path / "job.py").write_text(BLOCKED_JOB.format(barrier=str(barrier)))
    (tmp_path / "in.txt").write_text("a\n")
    for name in ("xdg-open", "open"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho "$1" > {link_file}\n')
        (tmp_path / name).chmod(0o755)
    arguments = ["run", "job.py", "in.txt", "-o", "out", "--slots", "1", "--ui"]

    with start_tidemill(*arguments, cwd=tmp_path, PATH=str(tmp_path)) as run:
        try:
            link = wait_until(lambda: link_file.exists() and link_file.read_text())
            url, code, job_id = re.fullmatch(r"(.*)/#code=(.*)&job=(.*)\n", link).groups()
            session = ApiClient(url).call("POST", "sign-in", {"code": code})["session"]
            assert ApiClient(url, session).get(f"jobs/{job_id}")["name"] == "job"
        finally:
            barrier.touch()
        assert run.wait() == 0


def test_certificate_enables_https_for_any_host(tmp_path):
    identity = TlsIdentity.generate()
    certificate = ssl.DER_cert_to_PEM_cert(identity.certificate)
    (tmp_path / "chain.pem").write_text(certificate)
    (tmp_path / "key.pem").write_bytes(identity.private_key)
    context = ssl.create_default_context(cadata=certificate)
    context.check_hostname = False
    options = ["--listen", "127.0.0.1:0", "--web", "127.0.0.1:0"]
    options += ["--web-certificate", "chain.pem", "--web-key", "key.pem"]

    with start_tidemill("coordinator", "--state", "state", *options, cwd=tmp_path) as coordinator:
        try:
            address = coordinator.stdout.readline().split()[-1]
            link = urlsplit(run_tidemill("ui", "--cluster", address, "--no-browser").stdout.strip())
            connection = http.client.HTTPSConnection(link.netloc, context=context)
            body = json.dumps({"code": link.fragment.removeprefix("code=")})
            connection.request("POST", "/api/sign-in", body, {"Host": "mill.example"})
            assert (link.scheme, connection.getresponse().status) == ("https", 200)
            connection.close()
        finally:
            coordinator.terminate()


def test_port_in_use_or_invalid_certificate_is_usage_error(tmp_path):
    def get_startup_error(*options):
        result = run_tidemill(
            "coordinator", "--state", tmp_path, "--listen", "127.0.0.1:0", *options
        )
        assert result.returncode == 2 and "Traceback" not in result.stderr
        return result.stderr

    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "in use" in get_startup_error("--web", f"127.0.0.1:{listener.getsockname()[1]}")
    assert "PEM files" in get_startup_error("--web-certificate", Path(__file__))
