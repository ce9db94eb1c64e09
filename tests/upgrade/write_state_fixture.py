"""Write the archive of stream checkpoints and memos that test_state_upgrade.py opens.

    python tests/upgrade/write_state_fixture.py RELEASE_DIRECTORY \
        tests/upgrade/fixtures/state-N.tar.xz

Run it once for each new version of those formats, and never rewrite an archive.
"""

import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from write_fixture import SOURCE_ROOTS, remove_owner, run_command

STREAM_JOB = """
import tidemill as tm

KEYS = {{"text": "a", "int": 7, "float": 2.5, "tuple": ("b", 1), "none": None}}

job = (
    tm.read_stream()
    .map(lambda _, line: (KEYS[line.split()[0]], int(line.split()[1])))
    .window({window}, timestamp=lambda key, seconds: seconds)
    .{aggregation}
    .map(lambda key, value: (None, f"{{key}} {{value}}"))
)
"""
# Three reducers make the state depend on the partition hash.
STREAM_JOBS_BY_NAME = {
    "tumbling": STREAM_JOB.format(
        window="tm.Tumbling(60)", aggregation="reduce_by_key(tm.Sum(), reducers=3)"
    ),
    "session": STREAM_JOB.format(window="tm.Session(50)", aggregation="group_by_key(reducers=3)"),
}
INCREMENTAL_JOB = """
import tidemill as tm

job = tm.read().map(lambda _, line: (line.split()[0], 1)).reduce_by_key(tm.Sum())
"""


def write_stored_data():
    Path("incoming").mkdir()
    Path("incoming/1.txt").write_text("text 1\ntext 61\nint 62\nfloat 63\ntuple 64\nnone 65\n")
    for name, source in STREAM_JOBS_BY_NAME.items():
        Path(f"{name}.py").write_text(source)
        run_command("run", f"{name}.py", "incoming", "-o", name, "--once")
    Path("count.py").write_text(INCREMENTAL_JOB)
    run_command("run", "count.py", "incoming/1.txt", "-o", "counts", "--incremental")


def main():
    source_directory, archive_path = (Path(argument).resolve() for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory(prefix="tidemill-fixture-", dir="/tmp") as directory:
        # A copy, so that no path of the checkout is stored.
        for root in SOURCE_ROOTS:
            shutil.copytree(source_directory / root, f"{directory}/release", dirs_exist_ok=True)
        (data_directory := Path(directory, "data")).mkdir()
        os.chdir(data_directory)
        os.environ.update(
            PYTHONPATH=f"{directory}/release",
            PYTHONDONTWRITEBYTECODE="1",
            XDG_STATE_HOME=directory,
            XDG_CACHE_HOME=f"{data_directory}/cache",
        )
        write_stored_data()
        with tarfile.open(archive_path, "x:xz") as archive:
            for name in sorted(os.listdir()):
                archive.add(name, filter=remove_owner)


if __name__ == "__main__":
    main()
