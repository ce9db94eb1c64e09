"""Runs tests in a pytest subprocess, in a network namespace that has only a loopback interface."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.requirements import require_dependency

_SCRIPT = (
    "import sys, pytest; from benchmarks import isolation\n"
    "isolation.enter_loopback_namespace(); sys.exit(pytest.main())"
)


def run_isolated_pytest(tests, directory, **variables):
    """Fail unless `tests`, which are paths or node ids, pass with the environment `variables`."""
    has_tools = shutil.which("unshare") and shutil.which("ip")
    require_dependency(
        has_tools and not subprocess.call(["unshare", "-rn", "true"]), "network namespaces"
    )
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--basetemp", directory / "inner"]
    result = subprocess.run(
        [sys.executable, "-c", _SCRIPT, *options, *tests],
        cwd=Path(__file__).parents[2],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
