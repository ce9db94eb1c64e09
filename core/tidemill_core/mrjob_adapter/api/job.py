"""`mrjob.job`: the base class of a job."""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO, ClassVar, NoReturn

from tidemill_core.errors import UsageError
from tidemill_core.mrjob_adapter.api.protocol import JSONProtocol, RawValueProtocol
from tidemill_core.mrjob_adapter.api.step import PARTS, ROLES, MRStep, SparkStep
from tidemill_core.runtime.context import Context
from tidemill_core.runtime.task_context import TaskContext
from tidemill_core.side_files import get_side_file_name

# mrjob's module imports the other classes too, and many jobs import them from it.
__all__ = ["JSONProtocol", "MRJob", "MRStep", "RawValueProtocol", "SparkStep"]

type Reader = Callable[[bytes], tuple[Any, Any]]
type Writer = Callable[[Any, Any], bytes]


class _OptionParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{self.prog}: {message}\n\n{self.format_help().rstrip()}")


class MRJob:
    """A subclass defines `steps`, or the methods of one step, such as `mapper`."""

    INPUT_PROTOCOL: ClassVar[Any] = RawValueProtocol
    INTERNAL_PROTOCOL: ClassVar[Any] = JSONProtocol
    OUTPUT_PROTOCOL: ClassVar[Any] = JSONProtocol
    SORT_VALUES: ClassVar[bool | None] = None
    JOBCONF: ClassVar[Mapping[str, Any]] = {}
    FILES: ClassVar[Sequence[str]] = []
    DIRS: ClassVar[Sequence[str]] = []
    ARCHIVES: ClassVar[Sequence[str]] = []
    HADOOP_INPUT_FORMAT: ClassVar[str | None] = None
    HADOOP_OUTPUT_FORMAT: ClassVar[str | None] = None
    PARTITIONER: ClassVar[str | None] = None

    # The underscore names have a prefix, as subclasses store their own state on the instance.
    def __init__(self, args: Sequence[str] | None = None) -> None:
        # A task replaces it with its own.
        self._tidemill_context = Context(TaskContext(), lambda key, value: None, {})
        self._tidemill_file_options: list[str] = []
        self._tidemill_file_arguments: list[str] = []
        self.arg_parser = _OptionParser(
            prog=type(self).__name__,
            usage="tidemill run JOB_FILE INPUT... -o OUTPUT -- [options]",
            add_help=False,
        )
        self.configure_args()
        self.load_args(list(args or ()))

    def _get_fingerprint_state(self) -> object:
        """Omit the input paths, since a shell glob changes them in every run."""
        options = vars(self.options) | {"args": None}
        return type(self), vars(self) | {"options": options, "arg_parser": None}

    def configure_args(self) -> None:
        add = self.arg_parser.add_argument
        add("args", nargs="*", metavar="INPUT")
        add("-D", "--jobconf", action="append", default=[], metavar="NAME=VALUE")
        add("-r", "--runner", help="With local or inline, Hadoop-only settings are ignored.")
        add("-q", "--quiet", action="store_true", default=None, help="Sets options.quiet.")
        add("-v", "--verbose", action="store_true", default=None, help="Sets options.verbose.")
        self.arg_parser.set_defaults(step_num=0, **{f"run_{role}": False for role in ROLES})

    def load_args(self, args: Sequence[str]) -> None:
        self.options = options = self.arg_parser.parse_intermixed_args(args)
        options.jobconf = dict(setting.partition("=")[::2] for setting in options.jobconf)
        for name in self._tidemill_file_options:
            value, default = getattr(options, name), self.arg_parser.get_default(name)
            paths = [value] if isinstance(value, str) else list(value or ())
            self._tidemill_file_arguments += (
                path for path in paths if value != default or os.path.exists(path)
            )
            if resolved := list(map(_resolve_file_argument, paths)):
                setattr(options, name, resolved[0] if isinstance(value, str) else resolved)

    def add_passthru_arg(self, *args: Any, **kwargs: Any) -> None:
        self.arg_parser.add_argument(*args, **kwargs)

    def add_file_arg(self, *args: Any, **kwargs: Any) -> None:
        self._tidemill_file_options.append(self.arg_parser.add_argument(*args, **kwargs).dest)

    def pass_arg_through(self, opt_str: str) -> None:
        """Has no effect, as tasks receive every option."""

    def is_task(self) -> bool:
        return any(getattr(self.options, f"run_{role}") for role in ROLES)

    def steps(self) -> Sequence[Any]:
        if hasattr(self, "spark"):
            return [SparkStep()]
        parts = {name: getattr(self, name) for name in PARTS if hasattr(self, name)}
        commands = {n: part() for n, part in parts.items() if n.endswith(("_cmd", "_pre_filter"))}
        return [MRStep(**parts | commands)] if parts else []

    def increment_counter(self, group: object, counter: object, amount: int = 1) -> None:
        self._tidemill_context.count(f"{group}.{counter}", amount)

    def set_status(self, msg: str) -> None:
        self._tidemill_context.status(msg)

    @property
    def stderr(self) -> BinaryIO:
        return sys.stderr.buffer

    def input_protocol(self) -> Any:
        return self.INPUT_PROTOCOL()

    def internal_protocol(self) -> Any:
        return self.INTERNAL_PROTOCOL()

    def output_protocol(self) -> Any:
        return self.OUTPUT_PROTOCOL()

    def pick_protocols(self, step_num: int, step_type: str) -> tuple[Reader, Writer]:
        """Return the functions with which the role `step_type` of a step reads and writes."""
        # The input and output protocols belong to the first and last of these.
        python_phases = [
            (index, role)
            for index, step in enumerate(self.steps())
            for role in ("mapper", "reducer")
            if role in list_roles(index, step) and not step[f"{role}_cmd"]
        ]
        phase = (step_num, "mapper" if step_type == "combiner" else step_type)
        if phase not in python_phases:
            return RawValueProtocol().read, RawValueProtocol().write
        written = self.output_protocol() if phase == python_phases[-1] else self.internal_protocol()
        if step_type == "combiner":
            return written.read, written.write
        read = self.input_protocol() if phase == python_phases[0] else self.internal_protocol()
        return read.read, written.write

    def sort_values(self) -> bool | None:
        return self.SORT_VALUES

    def jobconf(self) -> dict[str, Any]:
        return dict(self.JOBCONF)

    def files(self) -> list[str]:
        return _resolve_class_paths(type(self), "FILES")

    def dirs(self) -> list[str]:
        return _resolve_class_paths(type(self), "DIRS")

    def archives(self) -> list[str]:
        return _resolve_class_paths(type(self), "ARCHIVES")

    def hadoop_input_format(self) -> str | None:
        return self.HADOOP_INPUT_FORMAT

    def hadoop_output_format(self) -> str | None:
        return self.HADOOP_OUTPUT_FORMAT

    def partitioner(self) -> str | None:
        return self.PARTITIONER

    @classmethod
    def mr_job_script(cls) -> str:
        return str(sys.modules[cls.__module__].__file__)

    @classmethod
    def run(cls) -> None:
        """Has no effect. The loader finds the call in the source, and runs its class."""

    def make_runner(self) -> NoReturn:
        raise UsageError(
            "make_runner() is not supported. Run the job file with `tidemill run`, or from a "
            "driver with `tm.connect().run(job_file, inputs, output)`."
        )


def list_roles(step_index: int, step: MRStep) -> list[str]:
    """Return the roles that `step` runs. The first step and a combiner imply a mapper."""
    has_implied_mapper = step_index == 0 or step.has_role("combiner")
    return [r for r in ROLES if step.has_role(r) or (r == "mapper" and has_implied_mapper)]


def split_file_entry(entry: str) -> tuple[str, str]:
    """Return the source of `path` or `path#name`, and its name in a task's working directory."""
    path, _, name = entry.partition("#")
    return os.path.expandvars(os.path.expanduser(path)), name or os.path.basename(path.rstrip("/"))


def _resolve_file_argument(entry: str) -> str:
    path, name = split_file_entry(entry)
    return name if get_side_file_name(name) and os.path.exists(name) else path


def _resolve_class_paths(job_class: type[MRJob], attribute: str) -> list[str]:
    if isinstance(entries := getattr(job_class, attribute), str):
        raise UsageError(f"{job_class.__name__}.{attribute} must be a list, like [{entries!r}].")
    directory = os.path.dirname(job_class.mr_job_script())
    return [
        entry if "://" in entry else os.path.join(directory, split_file_entry(entry)[0] + suffix)
        for entry in entries
        for suffix in ["".join(entry.partition("#")[1:])]
    ]
