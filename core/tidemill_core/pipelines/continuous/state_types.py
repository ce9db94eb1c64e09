"""Refuses records whose types show that a changed job no longer fits its stream's state.

Only the data tells the types of keys and values, so the checkpoint stores those of a sample. One
job may emit several types, so they are compared only in the first batch after the code changes.
"""

import dataclasses
import json
from datetime import datetime
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np

from tidemill_core.errors import UsageError
from tidemill_core.runtime.task_context import TaskContext, format_short_repr
from tidemill_core.vectorizer.vectors import Vector

SAMPLE_SIZE = 32
# Bounds the checkpoint if, for example, the keys are tuples of many lengths.
MAX_STORED_TYPES = 64
_CODE_VERSION = "code version"
_TIME_TYPE = "timestamps: "
_ADVICE = "Undo the change, or start a new stream with another output."

# None, a type's name, or a list of a name and the descriptions of the fields or Enum members.
type TypeDescription = str | list[Any] | None


def _describe_type(item: Any) -> TypeDescription:
    if item is None:
        return None
    if isinstance(item, Enum):
        # A member's sort key has its index.
        return [type(item).__qualname__, *type(item).__members__]
    if isinstance(item, tuple):
        return ["", *map(_describe_type, item)]
    if dataclasses.is_dataclass(item):
        fields = (getattr(item, field.name) for field in dataclasses.fields(item))
        return [type(item).__qualname__, *map(_describe_type, fields)]
    if isinstance(item, datetime):
        return "datetime"
    return "number" if isinstance(item, Real) else type(item).__qualname__


def _is_compatible(stored: TypeDescription, actual: TypeDescription) -> bool:
    """None stands for a missing value of any type."""
    if isinstance(stored, list) and isinstance(actual, list):
        return len(stored) == len(actual) and all(
            old is None or _is_compatible(old, new) for old, new in zip(stored, actual, strict=True)
        )
    return actual is None or stored == actual


def _format_type(description: TypeDescription) -> str:
    if isinstance(description, list):
        return f"{description[0]}({', '.join(map(_format_type, description[1:]))})"
    return str(description)


class StateTypeChecker:
    def __init__(self, task: TaskContext, code_version: str) -> None:
        self._stored = task.assignment.batch.properties
        self._added = task.batch_output.properties
        self._code_version = code_version
        self._checked_roles: set[str] = set()

    def _list_stored(self, prefix: str) -> list[str]:
        return sorted(n.removeprefix(prefix) for n in self._stored if n.startswith(prefix))

    def check_time_type(self, name: str) -> None:
        if (stored := self._list_stored(_TIME_TYPE)) and name not in stored:
            raise UsageError(
                f"The job does not fit its stream's state: its timestamps were {stored[0]}, and "
                f"are now {name}. Convert them in timestamp=, or start a new stream with another "
                "output."
            )
        self._added[_TIME_TYPE + name] = ""

    def check_items(self, role: str, items: Vector) -> None:
        """Sample the task's first `items` of each `role`, which is "keys" or "values"."""
        if role in self._checked_roles:
            return
        self._checked_roles.add(role)
        sample = items.take(np.arange(0, len(items), len(items) // SAMPLE_SIZE + 1)).to_objects()
        types = {json.dumps(_describe_type(item)) for item in sample}
        stored = self._list_stored(f"{role}: ")
        is_changed = self._stored.get(_CODE_VERSION) != self._code_version
        if stored and is_changed:
            old_types, new_types = (list(map(json.loads, each)) for each in (stored, sorted(types)))
            if not any(_is_compatible(old, new) for old in old_types for new in new_types):
                raise UsageError(
                    f"The job does not fit its stream's state: its {role} were of type "
                    f"{' or '.join(map(_format_type, old_types))}, and are now of type "
                    f"{' or '.join(map(_format_type, new_types))}, such as "
                    f"{format_short_repr(sample[0])}. {_ADVICE}"
                )
        self._added[_CODE_VERSION] = self._code_version
        if len(self._stored) + len(self._added) < MAX_STORED_TYPES:
            self._added.update({f"{role}: {description}": "" for description in types})
