"""A continuous job's progress, in the commands, the pages and the metrics."""

import json
from contextlib import suppress

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

import tidemill as tm
from support.command import run_tidemill, run_tidemill_on_terminal
from support.daemons import wait_until

WATERMARK = 1_767_225_690
JOB_SOURCE = """
import tidemill as tm
job = (
    tm.read_stream(name="views")
    .map(lambda _, line: ("page", int(line)))
    .window(tm.Tumbling(seconds=60), timestamp=lambda _, time: time, lateness=10)
    .reduce_by_key(tm.Count())
)
"""


def deliver_file(directory, name, *timestamps):
    (directory / "in").mkdir(exist_ok=True)
    (directory / name).write_text("".join(f"{timestamp}\n" for timestamp in timestamps))
    (directory / name).rename(directory / "in" / name)


@pytest.fixture
def stream(web_client, tmp_path):
    """A running job that has read three records, one of them late."""
    (tmp_path / "job.py").write_text(JOB_SOURCE)
    deliver_file(tmp_path, "a", WATERMARK, WATERMARK + 10)
    handle = web_client.submit(tmp_path / "job.py", tmp_path / "in", tmp_path / "out")
    wait_until(lambda: handle.status().stream.input_records == 2)
    deliver_file(tmp_path, "b", 1)
    wait_until(lambda: handle.status().stream.input_records == 3)
    yield handle
    with suppress(tm.JobFailed):
        handle.stop()


def test_commands_and_metrics_show_the_progress(stream, web_daemons, api, tmp_path):
    variables = {"TIDEMILL_CLUSTER": web_daemons.address, "TIDEMILL_TOKEN": web_daemons.token}
    status = run_tidemill("status", stream.id, **variables).stdout
    fields = json.loads(run_tidemill("status", stream.id, "--json", **variables).stdout)["stream"]
    families = text_string_to_metric_families(api.send("GET", "/metrics").body.decode())
    gauges = {
        sample.name.removeprefix("tidemill_stream_"): sample.value
        for family in families
        for sample in family.samples
        if sample.labels == {"job_id": stream.id}
    }

    for text in ("2026-01-01 00:01:30 UTC", "Backlog       none", "1 record in ", " records/s"):
        assert text in status
    assert fields["watermark"] == gauges["watermark_seconds"] == WATERMARK
    assert fields["backlog"] == gauges["backlog_files"] == 0
    assert fields["late_records"] == gauges["late_records"] == 1
    assert fields["batch_seconds"] == gauges["batch_seconds"] > 0
    assert fields["records_per_second"] > 0 and gauges["records_per_second"] > 0

    stream.stop()
    command = ["run", "job.py", "in", "-o", "out", "--once"]
    deliver_file(tmp_path, "c", WATERMARK + 11)
    log = run_tidemill(*command, cwd=tmp_path, **variables).stderr
    assert "backlog none, watermark 2026-01-01 00:01:31 UTC, 1 late in all" in log
    _, screen = run_tidemill_on_terminal("watch", stream.id, **variables)
    # Once in the live display, and once in the summary.
    assert screen.count("2026-01-01 00:01:30 UTC") >= 2


def test_page_follows_the_stream(stream, page, api, tmp_path):
    def get_tile(name):
        tiles = page.get_by_role("group", name="Stream").locator(".card")
        return tiles.filter(has=page.get_by_text(name, exact=True))

    row = page.get_by_role("row").filter(has_text=stream.id)
    expect(row).to_contain_text("backlog none")
    expect(row).to_contain_text("Running")
    row.get_by_role("link").click()

    expect(get_tile("Watermark")).to_contain_text("00:01:302026-01-01 UTC")
    expect(get_tile("Backlog")).to_contain_text("none")
    expect(get_tile("Late records")).to_contain_text("1")
    expect(get_tile("Batch time")).to_contain_text("1 record,")
    expect(get_tile("Rate")).to_contain_text("records per second")
    deliver_file(tmp_path, "c", WATERMARK + 70)
    expect(get_tile("Watermark")).to_contain_text("00:02:30")
    stages = page.get_by_role("region", name="Graph", exact=True).get_by_role("listitem")
    expect(stages).to_have_count(2)
    expect(stages.first).to_contain_text("1 record in")
    expect(stages.last).to_contain_text("Count")

    page.get_by_role("button", name="Kill job").click()
    expect(page.get_by_role("dialog")).to_contain_text("keeps its committed batches")
