"""A digest of the code that computes a window's keys and values. `state_types.py` compares it.

It must be equal in every run of one job, so it omits values such as times that a job computes.
"""

import functools
import hashlib
import linecache
import operator
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType

from tidemill_core.pipelines import logical_plan


def compute_code_version(node: logical_plan.Window) -> str:
    functions: list[object] = [*node.value_functions]
    for each in logical_plan.iter_nodes(node.source):
        match each:
            case logical_plan.Map(_, step):
                functions += [getattr(step, "function", None)]
                functions += [function for _, function in step.get_udf_steps()]
            case logical_plan.MapReduce(_, job):
                functions += [step.mapper for step in job.list_jobs()]
    digest = hashlib.sha256()
    visited: set[object] = set()
    for function in functions:
        for text in _describe_value(function, visited):
            digest.update(text.encode(errors="backslashreplace"))
    return digest.hexdigest()[:16]


def _describe_value(value: object, visited: set[object]) -> Iterator[str]:
    """Yield the source of the code that `value` can call, and the field names that it is given."""
    members: list[object] = []
    if isinstance(value, str | operator.itemgetter | operator.attrgetter):
        yield repr(value)
    elif isinstance(value, functools.partial):
        members = [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, MethodType):
        members = [value.__func__]
    elif isinstance(value, FunctionType | type):
        if value in visited:
            return
        visited.add(value)
        if isinstance(value, FunctionType):
            # Not recursive, since that would read whole libraries.
            for function in (value, *_list_named_functions(value)):
                yield from _describe_code(function.__code__)
            members = _list_bound_values(value)
        else:
            members = [
                member
                for base in value.__mro__
                for member in vars(base).values()
                if isinstance(member, FunctionType)
            ]
    elif callable(value):
        members = [type(value)]
    for member in members:
        yield from _describe_value(member, visited)


def _describe_code(code: CodeType) -> Iterator[str]:
    yield from linecache.getlines(code.co_filename)
    yield f"{code.co_firstlineno}:{code.co_code.hex()}"


def _list_bound_values(function: FunctionType) -> list[object]:
    """Return the values of its defaults and its closure."""
    values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            values.append(cell.cell_contents)
    return values


def _list_named_functions(function: FunctionType) -> list[FunctionType]:
    """Return the functions that it names as globals, or as attributes of modules."""
    names = function.__code__.co_names
    values = [function.__globals__.get(name) for name in names]
    modules = [value for value in values if isinstance(value, ModuleType)]
    values += [vars(module).get(name) for module in modules for name in names]
    return [value for value in values if isinstance(value, FunctionType)]
