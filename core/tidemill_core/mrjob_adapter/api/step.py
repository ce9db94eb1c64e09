"""`mrjob.step`: the descriptions of a job's steps."""

from typing import Any

ROLES = ("mapper", "combiner", "reducer")
PARTS = (
    "mapper_raw",
    *(role + suffix for role in ROLES for suffix in ("", "_init", "_final", "_cmd", "_pre_filter")),
)

# Placeholders in the arguments of jar and Spark steps.
INPUT = "<input>"
OUTPUT = "<output>"
GENERIC_ARGS = "<generic args>"


class MRStep:
    """A mapper, combiner and reducer. Each is a set of methods, or a command."""

    def __init__(self, **parts: Any) -> None:
        if unknown := parts.keys() - {*PARTS, "jobconf"}:
            raise TypeError(f"MRStep() has no argument {min(unknown)!r}.")
        if not parts.keys() & set(PARTS):
            raise ValueError("MRStep() needs a mapper, a combiner or a reducer.")
        self._parts = {name: part for name, part in parts.items() if part}
        for name in self._parts:
            role = name.partition("_")[0]
            conflicts = {"mapper", "mapper_pre_filter"} if name == "mapper_raw" else set()
            if name.endswith("_cmd"):
                conflicts = {other for other in PARTS if other.startswith(role)} - {name}
            if found := conflicts & self._parts.keys():
                raise ValueError(f"MRStep() cannot have both {name} and {min(found)}.")

    def __getitem__(self, name: str) -> Any:
        return self._parts.get(name)

    def has_role(self, role: str) -> bool:
        return any(name.startswith(role) for name in self._parts)


class _UnsupportedStep:
    """It can be constructed, so that the planner can refuse it with its step number."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass


class JarStep(_UnsupportedStep): ...


class SparkStep(_UnsupportedStep): ...


class SparkJarStep(_UnsupportedStep): ...


class SparkScriptStep(_UnsupportedStep): ...
