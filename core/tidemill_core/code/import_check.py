"""Detects missing modules before a task starts, and adds advice to errors about missing files."""

import ast
import dis
import gc
import linecache
import os
import re
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from types import CellType, FunctionType, MethodType

from tidemill_core.code.importer import user_files
from tidemill_core.code.tracebacks import TIDEMILL_PACKAGES, is_internal_file
from tidemill_core.runtime.function_source import find_function_node
from tidemill_core.side_files import get_side_file_name

INSTALL_ADVICE = (
    "Install it on every worker, or list its package under `dependencies` in the "
    "`# /// script` block of the job file or driver script, or in run's dependencies=."
)
_CALLED_METHODS = ("setup", "map", "combine", "reduce", "cleanup")
_IMPORT_PATH_CHANGE = re.compile(r"\s+.*(sys\.(path|modules|meta_path)|addsitedir|\bpip\b)")


def get_error_advice(error: BaseException) -> str:
    """Return the advice to append to the message of `error`, or "" if there is none."""
    if isinstance(error, ModuleNotFoundError):
        return INSTALL_ADVICE
    path = error.filename if isinstance(error, FileNotFoundError) else None
    if isinstance(path, str | os.PathLike) and (name := get_side_file_name(path)):
        return f"If {name} is a file on the client, add it to the job's files=, or use --files."
    return ""


def check_imports(job: object) -> None:
    """Raise ModuleNotFoundError if a function of `job` unconditionally imports a missing module."""
    lines = (line for filename in user_files for line in linecache.getlines(filename))
    functions = [
        candidate
        for candidate in _find_job_functions(job)
        if candidate.__code__.co_filename in user_files
    ]
    missing = [
        name
        for function in functions
        for name in _find_unconditional_imports(function)
        if name not in sys.modules and find_spec(name) is None
    ]
    # Code that changes sys.path or runs pip may make the module importable at run time.
    if missing and not any(map(_IMPORT_PATH_CHANGE.match, lines)):
        raise ModuleNotFoundError(f"No module named {missing[0]!r}", name=missing[0])


def _find_job_functions(job: object) -> Iterator[FunctionType]:
    """Yield the user functions that `job` calls directly. Others may never run in a task."""
    pending, seen = [job], {}
    while pending:
        item = pending.pop()
        if id(item) in seen or isinstance(item, str | bytes | int | float):
            continue
        seen[id(item)] = item
        item_type = item if isinstance(item, type) else type(item)
        if isinstance(item, FunctionType):
            if is_internal_file(item.__code__.co_filename):
                pending += item.__closure__ or ()
            else:
                yield item
        elif isinstance(item, partial):
            pending.append(item.func)
        elif isinstance(item, MethodType):
            pending.append(item.__func__)
        elif str(item_type.__module__).partition(".")[0] in TIDEMILL_PACKAGES:
            if item_type is not item:
                pending += [*gc.get_referents(item), *getattr(item, "__dict__", {}).values()]
        elif type(item) in (list, tuple, CellType):
            pending += gc.get_referents(item)
        elif any(
            base.__module__.partition(".")[0] in TIDEMILL_PACKAGES for base in item_type.__mro__
        ):
            pending += (getattr(item_type, name, None) for name in _CALLED_METHODS)


def _find_unconditional_imports(function: FunctionType) -> Iterator[str]:
    """Yield the top-level packages that `function` imports outside any block, before any return."""
    code = function.__code__
    if all(instruction.opname != "IMPORT_NAME" for instruction in dis.get_instructions(code)):
        return
    node = find_function_node(code)
    if not isinstance(node, ast.FunctionDef) or node.decorator_list:
        return
    for statement in node.body:
        if isinstance(statement, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and not statement.level:
            yield str(statement.module).partition(".")[0]
        elif any(isinstance(child, ast.Return) for child in ast.walk(statement)):
            return
