"""Each usage error produces one clear message and the documented exit status."""

import socket
import sys

import pytest

import tidemill as tm
from support.command import run_tidemill
from tidemill.cli import main
from tidemill.cli.conf import read_conf

RUN_ARGUMENTS = ("run", "wordcount.py", "books", "-o", "out")


def assert_command_error(result, expected_status, expected_message):
    assert (result.returncode, result.stdout) == (expected_status, ""), result.stderr
    [message] = result.stderr.splitlines()
    assert expected_message in message


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("run", "wordcount.py", "absent", "-o", "out"), "The input absent matches no file."),
        (("run", "wordcount.py", "books", "-o", "books"), "contains the input books/a.txt"),
        ((*RUN_ARGUMENTS, "--detach"), "--detach needs a cluster"),
        ((*RUN_ARGUMENTS, "--memory", "512"), "like 512MB"),
        ((*RUN_ARGUMENTS, "--cluster", "http://head"), "HOST:PORT"),
        ((*RUN_ARGUMENTS, "-D", "pattern"), "-D takes NAME=VALUE"),
        (("token", "--state", "absent"), "contains no keys"),
    ],
)
def test_cli_invalid_usage_exits_2(project, arguments, expected_message):
    assert_command_error(run_tidemill(*arguments), 2, expected_message)
    assert sorted(path.name for path in project.iterdir()) == ["books", "wordcount.py"]


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("x = 1", "does not define `job`"),
        ("job = print", "which is not a job"),
        ("def mapper(:\n", r'(?s)job.py", line 1\n    def mapper\(:.*SyntaxError'),
        ("x = 1\ny = x / 0", r"(?s)line 2, in <module>\n    y = x / 0.*ZeroDivisionError"),
        ("import absent_module", "(?s)absent_module.*dependencies"),
        ("import sys\nsys.exit(0)", "called sys.exit"),
        ("import tidemill as tm\ntm.connect()", "__name__ == .__main__."),
        ("import tidemill as tm\njob = tm.Job(maper=print)", "(?s)line 2.*maper"),
        ("\0", "null bytes"),
    ],
)
def test_run_invalid_job_file_raises_usage_error(cluster, write_file, source, expected_message):
    with pytest.raises(tm.UsageError, match=expected_message) as caught:
        cluster.run(write_file("job.py", source), "books", "out")

    assert "tidemill_core" not in str(caught.value) and "importlib" not in str(caught.value)


@pytest.mark.parametrize(
    ("job", "expected_message"),
    [
        ("absent.py", "No such file"),
        ("books", "Is a directory"),
        ("books/a.txt", "The job file comes first"),
        (print, "is not a job"),
    ],
)
def test_run_rejects_non_job(cluster, project, job, expected_message):
    with pytest.raises(tm.UsageError, match=expected_message):
        cluster.run(job, "books", "out")


@pytest.fixture
def bound_address():
    """Bound and not listening, so connections fail and no other process can bind the port."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound_socket.getsockname()[1]}"


def test_cli_unreachable_cluster_exits_3(project, real_cluster, bound_address):
    result = run_tidemill(*RUN_ARGUMENTS, "--cluster", bound_address)

    assert_command_error(result, 3, f"No coordinator answers at {bound_address}")


def test_coordinator_port_in_use_exits_2(project, bound_address):
    result = run_tidemill("coordinator", "--state", "state", "--listen", bound_address)

    assert_command_error(result, 2, f"Cannot listen on {bound_address}")


def test_cli_truncated_token_exits_3(real_cluster):
    assert_command_error(
        run_tidemill("jobs", TIDEMILL_TOKEN=real_cluster.token[:-9]), 3, "invalid or truncated"
    )


def test_status_unknown_job_exits_2(real_cluster):
    assert_command_error(run_tidemill("status", "nothing"), 2, "nothing")


def test_connect_on_windows_suggests_wsl(monkeypatch, capsys):
    with monkeypatch.context() as patched:
        patched.setattr(sys, "platform", "win32")
        with pytest.raises(tm.UsageError, match="WSL"):
            tm.connect()
        with pytest.raises(SystemExit, match="2"):
            main()

    assert "WSL" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.toml", "fast = true\n[limit]\nwords = 5\n"),
        ("c.json", '\ufeff{"fast": true, "limit": {"words": 5}}'),
        ("c.properties", "\ufeff# note\r\nfast = true\r\n\r\nlimit.words=5\r\n"),
        (
            "c.xml",
            "<configuration><property><name>fast</name><value>true</value></property>"
            "<property><name>limit.words</name><value>5</value></property></configuration>",
        ),
    ],
)
def test_read_conf_defines_override_file(write_file, name, text):
    path = write_file(name, text)

    assert read_conf(path, []) == {"fast": "true", "limit.words": "5"}
    assert read_conf(path, ["fast=a=b"])["fast"] == "a=b"


@pytest.mark.parametrize(
    ("name", "text"),
    [("c.toml", "a ="), ("c.json", "[1]"), ("c.xml", "<a>"), ("c.yaml", "a: 1")],
)
def test_read_conf_invalid_file_names_the_file(write_file, name, text):
    with pytest.raises(tm.UsageError, match=name):
        read_conf(write_file(name, text), [])


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        ("sys.exit(3)", r"sys\.exit"),
        ("next(iter([]))", "StopIteration"),
        ("ctypes.string_at(0)", "SIGSEGV"),
        ("os.kill(os.getpid(), 9)", "SIGKILL"),
    ],
)
def test_task_abnormal_exit_reports_its_cause(cluster, write_job_file, body, expected_message):
    path = write_job_file(f"{body}\nyield None, line", top="import ctypes, os, sys")

    with pytest.raises(tm.JobFailed, match=expected_message) as caught:
        cluster.run(path, "books", "out")

    assert "tidemill_" not in str(caught.value)
