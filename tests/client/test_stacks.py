"""`tidemill stack` and `get_stacks`, on tasks that are stuck in various ways."""

import json
import signal
from contextlib import contextmanager

import pytest

import tidemill as tm
from support.command import run_tidemill, start_tidemill
from support.daemons import list_attempts, read_output_lines, wait_until
from support.requirements import require_process_memory_access
from support.streaming import submit_streaming
from tidemill_core.javascript import javascript_job

BACKTRACKING_LINE = "a" * 60 + "b"
MATCH = 'yield line, bool(re.match(r"(a+)+$", line))'
IMPORTS = "import ctypes, re, signal, time"


@contextmanager
def kill_on_exit(handle):
    try:
        yield handle
    finally:
        handle.kill()


def wait_for_stack(handle, condition):
    return wait_until(lambda: next(filter(condition, handle.get_stacks().tasks), None))


def wait_for_source(handle, text):
    return wait_for_stack(handle, lambda task: any(text in f.source for f in task.user_frames))


def get_line_number(path, text):
    return next(n for n, line in enumerate(path.read_text().splitlines(), 1) if text in line)


@pytest.fixture
def submit_mapper(cluster, write_job_file, project):
    """Submit a mapper with the given body, and kill its job after the test."""
    handles = []

    def submit_job(body, lines=("first",), **options):
        (project / "in.txt").write_text("".join(f"{line}\n" for line in lines))
        job_file = write_job_file(body, top=IMPORTS)
        handles.append(cluster.submit(job_file, "in.txt", "out", **options))
        return handles[-1]

    yield submit_job
    for handle in handles:
        handle.kill()


def test_regex_that_holds_gil_has_line_record_and_profile(submit_mapper, project):
    handle = submit_mapper(MATCH, ["aa", BACKTRACKING_LINE, "bb"])

    task = wait_for_stack(handle, lambda task: task.record == repr(BACKTRACKING_LINE))
    profile = handle.get_stacks(profile_seconds=0.5).profile

    [frame] = task.user_frames
    line = get_line_number(project / "job.py", "re.match")
    assert (frame.line, frame.function, frame.source) == (line, "mapper", MATCH)
    assert (task.task, task.activity, task.position) == ("map-0", "running the job's code", "3")
    assert profile == {str(frame): pytest.approx(0.5, abs=0.1)}


def test_vectorized_regex_has_line_batch_and_argument(submit_mapper):
    handle = submit_mapper(MATCH, [*map(str, range(3000)), BACKTRACKING_LINE], split_size="1MB")

    task = wait_for_stack(handle, lambda task: task.argument == repr(BACKTRACKING_LINE))

    assert [(frame.function, frame.source) for frame in task.user_frames] == [("mapper", MATCH)]
    assert (task.activity, task.batch_records) == ("running a vectorized function", 3001)
    assert (task.input_file, task.position) == ("in.txt", "0")


def test_c_call_that_ignores_signals_has_line_and_keeps_profile(cluster, submit_mapper, project):
    require_process_memory_access()
    handle = submit_mapper("yield line, sum(range(10**14))", profile=True)
    line = get_line_number(project / "job.py", "sum(")

    task = wait_for_stack(handle, lambda task: [f.line for f in task.user_frames] == [line])
    assert "holds the GIL" in task.note

    wait_until(lambda: any(each.progress.profile for each in list_attempts(cluster, handle)))
    assert next(iter(handle.kill().profile)) == str(task.user_frames[0])


@pytest.mark.parametrize("library", ["CDLL", "PyDLL"])
def test_stack_and_profile_do_not_interrupt_system_call(submit_mapper, project, library):
    if library == "PyDLL":
        require_process_memory_access()
    # `pause` returns after any handled signal. PyDLL holds the GIL meanwhile.
    handle = submit_mapper(f"ctypes.{library}(None).pause()\nyield line, 1")
    line = get_line_number(project / "job.py", "pause")

    wait_for_stack(handle, lambda task: [f.line for f in task.user_frames] == [line])
    handle.get_stacks(profile_seconds=0.2)

    [task] = handle.get_stacks().tasks
    assert (task.attempt, task.user_frames[0].line) == (1, line)


def test_inspected_job_has_its_usual_output(submit_mapper, project):
    lines = [str(number) for number in range(300)]
    handle = submit_mapper(
        """
        signal.signal(signal.SIGURG, signal.SIG_DFL)
        time.sleep(0.003)
        yield line, sum(range(20_000))
        """,
        lines,
    )

    profile_lines = set()
    while not handle.status().has_ended:
        profile_lines.update(handle.get_stacks(profile_seconds=0.1).profile)

    assert [stage.retries for stage in handle.result().stages] == [0]
    assert read_output_lines(project / "out") == sorted(f"{n}\t199990000" for n in lines)
    assert any(line.endswith(" mapper") for line in profile_lines)
    assert handle.get_stacks().tasks == []


def test_sleeping_reducer_has_key_and_innermost_frame_first(cluster, project):
    def wait_for_service():
        import time

        time.sleep(600)

    def look_up(key, values, context):
        context.status("looking up")
        yield key, wait_for_service()

    job = tm.Job(mapper=lambda _, line: [("hot", line)], reducer=look_up)
    with kill_on_exit(cluster.submit(job, "books", "out", reducers=1)) as handle:
        task = wait_for_stack(handle, lambda task: task.status and len(task.user_frames) == 2)

    functions = [frame.function.rpartition(".")[2] for frame in task.user_frames]
    assert (functions, task.key) == (["wait_for_service", "look_up"], "'hot'")
    assert (task.status, task.library_frames) == ("looking up", [])


def test_streaming_task_names_its_command(cluster, project):
    arguments = ["-input", "books", "-output", "out", "-mapper", "sleep 600", "-reducer", "NONE"]
    with kill_on_exit(submit_streaming(cluster, *arguments)) as handle:
        task = wait_for_stack(handle, lambda task: task.user_frames)

    assert (task.activity, str(task.user_frames[0])) == (
        "waiting for a command",
        "mapper `sleep 600`",
    )
    assert task.input_file.endswith("a.txt")


def test_javascript_task_names_its_function_and_record(cluster, project):
    job = javascript_job("function map(k, line) { while (line.startsWith('not')); }", "spin.js")
    with kill_on_exit(cluster.submit(job, "books", "out")) as handle:
        task = wait_for_stack(handle, lambda task: task.record == "'not to be'")

    assert (task.activity, str(task.user_frames[0])) == ("running JavaScript", "spin.js map")


def test_passwords_are_masked_in_source_and_record(submit_mapper):
    body = 'time.sleep(len("postgresql://u:hunter2@db/x" "hunter2" "ftp://u:other1@h") * 60)'
    handle = submit_mapper(body, ["hunter2!"])

    task = wait_for_source(handle, "time.sleep")

    assert task.record == "'***!'"
    assert "hunter2" not in repr(task) and "other1" not in repr(task)


def test_failed_job_keeps_profile_of_failed_attempts(write_job_file, project):
    job_file = write_job_file("time.sleep(0.1)\nraise ValueError(line)", top=IMPORTS)

    result = run_tidemill("run", job_file, "books", "-o", "out", "--profile")

    assert result.returncode == 1
    assert f"job.py:{get_line_number(job_file, 'sleep(')} mapper" in result.stderr


def test_command_prints_stacks_and_interrupted_run_prints_profile(
    real_cluster, write_job_file, project
):
    (project / "books" / "a.txt").write_text("red \x1b[31m\n")
    job_file = write_job_file("context.status(line)\ntime.sleep(600)", top=IMPORTS)
    frame = f"job.py:{get_line_number(job_file, 'sleep(')} mapper"
    with (
        start_tidemill("run", job_file, "books", "-o", "out", "--profile") as run,
        tm.connect() as client,
    ):
        [report] = wait_until(lambda: [job for job in client.jobs() if not job.has_ended])
        wait_for_stack(client.job(report.id), lambda task: task.status)

        text = run_tidemill("stack", "--profile", "0.2").stdout
        stacks = json.loads(run_tidemill("stack", report.id, "--task", "map-0.1", "--json").stdout)
        with pytest.raises(tm.UsageError, match="has no task 'map-7'"):
            client.job(report.id).get_stacks("map-7")
        for seconds in (-1, 61, float("nan")):
            with pytest.raises(tm.UsageError, match="0 to 60 seconds"):
                client.job(report.id).get_stacks(profile_seconds=seconds)
        run.send_signal(signal.SIGINT)
        _, run_errors = run.communicate()

    assert f"{frame}\n      time.sleep(600)\n" in text
    assert "  status:   red \\x1b[31m\n" in text and "\x1b" not in text
    assert text.rstrip().endswith(f"100%  {frame}")
    assert [task["record"] for task in stacks["tasks"]] == [repr("red \x1b[31m")]
    assert frame in run_errors
    assert "has ended" in run_tidemill("stack").stderr
