import os
import re

import pytest
from benchmarks.browser import CHROMIUM, create_login_code, open_browser, sign_in
from playwright.sync_api import expect

from support.daemons import DaemonCluster
from support.requirements import require_dependency
from support.web import ApiClient, ConsolePage
from support.web_deployments import PUBLIC_URL, run_web_deployment

expect.set_options(timeout=60_000)

# Set by test_deployments.py.
DEPLOYMENT = os.environ.get("WEB_DEPLOYMENT")


@pytest.fixture(scope="session")
def web_daemons(tmp_path_factory):
    directory = tmp_path_factory.mktemp("deployment")
    with run_web_deployment(DEPLOYMENT, directory) if DEPLOYMENT else DaemonCluster() as daemons:
        yield daemons


@pytest.fixture(scope="session")
def web_client(web_daemons):
    with web_daemons.connect() as client:
        yield client


@pytest.fixture(scope="session")
def api(web_daemons, web_client):
    url = PUBLIC_URL if DEPLOYMENT else create_login_code(web_client).url
    return ApiClient(url, web_daemons.token)


@pytest.fixture
def store_directory(request):
    """A path in the store that no other test uses."""
    return "/" + re.sub(r"\W", "-", request.node.name)[:100]


# Not session-scoped: Playwright occupies the thread's event loop, which other tests need.
@pytest.fixture(scope="module")
def browser():
    require_dependency(CHROMIUM, "Chromium")
    with open_browser() as chromium:
        yield chromium


@pytest.fixture
def anonymous_page(browser):
    """A page that is not signed in. An uncaught error or a CSP violation fails the test."""
    errors = []
    with browser.new_context(ignore_https_errors=True) as context:
        context.on("weberror", lambda event: errors.append(event.error))
        context.on("console", lambda line: "Policy" in line.text and errors.append(line.text))
        yield context.new_page()
    assert errors == []


@pytest.fixture
def page(anonymous_page, web_client, api):
    sign_in(anonymous_page, web_client, api.url)
    return anonymous_page


@pytest.fixture
def console(page):
    return ConsolePage(page)
