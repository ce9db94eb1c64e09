"""The output modes, which say what a job does if its output exists."""

from tidemill_core.errors import UsageError

ERROR, OVERWRITE, APPEND, OVERWRITE_PARTITIONS = MODES = (
    "error",
    "overwrite",
    "append",
    "overwrite_partitions",
)
# These change some of a table's files, and keep the others.
TABLE_MODES = (APPEND, OVERWRITE_PARTITIONS)


def check_mode(mode: object) -> None:
    if mode is not None and mode not in MODES:
        raise UsageError(f"The mode must be one of {', '.join(MODES)}, not {mode!r}.")
