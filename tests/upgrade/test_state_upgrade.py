"""Stream checkpoints, window state and memos of earlier code. See write_state_fixture.py."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

import tidemill as tm
from support.command import run_tidemill

NEW_RECORDS = "text 71\nint 72\nfloat 73\ntuple 74\nnone 75\ntext 2\nint 500\n"
EXPECTED_LINES_BY_STREAM = {
    "tumbling": [
        "('a', 0) 1",
        "('a', 60) 132",
        "(7, 60) 134",
        "(2.5, 60) 136",
        "(('b', 1), 60) 138",
        "(None, 60) 140",
    ],
    "session": [
        "('a', 1) [1]",
        "('a', 61) [61, 71]",
        "(7, 62) [62, 72]",
        "(2.5, 63) [63, 73]",
        "(('b', 1), 64) [64, 74]",
        "(None, 65) [65, 75]",
    ],
}


@pytest.fixture(scope="module", params=["state-1"])
def directory(request, tmp_path_factory):
    extracted = tmp_path_factory.mktemp(request.param)
    with tarfile.open(Path(__file__).parent / "fixtures" / f"{request.param}.tar.xz") as archive:
        archive.extractall(extracted, filter="tar")
    return extracted


@pytest.fixture(scope="module")
def cluster(directory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(directory / "cache"))
        with tm.connect(slots=1) as embedded_cluster:
            yield embedded_cluster


@pytest.mark.parametrize("name", EXPECTED_LINES_BY_STREAM)
def test_stream_resumes_with_its_offsets_watermark_and_open_windows(cluster, directory, name):
    (directory / "incoming" / "2.txt").write_text(NEW_RECORDS)
    output = directory / name

    report = cluster.run(directory / f"{name}.py", directory / "incoming", output, once=True)

    assert (report.counters["map_input_records"], report.counters["late_records"]) == (7, 1)
    lines = [line for _, line in tm.read(output).collect(cluster)]
    assert sorted(lines) == sorted(EXPECTED_LINES_BY_STREAM[name])


def test_memos_are_listed_and_read_but_not_reused_by_other_code(cluster, directory):
    memo_root = directory / "cache" / "tidemill" / "memos"
    [old_set] = memo_root.iterdir()
    [old_memo] = set(old_set.iterdir()) - {old_set / "manifest"}
    listing = run_tidemill("memos", "ls", "--json", XDG_CACHE_HOME=str(directory / "cache"))
    [listed_set] = json.loads(listing.stdout)
    assert (listed_set["id"], Path(listed_set["name"]).name) == (old_set.name, "counts")

    def run_job():
        arguments = directory / "count.py", directory / "incoming" / "1.txt", directory / "counts"
        return cluster.run(*arguments, incremental=True).reuse

    # The names of a set and its memos depend on paths and inodes, which extraction has changed.
    run_job()
    [new_set] = set(memo_root.iterdir()) - {old_set}
    for path in new_set.iterdir():
        shutil.copyfile(old_set / "manifest" if path.name == "manifest" else old_memo, path)

    [reason] = run_job().miss_reasons
    assert reason.startswith("changed ")
    assert run_job().reused_splits == 1
    lines = [line for _, line in tm.read(directory / "counts").collect(cluster)]
    assert sorted(lines) == ["float\t1", "int\t1", "none\t1", "text\t2", "tuple\t1"]
