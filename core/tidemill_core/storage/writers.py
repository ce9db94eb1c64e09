"""The unfinished jobs that write to the store. Their staged files are hidden until they commit."""

from collections.abc import Iterable
from typing import NamedTuple

from tidemill_core.errors import UsageError
from tidemill_core.storage.urls import STORE, is_within, parse_store_url
from tidemill_proto.job_pb2 import Output


class OutputWriter(NamedTuple):
    job_id: str
    job_name: str
    output_path: str


def list_store_writers(jobs: Iterable[tuple[str, str, Output]]) -> list[OutputWriter]:
    """Return those of `jobs`, each (id, name, output), that write to a user's path in the store."""
    return [
        OutputWriter(job_id, name or job_id, parse_store_url(output.url))
        for job_id, name, output in jobs
        if output.url.startswith(STORE) and not output.client_path
    ]


def check_no_writer(path: str, writers: Iterable[OutputWriter]) -> None:
    """Raise UsageError if removing the store's `path` would remove the output of a writer."""
    for writer in writers:
        if is_within(writer.output_path, path):
            raise UsageError(
                f"Cannot remove {STORE}{path[1:]}: job {writer.job_id} is writing "
                f"{STORE}{writer.output_path[1:]}. Wait for it, kill it, or force the removal."
            )
