"""Headless Chromium, signed in to a cluster's pages, for benchmarks and tests."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

from benchmarks import BenchmarkError
from tidemill_proto.web_pb2 import LoginCode, LoginCodeRequest
from tidemill_proto.web_pb2_grpc import WebStub

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
# A name that the browser resolves to loopback, but does not treat as a secure context.
PUBLIC_HOST = "mill.example.org"
# Restrict the browser to loopback.
_CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP {PUBLIC_HOST} 127.0.0.1, "
    "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextmanager
def open_browser() -> Iterator[Browser]:
    if CHROMIUM is None:
        raise BenchmarkError("This needs `chromium` on the PATH.")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=_CHROMIUM_ARGUMENTS) as browser,
    ):
        yield browser


def create_login_code(client) -> LoginCode:
    connection = client.connection
    return connection.call(WebStub(connection.channel).CreateLoginCode, LoginCodeRequest())


def sign_in(page, client, url: str = "") -> str:
    """Sign in the browser context of `page`, and return the web UI's URL."""
    login_code = create_login_code(client)
    url = url or login_code.url
    page.goto(f"{url}/#code={login_code.code}")
    page.get_by_role("heading", name="Cluster").wait_for()
    return url
