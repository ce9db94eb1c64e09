"""`mrjob.compat`: access to Hadoop properties."""

import os
from collections.abc import Mapping
from typing import Any

from tidemill_core.hadoop_streaming.properties import NEW_NAMES_BY_OLD

__all__ = ["jobconf_from_dict", "jobconf_from_env"]


def jobconf_from_env(variable: str, default: Any = None) -> Any:
    """Return the task's property `variable`, which may be its Hadoop 1 or Hadoop 2 name."""
    for name in (variable, NEW_NAMES_BY_OLD.get(variable, variable)):
        if (value := os.environ.get(name.replace(".", "_"))) is not None:
            return value
    return default


def jobconf_from_dict(jobconf: Mapping[str, Any], name: str, default: Any = None) -> Any:
    values_by_new_name = {NEW_NAMES_BY_OLD.get(key, key): value for key, value in jobconf.items()}
    return jobconf.get(name, values_by_new_name.get(NEW_NAMES_BY_OLD.get(name, name), default))
