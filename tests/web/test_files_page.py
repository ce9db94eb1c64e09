"""The Files page's errors, pagination and dialogs, and directories that a job is writing."""

import time

import pytest
from playwright.sync_api import expect

import tidemill as tm
from support.daemons import wait_until
from support.web import get_card
from tidemill.transfer.fs_shell import FsShell

PAGE_SIZE = 200


def test_long_directory_shows_errors_and_leaves_empty_last_page(page, api, store_directory):
    for number in range(PAGE_SIZE + 2):
        api.put_file(f"{store_directory}/{number:03}", "a")
    page.goto(f"{api.url}/#/files?path={store_directory}")
    expect(get_card(page, "Contents")).to_contain_text("202 items")
    api.call("DELETE", "files", path=f"{store_directory}/000")

    page.get_by_role("button", name="Download 000").click()
    expect(page.get_by_text(f"The store has no {store_directory}/000")).to_be_in_viewport(ratio=1)

    page.get_by_role("link", name="Next").click()
    page.get_by_role("button", name="Delete 201").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(get_card(page, "Contents").locator("tbody tr")).to_have_count(PAGE_SIZE)


def test_new_directory_rejects_blank_and_existing_names(page, api, store_directory):
    api.put_file(f"{store_directory}/old/a.txt", "a")
    page.goto(f"{api.url}/#/files?path={store_directory}")
    page.get_by_role("button", name="New directory").click()

    def submit_name(name):
        page.get_by_label("Name").fill(name)
        page.get_by_role("button", name="Create").click()

    for name, error in [
        ("  ", "The name is blank"),
        ("old", "/old exists"),
        ("a/ /b", "has a blank name"),
        ("/", f"{store_directory} exists"),
        ("old/a.txt", "/a.txt exists"),
    ]:
        submit_name(name)
        expect(page.get_by_role("dialog")).to_contain_text(error)
    submit_name(" new ")

    expect(get_card(page, "Contents").locator("a.entry")).to_have_text(["new", "old"])
    assert api.get("files", path=f"{store_directory}/new")["is_folder"]


@pytest.fixture
def writer(web_client, store_directory, tmp_path):
    """A job that has opened a part of `parent/out`, and waits for the file `barrier`."""
    barrier, has_started = tmp_path / "barrier", tmp_path / "has-started"

    def block_at_barrier(offset, line):
        has_started.touch()
        while not barrier.exists():
            time.sleep(0.02)
        yield line, 1

    (tmp_path / "in.txt").write_text("a\n")
    job = tm.Job(mapper=block_at_barrier, name="<b>writer</b>")
    handle = web_client.submit(job, tmp_path / "in.txt", f"store:{store_directory}/parent/out")
    wait_until(has_started.exists)
    yield handle
    handle.kill()


def test_directory_that_job_writes_names_job_and_updates(
    page, api, writer, store_directory, tmp_path
):
    notice = f"The job <b>writer</b> is writing {store_directory}/parent/out"
    page.goto(f"{api.url}/#/files?path={store_directory}")
    page.get_by_role("button", name="Delete parent").click()
    expect(page.get_by_role("dialog")).to_contain_text(notice)
    expect(page.get_by_role("button", name="Delete anyway")).to_be_visible()

    page.goto(f"{api.url}/#/files?path={store_directory}/parent")
    expect(get_card(page, "Contents")).to_contain_text("No files yet")
    expect(page.get_by_role("main")).to_contain_text(notice)
    page.goto(f"{api.url}/#/files?path={store_directory}/parent/out")
    expect(page.get_by_role("heading", level=1)).to_contain_text("parent / out")
    expect(page.get_by_role("main")).to_contain_text(notice)
    (tmp_path / "barrier").touch()

    expect(get_card(page, "Contents")).to_contain_text("_SUCCESS")
    expect(page.get_by_role("main")).not_to_contain_text("is writing")


def test_console_lists_directory_that_job_writes(console, writer, store_directory):
    output = f"{store_directory}/parent/out"
    notice = f"The job <b>writer</b> is writing {output}. Its files appear when it commits them."

    assert console.run(f"#ls {output}") == notice
    assert console.run(f"#ls {store_directory}/parent") == notice
    assert console.run(f"#ls {store_directory}").endswith("  parent/")


def test_removing_directory_that_job_writes_needs_force(api, web_daemons, writer, store_directory):
    parent, sibling = f"{store_directory}/parent", f"{store_directory}/par"
    response = api.send("DELETE", "/api/files", path=parent, recursive="true")
    assert f"job {writer.id} is writing" in response.json["error"]
    api.call("POST", "folders", path=sibling)
    api.call("DELETE", "files", path=sibling)

    with FsShell(web_daemons.address, web_daemons.token) as shell:
        with pytest.raises(tm.UsageError, match=f"job {writer.id} is writing"):
            shell.rm([f"store:{parent}"], recursive=True)
        assert api.get("files", path=store_directory)["total"] == 1
        shell.rm([f"store:{parent}"], recursive=True, force=True)
    assert api.get("files", path=store_directory)["total"] == 0
