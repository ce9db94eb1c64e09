"""The job page's kill dialog and log."""

import json
import time

import pytest
from playwright.sync_api import expect

import tidemill as tm
from support.command import run_tidemill
from support.web import get_card

COLORED_LINE = "\x1b[1;31m<b>error</b>\x1b[m plain \x1b[38;5;31mextended\x1b[0m \x1b[2J"
PLAIN_LINE = r"<b>error</b> plain extended \x1b[2J"


@pytest.fixture
def blocked_job(page, api, web_client, tmp_path):
    """A job, open in `page`, that succeeds once the file `barrier` exists."""
    barrier = tmp_path / "barrier"

    def block_at_barrier(offset, line):
        while not barrier.exists():
            time.sleep(0.02)
        yield line, 1

    (tmp_path / "in.txt").write_text("a\n")
    job = web_client.submit(tm.Job(mapper=block_at_barrier), tmp_path / "in.txt", tmp_path / "out")
    page.goto(f"{api.url}/#/jobs/{job.id}")
    yield job
    job.kill()


def test_kill_dialog_closes_on_back_and_when_job_ends(page, blocked_job, tmp_path):
    dialog = page.get_by_role("dialog")
    page.get_by_role("button", name="Kill job").click()
    expect(dialog).to_be_visible()
    page.go_back()
    expect(dialog).to_have_count(0)

    page.go_forward()
    page.get_by_role("button", name="Kill job").click()
    expect(dialog).to_be_visible()
    (tmp_path / "barrier").touch()

    expect(page.get_by_text("not killed: it has already succeeded")).to_be_visible()
    expect(dialog).to_have_count(0)


def test_kill_that_arrives_after_job_ends_is_reported(page, blocked_job, tmp_path):
    def finish_job_first(route):
        (tmp_path / "barrier").touch()
        blocked_job.wait()
        route.continue_()

    page.route("**/kill", finish_job_first)
    page.get_by_role("button", name="Kill job").click()
    page.get_by_role("dialog").get_by_role("button", name="Kill").click()

    expect(page.get_by_text("not killed: it has already succeeded")).to_be_visible()


@pytest.fixture(scope="module")
def retried_job(web_client, tmp_path_factory):
    """A job whose only task printed one line in each of two attempts."""
    directory = tmp_path_factory.mktemp("retried")
    has_failed, colored_line = directory / "has-failed", COLORED_LINE

    def fail_once(offset, line):
        if not has_failed.exists():
            has_failed.touch()
            print("first attempt")
            raise OSError("\x1b[31mflaky\x1b[0m")
        print(colored_line)
        yield line, 1

    (directory / "in.txt").write_text("a\n")
    return web_client.run(tm.Job(mapper=fail_once), directory / "in.txt", directory / "out")


def test_log_filter_accepts_attempt_label_and_shows_error_in_page(page, api, retried_job):
    def filter_log(task):
        page.get_by_label("Task", exact=True).fill(task)
        page.keyboard.press("Enter")

    page.goto(f"{api.url}/#/jobs/{retried_job.id}/log")
    log = page.get_by_role("log")
    expect(log).to_contain_text("first attempt")

    filter_log("mop-0")
    expect(page.get_by_text("has no task 'mop-0'")).to_be_visible()
    expect(page.get_by_role("status")).to_have_text("Succeeded")

    filter_log("map-0.2")
    expect(log).to_have_text(f"map-0.2{PLAIN_LINE}")
    expect(log.locator("[data-ansi-color]")).to_have_text(["<b>error</b>"])
    expect(log.locator("[data-ansi-color=red][data-ansi-bold]")).to_have_count(1)
    assert page.locator("main b").count() == 0


def test_error_of_retried_attempt_has_no_color_codes(page, api, retried_job):
    page.goto(f"{api.url}/#/jobs/{retried_job.id}/attempts?show=retries&stage=0")

    page.get_by_role("link", name="Attempt 1 failed: OSError: flaky", exact=True).click()

    expect(get_card(page, "Error").get_by_role("paragraph")).to_have_text("OSError: flaky")
    expect(page.get_by_label("Traceback")).to_contain_text("OSError: flaky")


def test_logs_command_accepts_attempt_label(web_daemons, web_client, retried_job):
    arguments = ["logs", retried_job.id, "--cluster", web_daemons.address, "--task", "map-0.2"]
    token = web_daemons.token

    assert run_tidemill(*arguments, TIDEMILL_TOKEN=token).stdout == f"map-0.2 | {PLAIN_LINE}\n"
    json_line = run_tidemill(*arguments, "--json", TIDEMILL_TOKEN=token).stdout
    assert json.loads(json_line)["text"] == COLORED_LINE
    job = web_client.job(retried_job.id)
    assert [line.text for line in job.logs("map-0.1")] == ["first attempt"]
    for label in ("map-0.0", "map-0.", "map-1.2", "map-00"):
        with pytest.raises(tm.UsageError, match="has no task"):
            list(job.logs(label))


def test_log_opens_with_its_last_256_kb_and_loads_earlier_lines(page, api, web_client, tmp_path):
    def print_line(offset, line):
        print(line)
        yield line, 1

    # Each of 300 tasks prints 1,000 bytes, which is one entry of the log.
    lines = [f"{number:03}".ljust(999, ".") for number in range(300)]
    (tmp_path / "in.txt").write_text("".join(f"{line}\n" for line in lines))
    job = web_client.run(
        tm.Job(mapper=print_line),
        tmp_path / "in.txt",
        tmp_path / "out",
        split_size=1000,
        backups=False,
    )
    printed_lines = [line.text for line in web_client.job(job.id).logs()]
    assert sorted(printed_lines) == lines
    entries = page.locator(".log-entry > :last-child")

    page.goto(f"{api.url}/#/jobs/{job.id}/log")
    expect(entries).to_have_text(printed_lines[-(256 * 1024 // 1000) :])
    page.get_by_role("button", name="Load earlier lines").click()

    expect(entries).to_have_text(printed_lines)
    expect(page.get_by_role("button", name="Load earlier lines")).to_be_hidden()
