"""The systemd units, checked by systemd's own parser and by Tidemill's."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.requirements import require_dependency

UNITS = Path(__file__).parents[2] / "deploy" / "systemd"


def read_unit(role):
    """Return the unit's text, with this environment as the installation directory."""
    return (UNITS / f"tidemill-{role}.service").read_text().replace("/opt/tidemill", sys.prefix)


def get_setting(role, name):
    [value] = re.findall(rf"^{name}=(.*)$", read_unit(role), re.MULTILINE)
    return value


@pytest.mark.parametrize("role", ["coordinator", "worker"])
def test_unit_passes_systemd_analyze(role, tmp_path):
    require_dependency(shutil.which("systemd-analyze"), "systemd-analyze")
    unit = tmp_path / f"tidemill-{role}.service"
    unit.write_text(read_unit(role))

    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)

    # An unknown setting is only a warning.
    assert result.returncode == 0 and unit.name not in result.stderr, result.stderr


@pytest.mark.parametrize("role", ["coordinator", "worker"])
def test_unit_command_has_only_known_options(role):
    command = get_setting(role, "ExecStart").replace("$OPTIONS", "--help").split()

    assert f"tidemill {role}" in subprocess.check_output(command, text=True)


def test_worker_unit_allows_drain_and_survives_oom_kill():
    drain_seconds = re.search(r"--drain-timeout (\d+)", get_setting("worker", "ExecStart"))[1]

    assert int(get_setting("worker", "TimeoutStopSec")) > int(drain_seconds)
    assert get_setting("worker", "KillMode") == "mixed"
    assert get_setting("worker", "OOMPolicy") == "continue"
