"""A change to anything that a task's output depends on, or a damaged memo, maps the split again."""

import os
import sqlite3
import stat
import struct
import subprocess
import sys
from contextlib import closing

import polars as pl
import pyarrow as pa
import pytest
import xxhash

import tidemill as tm
from support.incremental import read_parts, run_and_compare

JOB_SOURCE = """
import os
import tidemill as tm
from helper import SUFFIX

def tag_line(offset, line, context):
    with open("side.txt") as side, open({undeclared_path!r}) as undeclared:
        tags = [side.read(), undeclared.read(), context.conf["tag"], os.environ["TAG"], SUFFIX]
    yield line[:2], "".join(tags)

job = tm.Job(mapper=tag_line, files=["side.txt"])
"""
DRIVER_SOURCE = """
from dataclasses import dataclass
import tidemill as tm
from tidemill_core.code.fingerprint import serialize_canonically

WORDS = {"a", "b", "c", "d", "e", "f"}

@dataclass
class Row:
    word: str

def keep_words(offset, line):
    return Row(line).word in WORDS or line in {"g", "h", "i", "j"}

print(serialize_canonically(tm.read().filter(keep_words).cache()).hex())
"""


def list_memos(cache_home):
    """Return the memos of the most recent run."""
    manifest = max(cache_home.glob("tidemill/memos/*/manifest"), key=os.path.getmtime)
    return sorted(set(manifest.parent.iterdir()) - {manifest})


def test_each_change_is_noticed(cluster, logs, tmp_path):
    job_file, undeclared = tmp_path / "job.py", tmp_path / "undeclared.txt"
    job_file.write_text(JOB_SOURCE.format(undeclared_path=str(undeclared)))
    (tmp_path / "helper.py").write_text("SUFFIX = '0'")
    (tmp_path / "side.txt").write_text("0")
    undeclared.write_text("0")
    options = {"conf": {"tag": "0"}, "env": {"TAG": "0"}}

    def run_job(expected_tags):
        report = cluster.run(job_file, logs, tmp_path / "out", incremental=True, **options)
        [text] = read_parts(tmp_path / "out").values()
        assert {line.split("\t")[1] for line in text.splitlines()} == {expected_tags}
        return report.reuse.miss_reasons

    run_job("00000")
    assert run_job("00000") == {}
    (tmp_path / "side.txt").write_text("1")
    assert run_job("10000") == {"changed side files": 3}
    undeclared.write_text("1")
    assert run_job("11000") == {f"changed file {undeclared}": 3}
    options["conf"] = {"tag": "1"}
    assert run_job("11100") == {"changed configuration": 3}
    options["env"] = {"TAG": "1"}
    assert run_job("11110") == {"changed configuration": 3}
    (tmp_path / "helper.py").write_text("SUFFIX = '1'")
    assert run_job("11111") == {"changed code": 3}


def query_table(directory):
    with closing(sqlite3.connect(f"file:{directory}/tags.db?mode=ro", uri=True)) as database:
        return database.execute("select count(*) from tags").fetchone()


@pytest.mark.parametrize(
    "read_tags",
    [
        lambda directory: pl.scan_csv(f"{directory}/a.csv").collect().item(),
        lambda directory: pl.scan_csv(f"file://{directory}/a.csv").collect().item(),
        lambda directory: pa.memory_map(f"{directory}/a.csv").read().decode(),
        lambda directory: sorted(os.listdir(directory)),
        lambda directory: os.path.exists(f"{directory}/b.csv"),
        query_table,
    ],
    ids=["native reader", "file URL", "memory map", "listing", "existence", "write-ahead log"],
)
def test_undeclared_read_is_noticed(cluster, logs, tmp_path, read_tags):
    (tmp_path / "tags").mkdir()
    directory = str(tmp_path / "tags")
    job = tm.read().map_values(lambda line: read_tags(directory))
    with closing(sqlite3.connect(f"{directory}/tags.db", autocommit=True)) as database:
        database.executescript("pragma journal_mode = wal; create table tags (tag)")
        for tag in "ab":
            database.execute("insert into tags values (?)", [tag])
            for name in {"a", tag}:
                (tmp_path / "tags" / f"{name}.csv").write_text(f"tag\n{tag}\n")
            reuse = run_and_compare(cluster, job, logs, tmp_path / "out")
    [reason] = reuse.miss_reasons
    assert reason.startswith(f"changed file {directory}")


@pytest.mark.parametrize("suffix", ["", "/*/*.csv"], ids=["directory", "glob"])
def test_changed_file_of_native_dataset_is_noticed(cluster, logs, tmp_path, suffix):
    (tmp_path / "tags" / "part").mkdir(parents=True)
    source = f"{tmp_path}/tags{suffix}"
    job = tm.read().map_values(lambda line: pl.scan_csv(source).collect().item())
    for tag in "ab":
        (tmp_path / "tags" / "part" / "a.csv").write_text(f"tag\n{tag}\n")
        reuse = run_and_compare(cluster, job, logs, tmp_path / "out")
    assert reuse.miss_reasons == {f"changed files {source}": 3}


def test_changed_closure_value_is_noticed(cluster, logs, tmp_path):
    for tag in "ab":
        job = tm.read().map_values(lambda line, tag=tag: tag + line)
        reuse = run_and_compare(cluster, job, logs, tmp_path / "out")
    assert reuse.miss_reasons == {"changed code": 3}


def test_changed_installed_distribution_is_noticed(logs, tmp_path, cache_home, monkeypatch):
    record = tmp_path / "site-packages" / "library-1.dist-info" / "RECORD"
    record.parent.mkdir(parents=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"), prepend=os.pathsep)
    with tm.connect(slots=1) as cluster:
        for checksum in "ab":
            record.write_text(f"library.py,sha256={checksum},1\n")
            report = cluster.run(tm.read(), logs, tmp_path / "out", incremental=True)
    assert report.reuse.miss_reasons == {"changed libraries": 3}


def test_fingerprint_of_job_object_is_equal_across_processes():
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", DRIVER_SOURCE], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(outputs) == 1


def test_task_that_reads_attempt_id_is_not_saved(cluster, logs, tmp_path):
    job = tm.Job(mapper=lambda offset, line, context: [(line, context.attempt_id)])
    reuse = cluster.run(job, logs, tmp_path / "out", incremental=True).reuse
    assert reuse.save_errors == {"the job reads context.job_id or context.attempt_id": 3}


def flip_last_data_byte(content):
    return content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]


def set_later_version(content):
    preamble = content[:8] + struct.pack("<I", 2) + content[12:28]
    return preamble + xxhash.xxh3_64_digest(preamble) + content[36:]


@pytest.mark.parametrize(
    "job",
    [tm.read(), tm.read().map(lambda _, line: (line[:2], line)).group_by_key()],
    ids=["part", "map output"],
)
def test_damaged_memos_are_recomputed_and_replaced(cluster, cache_home, logs, tmp_path, job):
    cluster.run(job, logs, tmp_path / "out", incremental=True)
    damages = [flip_last_data_byte, set_later_version, lambda content: content[:-20]]
    for memo, damage in zip(memos := list_memos(cache_home), damages, strict=True):
        memo.write_bytes(damage(memo.read_bytes()))
    memos[0].with_name("manifest").write_bytes(b"x" * 100)

    assert run_and_compare(cluster, job, logs, tmp_path / "out").miss_reasons == {"damaged memo": 3}
    assert cluster.run(job, logs, tmp_path / "out", incremental=True).reuse.reused_splits == 3


def test_memos_are_private_and_removed_with_their_input(cluster, cache_home, logs, tmp_path):
    cluster.run(tm.read(), logs, tmp_path / "out", incremental=True)
    (logs / "b.log").unlink()
    cluster.run(tm.read(), logs, tmp_path / "out", incremental=True)

    [memo, _] = list_memos(cache_home)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (memo, *memo.parents[:2])]
    assert modes == [0o600, 0o700, 0o700]
