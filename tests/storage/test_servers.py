"""Runs the shared storage tests, and some jobs, on a real S3 server and a real HDFS.

They run in a pytest subprocess, in a network namespace that has only a loopback interface.
"""

from pathlib import Path

import pytest

from support import storage_servers
from support.isolated_pytest import run_isolated_pytest

TEST_DIRECTORY = Path(__file__).parent
# The last one ends by killing a DataNode.
SHARED_TEST_FILES = [
    "test_inputs.py",
    "test_committer.py",
    "test_table_commits.py",
    "test_stream_commits.py::test_crash_at_each_step_commits_all_of_a_batch_or_nothing",
    "test_stream_sources.py",
    "test_table_jobs.py::test_modes_change_a_table[url]",
    "test_fs_shell.py",
    "remote_storage_jobs.py",
]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("server", ["s3", "hdfs"])
def test_storage_suite_on_real_server_passes(server, tmp_path):
    # Download the jars before entering the namespace.
    storage_servers.get_s3_class_path() if server == "s3" else storage_servers.get_hdfs_class_path()
    paths = [TEST_DIRECTORY / name for name in (f"{server}_cases.py", *SHARED_TEST_FILES)]
    run_isolated_pytest(paths, tmp_path, STORAGE_SERVER=server)
