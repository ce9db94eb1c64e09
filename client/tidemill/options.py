"""The keyword options of `Cluster.run` and `Cluster.submit`."""

import os
from collections.abc import Mapping, Sequence
from typing import TypedDict

type PathLike = str | os.PathLike[str]


class SubmitOptions(TypedDict, total=False):
    name: str | None
    # Tasks see the values as strings.
    conf: Mapping[str, object] | None
    reducers: int | None
    split_size: str | int | None
    # "error", "overwrite", "append" or "overwrite_partitions". It overrides `Pipeline.write`'s.
    mode: str | None
    # Short for mode="overwrite".
    overwrite: bool
    # Map only the files that are new or changed. The default mode is then "overwrite".
    incremental: bool
    # A table accepts one "append" or "overwrite_partitions" with this id.
    commit_id: str | None
    priority: int
    # Speculative execution.
    backups: bool
    # A count, or a percentage such as "0.1%".
    skip_bad_records: str | int | None
    # The same, but only for records that the input format cannot read.
    skip_unreadable_records: str | int | None
    # In seconds, for the whole job. The coordinator enforces it.
    timeout: float | None
    # In seconds. Zero disables the timeout.
    stall_timeout: float
    files: Sequence[PathLike] | None
    # A mapping, or a list of NAME=VALUE strings and names to copy from `os.environ`.
    env: Mapping[str, str] | Sequence[str] | None
    # Requirements such as "rich>=13". For a job object, the default is the driver script's.
    dependencies: Sequence[str] | None
    wheels: PathLike | None
    # For a JavaScript job file: the arguments of `Text` that decode its input.
    encoding: str | None
    errors: str | None
    vectorize: bool
    profile: bool
    # For a stream: process the input that is there, and then end.
    once: bool
