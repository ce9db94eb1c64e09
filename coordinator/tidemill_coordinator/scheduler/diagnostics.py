"""Job diagnostics: wait reason, first error, unconverged loops, skew, spills and stragglers."""

from collections.abc import Iterator
from itertools import chain, islice

from tidemill_coordinator.scheduler.job_state import JobState, StageState
from tidemill_coordinator.scheduler.skew import (
    find_running_straggler,
    find_skew,
    get_partition_index,
    is_outlier,
)
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_core.errors import FIRST_ERROR_PREFIX, SKEW_PREFIX, STRAGGLER_PREFIX
from tidemill_core.sizes import format_size

MAX_DIAGNOSTICS = 10
MAX_ERROR_LENGTH = 300
MAX_SKEW_KEYS = 3
MIN_REPORTED_SPILLS_PER_TASK = 5


def get_wait_reason(state: SchedulerState, job: JobState) -> str:
    pool = state.workers
    for worker_id in pool.reconnecting_workers:
        worker = pool.by_id[worker_id]
        if worker_id in job.worker_ids and (worker.running or worker.outputs):
            return "workers to reconnect, as they timed out or the coordinator has restarted"
    if not pool.usable:
        return "a worker: all are draining" if pool.draining else "a worker: none is connected"
    for task, tick_count in state.quarantine_ticks_by_suspect.items():
        if tick_count and task.stage.job is job:
            return f"lost workers to return: {task.name} may be crashing them, and is not retried"
    for stage in job.stages:
        if (
            stage.output_shuffle
            and stage.output_shuffle.has_pending_readers
            and stage.is_done
            and not stage.is_output_available
        ):
            missing_count = len(stage.tasks) - stage.available_output_count
            tasks = _format_count(missing_count, "task")
            return f"lost output of {stage.plan.name} to be recomputed ({tasks})"
    if job not in state.runnable_jobs:
        for shuffle in job.imported_shuffles:
            if shuffle.has_pending_readers and not shuffle.is_readable:
                return f"job {shuffle.cache_job_id} to compute a cached pipeline"
        if job.cached_shuffle is not None and job.is_complete:
            return f"unpersist(): it caches {format_size(job.cached_shuffle.total_bytes)}"
        return ""
    if pool.unmatched_workers:
        return "a slot on a worker that has the task's input, or has not failed the task"
    if not any(stage.running for stage in job.stages):
        return f"a slot: other jobs have all {pool.slot_count}"
    return ""


def get_diagnostics(job: JobState, now: float) -> list[str]:
    # The notes of earlier rounds must not crowd out those that explain a present delay.
    stages = sorted(job.stages, key=lambda stage: stage.is_done)
    stage_notes = (note for stage in stages for note in _get_stage_diagnostics(stage, now))
    notes = chain(_describe_first_error(job), _describe_unconverged_loops(job), stage_notes)
    return list(islice(notes, MAX_DIAGNOSTICS))


def _describe_first_error(job: JobState) -> Iterator[str]:
    attempt = job.first_failed_attempt
    # A failed job reports the error that ended it.
    if attempt is not None and job.failure is None:
        first_line = attempt.failure.message.partition("\n")[0][:MAX_ERROR_LENGTH]
        input_file = attempt.failure.place.input_file
        source = f", reading {input_file}" if input_file else ""
        yield (
            f"{FIRST_ERROR_PREFIX}{attempt.task_name} on worker {attempt.worker_id}{source}: "
            f"{first_line}"
        )


def _describe_unconverged_loops(job: JobState) -> Iterator[str]:
    last_marked_rounds = {stage.loop_id: stage for stage in job.stages if stage.loop_id is not None}
    for loop, marked in last_marked_rounds.items():
        if not marked.is_done:
            continue
        counter_name = marked.plan.repeat.while_counter
        # The final round has no `repeat` mark: it reduces in the stage that follows the loop.
        readers = (stage for stage in job.stages if marked.output_shuffle in stage.inputs)
        if increment := sum(stage.metrics.counters[counter_name] for stage in readers):
            round_count = 1 + sum(stage.loop_id == loop for stage in job.stages)
            yield (
                f"repeat() reached its limit of {_format_count(round_count, 'round')} "
                "without converging: "
                f"the last round added {increment:,} to the counter {counter_name!r}. "
                "Raise `rounds` to let it converge."
            )


def _get_stage_diagnostics(stage: StageState, now: float) -> Iterator[str]:
    if stage.tasks:
        notes = _describe_skew(stage), _describe_spilling(stage), _describe_stragglers(stage, now)
        yield from filter(None, notes)


def _describe_skew(stage: StageState) -> str:
    if (skew := find_skew(stage)) is None:
        return ""
    task = skew.task
    note = f"{SKEW_PREFIX}{stage.plan.name}: partition {get_partition_index(task)} ({task.name}) "
    if skew.others_mean_bytes is None:
        note += "has a key with more records than a reducer's fair share."
    else:
        note += (
            f"has {format_size(task.input_bytes)}, "
            f"and the others {format_size(skew.others_mean_bytes)} on average."
        )
    keys = ", ".join(
        f"{key} ({_format_count(records, 'record')})"
        for key, records, _ in skew.keys[:MAX_SKEW_KEYS]
    )
    return f"{note} Heaviest keys: {keys}." if keys else note


def _describe_spilling(stage: StageState) -> str:
    metrics = stage.metrics
    if (
        not metrics.tasks_done
        or metrics.spill_count < MIN_REPORTED_SPILLS_PER_TASK * metrics.tasks_done
    ):
        return ""
    return (
        f"Heavy spilling in {stage.plan.name}: a task's memory filled "
        f"{metrics.spill_count / metrics.tasks_done:.0f} times on average. "
        "More --memory, smaller tasks or a combiner would help."
    )


def _describe_stragglers(stage: StageState, now: float) -> str:
    metrics = stage.metrics
    notes = []
    if straggler := metrics.cancelled_straggler or find_running_straggler(stage, now):
        verb = "had run" if metrics.cancelled_straggler else "has run"
        position = f", at key {straggler.key}" if straggler.key else ""
        notes.append(
            f"{straggler.name} {verb} for {straggler.seconds:.0f} s{position}. "
            f"The others took {metrics.total_seconds / metrics.timed_task_count:.1f} s on average."
        )
    elif (other_count := metrics.timed_task_count - 1) > 0:
        others_mean = (metrics.total_seconds - metrics.slowest_seconds) / other_count
        if is_outlier(metrics.slowest_seconds, others_mean):
            notes.append(
                f"{metrics.slowest_attempt} took {metrics.slowest_seconds:.0f} s, "
                f"and the others {others_mean:.1f} s on average."
            )
    if metrics.speculative_win_count:
        notes.append(
            "A speculative attempt finished first for "
            f"{_format_count(metrics.speculative_win_count, 'task')}."
        )
    return " ".join([f"{STRAGGLER_PREFIX}{stage.plan.name}:", *notes]) if notes else ""


def _format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
