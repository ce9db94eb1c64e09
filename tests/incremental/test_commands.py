"""`--incremental` from one command to the next, other languages, and the guide's commands."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tidemill as tm
from support.command import run_tidemill
from support.incremental import count_mapped_splits, read_parts, run_and_compare, write_log
from tidemill.cli.hadoop_streaming import load_submission
from tidemill_core.hadoop_streaming.arguments import StreamingArguments

CHECKOUT = Path(__file__).parents[2]
MRJOB_SOURCE = """
from mrjob.job import MRJob

class TagLines(MRJob):
    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--tag")

    def mapper(self, _, line):
        yield line[:2], self.options.tag + line[3:]

    def reducer(self, key, values):
        yield key, list(values)
"""


def run_streaming(cluster, inputs, output, *options):
    arguments = ["-input", *inputs, "-output", output, *options]
    submission = load_submission(StreamingArguments(list(map(str, arguments))))
    return run_and_compare(cluster, submission.job, submission.inputs, output, **submission.options)


def test_guide_commands_print_documented_lines(tmp_path):
    guide = (CHECKOUT / "docs" / "incremental.md").read_text()
    shutil.copytree(CHECKOUT / "examples", tmp_path / "examples")
    script = "\n".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"PATH": path, "XDG_CACHE_HOME": str(tmp_path / "cache")}

    stdout = subprocess.check_output(
        ["bash", "-ec", script], cwd=tmp_path, env=variables, text=True
    )

    [summary] = re.findall(r"```text\n(.*?)```", guide, re.DOTALL)
    assert summary in stdout
    assert re.search(r"^[0-9a-f]{12}  traffic +daily_traffic +2 ", stdout, re.MULTILINE)
    assert list((tmp_path / "cache/tidemill/memos").iterdir()) == []
    assert read_parts(tmp_path / "traffic")


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "job.py", "logs", "-o", "-"],
        ["streaming", "-input", "logs", "-output", "-", "-mapper", "sh mapper.sh"],
    ],
    ids=["python", "streaming"],
)
def test_inherited_variable_is_noticed(logs, tmp_path, cache_home, arguments):
    (tmp_path / "job.py").write_text(
        "import os, tidemill as tm\n"
        "job = tm.read().map_values(lambda line: os.getenv('TAG', 'unset'))\n"
    )
    (tmp_path / "mapper.sh").write_text('sed "s/^/${TAG:-unset}/"')
    assert "unset" in run_tidemill(*arguments, "--incremental", cwd=tmp_path).stdout
    result = run_tidemill(*arguments, "--incremental", cwd=tmp_path, TAG="set")
    assert "3 mapped: changed variable TAG." in result.stderr
    assert "unset" not in result.stdout


def test_size_limit_evicts_least_recently_used_set(logs, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("TIDEMILL_MEMO_LIMIT", "50KB")
    write_log(logs, "a.log", 4000)
    with tm.connect(slots=1) as cluster:
        for name in ("old", "new"):
            assert not cluster.run(
                tm.read(), logs, tmp_path / name, incremental=True
            ).reuse.save_errors
        write_log(logs, "z.log", 8000)
        reuse = run_and_compare(cluster, tm.read(), logs, tmp_path / "new")

    assert (reuse.reused_splits, reuse.save_errors) == (4, {"the size limit is reached": 1})
    [memo_set] = json.loads(run_tidemill("memos", "ls", "--json").stdout)
    assert memo_set["name"] == str(tmp_path / "new") and memo_set["size"] <= 50 * 1024


def test_unwritable_cache_directory_does_not_fail_job(logs, tmp_path):
    arguments = "-input", logs, "-output", tmp_path / "out", "-mapper", "cat", "--incremental"
    result = run_tidemill("streaming", *arguments, XDG_CACHE_HOME=str(logs / "b.log"))
    assert result.returncode == 0 and "3 not saved: Not a directory." in result.stdout


def test_streaming_job_with_expanded_glob_and_unshipped_script(cluster, logs, tmp_path):
    (script := tmp_path / "mapper.sh").write_text("tr ' ' '\\t'")
    options = "-mapper", f"sh {script}", "-combiner", "cat", "-reducer", "cat"
    run_streaming(cluster, sorted(logs.iterdir()), tmp_path / "out", *options)

    write_log(logs, "a.log")
    reuse = run_streaming(cluster, sorted(logs.iterdir()), tmp_path / "out", *options)
    assert count_mapped_splits(reuse) == 1

    script.write_text("tr ' k' '\\tK'")
    reuse = run_streaming(cluster, sorted(logs.iterdir()), tmp_path / "out", *options)
    assert reuse.miss_reasons == {f"changed file {script}": 4}


def test_streaming_job_that_reads_its_task_number_runs_in_full(cluster, logs, tmp_path):
    options = "-mapper", "sh -c 'cat; echo $mapreduce_task_partition'"
    [reason] = run_streaming(cluster, [logs], tmp_path / "out", *options).full_run_reasons
    assert "mapreduce_task_partition" in reason


def test_mrjob_options_are_settings(cluster, logs, tmp_path):
    (job_file := tmp_path / "tag_lines.py").write_text(MRJOB_SOURCE)

    def run_job(tag):
        arguments = [*sorted(logs.iterdir()), "--tag", tag]
        return run_and_compare(cluster, job_file, arguments, tmp_path / "out")

    run_job("a")
    write_log(logs, "a.log")
    assert count_mapped_splits(run_job("a")) == 1
    assert run_job("b").miss_reasons == {"changed settings": 4}


def test_javascript_job(cluster, logs, tmp_path):
    job_file = CHECKOUT / "examples" / "wordcount.js"
    cluster.run(job_file, logs, tmp_path / "out", incremental=True)
    write_log(logs, "a.log")
    assert count_mapped_splits(run_and_compare(cluster, job_file, logs, tmp_path / "out")) == 1
