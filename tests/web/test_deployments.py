"""Repeats the browser tests that depend on the transport or the store, over HTTPS and on S3.

To run any web test that way, set WEB_DEPLOYMENT in a network namespace that has only loopback.
"""

import pytest
from benchmarks.browser import CHROMIUM

from support.isolated_pytest import run_isolated_pytest
from support.requirements import require_dependency
from support.storage_servers import get_s3_class_path
from support.web_deployments import NGINX

TESTS = [
    "test_pages.py::test_sign_in_link_is_single_use",
    "test_pages.py::test_files_are_uploaded_previewed_downloaded_and_deleted",
    "test_pages.py::test_large_file_is_uploaded_and_downloaded",
    "test_file_content.py::test_parquet_part_is_previewed_as_rows",
    "test_console.py::test_docs_example_charts_top_words",
    "test_console.py::test_commands_manage_the_store",
]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("deployment", ["coordinator", "nginx"])
def test_pages_work_over_https_with_store_on_s3(deployment, tmp_path):
    require_dependency(CHROMIUM and NGINX, "Chromium and nginx")
    # Download the jar before entering the namespace.
    get_s3_class_path()

    run_isolated_pytest(
        [f"tests/web/{test}" for test in TESTS], tmp_path, WEB_DEPLOYMENT=deployment
    )
