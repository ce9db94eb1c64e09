"""The pages while the coordinator is suspended or restarted, and after a worker is lost."""

import re
import socket

import psutil
import pytest
from benchmarks.browser import create_login_code, sign_in
from playwright.sync_api import expect

from support.barriers import BlockedJobRun
from support.daemons import DaemonCluster, list_attempts, suspend_processes, wait_until
from support.web import ApiClient, ConsolePage, get_card
from tidemill_proto.cluster_pb2 import AttemptStatus


@pytest.fixture(scope="module")
def daemons():
    """A cluster of its own, whose web UI keeps its port after a restart."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--web", f"127.0.0.1:{listener.getsockname()[1]}"]
    with DaemonCluster(workers=1, coordinator_options=options) as cluster:
        yield cluster


@pytest.fixture
def client(daemons):
    with daemons.connect() as connected:
        yield connected


def open_tab(page, url):
    tab = page.context.new_page()
    tab.goto(url)
    return tab


def test_pages_report_suspended_coordinator_and_recover(anonymous_page, daemons, client):
    cluster_tab = anonymous_page
    url = sign_in(cluster_tab, client)
    expect(get_card(cluster_tab, "Workers")).to_contain_text("just now")
    late_tab = open_tab(cluster_tab, f"{url}/#/console")
    dialog_tab = open_tab(cluster_tab, f"{url}/#/files")
    dialog_tab.get_by_role("button", name="New directory").click()
    dialog_tab.get_by_label("Name").fill("delayed")
    upload_tab = open_tab(cluster_tab, f"{url}/#/files")
    upload_tab.get_by_role("button", name="Upload").click()
    upload = {"name": "a.txt", "mimeType": "text/plain", "buffer": b"a"}
    upload_tab.get_by_label("Files", exact=True).set_input_files(upload)
    upload_tab.get_by_label("Replace existing files").check()
    console = ConsolePage(open_tab(cluster_tab, url))
    assert console.run("var kept = 42\n#mkdir /early") == ""
    dialog_tabs = {dialog_tab: "Create", upload_tab: "Upload"}

    with suspend_processes([psutil.Process(daemons.coordinator.pid)]):
        console.start("#ls")
        console.prompt.press("Escape")
        assert console.wait_for_output() == "Stopped."
        console.start("#mkdir /late")
        late_tab.get_by_role("link", name="Files").click()
        for tab, label in dialog_tabs.items():
            tab.get_by_role("dialog").get_by_role("button", name=label).click()

        banner = cluster_tab.locator("#offline")
        expect(banner).to_contain_text(re.compile(r"not responding.*updated \d+ s ago"))
        expect(get_card(cluster_tab, "Workers")).to_contain_text(re.compile(r"\d+ s ago"))
        expect(late_tab.locator("#offline")).to_contain_text("not responding")
        for tab in dialog_tabs:
            expect(tab.get_by_role("dialog")).to_contain_text("may still take effect")
        assert console.wait_for_output() == (
            "The coordinator is not responding. The request may still take effect."
        )

    assert console.run("#ls /early\nkept") == "/early is empty.\n42"
    expect(banner).to_be_hidden()
    expect(get_card(cluster_tab, "Workers")).to_contain_text("just now")
    expect(get_card(late_tab, "Contents")).to_be_visible()
    expect(late_tab.locator("#offline")).to_be_hidden()


def test_offline_sign_out_is_reported_and_retried(anonymous_page, client):
    page = anonymous_page
    url = sign_in(page, client)
    api = ApiClient(url, page.evaluate("localStorage.getItem('tidemill.session')"))
    page.context.set_offline(True)

    page.get_by_role("button", name="Sign out").click()

    warning = page.get_by_text("Sign-out is incomplete")
    expect(warning).to_be_visible()
    assert api.bearer not in page.evaluate("JSON.stringify(localStorage)")
    assert api.send("GET", "/api/cluster").status == 200
    page.context.set_offline(False)
    expect(warning).to_be_hidden()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert api.send("GET", "/api/cluster").json == {
        "error": "Your session has expired or was signed out."
    }


def test_sign_in_after_restart_explains_and_returns_to_page(anonymous_page, daemons, client):
    page = anonymous_page
    url = sign_in(page, client)
    ApiClient(url, daemons.token).put_file("/kept/a.txt", "a")
    page.goto(f"{url}/#/files?path=/kept")
    page.get_by_role("button", name="Delete a.txt").click()
    expect(page.get_by_role("dialog")).to_be_visible()

    daemons.restart_coordinator()

    expect(page.get_by_text("ended when the coordinator restarted")).to_be_visible()
    expect(page.get_by_role("dialog")).to_have_count(0)
    with daemons.connect() as new_client:
        new_tab = open_tab(page, f"{url}/#code={create_login_code(new_client).code}")
    for tab in (new_tab, page):
        expect(tab.get_by_role("link", name="a.txt")).to_be_visible()


def test_retries_of_lost_worker_have_reasons_and_host(anonymous_page, daemons, client, tmp_path):
    page = anonymous_page
    daemons.wait_for_workers()
    [worker], [worker_status] = daemons.get_live_workers(), client.workers()
    run = BlockedJobRun(client, tmp_path, "reduce", once=True, reducers=1)
    wait_until(run.get_blocked_tasks)
    attempts = list_attempts(client, run.job)
    map_count = sum(attempt.state == AttemptStatus.SUCCEEDED for attempt in attempts)
    worker.kill()
    daemons.start_worker()
    run.release_barrier()
    run.wait_and_verify()

    page.goto(f"{sign_in(page, client)}/#/jobs/{run.job.id}")
    worker_name = f"{worker_status.id} on {worker_status.host}"
    expect(get_card(page, "Timeline")).to_contain_text(f"{worker_status.host} {worker_status.id}")
    rows = get_card(page, "Attempts").locator("tbody tr")
    for retry_count, stage_name, reason in [
        (map_count, "map", f"Its output was lost: Worker {worker_name} disconnected."),
        (1, "reduce", f"Attempt 1 was lost: Worker {worker_name} disconnected."),
    ]:
        get_card(page, "Steps").get_by_role("link", name=str(retry_count), exact=True).click()
        pattern = re.compile(rf"^{stage_name}-\d+2Succeeded.*{re.escape(reason)}")
        expect(rows).to_have_text([pattern] * retry_count)
        page.go_back()
