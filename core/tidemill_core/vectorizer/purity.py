"""Which library functions and types are deterministic and free of side effects.

They are listed by name, so that checking a job imports none of their modules.
"""

import dataclasses
import inspect
from collections import Counter
from collections.abc import Iterator
from enum import Enum
from functools import lru_cache
from types import BuiltinFunctionType, MappingProxyType, MethodType, ModuleType, NoneType
from typing import Any

from tidemill_core.columnar import record_schema

DICT_VIEW_TYPES: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_PURE_TYPES = frozenset(
    {NoneType, bool, int, float, complex, str, bytes, tuple, list, dict, set, frozenset}
    | {range, slice, Counter, MappingProxyType, Iterator}
    | {*DICT_VIEW_TYPES}
)
_PURE_MODULES = frozenset(
    {"math", "cmath", "statistics", "unicodedata", "urllib.parse", "html", "re", "datetime"}
    | {"zoneinfo", "fractions", "ipaddress", "_hashlib", "_blake2", "binascii"}
)
_PURE_NAMES_BY_MODULE = {
    module: frozenset(names.split())
    for module, names in {
        "builtins": "abs all any ascii bin chr divmod enumerate filter format hasattr hash hex "
        "isinstance len map max min next oct ord pow repr reversed round sorted sum zip",
        "_operator": "abs add and_ contains eq floordiv ge getitem gt invert le lshift lt mod mul "
        "matmul ne neg not_ or_ pos pow rshift sub truediv truth xor",
        "operator": "attrgetter itemgetter",
        "itertools": "accumulate batched chain combinations combinations_with_replacement islice "
        "pairwise permutations product zip_longest",
        "_functools": "reduce",
        "_bisect": "bisect_left bisect_right",
        "heapq": "nlargest nsmallest",
        "json": "dumps loads",
        "_csv": "reader",
        "decimal": "Decimal",
        "zlib": "adler32 crc32",
        "base64": "b64decode b64encode urlsafe_b64decode urlsafe_b64encode",
        "posixpath": "basename dirname join normpath split splitext",
        "string": "capwords",
        "calendar": "isleap monthrange timegm weekday",
    }.items()
}
_NONDETERMINISTIC_NAMES = frozenset({"now", "today", "utcnow", "samples", "kde_random"})

MUTATING_METHODS = frozenset(
    {"append", "appendleft", "extend", "insert", "remove", "pop", "popleft", "popitem", "clear"}
    | {"sort", "reverse", "add", "discard", "update", "setdefault", "subtract"}
    | {"difference_update", "intersection_update", "symmetric_difference_update"}
)


def is_pure_type(python_type: Any) -> bool:
    """Whether operators and non-mutating methods of the type's instances run no user code."""
    if not isinstance(python_type, type):
        return False
    if python_type in _PURE_TYPES or _is_listed(python_type):
        # Reading an iterator changes it. `Iterator` itself stands for one that has been evaluated.
        return python_type is Iterator or not issubclass(python_type, Iterator)
    is_data_type = issubclass(python_type, Enum) or get_record_fields(python_type) is not None
    return is_data_type and not any(name.startswith("_") for name in get_user_methods(python_type))


@lru_cache(maxsize=256)
def get_user_methods(python_type: type) -> tuple[str, ...]:
    """Return the names of the type's methods and properties that are not generated."""
    attributes = (item for base in python_type.__mro__ for item in vars(base).items())
    return tuple(
        name
        for name, value in attributes
        if _is_user_function(getattr(value, "fget", value)) and not name.startswith("__annotate")
    )


def is_pure_function(function: Any) -> bool:
    """Whether `function` is a library callable that is deterministic and has no side effects."""
    name = getattr(function, "__name__", "")
    if name in _NONDETERMINISTIC_NAMES:
        return False
    if isinstance(function, type):
        return _is_listed(function) or (function is not Iterator and is_pure_type(function))
    owner = getattr(function, "__objclass__", None)
    if isinstance(function, BuiltinFunctionType | MethodType):
        receiver = function.__self__
        if receiver is None and "." in function.__qualname__:
            return function.__qualname__ in ("str.maketrans", "bytes.maketrans")
        if not isinstance(receiver, ModuleType | NoneType):
            owner = receiver if isinstance(receiver, type) else type(receiver)
    if owner is None:
        return _is_listed(function) or _is_listed(type(function))
    is_library_type = owner in _PURE_TYPES or _is_listed(owner)
    return is_library_type and name not in MUTATING_METHODS and not name.startswith("_")


def _is_listed(target: Any) -> bool:
    module = getattr(target, "__module__", None)
    if module in _PURE_MODULES or getattr(target, "__qualname__", "") == "Counter.most_common":
        return module in _PURE_MODULES or module == "collections"
    return getattr(target, "__name__", None) in _PURE_NAMES_BY_MODULE.get(module or "", ())


def _is_user_function(attribute: Any) -> bool:
    function = getattr(attribute, "__func__", attribute)
    if not inspect.isfunction(function):
        return False
    code = inspect.unwrap(function).__code__
    is_generated = code.co_filename == "<string>"
    return not is_generated and function.__module__ not in ("enum", "collections", "dataclasses")


def get_record_fields(record_type: Any) -> tuple[str, ...] | None:
    """Return the fields of a named tuple or dataclass whose constructor only stores them."""
    is_candidate = type(record_type) is type and record_type not in (tuple, dict)
    return _inspect_record_type(record_type) if is_candidate else None


@lru_cache(maxsize=256)
def _inspect_record_type(record_type: Any) -> tuple[str, ...] | None:
    hooks = ("__new__", "__init__", "__post_init__", "__setattr__", "__getattribute__")
    if not record_schema.is_record_type(record_type):
        return None
    if any(_is_user_function(inspect.getattr_static(record_type, name, None)) for name in hooks):
        return None
    if issubclass(record_type, tuple):
        return tuple(record_type._fields) or None
    names = tuple(field.name for field in dataclasses.fields(record_type))
    attributes = (inspect.getattr_static(record_type, name, None) for name in names)
    has_descriptors = any(
        inspect.isdatadescriptor(attribute) and not inspect.ismemberdescriptor(attribute)
        for attribute in attributes
    )
    is_compared = all(field.compare for field in dataclasses.fields(record_type))
    code = getattr(record_type.__init__, "__code__", None)
    parameters = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount] if code else ()
    is_field_only = parameters == names and is_compared and not has_descriptors
    return names if names and is_field_only else None
