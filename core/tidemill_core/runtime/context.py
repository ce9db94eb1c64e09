"""The public context object, which a UDF receives as its third argument."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import index
from typing import TYPE_CHECKING, Any

from tidemill_core.errors import ContractError
from tidemill_core.runtime.pair_queue import LATE_WRITE_MESSAGE
from tidemill_core.runtime.task_context import TaskProperty

if TYPE_CHECKING:
    from tidemill_core.runtime.collector import OutputCollector
    from tidemill_core.runtime.task_context import TaskContext


class Context:
    """A UDF's interface to its task. It is thread-safe."""

    write: Callable[[Any, Any], None]
    """`write(key, value)` emits a pair, as `yield key, value` does."""

    conf: Mapping[str, str]
    """The job's configuration, from `-D` and `--conf`."""

    def __init__(
        self, task: TaskContext, write: Callable[[Any, Any], None], conf: Mapping[str, str]
    ) -> None:
        self._task = task
        self.write = write
        self.conf = conf
        self._collectors_by_output: dict[str, OutputCollector] = {}
        self._is_closed = False

    @property
    def input_file(self) -> str:
        """The path of the current record's file. Empty in a reducer."""
        return self._task.input_file

    @property
    def job_id(self) -> str:
        self._task.used_properties.add(TaskProperty.RUN_ID)
        return self._task.assignment.job_id

    @property
    def task_id(self) -> str:
        """The task's name, such as "map-3". It is unique in the job, and the same in a retry."""
        self._task.used_properties.add(TaskProperty.INDEX)
        return self._task.name

    @property
    def attempt_id(self) -> str:
        """Differs for every retry and speculative attempt."""
        self._task.used_properties.add(TaskProperty.RUN_ID)
        return self._task.assignment.attempt_id

    def count(self, name: str, n: int = 1) -> None:
        """Add the integer `n` to the counter `name`."""
        task = self._task
        if type(n) is int and name in task.counters and task.is_task_thread():
            task.counters[name] += n
            task.progress_count += 1
            return
        try:
            increment = index(n)
        except TypeError:
            raise ContractError(
                f"The increment of counter {name!r} must be an integer, not {n!r}."
            ) from None
        task.increment_counter(name, increment)

    def status(self, text: str) -> None:
        """Set the task's status message to `text`, and reset its stall timeout."""
        self._task.set_status(text)

    def write_to(self, output: str, key: Any, value: Any) -> None:
        """Write a pair to the named output `output`."""
        collector = self._collectors_by_output.get(output) or self._open_output(output)
        collector.write_or_buffer(key, value)

    def _open_output(self, output: str) -> OutputCollector:
        if self._task.open_named_output is None:
            raise ContractError(
                f"The job has no output {output!r}. Declare it in Job(outputs=...)."
            )
        with self._task.lock:
            if self._is_closed and not self._task.is_task_thread():
                raise ContractError(LATE_WRITE_MESSAGE)
            collector = self._task.open_named_output(output)
            if not self._is_closed:
                self._collectors_by_output[output] = collector
        return collector


def close_context(context: Context) -> None:
    """Make `context.write_to` raise on other threads, whose pairs could otherwise be lost."""
    with context._task.lock:
        context._is_closed = True
        context._collectors_by_output.clear()
