"""Serializes a job object from a script, notebook or REPL, by extending cloudpickle."""

import functools
import inspect
import io
import pickle
import sys
import threading
from annotationlib import ForwardRef
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, NewType, TypeAliasType

import cloudpickle

from tidemill_core.code import pickle_support, random_state
from tidemill_core.code.importer import register_source_lines
from tidemill_core.code.interpreter_state import apply_settings, capture_settings
from tidemill_core.code.module_finder import LocalModules, has_importable_source, is_local_module
from tidemill_core.code.tracebacks import is_internal_file
from tidemill_core.errors import MissingDependency

_CACHED_FUNCTION = type(functools.cache(len))
# cloudpickle pickles these by reference, even from a module that no task can import.
_BY_REFERENCE_TYPES = (_CACHED_FUNCTION, NewType, TypeAliasType)
# cloudpickle keeps one list of the modules to pickle by value, for the whole process.
_registry_lock = threading.Lock()


def pickle_job(job: object, modules: LocalModules) -> bytes:
    """Return `job` pickled. Add to `modules` the local modules that unpickling will import."""
    buffer = io.BytesIO()
    pickler = JobPickler(buffer, modules)
    with pickler.copy_local_modules():
        pickler.dump(job)
        pickler.dump(pickler.find_script_registrations())
        pickler.dump(
            (
                list(pickler.copied_classes),
                list(pickler.copied_functions),
                list(pickler.generators),
                dict(pickler.lines_by_file),
                capture_settings(),
            )
        )
    random_state.advance_generators(pickler.generators)
    return buffer.getvalue()


def unpickle_job(pickled: bytes) -> object:
    unpickler = pickle.Unpickler(io.BytesIO(pickled))
    try:
        job = unpickler.load()
    except AttributeError as error:
        raise MissingDependency(
            f"The job refers to a name that is not defined on this worker: {error}. Define it in a "
            "module or job file, saved to disk, and use the client's versions of all libraries."
        ) from None
    for dispatcher, implementations in unpickler.load():
        pickle_support.register_implementations(dispatcher, implementations)
    classes, functions, generators, lines_by_file, settings = unpickler.load()
    random_state.register_generators(generators)
    apply_settings(settings)
    for function, module_name, name in functions:
        function.__module__, function.__name__, function.__qualname__ = module_name, name, name
        _make_importable(function)
    for filename, lines in lines_by_file.items():
        register_source_lines(filename, lines)
    for cls, qualified_name in classes:
        cls.__qualname__ = qualified_name
        if qualified_name == cls.__name__:
            _make_importable(cls)
    return job


def _make_importable(definition: Any) -> None:
    """Make `definition` picklable by reference, as shuffles and process pools require."""
    module = sys.modules.get(definition.__module__)
    if getattr(module, definition.__name__, None) is definition:
        return
    # A copy, since this process's own `__main__` may be using the name.
    module_copy = ModuleType(definition.__module__)
    vars(module_copy).update(vars(module) if module else {}, **{definition.__name__: definition})
    sys.modules[definition.__module__] = module_copy
    package = definition.__module__
    while package := package.rpartition(".")[0]:
        sys.modules.setdefault(package, ModuleType(package))


def _rebuild_cached_function(function: FunctionType, parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


class JobPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles by reference what is in a bundled module, and other local definitions by value."""

    def __init__(self, buffer: io.BytesIO, modules: LocalModules) -> None:
        super().__init__(buffer)
        self._modules = modules
        self._visited_modules: set[ModuleType] = set()
        self._copied_aliases: set[TypeAliasType] = set()
        self.copied_modules: list[ModuleType] = []
        self.copied_classes: list[tuple[type, str]] = []
        self.copied_functions: list[tuple[Any, str, str]] = []
        self.generators: list[Any] = []
        self.lines_by_file: dict[str, list[str]] = {}

    @contextmanager
    def copy_local_modules(self) -> Iterator[None]:
        """Call `dump` in this block, which registers modules with cloudpickle only temporarily."""
        with _registry_lock:
            try:
                yield
            finally:
                for module in self.copied_modules:
                    cloudpickle.unregister_pickle_by_value(module)

    def find_script_registrations(self) -> list[tuple[Any, dict[type, Any]]]:
        """Return the script's registrations on single-dispatch functions of imported modules."""
        module_names = {module.__name__ for module in self._visited_modules}
        module_names |= self._modules.module_names
        registrations = []
        for module_name in sorted(module_names & sys.modules.keys()):
            members = list(vars(sys.modules[module_name]).values())
            for dispatcher in filter(pickle_support.is_dispatcher, members):
                implementations = {
                    cls: function
                    for cls, function in dispatcher.registry.items()
                    if self._is_copied(getattr(function, "__module__", None) or "builtins")
                }
                if implementations and self._is_importable(dispatcher):
                    registrations.append((dispatcher, implementations))
        return registrations

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, ModuleType):
            self._visit_module(value)
        elif isinstance(name := getattr(value, "__module__", None), str) and name in sys.modules:
            self._visit_module(sys.modules[name])
        if shared_generator := random_state.reduce_shared_generator(value):
            return shared_generator
        if random_state.is_generator(value):
            self.generators.append(value)
        if isinstance(value, ForwardRef):
            # Drops the reference to the namespace in which it would be evaluated.
            return ForwardRef, (value.__forward_arg__,)
        reduced = self._reduce_definition(value)
        if reduced is not NotImplemented:
            self._record_copy(value)
        return reduced

    def _reduce_definition(self, value: Any) -> Any:
        if isinstance(value, _BY_REFERENCE_TYPES) and not self._is_importable(value):
            return self._reduce_by_value(value)
        if pickle_support.is_dispatcher(value) and not self._is_importable(value):
            return pickle_support.reduce_dispatcher(value)
        try:
            reduced = super().reducer_override(value)
        except Exception:
            if not isinstance(value, FunctionType):
                raise
            # cloudpickle evaluates a function's annotations, which can raise NameError.
            return super().reducer_override(pickle_support.copy_with_evaluated_annotations(value))
        if not isinstance(value, type) or reduced is NotImplemented:
            return reduced
        if "__slots__" in vars(value) and not issubclass(value, Enum):
            # cloudpickle's copy would have a `__dict__`, so a named tuple would get no columns.
            _, _, bases, namespace, *_ = reduced[1]
            if NamedTuple not in bases:
                namespace["__slots__"] = value.__slots__  # type: ignore[attr-defined]
        if vars(value).get("__annotate_func__"):
            # cloudpickle drops a class's lazy annotations.
            class_attributes, _ = reduced[2]
            class_attributes["__annotations__"] = pickle_support.read_annotations(value)
        return reduced

    def _is_copied(self, module_name: str) -> bool:
        module = sys.modules.get(module_name)
        return module_name == "__main__" or module is None or module in self.copied_modules

    def _is_importable(self, value: Any) -> bool:
        return (
            not self._is_copied(value.__module__)
            and getattr(sys.modules[value.__module__], value.__name__, None) is value
        )

    def _reduce_by_value(self, value: Any) -> Any:
        if isinstance(value, NewType):
            return NewType, (value.__name__, value.__supertype__)
        if isinstance(value, TypeAliasType):
            # Only a recursive alias is reduced twice.
            alias_value = object
            if value not in self._copied_aliases:
                with suppress(NameError):
                    alias_value = value.__value__
            self._copied_aliases.add(value)
            return TypeAliasType, (value.__name__, alias_value)
        return _rebuild_cached_function, (value.__wrapped__, value.cache_parameters())

    def _visit_module(self, module: ModuleType) -> None:
        if module in self._visited_modules:
            return
        self._visited_modules.add(module)
        if not is_local_module(module):
            return
        if has_importable_source(module):
            self._modules.add_loaded(module)
        elif module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self.copied_modules.append(module)

    def _record_copy(self, value: Any) -> None:
        if isinstance(value, (FunctionType, _CACHED_FUNCTION)):
            module_name, name = value.__module__, getattr(value, "__qualname__", "")
            if getattr(sys.modules.get(module_name), name, None) is value:
                self.copied_functions.append((value, module_name, name))
        if pickle_support.is_dispatcher(value):
            return
        if isinstance(value, FunctionType) and not is_internal_file(value.__code__.co_filename):
            with suppress(OSError):
                lines, _ = inspect.findsource(value)
                self.lines_by_file[value.__code__.co_filename] = lines
            package = value.__globals__.get("__package__") or ""
            self._modules.add_imports_of_function(value.__code__, package)
        elif isinstance(value, type) and self._is_copied(value.__module__):
            self.copied_classes.append((value, value.__qualname__))
