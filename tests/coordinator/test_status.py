"""Scheduler unit tests: job progress and diagnostics."""

from support import plan_factories as plans
from support.scheduler_harness import SchedulerHarness
from tidemill_core.sizes import MB
from tidemill_proto.job_pb2 import HeavyKey, Progress


def test_status_reports_waiting_for_worker():
    harness = SchedulerHarness()
    harness.submit_job(plans.make_linear_plan(2, 3))
    assert harness.get_status().waiting_for == "a worker: none is connected"
    assert [stage.tasks for stage in harness.get_status().stages] == [2, 3]
    harness.register_worker("a")
    assert harness.get_status().waiting_for == ""


def test_progress_is_by_bytes_and_falls_back_when_an_attempt_fails():
    harness = SchedulerHarness(a=1)
    harness.submit_job(plans.make_linear_plan(2, 1))
    harness.report_success(*harness.get_running_attempts())
    harness.progress[harness.get_running_attempts()[0].id] = Progress(bytes_done=1, bytes_total=4)
    harness.send_heartbeat("a")
    maps = harness.get_status().stages[0]
    assert (maps.bytes_done, maps.bytes_total) == (1250, 2000)

    harness.report_failure(*harness.get_running_attempts())
    maps = harness.get_status().stages[0]
    assert (maps.bytes_done, maps.retries) == (1000, 1)

    harness.finish_attempts("map")
    harness.progress[harness.get_running_attempts()[0].id] = Progress(
        bytes_fetched=1, bytes_to_fetch=2
    )
    harness.send_heartbeat("a")
    reduces = harness.get_status().stages[1]
    assert (reduces.bytes_fetched, reduces.bytes_to_fetch, reduces.bytes_done) == (10, 20, 0)


def test_skew_diagnostic_lists_top_keys():
    harness = SchedulerHarness(a=1)
    harness.submit_job(plans.make_linear_plan(1, 3))
    harness.finish_attempts("map", partition_bytes=[MB, 9 * MB, MB])
    harness.report_success(
        *harness.get_running_attempts(), heavy_keys=[HeavyKey(key="'the'", records=70_000)]
    )
    harness.finish_attempts()
    assert harness.get_status().notes == [
        "Skew in reduce: partition 1 (reduce-1) has 9 MB, and the others 1 MB on average. "
        "Heaviest keys: 'the' (70,000 records)."
    ]


def test_straggler_diagnostic_names_task():
    harness = SchedulerHarness(a=3)
    harness.submit_job(plans.make_map_only_plan(3))
    for seconds in (1, 0, 11):
        harness.now += seconds
        harness.report_success(harness.get_running_attempts()[0])
    assert harness.get_status().notes == [
        "Straggler in map: map-2 on worker a took 12 s, and the others 1.0 s on average."
    ]


def test_frequent_spills_add_diagnostic():
    harness = SchedulerHarness(a=1)
    harness.submit_job(plans.make_linear_plan(2, 1))
    harness.finish_attempts("map", spills=12)
    [note] = harness.get_status().notes
    assert note.startswith("Heavy spilling in map: a task's memory filled 12 times")


def test_balanced_job_has_no_diagnostics():
    harness = SchedulerHarness(a=2)
    harness.submit_job(plans.make_linear_plan(4, 2))
    harness.finish_attempts(partition_bytes=[5 * MB, 6 * MB], spills=1)
    assert harness.get_status().notes == []


def test_profiles_are_merged_over_tasks_and_stages():
    harness = SchedulerHarness(a=1)
    harness.submit_job(plans.make_linear_plan(2, 1))
    harness.finish_attempts("map", profile={"job.py:3 split": 1.5, "job.py:9 helper": 0.25})
    harness.finish_attempts(profile={"job.py:9 helper": 1.0})
    assert harness.get_status().profile == {"job.py:3 split": 3.0, "job.py:9 helper": 1.5}
