"""What `run` and the actions show in a real Jupyter kernel and on a pseudo-terminal."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from functools import partial
from html.parser import HTMLParser

import nbclient
import nbformat
import pytest

import tidemill as tm
from tidemill_core.pipelines.naming import derive_job_name
from tidemill_proto.job_pb2 import Settings

MARKUP = "<script>alert(1)</script>"
# The task waits until the client has shown the link, so the job always outlasts the delay.
SLOW_JOB = f"""
import os, pathlib, time
import tidemill as tm
from tidemill.display import monitor

marker = pathlib.Path("shown").absolute()
def create_link(*arguments, create=monitor.create_job_link):
    marker.write_text(link := create(*arguments))
    return link
monitor.create_job_link = create_link

def wait_for_link(value):
    print("task says", value, "\\x1b[2J")
    while not marker.exists():
        time.sleep(0.01)
    return value

slow = tm.from_items([{MARKUP!r}], name={MARKUP!r}).map_values(wait_for_link)
"""
CELLS = {
    "slow": f"{SLOW_JOB}\nslow.collect()",
    "plan": f"tm.read({MARKUP!r}).map_values(len)",
    "rows": f"tm.from_items({{{MARKUP!r}: n}} for n in range(100)).collect()",
    "vectorized": "tm.from_items(range(5000), partitions=1).map_values(lambda n: n + 1).count()",
    "report": "report = tm.cluster.get_default_cluster().job().status()\n"
    "assert report.vectorization[0].vectorized_records > 0\nreport",
    "page": "import urllib.request\nurllib.request.urlopen(marker.read_text()).status",
    "log": "_ = tm.from_items(range(600)).map_values(print).count()",
    "cache": "marker.unlink()\ncached = slow.cache()\ncached.count()",
    "cache_hit": "cached.count()",
    "interrupt": """
from tidemill.display.notebook import NotebookDisplay

def interrupt(*arguments, show=NotebookDisplay.show_report):
    NotebookDisplay.show_report = show
    show(*arguments)
    raise KeyboardInterrupt
NotebookDisplay.show_report = interrupt
tm.from_items([600]).map_values(time.sleep).count()
""",
    "failure": "tm.from_items([0]).map_values(lambda n: 1 / n).first()",
}


class ParsedHtml(HTMLParser):
    def __init__(self, output):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(output.data["text/html"])

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def outputs_by_cell(tmp_path_factory):
    directory = tmp_path_factory.mktemp("notebook")
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    client = nbclient.NotebookClient(notebook, allow_errors=True, timeout=120)
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    client.execute(cwd=directory, env=os.environ | {"IPYTHONDIR": str(directory), "PATH": path})
    return dict(zip(CELLS, (cell.outputs for cell in notebook.cells), strict=True))


def select_outputs(outputs, output_type):
    return [output for output in outputs if output.output_type == output_type]


def test_notebook_shows_bars_link_and_task_output(outputs_by_cell):
    [progress] = select_outputs(outputs_by_cell["slow"], "display_data")
    [stream] = select_outputs(outputs_by_cell["slow"], "stream")[:1]
    html = progress.data["text/html"]

    assert f"({MARKUP}): succeeded" in ParsedHtml(progress).text
    assert '<progress value="1.000"' in html
    assert re.search(r'href="http://127\.0\.0\.1:\d+/#/jobs/\w+"', html)
    assert "code=" not in html
    assert f"map-0 | task says {MARKUP} \\x1b[2J" in stream.text
    assert outputs_by_cell["page"][-1].data["text/plain"] == "200"


@pytest.mark.parametrize("cell", ["slow", "plan", "rows"])
def test_notebook_shows_user_text_as_text(outputs_by_cell, cell):
    for output in (each for each in outputs_by_cell[cell] if each.output_type != "stream"):
        assert "script" not in ParsedHtml(output).tags
    assert MARKUP in ParsedHtml(outputs_by_cell[cell][-1]).text


def test_notebook_shows_first_rows_plan_and_report(outputs_by_cell):
    rows, plan, report = (ParsedHtml(outputs_by_cell[c][-1]) for c in ("rows", "plan", "report"))

    assert rows.tags.count("tr") == 21
    assert "first 20 of 100 pairs" in rows.text
    assert "map_values(len)" in plan.text
    assert "(map_values → count on 5,000 items): succeeded" in report.text


def test_notebook_limits_task_output_and_shows_failure(outputs_by_cell):
    lines = "".join(o.text for o in select_outputs(outputs_by_cell["log"], "stream")).splitlines()
    [error] = select_outputs(outputs_by_cell["failure"], "error")

    assert len(lines) == 501
    assert lines[-1].startswith("For the rest of the log")
    assert error.ename == "JobFailed"
    assert "1 / n" in error.evalue


def test_notebook_shows_bars_and_task_output_of_cache_job_once(outputs_by_cell):
    [progress] = select_outputs(outputs_by_cell["cache"], "display_data")
    text = "".join(output.text for output in select_outputs(outputs_by_cell["cache"], "stream"))

    assert progress.data["text/html"].count("1/1 tasks") == 2
    assert text.count("task says") == 1
    assert not select_outputs(outputs_by_cell["cache_hit"], "stream")


def test_notebook_shows_interrupted_job(outputs_by_cell):
    [progress] = select_outputs(outputs_by_cell["interrupt"], "display_data")
    [error] = select_outputs(outputs_by_cell["interrupt"], "error")

    assert ": interrupted" in ParsedHtml(progress).text
    assert error.ename == "KeyboardInterrupt"
    assert "follow_job" not in "".join(error.traceback)


def run_on_terminal(directory, source, **variables):
    (directory / "script.py").write_text(source)
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"} | variables
    with subprocess.Popen(
        [sys.executable, "script.py"], cwd=directory, env=environment, stderr=terminal
    ) as process:
        os.close(terminal)
        chunks = []
        with open(reader, "rb", buffering=0) as stream, suppress(OSError):
            while chunk := stream.read(4096):
                chunks.append(chunk)
    text = b"".join(chunks).decode()
    assert process.returncode == 0, text
    return text


def test_terminal_shows_bars_link_and_task_output(tmp_path):
    source = f"{SLOW_JOB}\nwith tm.connect() as cluster:\n    cluster.run(slow.write('out'))"

    text = run_on_terminal(tmp_path, source)

    assert "100%" in text
    assert f"Watch it at {(tmp_path / 'shown').read_text()}" in text
    assert "task says" in text
    assert "\x1b[2J" not in text


def test_progress_variable_silences_terminal(tmp_path):
    source = "import tidemill as tm\ntm.from_items([1]).map_values(print).count()"

    assert run_on_terminal(tmp_path, source, TIDEMILL_PROGRESS="0") == ""


def tokenize(offset, line, password=""):
    yield line, 1


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (tm.Job(mapper=tokenize, reducer=tm.Count()), "tokenize → Count on books"),
        (tm.Job(mapper=partial(tokenize, password="secret")), "tokenize on books"),
        (tm.read().filter(lambda _, line: line).order_by(max).take(1), "filter → max on books"),
        (tm.read(), "read on books"),
    ],
)
def test_default_job_name(job, expected):
    assert derive_job_name(job.compile(Settings(inputs=["data/books/"], output="out"))) == expected


def test_default_names_of_cache_job_and_its_reader():
    cached = tm.read("books").map_values(len).cache()
    [cache_job] = cached.list_cache_jobs()
    settings = Settings(output="out", cache_jobs={cache_job.handle.id: "job"})

    assert cache_job.compile(Settings()).name == "len on books (cache)"
    assert derive_job_name(cached.map_values(abs).compile(settings)) == "abs on a cache"
