"""A digest of the values that a stage's functions refer to once the job is loaded.

Equal code can compute other values as it loads: from the date, a database or a native reader.
"""

import copyreg
import functools
import os
import pickle
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import xxhash

from tidemill_core.code.importer import user_files
from tidemill_core.code.module_finder import is_local_module
from tidemill_core.code.random_state import reduce_shared_generator
from tidemill_core.code.tracebacks import is_internal_file
from tidemill_core.jobs.physical_plan import FileSource, Stage

_WRAPPER_TYPES = (type(functools.cache(len)), staticmethod, classmethod)
type _Members = Iterable[tuple[str, object]]


def compute_constant_digest(stage: Stage, job_directory: Path) -> str:
    """Call before any task runs, since tasks may fill caches in these values."""
    formats = [each.source.format for each in stage.inputs if isinstance(each.source, FileSource)]
    pickler = _ConstantPickler(job_directory)
    try:
        pickler.dump([formats, [entry.mappers for entry in stage.inputs], stage.sink])
    except Exception:
        # The values cannot be compared, so no memo may match them.
        return uuid.uuid4().hex
    return pickler.pickle_digest.hexdigest() + pickler.string_digest.hexdigest()


class _ConstantPickler(pickle.Pickler):
    """Hashes its output. An unpicklable object is represented by its type."""

    def __init__(self, job_directory: Path) -> None:
        self.pickle_digest, self.string_digest = xxhash.xxh3_64(), xxhash.xxh3_64()
        super().__init__(SimpleNamespace(write=self.pickle_digest.update), protocol=5)
        self._job_directory = str(job_directory)
        self._resolved_job_directory = str(job_directory.resolve())

    def persistent_id(self, value: Any) -> int | None:
        """Hash strings separately. Pickle would memoize each by identity, which costs memory."""
        if type(value) is not str:
            return None
        # Each job has another directory.
        text = value.replace(self._resolved_job_directory, "").replace(self._job_directory, "")
        self.string_digest.update(text.encode("utf-8", "surrogatepass"))
        return len(text)

    def reducer_override(self, value: Any) -> Any:
        if value is dict:
            return NotImplemented
        members: _Members = ()
        if isinstance(value, FunctionType):
            members = _iter_function_members(value)
        elif isinstance(value, type):
            members = _iter_class_members(value)
        elif isinstance(value, ModuleType):
            members = [("name", value.__name__)]
        elif get_state := getattr(type(value), "_get_fingerprint_state", None):
            members = [("state", get_state(value))]
        elif isinstance(value, _WRAPPER_TYPES):
            members = [("function", value.__wrapped__)]
        elif isinstance(value, property):
            members = [("function", value.fget)]
        elif isinstance(value, functools.cached_property):
            members = [("function", value.func)]
        elif not _has_process_state(value):
            with suppress(Exception):
                reduce = copyreg.dispatch_table.get(type(value))
                reduced = reduce(value) if reduce else value.__reduce_ex__(5)
                if not isinstance(reduced, str):
                    return reduced
                members = [("name", reduced)]
        # Pickle memoizes the dict before it saves the items, so they may refer to `value`.
        return dict, (), None, None, iter([("type", type(value).__name__), *members])


def _has_process_state(value: object) -> bool:
    """Whether the pickle of `value` differs in each process. Pydantic's schemas have object ids."""
    return (
        value is os.environ
        or type(value).__module__ == "pydantic.type_adapter"
        or bool(reduce_shared_generator(value))
    )


def _iter_function_members(function: FunctionType) -> Iterator[tuple[str, object]]:
    code = function.__code__
    yield "name", function.__qualname__
    yield "wrapped", vars(function).get("__wrapped__")
    if code.co_filename in user_files:
        yield "defaults", (function.__defaults__, function.__kwdefaults__)
        yield from _iter_globals(function.__globals__, sorted(set(_iter_names(code))), set())
    elif not is_internal_file(code.co_filename):
        return
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            yield name, cell.cell_contents


def _iter_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)


def _iter_globals(
    namespace: dict[str, Any], names: list[str], visited_modules: set[ModuleType]
) -> Iterator[tuple[str, object]]:
    """Yield the values of `names`, also as attributes of local modules, as in `config.CUTOFF`."""
    for name in filter(namespace.__contains__, names):
        yield name, (value := namespace[name])
        if _is_user_module(value) and value not in visited_modules:
            visited_modules.add(value)
            yield from _iter_globals(vars(value), names, visited_modules)


def _iter_class_members(cls: type) -> Iterator[tuple[str, object]]:
    yield "name", cls.__qualname__
    if _is_user_module(sys.modules.get(cls.__module__)):
        yield "bases", cls.__bases__
        for name, value in list(vars(cls).items()):
            # Libraries keep schemas with object ids in attributes such as `__pydantic_validator__`.
            # The closure of `__annotate_func__` has all attributes.
            is_method = isinstance(value, FunctionType) and not name.startswith("__annotate")
            if is_method or not name.startswith("__"):
                yield name, value


def _is_user_module(value: object) -> bool:
    return isinstance(value, ModuleType) and is_local_module(value)
