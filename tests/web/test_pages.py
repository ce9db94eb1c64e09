import random
import time
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
from benchmarks.browser import sign_in
from playwright.sync_api import expect

import tidemill as tm
from support.command import run_tidemill
from support.daemons import DaemonCluster, list_attempts
from support.web import ConsolePage, get_card
from tidemill_proto.cluster_pb2 import AttemptStatus

MARKUP = '<img src=x onerror="alert(1)"><b>bold</b>'


def open_job(page, api, job_id):
    page.goto(f"{api.url}/#/jobs/{job_id}")


def test_sign_in_link_is_single_use(anonymous_page, browser, web_daemons, api):
    options = ["--cluster", web_daemons.address, "--no-browser"]
    if api.url.startswith("https:"):
        options += ["--url", api.url]
    link = run_tidemill("ui", *options, TIDEMILL_TOKEN=web_daemons.token).stdout.strip()
    anonymous_page.goto(link)

    expect(get_card(anonymous_page, "Workers").get_by_role("row")).to_have_count(3)
    assert "code" not in anonymous_page.url
    assert anonymous_page.context.cookies() == []
    with browser.new_context(ignore_https_errors=True) as other:
        second_page = other.new_page()
        second_page.goto(link)
        expect(second_page.get_by_role("alert")).to_contain_text("invalid, used or expired")


def test_token_signs_in_and_sign_out_revokes_session(anonymous_page, api, web_daemons):
    anonymous_page.goto(api.url)
    anonymous_page.get_by_label("paste the cluster's token").fill(web_daemons.token)
    anonymous_page.keyboard.press("Enter")
    expect(get_card(anonymous_page, "Workers")).to_be_visible()
    session = anonymous_page.evaluate("localStorage.getItem('tidemill.session')")
    assert session != web_daemons.token

    anonymous_page.get_by_role("button", name="Sign out").click()

    expect(anonymous_page.get_by_role("heading", name="Sign in")).to_be_visible()
    bearer = {"Authorization": f"Bearer {session}"}
    assert api.send("GET", "/api/cluster", headers=bearer).status == 401


def test_failed_job_page_escapes_error_record_and_log(page, api, web_client, tmp_path):
    def parse(offset, line):
        print("reading", line)
        yield int(line), 1

    (tmp_path / "numbers.txt").write_text(f"1\n2\n{MARKUP}\n")
    with pytest.raises(tm.JobFailed):
        job = tm.Job(mapper=parse, name=MARKUP)
        web_client.run(job, tmp_path / "numbers.txt", tmp_path / "out", conf={MARKUP: MARKUP})

    page.reload()
    get_card(page, "Past jobs").get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    for text in ("ValueError", "numbers.txt", MARKUP, "yield int(line), 1"):
        expect(get_card(page, "Error")).to_contain_text(text)
    expect(get_card(page, "Settings")).to_contain_text(MARKUP * 2)
    failed = get_card(page, "Timeline").locator("rect[data-state=failed]")
    expect(failed.first).to_be_visible()
    assert page.locator("main img, main b").count() == 0

    failed.first.click()
    expect(get_card(page, "Attempts").get_by_role("row")).to_have_count(2)
    get_card(page, "Attempts").get_by_role("link", name="Log").click()
    expect(page.get_by_role("log")).to_contain_text(f"reading {MARKUP}")
    assert page.locator("main img, main b").count() == 0


def test_running_job_page_updates_and_kills_by_keyboard(page, api, web_client, tmp_path):
    barrier = tmp_path / "barrier"

    def block_at_barrier(offset, line):
        print("before the barrier")
        while not barrier.exists():
            time.sleep(0.02)
        print("after the barrier")
        time.sleep(600)
        yield line, 1

    (tmp_path / "in.txt").write_text("a\n")
    job = web_client.submit(tm.Job(mapper=block_at_barrier), tmp_path / "in.txt", tmp_path / "out")
    open_job(page, api, job.id)
    expect(get_card(page, "Steps")).to_contain_text("1 attempt running")
    expect(get_card(page, "Timeline").locator("rect[data-state=running]")).to_have_count(1)

    page.get_by_role("link", name="Log", exact=True).press("Enter")
    expect(page.get_by_role("log")).to_contain_text("before the barrier")
    kill = page.get_by_role("button", name="Kill job")
    kill.focus()
    barrier.touch()
    expect(page.get_by_role("log")).to_contain_text("after the barrier")
    assert page.get_by_role("log").inner_text().count("before the barrier") == 1
    expect(kill).to_be_focused()

    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Cancel")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Killed")
    assert job.status().state == "killed"


def test_running_job_page_shows_error_of_failed_attempt(page, api, web_client, tmp_path):
    barrier, has_failed = tmp_path / "barrier", tmp_path / "has-failed"

    def fail_once(offset, line):
        if not has_failed.exists():
            has_failed.touch()
            raise OSError(f"flaky {MARKUP}")
        while not barrier.exists():
            time.sleep(0.02)
        yield line, 1

    (tmp_path / "in.txt").write_text("a\n")
    job = web_client.submit(tm.Job(mapper=fail_once), tmp_path / "in.txt", tmp_path / "out")
    try:
        open_job(page, api, job.id)
        notice = page.locator(".notice", has_text=f"OSError: flaky {MARKUP}")
        expect(notice).to_contain_text("map-0")
        expect(notice).to_contain_text("in.txt")

        get_card(page, "Steps").get_by_role("link", name="1", exact=True).click()
        get_card(page, "Attempts").get_by_role("link", name="OSError").click()
        expect(page.get_by_label("Traceback")).to_contain_text("raise OSError")
        expect(page.get_by_role("status")).to_have_text("Running")
        assert page.locator("main img, main b").count() == 0
    finally:
        barrier.touch()
    assert job.result().state == "succeeded"


def test_finished_job_page_shows_partitions_counters_and_attempts(page, api, web_client, tmp_path):
    def tokenize(offset, line, context):
        context.count("huge", 2**53 + 1 if offset == 0 else 0)
        yield line, 1

    lines = [f"word{number % 7}" for number in range(600)]
    (tmp_path / "in.txt").write_text("\n".join(lines) + "\n")
    job = tm.Job(mapper=tokenize, reducer=tm.Sum(), reducers=3)
    report = web_client.run(
        job, tmp_path / "in.txt", tmp_path / "out", split_size=60, backups=False
    )
    open_job(page, api, report.id)

    expect(get_card(page, "Partition sizes").locator("rect")).to_have_count(3)
    expect(get_card(page, "Counters")).to_contain_text("Map input records600")
    expect(get_card(page, "Counters")).to_contain_text(f"Output records{len(Counter(lines))}")
    expect(get_card(page, "Counters")).to_contain_text("huge9,007,199,254,740,993")
    expect(get_card(page, "Timeline")).to_contain_text("63 attempts")
    page.get_by_role("link", name="Attempts").click()
    page.get_by_role("link", name="Next").click()
    # The table also lists queued attempts that were revoked for an idle worker.
    attempts = list_attempts(web_client, report)
    total = 63 + sum(attempt.state == AttemptStatus.REVOKED for attempt in attempts)
    expect(get_card(page, "Attempts")).to_contain_text(f"51\N{EN DASH}{total} of {total}")


def test_files_are_uploaded_previewed_downloaded_and_deleted(page, api, store_directory, tmp_path):
    source = tmp_path / "résumé #1 & <b>.html"
    source.write_text(MARKUP)
    api.call("POST", "folders", path=store_directory)
    page.goto(f"{api.url}/#/files?path={store_directory}")

    def upload_source():
        page.get_by_role("button", name="Upload").click()
        page.get_by_label("Files", exact=True).set_input_files(source)
        page.get_by_role("dialog").get_by_role("button", name="Upload").click()

    upload_source()
    expect(page.get_by_role("link", name=source.name)).to_be_visible()
    upload_source()
    expect(page.get_by_role("dialog")).to_contain_text("exists")
    page.keyboard.press("Escape")

    page.get_by_role("link", name=source.name).click()
    expect(page.get_by_label("Text of the file")).to_have_text(MARKUP)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert Path(download.value.path()).read_text() == MARKUP
    assert download.value.suggested_filename.startswith("résumé #1 & ")

    page.go_back()
    page.get_by_role("button", name=f"Delete {source.name}").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(get_card(page, "Contents")).to_contain_text("This directory is empty.")


def test_large_file_is_uploaded_and_downloaded(page, api, store_directory, tmp_path):
    # More than nginx's default limit for a request, and than one part of an upload to S3.
    content = random.Random(1).randbytes(10 * 2**20)
    (tmp_path / "large.bin").write_bytes(content)
    api.call("POST", "folders", path=store_directory)
    page.goto(f"{api.url}/#/files?path={store_directory}")

    page.get_by_role("button", name="Upload").click()
    page.get_by_label("Files", exact=True).set_input_files(tmp_path / "large.bin")
    page.get_by_role("dialog").get_by_role("button", name="Upload").click()
    page.get_by_role("link", name="large.bin").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()

    assert Path(download.value.path()).read_bytes() == content


@pytest.fixture
def other_site(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_cross_origin_requests_are_rejected(page, api, store_directory, other_site):
    api.put_file(f"{store_directory}/kept.txt", "kept")
    other_page = page.context.new_page()
    other_page.goto(other_site)

    outcomes = other_page.evaluate(
        """([url, path]) => Promise.allSettled([
            fetch(`${url}/api/cluster`, {credentials: "include"}),
            fetch(`${url}/api/files?path=${path}&recursive=true`, {method: "DELETE"}),
            fetch(`${url}/api/folders?path=${path}/new`,
                  {method: "POST", mode: "no-cors", credentials: "include"}),
        ]).then((all) => all.map((each) => each.status))""",
        [api.url, store_directory],
    )

    assert outcomes == ["rejected"] * 3
    assert other_page.evaluate("localStorage.length") == 0
    assert [entry["name"] for entry in api.get("files", path=store_directory)["entries"]] == [
        "kept.txt"
    ]


def test_cluster_page_shows_queued_job_and_coordinator_outage(anonymous_page, tmp_path):
    (tmp_path / "in.txt").write_text("a\n")
    with DaemonCluster(workers=0) as daemons, daemons.connect() as client:
        client.submit(tm.Job(reducer=tm.Count()), tmp_path / "in.txt", tmp_path / "out")
        sign_in(anonymous_page, client)
        expect(get_card(anonymous_page, "Running and queued")).to_contain_text("Queued")
        expect(get_card(anonymous_page, "Running and queued")).to_contain_text("Waiting for")

        daemons.coordinator.kill()

        expect(anonymous_page.get_by_role("alert")).to_contain_text("is not responding")
        assert "could not start" in ConsolePage(anonymous_page).run("1")
