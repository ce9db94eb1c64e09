"""One V8 isolate with a script loaded in it."""

import json
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from importlib.resources import files
from typing import Any

from tidemill_core.errors import MissingDependency
from tidemill_core.javascript.script import SOURCE_URL, Script, ScriptError

try:
    with warnings.catch_warnings():
        # The warning concerns mini-racer's own ctypes structures, so users cannot fix it.
        warnings.filterwarnings("ignore", ".*_pack_", DeprecationWarning)
        from py_mini_racer import JSEvalException, MiniRacer
except ModuleNotFoundError:
    raise MissingDependency(
        "JavaScript jobs need the `js` extra on the client and on every worker. "
        "In a clone of the Tidemill repository, run: pip install '.[js]'"
    ) from None

# The shared memory layout and states must match runtime/channel.js.
_STATE, _LENGTH, _IS_LAST, _RECORD_INDEX = range(4)
_SCRIPT_TURN, _PYTHON_TURN, _ABORTED = range(3)
_HEADER_BYTES = 16
_POLL_SECONDS = 0.002


class ScriptEngine:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._isolate = MiniRacer()
        self._thread = ThreadPoolExecutor(1)
        runtime: Any = self._isolate.eval(_read_runtime_source())
        self._functions = dict(runtime)
        memory = self._functions.pop("memory")
        self._header = memory[:_HEADER_BYTES].cast("i")
        self._payload = memory[_HEADER_BYTES:]
        try:
            self._call_translating_errors(
                self._isolate.eval, f"{script.source}\n;//# sourceURL={SOURCE_URL}"
            )
            job_info = json.loads(self.call("findJob"))
        except BaseException:
            self.close()
            raise
        self.job_name: str = job_info["name"]
        self.roles: list[str] = job_info["roles"]

    def get_record_index(self) -> int:
        """Return the index of the current record in its batch, or -1. Thread-safe."""
        index: int = self._header[_RECORD_INDEX]
        return index

    def call(self, function: str, *arguments: str) -> Any:
        return self._call_translating_errors(self._functions[function], *arguments)

    def run(self, handle_request: Callable[[str], str]) -> str:
        """Run the record loop and return its report. `handle_request` serves its callbacks."""
        future = self._thread.submit(self.call, "runBatch")
        request = bytearray()
        while not wait([future], _POLL_SECONDS).done:
            if not self._is_python_turn():
                continue
            request += self._payload[: 2 * self._header[_LENGTH]]
            if self._header[_IS_LAST]:
                try:
                    self._send_response(
                        handle_request(request.decode("utf-16-le")).encode("utf-16-le")
                    )
                except BaseException:
                    self._header[_STATE] = _ABORTED
                    raise
                request.clear()
            else:
                self._end_turn()
        if isinstance(error := future.exception(), ScriptError):
            # Hides the thread pool's frames, which would be reported as user code.
            raise error.with_traceback(None)
        report: str = future.result()
        return report

    def _send_response(self, encoded: bytes) -> None:
        for start in range(0, len(encoded) or 1, len(self._payload)):
            while not self._is_python_turn():
                time.sleep(_POLL_SECONDS)
            chunk = encoded[start : start + len(self._payload)]
            self._payload[: len(chunk)] = chunk
            self._header[_LENGTH] = len(chunk) // 2
            self._header[_IS_LAST] = start + len(chunk) == len(encoded)
            self._end_turn()

    def _is_python_turn(self) -> bool:
        state: int = self._header[_STATE]
        _issue_memory_barrier()
        return state == _PYTHON_TURN

    def _end_turn(self) -> None:
        _issue_memory_barrier()
        self._header[_STATE] = _SCRIPT_TURN

    def _call_translating_errors(self, function: Callable[..., Any], *arguments: str) -> Any:
        try:
            return function(*arguments)
        except JSEvalException as error:
            write_console_lines(json.loads(self._functions["drainConsole"]()))
            raise self._script.make_error(str(error)) from None

    def close(self) -> None:
        self._header[_STATE] = _ABORTED
        # Closing the isolate frees the memory, but another thread may still read the index.
        self._header = memoryview(bytearray(self._header)).cast("i")
        self._thread.shutdown()
        self._functions.clear()
        self._isolate.close()


def _read_runtime_source() -> str:
    """Return the files of runtime/ as one expression, so that they define no globals."""
    paths = sorted((files(__package__) / "runtime").iterdir(), key=lambda path: path.name)
    functions = "".join(path.read_text() for path in paths if path.name.endswith(".js"))
    return (
        f'(() => {{"use strict";\n{functions}return createRecordLoop();}})();\n'
        "//# sourceURL=tidemill-runtime"
    )


def _issue_memory_barrier() -> None:
    """Issue a memory barrier. Python has no atomics, but releasing the GIL acts as one."""
    time.sleep(0)


def write_console_lines(lines: list[str]) -> None:
    """Write the output of `console.log` to the task's log."""
    for line in lines:
        print(line, file=sys.stderr)
