"""Records the undeclared files and environment variables that a job reads in a task process.

A job may keep what it has read for later tasks, so a memo depends on all that its process has read.
"""

import functools
import glob
import os
import re
import shutil
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from tidemill_core.code.importer import user_files
from tidemill_core.code.module_finder import INSTALL_DIRECTORIES, is_local_module
from tidemill_core.code.tracebacks import is_internal_file
from tidemill_core.hadoop_streaming.command_files import find_local_files
from tidemill_core.sizes import KB
from tidemill_core.storage.change_tokens import (
    compute_digest,
    compute_file_digest,
)
from tidemill_proto.job_pb2 import InputFile

MAX_DEPENDENCIES = 1000
_FILE, _FILE_SET, _VARIABLE = "file", "files", "variable"
# Given a directory or a glob, these list and read its files in native code.
_DATASET_LIBRARIES = ("polars.", "pyarrow.")
_PATH_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})
_PATH_FUNCTIONS = (
    os.path.exists,
    os.path.isfile,
    os.path.isdir,
    os.path.getsize,
    os.path.expanduser,
)
_PATH_TYPES = (str, bytes, os.PathLike)
# `file_tracking` has the only other id that is not reserved.
_MONITORING_TOOL_ID = 3
_MAX_SCRIPT_BYTES = 256 * KB
# As in $NAME, ${NAME}, $ENV{NAME}, process.env.NAME, environ["NAME"] and getenv('NAME').
_VARIABLE_REFERENCE = re.compile(
    rb"""(?:\$\{?|(?i:env)\w*(?:\.get)?\s*[.({\[]\s*["']?)([A-Z][A-Z0-9_]*)\b(?!\{)"""
)
_WRITE_FLAGS = os.O_WRONLY | os.O_TRUNC | os.O_CREAT
_IGNORED_DIRECTORIES = ("/dev/", "/proc/", "/sys/", f"{sysconfig.get_path('stdlib')}/")
# Libraries and commands read these without `os.environ`.
_LOCALE_VARIABLES = ("TZ", "LANG", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_NUMERIC", "LC_TIME")
# The worker sets these, and those that start with TIDEMILL_, anew for each job.
_WORKER_VARIABLES = ("PWD", "TMPDIR")


class DependencyTracker:
    """Create one before the job is loaded. Its hooks stay for the lifetime of the process."""

    def __init__(self, job_directory: Path) -> None:
        self.library_digest = _compute_library_digest()
        self._input_paths: set[str] = set()
        # Why no memo of this process is valid, if that is so.
        self.error = ""
        # Side files are in `job_directory`, and the client has their digests.
        self._ignored_directories = (
            *_IGNORED_DIRECTORIES,
            f"{job_directory}/",
            f"{job_directory.resolve()}/",
        )
        self._digests_by_name: dict[str, str] = {}
        self._unread_digests_by_name: dict[str, str] = {}
        self._versions_by_path: dict[str, tuple[int, int] | None] = {}
        self._written_paths: set[str] = set()
        self._module_count = 0
        for variable in _LOCALE_VARIABLES:
            self._record_dependency(_VARIABLE, variable)
        self._track_environment()
        self._track_path_functions()
        sys.addaudithook(self._handle_audit_event)

    def set_input_files(self, files: Iterable[InputFile]) -> None:
        """Ignore the current task's `files` when a custom format opens them."""
        self._input_paths = {file.url.removeprefix("file://") for file in files}

    def list_dependencies(self) -> dict[str, str]:
        """Return the digest of each dependency, by a name that `get_digest` accepts."""
        if self._module_count != len(sys.modules):
            self._module_count = len(sys.modules)
            for module in list(sys.modules.values()):
                # A module that is imported by a computed name may not have been sent with the job.
                if isinstance(module, ModuleType) and is_local_module(module):
                    self._record_files({str(module.__file__)} - user_files)
        return dict(self._digests_by_name)

    def get_digest(self, name: str) -> str:
        """Return the digest of the dependency `name` as this process has read it, or would."""
        if digest := self._digests_by_name.get(name) or self._unread_digests_by_name.get(name):
            return digest
        return self._unread_digests_by_name.setdefault(name, _read_digest(name))

    def _record_dependency(self, kind: str, key: str) -> None:
        name = f"{kind} {quote(os.fsencode(key), '/ *')}"
        if name in self._digests_by_name:
            return
        if len(self._digests_by_name) >= MAX_DEPENDENCIES:
            self.error = f"the job reads over {MAX_DEPENDENCIES:,} files that are not its input"
        else:
            self._digests_by_name[name] = _read_digest(name)

    def _record_files(self, paths: Iterable[str], kind: str = _FILE) -> None:
        for path in map(os.path.abspath, paths):
            if (
                self.error
                or "\0" in path
                or (path in self._input_paths and _is_called_by_format())
                or path in self._written_paths
                or f"{path}/".startswith(self._ignored_directories)
                or not INSTALL_DIRECTORIES.isdisjoint(path.split("/"))
            ):
                continue
            version = _get_file_version(path)
            if self._versions_by_path.setdefault(path, version) != version:
                self.error = "a file that the job reads changed while it ran"
            self._record_dependency(kind, path)

    def _record_variable(self, variable: str) -> None:
        if variable not in _WORKER_VARIABLES and not variable.startswith("TIDEMILL_"):
            self._record_dependency(_VARIABLE, variable)

    def _record_command(self, argv: tuple[str, ...]) -> None:
        """A command cannot be observed, so record the files and variables that its text names."""
        paths = [shutil.which(argv[0]) or argv[0], *find_local_files(argv[1:])]
        self._record_files(paths)
        for text in (os.fsencode(" ".join(argv)), *map(_read_script, paths)):
            for variable in set(_VARIABLE_REFERENCE.findall(text)):
                self._record_variable(variable.decode())

    def _handle_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen":
            self._record_command(tuple(map(os.fsdecode, [arguments[0], *arguments[1]])))
        elif (
            event in _PATH_EVENTS and isinstance(arguments[0], _PATH_TYPES) and _is_called_by_job()
        ):
            path = os.fsdecode(arguments[0])
            if event == "open" and arguments[2] & _WRITE_FLAGS:
                self._written_paths.add(os.path.abspath(path))
            elif event == "sqlite3.connect":
                path = unquote(urlsplit(path).path) if path.startswith("file:") else path
                self._record_files([path, f"{path}-wal"])
            else:
                self._record_files([path])

    def _track_path_functions(self) -> None:
        """Native readers such as Polars' raise no audit event, but call one of these first."""

        def handle_call(code: CodeType, offset: int) -> None:
            argument = sys._getframe(1).f_locals[code.co_varnames[0]]
            if not (isinstance(argument, _PATH_TYPES) and _is_called_by_job()):
                return
            path = os.path.expanduser(os.fsdecode(argument)).removeprefix("file://")
            is_directory = os.path.isdir(path)
            caller = sys._getframe(2).f_globals.get("__name__", "")
            if caller.startswith(_DATASET_LIBRARIES) and (is_directory or glob.has_magic(path)):
                self._record_files([path], _FILE_SET)
            # A directory that the job only writes to must not become a dependency.
            elif not is_directory:
                self._record_files([path])

        monitoring = sys.monitoring
        monitoring.use_tool_id(_MONITORING_TOOL_ID, "tidemill-dependencies")
        monitoring.register_callback(_MONITORING_TOOL_ID, monitoring.events.PY_START, handle_call)
        for function in _PATH_FUNCTIONS:
            monitoring.set_local_events(
                _MONITORING_TOOL_ID, function.__code__, monitoring.events.PY_START
            )

    def _track_environment(self) -> None:
        record_variable = self._record_variable
        recorded_variables = set()

        class TrackedEnvironment(os._Environ):  # type: ignore[type-arg]
            def __getitem__(self, variable: str) -> Any:
                if variable not in recorded_variables and _is_called_by_job():
                    recorded_variables.add(variable)
                    record_variable(str(variable))
                return super().__getitem__(variable)

        # Other modules already have references to this object.
        os.environ.__class__ = TrackedEnvironment


def _is_called_by_job() -> bool:
    """Whether the job's code, and not Tidemill's, led to the call of a hook of this module."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code.co_filename not in user_files:
        if is_internal_file(frame.f_code.co_filename):
            return False
        frame = frame.f_back
    return frame is not None


def _is_called_by_format() -> bool:
    """Whether `records` of a tm.Format is on the stack. A mapper may keep what it has read."""
    return any(frame.f_code.co_name == "records" for frame, _ in traceback.walk_stack(None))


@functools.lru_cache(maxsize=64)
def _read_script(path: str) -> bytes:
    """Return the content of `path`, or b"" unless it is a small text file."""
    with suppress(OSError):
        if os.path.getsize(path) <= _MAX_SCRIPT_BYTES:
            content = Path(path).read_bytes()
            return b"" if b"\0" in content else content
    return b""


def _get_file_version(path: str) -> tuple[int, int] | None:
    """Omit the ctime and empty files, since SQLite's readers create and `fchown` its log."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_size, status.st_mtime_ns) if status.st_size else None


def _read_digest(name: str) -> str:
    kind, _, key = name.partition(" ")
    key = unquote(key, errors="surrogateescape")
    if kind == _FILE_SET:
        pattern = f"{glob.escape(key)}/**" if os.path.isdir(key) else key
        paths = sorted({key, *glob.glob(pattern, recursive=True)})
        return compute_digest([(path, compute_file_digest(path)) for path in paths])
    return compute_file_digest(key) if kind == _FILE else compute_digest(os.environ.get(key))


def _compute_library_digest() -> str:
    """Return a digest of the installed distributions. A RECORD file has the hashes of one."""
    records = (record for path in sys.path if path for record in Path(path).glob("*-info/RECORD"))
    return compute_digest((sys.version, sorted(map(compute_file_digest, records))))
