"""Start-up errors of coordinators with --journal, and the migration of a released state."""

import json
import re
import tarfile
import traceback
from pathlib import Path

import pytest
from benchmarks.standby_cluster import StandbyCluster

from support.command import run_tidemill, start_tidemill
from support.coordinator_harness import run_in_event_loop
from tidemill_coordinator.server import CoordinatorOptions
from tidemill_coordinator.standby.election import StandbyCoordinator
from tidemill_coordinator.standby.shared_state import read_token
from tidemill_core.errors import UsageError

PAGE = Path(__file__).parents[2] / "docs" / "high-availability.md"
RELEASED_STATE = Path(__file__).parents[1] / "upgrade" / "fixtures" / "b54af85.tar.xz"
LOOPBACK_OPTIONS = ("--listen", "127.0.0.1:0", "--web", "127.0.0.1:0")


def read_documented_arguments(command, **values_by_option):
    """Return the arguments of the page's example of `command`, with the given options' values."""
    [line] = re.findall(rf"^tidemill ({command} .*)$", PAGE.read_text(), re.MULTILINE)
    arguments = line.split()
    for option, value in values_by_option.items():
        arguments[arguments.index(f"--{option}") + 1] = value
    return arguments


def get_start_error(state, *options):
    result = run_tidemill("coordinator", "--state", state, *LOOPBACK_OPTIONS, *options)
    assert result.returncode == 2, result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("template", "expected_error"),
    [
        ("postgresql://tidemill:a@hunter2@127.0.0.1:{port}/postgres", "percent-encoded"),
        ("postgresql://tidemill:%hunter2@127.0.0.1:{port}/postgres", "percent-encoded"),
        ("mysql://tidemill:hunter2@127.0.0.1:{port}/postgres", "Expected postgresql://"),
    ],
)
@run_in_event_loop
async def test_bad_url_is_an_error_without_the_password(
    template, expected_error, postgres, tmp_path
):
    url = template.format(port=postgres.port)

    with pytest.raises(UsageError, match=expected_error) as raised:
        async with StandbyCoordinator(CoordinatorOptions(tmp_path, "127.0.0.1:0"), url, 1):
            pass

    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_wrong_password_is_an_error_without_the_password(postgres, tmp_path):
    url = postgres.get_url().replace(postgres.password, "hunter2")

    error = get_start_error(tmp_path / "state", "--journal", url)

    assert "authentication failed" in error
    assert "hunter2" not in error


def test_coordinator_waits_for_its_database_and_others_need_its_store(postgres, tmp_path):
    url = postgres.create_database()
    arguments = read_documented_arguments(
        "coordinator", state=tmp_path / "first", store=tmp_path / "shared", listen="127.0.0.1:0"
    )
    postgres.stop()
    with start_tidemill(*arguments, "--web", "127.0.0.1:0", TIDEMILL_JOURNAL=url) as first:
        try:
            assert "Waiting for it" in first.stderr.readline()
        finally:
            postgres.start()
        assert first.stdout.readline().startswith("Standby on 127.0.0.1:")

    error = get_start_error(tmp_path / "second", "--journal", url)
    assert "same --store" in error
    assert str(tmp_path / "shared") in error
    Path(re.search(r"create the empty file (\S+)", error)[1]).touch()
    second_arguments = ("coordinator", "--state", tmp_path / "second", *LOOPBACK_OPTIONS)
    with start_tidemill(*second_arguments, TIDEMILL_JOURNAL=url) as second:
        assert second.stdout.readline().startswith("Standby on 127.0.0.1:")
    token = run_tidemill("token", "--state", tmp_path / "second").stdout
    assert token == f"{read_token(url)}\n"
    assert "Pass its URL with --journal" in get_start_error(tmp_path / "first")


def test_migration_keeps_the_token_history_logs_and_unfinished_job(postgres, tmp_path):
    with tarfile.open(RELEASED_STATE) as archive:
        # The store deletes unused uploads by age.
        archive.extractall(tmp_path, filter=lambda member, _: member.replace(mtime=None))
    expected = json.loads((tmp_path / "expected.json").read_text())
    state, url, used_url = tmp_path / "state", *(postgres.create_database() for _ in range(2))
    assert "tidemill migrate" in get_start_error(state, "--journal", url)
    assert run_tidemill("token", "--journal", used_url).returncode == 0
    refused = run_tidemill("migrate", "--state", state, "--journal", used_url)
    assert "already belongs to a cluster" in refused.stderr

    misspelled = run_tidemill("migrate", "--state", state, "--journal", url, "--store", state / "x")
    assert "is not a store" in misspelled.stderr

    migrated = run_tidemill(*read_documented_arguments("migrate", state=state, journal=url))

    assert f"{len(expected['jobs'])} jobs" in migrated.stdout, migrated.stderr
    assert str(state / "store") in get_start_error(tmp_path / "other-host", "--journal", url)
    with StandbyCluster(url, 1, [], tmp_path) as daemons, daemons.connect() as client:
        assert daemons.token == expected["token"]
        for name, job in expected["jobs"].items():
            handle = client.job(job["status"]["id"])
            report = handle.wait(60)
            log = run_tidemill("logs", handle.id, "--cluster", daemons.address).stdout
            assert log.splitlines()[: len(job["log"])] == job["log"]
            if name == "unfinished":
                # A job of another version fails at recovery, as it does with SQLite.
                assert report.state == "succeeded" or "Resubmit it" in report.failure.message
            else:
                assert (report.state, report.counters) == (
                    job["status"]["state"],
                    job["status"]["counters"],
                )
