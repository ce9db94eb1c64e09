"""What the terminal and notebook displays say about a slow job."""

import sys
import time
from types import SimpleNamespace

import pytest

from tidemill.display import progress
from tidemill.display.notebook import NotebookDisplay
from tidemill.display.progress_bars import ProgressBarDisplay
from tidemill.reports import JobReport
from tidemill_proto.cluster_pb2 import JobStatus, StageStatus

SKEW_NOTE = "Skew in round3: partition 1 has 9 MB. Heaviest keys: '<b>\x1b' (90,000 records)."


def make_report(bytes_done, seconds_left=None, straggler_seconds=9):
    common = {"tasks": 4, "bytes_total": 1000, "started_at": 1}
    status = JobStatus(
        submitted_at=time.time() - 60,
        loop_round=3,
        loop_round_limit=100,
        stages=[
            StageStatus(name="map", tasks_done=1, tasks_recomputing=3, bytes_done=250, **common),
            StageStatus(name="round2", tasks_done=4, **common),
            StageStatus(name="round3", bytes_done=bytes_done, seconds_left=seconds_left, **common),
        ],
        notes=[
            "Skew in round2: partition 1 has 9 MB.",
            SKEW_NOTE,
            f"Straggler in round3: round3-1 has run for {straggler_seconds} s.",
        ],
    )
    return JobReport.from_proto(status)


def render_bars(reports, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with ProgressBarDisplay() as display:
        for report in reports:
            display.show_report(report)
    return capsys.readouterr().err


def render_notebook(reports, capsys, monkeypatch):
    outputs = []
    handle = SimpleNamespace(update=lambda data, raw: outputs.append(data["text/html"]))
    module = SimpleNamespace(display=lambda *_, **__: handle)
    monkeypatch.setitem(sys.modules, "IPython.display", module)
    with NotebookDisplay() as display:
        for report in reports:
            display.show_report(report)
    assert "'<b>" not in outputs[-1]
    return outputs[-1]


@pytest.mark.parametrize("render", [render_bars, render_notebook])
def test_display_shows_round_lost_maps_notes_and_only_real_estimates(render, capsys, monkeypatch):
    text = render([make_report(100), make_report(990)], capsys, monkeypatch)
    for expected in ("round 3 of at most 100", "25%", "recomputing 3 lost", "round3-1 has run"):
        assert expected in text
    assert "\\x1b" in text
    assert "Skew in round2" not in text
    assert " s left" not in text

    assert "45.0 s left" in render([make_report(100, seconds_left=45)], capsys, monkeypatch)


def test_plain_lines_have_each_note_once(capsys):
    display = progress.PlainTextDisplay()
    for seconds in (9, 10, 11):
        display.show_report(make_report(100, straggler_seconds=seconds))

    output = capsys.readouterr().err
    assert (output.count("Skew in round3"), output.count("Straggler in round3")) == (1, 1)
