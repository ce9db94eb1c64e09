"""Checks that new part files have the format and the partitions of the table that they join."""

import posixpath
from collections.abc import Iterable, Mapping

from tidemill_core.errors import ContractError, TableMismatchError
from tidemill_core.formats.compression import get_codec_for_file
from tidemill_proto.job_pb2 import TableLayout


def get_data_suffix(file_name: str) -> str:
    """Return the suffix that names the format of a file: ".csv" for "part-0.csv.gz"."""
    if get_codec_for_file(file_name):
        file_name = posixpath.splitext(file_name)[0]
    return posixpath.splitext(file_name)[1].lower()


def make_mismatch_error(problem: str) -> ContractError:
    return TableMismatchError(
        f"The job's output does not fit the existing table: {problem}. The table is unchanged."
    )


def check_same_structure(table: TableLayout, new: TableLayout) -> None:
    """Raise ContractError unless the suffixes and the partition columns are equal."""
    if new.suffix != table.suffix:
        table_kind, new_kind = (layout.suffix or "text" for layout in (table, new))
        raise make_mismatch_error(f"it has {table_kind} files, and the job writes {new_kind}")
    if (columns := list(table.partition_columns)) != list(new.partition_columns):
        raise make_mismatch_error(
            f"it has partition_by={columns}, and the job has {list(new.partition_columns)}"
        )


def merge_partition_types(types: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Return the type name of each partition column. Raise ContractError if one has two."""
    merged: dict[str, str] = {}
    for names_by_column in types:
        for column, name in names_by_column.items():
            if merged.setdefault(column, name) != name:
                raise TableMismatchError(
                    f"The partition column {column!r} has values of type {merged[column]}, so it "
                    f"cannot also have values of type {name}. Emit values of one type."
                )
    return merged
