"""What the page and the terminal say about a job that is blocked in a hot key or in a loop."""

import json
import re
import time
from itertools import pairwise

import pytest
from benchmarks.browser import sign_in
from playwright.sync_api import expect

import tidemill as tm
from support.command import run_tidemill
from support.daemons import wait_until
from support.web import get_card
from tidemill.cli.summary import print_status
from tidemill_core.sizes import format_size

HOT_KEY = "<b>hot</b>"
HOT_RECORDS = 40_000


@pytest.fixture
def hot_job(web_client, tmp_path):
    """A job whose reducer blocks after a quarter of the values of one key."""
    hot_key, hot_records = HOT_KEY, HOT_RECORDS

    def emit_pairs(offset, line):
        yield from ((hot_key, 1) for _ in range(hot_records))
        yield from ((f"key{number % 2}", number) for number in range(2400))

    def block_in_hot_key(key, values):
        for index, _ in enumerate(values):
            if index == hot_records // 4:
                time.sleep(600)
        yield key, len(values)

    (tmp_path / "in.txt").write_text("a\n")
    job = tm.Job(
        mapper=emit_pairs,
        reducer=block_in_hot_key,
        reducers=3,
        partitioner=lambda key, count: 1 if key == hot_key else 2 * int(key[-1]),
    )
    handle = web_client.submit(job, tmp_path / "in.txt", tmp_path / "out", backups=False)
    yield handle
    handle.kill()


def test_hot_key_is_named_while_its_reducer_runs_and_after_kill(page, api, web_daemons, hot_job):
    def run_status(*options):
        arguments = ["status", hot_job.id, "--cluster", web_daemons.address, *options]
        return run_tidemill(*arguments, TIDEMILL_TOKEN=web_daemons.token).stdout

    def check_page(verb):
        skew = page.locator(".notice", has_text="Skew in reduce: partition 1 (reduce-1)")
        expect(skew).to_contain_text(f"Heaviest keys: {HOT_KEY!r} (40,000 records).")
        expect(page.locator(".notice", has_text="Straggler")).to_contain_text(
            re.compile(rf"reduce-1 on worker \S+ {verb} run for \d+ s, at key {HOT_KEY!r}")
        )
        expect(get_card(page, "Partition sizes")).to_contain_text(f"{HOT_KEY!r} in partition 1")
        # 12,400 of 42,400 records, or fewer bytes.
        bar = get_card(page, "Steps").get_by_role("progressbar", name="reduce")
        assert 0.25 <= float(bar.get_attribute("value")) <= 0.3
        expect(get_card(page, "Steps")).not_to_contain_text("left")
        assert page.locator("main b").count() == 0

    page.goto(f"{api.url}/#/jobs/{hot_job.id}")
    check_page("has")
    stage = json.loads(run_status("--json"))["stages"][1]
    assert stage["heavy_keys"][repr(HOT_KEY)] == HOT_RECORDS
    assert stage["heavy_key_partitions"][repr(HOT_KEY)] == 1
    assert len(stage["partition_bytes"]) == 3
    assert sum(stage["partition_bytes"]) == stage["bytes_total"]
    assert stage["seconds_left"] is None

    hot_job.kill()
    check_page("had")
    assert f"{HOT_KEY!r} (40,000 records)" in " ".join(run_status().split())


def test_partition_chart_is_read_by_keyboard_and_touch(browser, api, web_client, tmp_path):
    def emit_pairs(offset, line):
        yield from ((number, "x" * 10**number) for number in range(3))

    (tmp_path / "in.txt").write_text("a\n")
    job = tm.Job(mapper=emit_pairs, reducer=tm.Count(), reducers=3, partitioner=lambda key, _: key)
    report = web_client.run(job, tmp_path / "in.txt", tmp_path / "out")
    sizes = report.stages[1].partition_bytes
    options = {"has_touch": True, "viewport": {"width": 390, "height": 800}}
    with browser.new_context(ignore_https_errors=True, **options) as context:
        page = context.new_page()
        sign_in(page, web_client, api.url)
        page.goto(f"{api.url}/#/jobs/{report.id}")
        chart = page.get_by_role("slider", name="Partitions of reduce")

        def expect_selection(partition):
            label = f"Partition {partition}: {format_size(sizes[partition])}"
            expect(chart).to_have_attribute("aria-valuetext", label)
            expect(page.locator(".selection")).to_have_text(label)

        expect_selection(sizes.index(max(sizes)))
        for key, partition in [("Home", 0), ("ArrowLeft", 0), ("ArrowRight", 1), ("End", 2)]:
            chart.press(key)
            expect_selection(partition)
        expect(chart).to_be_focused()
        chart.tap(position={"x": 2, "y": 2})
        expect_selection(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_loop_that_may_stop_early_shows_its_round(page, api, web_client, tmp_path):
    def block_in_third_round(key, values, context):
        [round_number] = values
        if round_number == 3:
            time.sleep(600)
        context.count("changed")
        yield key, round_number + 1

    (tmp_path / "in.txt").write_text("a\n")
    loop = tm.Job(reducer=block_in_third_round).repeat(100, while_counter="changed")
    job = tm.Job(mapper=lambda _, line: [(line, 1)]).then(loop)
    handle = web_client.submit(job, tmp_path / "in.txt", tmp_path / "out", reducers=1)
    try:
        wait_until(lambda: handle.status().loop_round == 3)
        page.reload()
        expect(page.get_by_role("row").filter(has_text=handle.id)).to_contain_text(
            "Round 3 of at most 100"
        )
        page.goto(f"{api.url}/#/jobs/{handle.id}")
        expect(page.locator(".heading")).to_contain_text("Round 3 of at most 100")
        expect(get_card(page, "Steps").locator("td.name")).to_have_text(
            ["map", "round1", "round2", "round3", "reduce"]
        )
    finally:
        handle.kill()


def assert_table_fits(card):
    expect(card.locator("td").last).to_be_visible()
    assert card.locator(".table-scroll").evaluate("table => table.scrollWidth <= table.clientWidth")


def test_status_and_narrow_pages_show_straggler_with_backup(page, web_client, tmp_path, capsys):
    def block_on_slow_line(offset, line):
        time.sleep(600 if line == "slow" else 0.1)
        yield line, 1

    for name in ("fast", "slow"):
        (tmp_path / f"{name}.txt").write_text(f"{name}\n")
    job = tm.Job(mapper=block_on_slow_line, name="straggler")
    handle = web_client.submit(
        job, tmp_path / "*.txt", tmp_path / "out", split_size=5, profile=True
    )
    try:
        wait_until(lambda: any(task.is_speculative for task in handle.running_tasks()))
        page.set_viewport_size({"width": 390, "height": 800})
        row = page.get_by_role("row").filter(has_text=handle.id)
        expect(row.get_by_role("progressbar")).to_be_in_viewport(ratio=0.99)
        assert_table_fits(get_card(page, "Workers"))

        row.get_by_role("link", name="straggler").click()
        assert_table_fits(get_card(page, "Steps"))
        expect(get_card(page, "Profile")).to_contain_text("Finished tasks only")
        labels = get_card(page, "Timeline").locator("text:visible")
        expect(labels.nth(1)).to_be_visible()
        boxes = labels.evaluate_all(
            "labels => labels.map((label) => label.getBoundingClientRect())"
        )
        assert all(left["right"] + 8 < right["left"] for left, right in pairwise(boxes))

        print_status(handle.status(), handle.running_tasks())
        assert re.search(r"  (map-\d) on .*\n  \1\.2 \(backup\) on ", capsys.readouterr().out)
    finally:
        handle.kill()
