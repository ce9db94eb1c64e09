"""Skips tests whose external dependency, such as Docker, Java or a browser, is missing."""

import os
import subprocess
import sys

import pytest


def require_dependency(is_present, description):
    """Skip the calling test or fixture unless `is_present`. In CI, fail it instead."""
    if is_present:
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI must have {description}")
    pytest.skip(f"needs {description}")


def require_process_memory_access():
    """Stacks of tasks that hold the GIL need this, which macOS and older Docker engines deny."""
    script = """
import _remote_debugging, subprocess, sys
command = [sys.executable, "-u", "-c", "print(); input()"]
with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
    child.stdout.readline()
    _remote_debugging.RemoteUnwinder(child.pid)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True)
    require_dependency(result.returncode == 0, "the right to read a child process's memory")
