"""The job page of an incremental job."""

from playwright.sync_api import expect

import tidemill as tm
from support.incremental import write_log
from support.web import get_card


def test_job_page_shows_reused_and_mapped_splits(page, api, web_client, tmp_path):
    for name in "ab":
        write_log(tmp_path / "logs", f"{name}.log")
        report = web_client.run(tm.read(), tmp_path / "logs", tmp_path / "out", incremental=True)

    page.goto(f"{api.url}/#/jobs/{report.id}")

    card = get_card(page, "Incremental run")
    expect(card).to_contain_text("Reused splits1 of 2")
    expect(card).to_contain_text("Mapped1 split: new or changed input")
