"""Memos on a real cluster outlive its daemons. Tasks reach them through the store proxy."""

import json

import tidemill as tm
from support.command import run_tidemill
from support.daemons import DaemonCluster
from support.incremental import count_mapped_splits, run_and_compare, write_log

JOB_SOURCE = """
import os, pathlib
import tidemill as tm

class Settings:
    directory = pathlib.Path(__file__).resolve().parent
    tag = os.readlink({link!r})

job = tm.read().map_values(lambda line: Settings.tag)
"""


def split_line(offset, line, context):
    context.write_to("lines", None, line)
    yield line.split()


def join_values(key, values):
    yield key, ",".join(values)


def test_memos_survive_restart_and_loss_of_every_worker(logs, tmp_path):
    job = tm.Job(mapper=split_line, reducer=join_values, outputs={"lines": tm.Text()})
    output, launcher = tmp_path / "out", ["env", "TIDEMILL_SHORT_CIRCUIT=0"]
    with DaemonCluster(workers=0) as daemons, daemons.connect() as cluster:
        worker = daemons.start_worker(launcher)
        daemons.wait_for_workers()
        assert cluster.run(job, logs, output, incremental=True).reuse.save_errors == {}

        worker.kill()
        worker.wait()
        write_log(logs, "a.log")
        # With no worker, the job is still unfinished at the restart.
        handle = cluster.submit(job, logs, output, incremental=True)
        daemons.restart_coordinator()
        daemons.start_worker(launcher)
        assert handle.result().reuse.miss_reasons == {"new or changed input": 1}

        # The new file changes the upload that has the other small files too.
        write_log(logs, "c.log")
        assert count_mapped_splits(run_and_compare(cluster, job, logs, output)) == 1

        variables = {"TIDEMILL_CLUSTER": daemons.address, "TIDEMILL_TOKEN": daemons.token}
        [memo_set] = json.loads(run_tidemill("memos", "ls", "--json", **variables).stdout)
        assert (memo_set["name"], memo_set["memo_count"]) == (str(output), 5)
        assert run_tidemill("memos", "rm", memo_set["id"], **variables).returncode == 0
        assert cluster.run(job, logs, output, incremental=True).reuse.reused_splits == 0

        # `__file__` is in another directory in each job.
        (job_file := tmp_path / "job.py").write_text(JOB_SOURCE.format(link=str(tmp_path / "link")))
        for tag, expected_reasons in [("a", None), ("a", {}), ("b", {"changed constants": 5})]:
            (tmp_path / "link").unlink(missing_ok=True)
            (tmp_path / "link").symlink_to(tag)
            reuse = cluster.run(job_file, logs, output, incremental=True).reuse
            assert expected_reasons in (None, reuse.miss_reasons)
