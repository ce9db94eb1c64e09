"""The commands that watch and manage jobs, against real daemons."""

import json
import re
import signal
import subprocess
import sys

import pytest
import typer.main
from hypothesis import given, settings
from hypothesis import strategies as st

import tidemill as tm
from support.command import run_tidemill, run_tidemill_on_terminal, start_tidemill
from support.daemons import DaemonCluster, read_output_lines, wait_until
from tidemill.cli.app import app
from tidemill.cli.summary import print_summary
from tidemill.display import progress
from tidemill.text_format import escape_control_characters

CONTROL_TEXT = "\x1b]0;title\x07[bold]x[/oops]\u202e"
ESCAPED_CONTROL_TEXT = r"\x1b]0;title\x07[bold]x[/oops]\u202e"
COMMANDS = typer.main.get_command(app).commands


def test_detached_job_is_listed_watched_and_fetched(real_cluster, blocking_job, project):
    job_id = run_tidemill("run", blocking_job, "books", "-o", "out", "--detach").stdout.strip()
    wait_until((project / "started").exists)

    assert re.search(rf"{job_id} +blocking +running", run_tidemill("jobs").stdout)
    assert json.loads(run_tidemill("status", job_id[:6], "--json").stdout)["state"] == "running"
    wait_until(lambda: re.search("map-0 on .*: waiting for go", run_tidemill("status").stdout))
    with start_tidemill("watch") as watcher:
        assert "is running" in watcher.stderr.readline()
        watcher.send_signal(signal.SIGINT)
        assert "is still running" in watcher.communicate()[1] and watcher.returncode == 130
    with start_tidemill("logs", "--follow", "--json") as follower:
        assert json.loads(follower.stdout.readline())["text"] == "blocked at barrier"
        (project / "go").touch()
        assert follower.wait() == 0
    assert not (project / "out").exists()

    watched = run_tidemill("watch", "latest", cwd="/")

    assert watched.returncode == 0 and f"Output: {project / 'out'}" in watched.stdout
    assert read_output_lines(project / "out") == ["not to be", "to be or"]


def test_kill_command_ends_run_command(real_cluster, blocking_job, project):
    with start_tidemill("run", blocking_job, "books", "-o", "out", "--json") as process:
        wait_until((project / "started").exists)

        assert "was killed" in run_tidemill("kill", "latest").stdout

        assert json.loads(process.communicate()[0])["state"] == "killed"
    assert process.returncode == 1
    assert not list(project.glob("*out*"))


def test_run_interrupted_kills_its_job(real_cluster, blocking_job, project):
    with start_tidemill("run", blocking_job, "books", "-o", "out") as process:
        wait_until((project / "started").exists)
        process.terminate()
        process.communicate()

    with tm.connect() as client:
        assert (process.returncode, client.job().status().state) == (130, "killed")
    assert not list(project.glob("*out*"))


def test_run_prints_wait_reason_and_survives_restart(project):
    with DaemonCluster(workers=0) as daemons:
        arguments = "run", "wordcount.py", "books", "-o", "out", "--cluster", daemons.address
        with start_tidemill(*arguments, TIDEMILL_TOKEN=daemons.token) as process:
            assert "worker" in next(line for line in process.stderr if line.startswith("Waiting"))
            daemons.restart_coordinator()
            daemons.start_worker()
            _, stderr = process.communicate()

    assert process.returncode == 0 and "Reconnecting" in stderr
    assert len(read_output_lines(project / "out")) == 4


def test_terminal_output_fits_80_columns_and_escapes_user_text(real_cluster, write_job_file):
    write_job_file(
        f"print({CONTROL_TEXT!r}); context.count({CONTROL_TEXT!r}); yield {CONTROL_TEXT!r}, 1",
        top="print('loading')",
        options=f"reducer=tm.Sum(), name={CONTROL_TEXT!r}",
    )

    status, output = run_tidemill_on_terminal("run", "job.py", "books", "-o", "out", "--logs")
    for command in ("jobs", "status", "logs", "workers"):
        output += run_tidemill_on_terminal(command)[1]

    assert status == 0, output
    unstyled = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", output)
    assert not re.search("[\x1b\x07\u202e]", unstyled)
    for context in ("({})", "| {}", "  {}  ", "  {}\t2"):
        assert context.format(ESCAPED_CONTROL_TEXT) in unstyled
    for label in ("map", "shuffle", "reduce"):
        assert re.search(rf"{label} +━+ 100%", unstyled)
    assert [line for line in unstyled.splitlines() if len(line) > 80] == []


def test_failure_message_escapes_user_text(real_cluster, write_job_file):
    write_job_file(f"raise ValueError({CONTROL_TEXT!r})")

    for result in (run_tidemill("run", "job.py", "books", "-o", "out"), run_tidemill("watch")):
        assert result.returncode == 1
        assert f"ValueError: {ESCAPED_CONTROL_TEXT}" in result.stderr


def test_run_options_reach_the_job(real_cluster, write_job_file, write_file, project):
    write_file("settings.toml", "a = 1\nb = 2")
    write_job_file(
        """
        if offset:
            raise ValueError
        deadline = time.process_time() + 0.2
        while time.process_time() < deadline:
            pass
        yield None, context.conf["a"] + context.conf["b"] + os.environ["C"] + open("d").read()
        """,
        top="import os, time",
    )
    write_file("four.txt", "4")

    result = run_tidemill(
        *("run", "job.py", "books", "-o", "out", "--conf", "settings.toml", "-Da=9", "--env", "C"),
        *("--files", "four.txt#d", "--skip-bad-records", "50%", "--profile", "--no-backups"),
        C="3",
    )

    assert result.stdout.endswith("\n  9234\n"), result.stderr
    assert "Skipped 1 bad record" in result.stdout
    assert re.search(r"\d s +\d+% +job.py:\d+ mapper", result.stdout)


def test_progress_line_shows_rate_and_time_left(monkeypatch, capsys):
    display = progress.PlainTextDisplay()
    for now, done in [(0, 0), (1, 1024), (5, 5120)]:
        monkeypatch.setattr(progress.time, "monotonic", lambda now=now: now)
        display.show_progress(progress.StageProgress("m", "map", done, 20480, False, "0/1"))

    assert capsys.readouterr().err == "map: 25% of 20 KB, 0/1 tasks, 1 KB/s, 15.0 s left\n"


@settings(derandomize=True)
@given(st.text(st.characters(max_codepoint=0xFF) | st.characters(categories=["Cs", "Zl", "Zp"])))
def test_escape_control_characters_keeps_only_tab(text):
    assert re.sub("[\t\xa0\xad]", "", escape_control_characters(text)).isprintable()


@pytest.mark.parametrize("name", COMMANDS)
def test_every_help_has_an_example(name):
    for command in getattr(COMMANDS[name], "commands", {name: COMMANDS[name]}).values():
        assert f"tidemill {name}" in command.epilog


def test_shell_completes_commands_and_options():
    def get_completions(line):
        words = str(len(line.split()) - 1)
        result = run_tidemill(_TIDEMILL_COMPLETE="complete_bash", COMP_WORDS=line, COMP_CWORD=words)
        return result.stdout.split()

    assert get_completions("tidemill wor") == ["workers", "worker"]
    assert get_completions("tidemill run --spl") == ["--split-size"]


def test_help_imports_no_slow_module():
    command = [sys.executable, "-X", "importtime", "-m", "tidemill", "--help"]

    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()

    assert "typer" in imported
    assert not {"polars", "numpy", "grpc", "google.protobuf", "rich", "asyncio"} & set(imported)


@pytest.mark.parametrize(
    ("body", "options", "expected_suffix"),
    [
        ("yield None, line", "output=tm.Text(compression='gzip')", "  to be or\n  not to be\n"),
        ("yield None, line * 20", "", "not...\n"),
        ("yield None, {'a': 1}", "output=tm.Parquet()", " B)\n"),
        ("return ()", "", "Output: out (its main output is empty)\n"),
    ],
    ids=["compressed", "long", "binary", "empty"],
)
def test_summary_previews_any_output(
    cluster, write_job_file, capsys, body, options, expected_suffix
):
    report = cluster.run(write_job_file(body, options=options), "books", "out", split_size="1MB")

    print_summary(cluster, report)

    assert capsys.readouterr().out.endswith(expected_suffix)
