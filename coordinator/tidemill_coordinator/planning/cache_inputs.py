"""Finds out whether the files that a cache was computed from have changed."""

from collections.abc import Callable, Sequence

from tidemill_coordinator.planning.admission import list_job_files
from tidemill_core.errors import TidemillError
from tidemill_proto.job_pb2 import InputFile
from tidemill_proto.journal_pb2 import JobDefinition


def have_inputs_changed(
    definition: JobDefinition,
    list_inputs: Callable[[str, str], list[InputFile]],
    check_unchanged: Callable[[Sequence[InputFile]], None],
) -> bool:
    """Whether a file of `definition` is new, modified, missing or unreadable. It blocks on I/O."""
    files_by_version = {
        (file.url, file.size, file.version): file for file in list_job_files(definition)
    }
    sources = [each.files for stage in definition.spec.plan.stages for each in stage.inputs]
    listings = {(pattern, each.partition_filter) for each in sources for pattern in each.patterns}
    try:
        listed_versions = {
            (file.url, file.size, file.version)
            for pattern, partition_filter in listings
            for file in list_inputs(pattern, partition_filter)
        }
        unlisted_versions = files_by_version.keys() - listed_versions
        check_unchanged([files_by_version[version] for version in unlisted_versions])
    except TidemillError:
        return True
    return not listed_versions <= files_by_version.keys()
