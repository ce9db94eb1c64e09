"""Finds the staged parts whose schema differs from that of the rest of their output.

A schema is a list of opaque column descriptors, so the coordinator compares schemas without
running a format's code.
"""

import posixpath
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

from tidemill_core.formats.partitions import strip_partition_directories
from tidemill_core.sizes import MB
from tidemill_proto.job_pb2 import PartRewrite, PartSchema, StagedFile

# Small parts share a task up to these limits.
MAX_REWRITE_BYTES = 32 * MB
MAX_REWRITE_PARTS = 100


def encode_schema(columns: Iterable[bytes]) -> bytes:
    return zlib.compress(PartSchema(columns=columns).SerializeToString())


def decode_schema(schema: bytes) -> list[bytes]:
    return list(PartSchema.FromString(zlib.decompress(schema)).columns)


def get_output_name(part: StagedFile) -> str:
    """Return the named output that `part` belongs to, or "" for the main output."""
    return strip_partition_directories(posixpath.dirname(part.final_name))


def plan_rewrites(files: Iterable[StagedFile]) -> list[PartRewrite]:
    """Return one PartRewrite per task, or none if the parts of each output have one schema.

    The result depends only on `files`, so recovery computes the same tasks again.
    """
    parts_by_directory: dict[str, list[StagedFile]] = defaultdict(list)
    for file in files:
        if file.schema:
            parts_by_directory[get_output_name(file)].append(file)
    return [rewrite for parts in parts_by_directory.values() for rewrite in _plan_directory(parts)]


def _plan_directory(parts: Sequence[StagedFile]) -> list[PartRewrite]:
    schemas = dict.fromkeys(part.schema for part in parts)
    if len(schemas) == 1:
        return []
    all_columns = encode_schema(
        dict.fromkeys(column for schema in schemas for column in decode_schema(schema))
    )
    rewrites: list[PartRewrite] = []
    task_bytes = 0
    for part in parts:
        if part.schema == all_columns:
            continue
        task_bytes += part.size
        if (
            not rewrites
            or task_bytes > MAX_REWRITE_BYTES
            or len(rewrites[-1].parts) == MAX_REWRITE_PARTS
        ):
            rewrites.append(PartRewrite(columns=all_columns))
            task_bytes = part.size
        rewrites[-1].parts.append(part)
    return rewrites


def replace_parts(files: Iterable[StagedFile], rewritten: Iterable[StagedFile]) -> list[StagedFile]:
    """Return `files`, with each replaced by the file in `rewritten` that has its final name."""
    rewritten_by_name = {file.final_name: file for file in rewritten}
    return [rewritten_by_name.get(file.final_name, file) for file in files]
