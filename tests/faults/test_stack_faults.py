"""Stacks of tasks whose worker or process is frozen, or that fetch from a frozen worker."""

import psutil

import tidemill as tm
from support.daemons import get_process_tree, suspend_processes, wait_until
from support.requirements import require_process_memory_access


def list_activities(job):
    return [task.activity for task in job.get_stacks().tasks]


def test_frozen_worker_and_process_are_reported_and_job_succeeds(start_run, workers):
    require_process_memory_access()
    run = start_run("map")
    wait_until(lambda: len(run.get_blocked_tasks()) == 4)
    frozen_task = psutil.Process(run.wait_for_worker_task(workers[1]))

    with suspend_processes([*get_process_tree(workers[0]), frozen_task]):
        tasks = run.job.get_stacks().tasks

    unresponsive = [task for task in tasks if task.activity == "not responding"]
    assert ["did not reply within 3 s" in task.note for task in unresponsive] == [True, True]
    # Both hold the GIL at the barrier, and one is also suspended.
    functions = [task.user_frames[0].function for task in tasks if task not in unresponsive]
    assert functions == ["wait_at_barrier"] * 2
    run.release_barrier()
    run.wait_and_verify()


def test_task_that_fetches_says_so(client, workers, tmp_path):
    def wait_for_release(offset, line):
        import os
        import time

        (tmp_path / f"{os.getpid()}.pid").touch()
        while (tmp_path / f"{os.getpid()}.pid").exists():
            time.sleep(0.01)
        yield from ((number, line) for number in range(20))

    def release_tasks(processes):
        for process in processes:
            (tmp_path / f"{process.pid}.pid").unlink(missing_ok=True)

    (tmp_path / "in.txt").write_text("a\nb\nc\nd\n")
    job = tm.Job(mapper=wait_for_release, reducer=tm.Count())
    options = {"split_size": 2, "reducers": 4, "backups": False}
    handle = client.submit(job, tmp_path / "in.txt", tmp_path / "out", **options)
    try:
        wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 4)
        frozen_processes, other_processes = map(get_process_tree, workers)
        release_tasks(frozen_processes)
        wait_until(lambda: handle.status().stages[0].tasks_done == 2)

        with suspend_processes(frozen_processes):
            release_tasks(other_processes)
            wait_until(lambda: handle.status().stages[1].attempts_running)
            assert "fetching map output" in list_activities(handle)
    finally:
        handle.kill()
