"""Serves `import mrjob` in a job file, and finds the file's job class."""

import ast
import importlib
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tidemill_core.errors import UsageError

PACKAGE = "mrjob"
_SUBMODULES = ("compat", "job", "protocol", "py2", "step", "util")


class _ApiLoader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        if submodule := module.__name__.partition(".")[2]:
            source = vars(importlib.import_module(f"{__package__}.api.{submodule}"))
            names = source.get("__all__") or [name for name in source if name[0] != "_"]
            vars(module).update({name: source[name] for name in names})
            return
        # Jobs refer to `mrjob.protocol` after importing only `mrjob` or `mrjob.job`.
        for name in _SUBMODULES:
            importlib.import_module(f"{PACKAGE}.{name}")


def find_api_spec(name: str) -> ModuleSpec | None:
    """Return the spec of the module `name` if it is part of mrjob's interface for jobs."""
    if name in (PACKAGE, *(f"{PACKAGE}.{submodule}" for submodule in _SUBMODULES)):
        return ModuleSpec(name, _ApiLoader(), is_package=name == PACKAGE)
    return None


def find_mrjob(module: ModuleType, source: bytes, path: str) -> object | None:
    """Return the job for the `MRJob` class of the job file `module`, or None if it has none."""
    from tidemill_core.mrjob_adapter.api.job import MRJob
    from tidemill_core.mrjob_adapter.planner import AdaptedJob

    classes: dict[str, Any] = {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, MRJob) and value is not MRJob
    }
    if "job" in classes:
        return AdaptedJob(classes["job"])
    candidates = {classes[name] for name in _find_run_targets(source) if name in classes} or {
        job_class
        for job_class in classes.values()
        if not any(job_class in other.__mro__[1:] for other in classes.values())
    }
    if len(candidates) > 1:
        names = sorted(job_class.__name__ for job_class in candidates)
        raise UsageError(
            f"{path} has several MRJob classes: {', '.join(names)}. Choose one with a last line "
            f"like `job = {names[0]}`."
        )
    return AdaptedJob(candidates.pop()) if candidates else None


def _find_run_targets(source: bytes) -> set[str]:
    """Return each NAME in a call `NAME.run()` or `NAME().run()`."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(ast.Attribute(ast.Name(name) | ast.Call(ast.Name(name)), "run")):
                names.add(name)
    return names
