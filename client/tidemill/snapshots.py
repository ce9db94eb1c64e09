"""Snapshots of data in the client's memory, for `from_items`, `from_pairs` and `from_frame`.

The data is written to a temporary file, and is then split, uploaded and read like any other input.
"""

import os
import pickle
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from io import BytesIO
from itertools import islice
from math import ceil
from pathlib import Path
from types import FunctionType
from typing import Any

from tidemill_core import side_files
from tidemill_core.code.import_state import importing_job
from tidemill_core.columnar.pickled_value import serialize_value
from tidemill_core.errors import ContractError, UsageError
from tidemill_core.pipelines.client_data import OFFSET_BYTES, ClientData, FrameRows, PickledBlocks
from tidemill_core.sizes import KB
from tidemill_core.validation import check_count, make_argument_error

_TARGET_BLOCK_BYTES = 128 * KB
_MAX_BLOCK_RECORDS = 16_384
# A row group is the unit in which a Parquet file is split.
_MIN_ROW_GROUPS = 64
_MAX_ROW_GROUP_ROWS = 131_072

type Snapshot = tuple[str | Path, ClientData]

# A job file is unloaded once it is submitted, so its inputs are kept until the process exits.
_job_file_inputs: list[TemporaryInput] = []


class TemporaryInput:
    """A file that is removed when the client no longer refers to this object."""

    def __init__(self, name: str) -> None:
        directory = tempfile.mkdtemp(prefix="tidemill-input-")
        self.path = Path(directory, name)
        weakref.finalize(self, _remove_directory, directory, os.getpid())
        if importing_job.get():
            _job_file_inputs.append(self)


def _remove_directory(directory: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        shutil.rmtree(directory, ignore_errors=True)


class _DefinitionRecorder(pickle.Pickler):
    def __init__(self, buffer: BytesIO, definitions: dict[object, None]) -> None:
        super().__init__(buffer, pickle.HIGHEST_PROTOCOL)
        self._definitions = definitions

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, type | FunctionType):
            self._definitions[value] = None
        return NotImplemented


def _serialize_block(block: object, definitions: dict[object, None]) -> bytes:
    try:
        _DefinitionRecorder(buffer := BytesIO(), definitions).dump(block)
        return buffer.getvalue()
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        try:
            return serialize_value(block)
        except ContractError:
            raise UsageError(f"The records must be picklable, but one is not: {error}.") from None


def _split_pairs(pairs: list[Any]) -> tuple[list[Any], list[Any]]:
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            expected = "a (key, value) pair (for values with no key, use from_items)"
            raise make_argument_error("Each item of from_pairs's argument", pair, expected)
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _is_loading_in_task() -> bool:
    """A task that imports the job file needs no snapshot, as its assignment names the client's."""
    return importing_job.get() and side_files.is_task_process()


def _check_partitions(partitions: int | None) -> None:
    if partitions is not None:
        check_count("partitions=", partitions, minimum=1)


def write_records(records: Iterable[Any], partitions: int | None, are_pairs: bool) -> Snapshot:
    """Return a snapshot of `records`, which are values, or (key, value) pairs if `are_pairs`."""
    noun = "pair" if are_pairs else "item"
    if are_pairs and isinstance(records, Mapping):
        records = records.items()
    if hasattr(records, "columns") and hasattr(records, "shape"):
        raise UsageError(f"from_{noun}s would iterate over the frame's columns. Use from_frame.")
    if isinstance(records, str | bytes) or not isinstance(records, Iterable):
        raise make_argument_error(f"from_{noun}s's argument", records, f"an iterable of {noun}s")
    _check_partitions(partitions)
    format = PickledBlocks()
    # Like a line, an item has no key by which to join or sort it.
    format.keys_are_positions = not are_pairs
    if _is_loading_in_task():
        return format.source_name, format
    format.file_owner = file = TemporaryInput(f"{noun}s")
    definitions: dict[object, None] = {}
    # The first record and the offset of each block, and then of the end.
    index = [(0, 0)]
    iterator, block_records = iter(records), 1
    with file.path.open("wb") as stream:
        while block := list(islice(iterator, block_records)):
            columns = _split_pairs(block) if are_pairs else (None, block)
            size = stream.write(_serialize_block(columns, definitions))
            index.append((index[-1][0] + len(block), stream.tell()))
            fitting_records = len(block) * _TARGET_BLOCK_BYTES // size
            block_records = max(min(fitting_records, 16 * len(block), _MAX_BLOCK_RECORDS), 1)
        stream.write(pickle.dumps(index) + index[-1][1].to_bytes(OFFSET_BYTES))
    format.definitions = tuple(definitions)
    format.set_record_count(index[-1][0], noun, partitions)
    return file.path, format


def write_frame(frame: Any, partitions: int | None) -> Snapshot:
    """Return a snapshot of the rows of `frame`."""
    _check_partitions(partitions)
    format = FrameRows()
    if _is_loading_in_task():
        return format.source_name, format
    import pyarrow as pa
    import pyarrow.parquet as pq

    format.file_owner = file = TemporaryInput("frame")
    try:
        table = _to_arrow(frame)
        group_rows = ceil(len(table) / (_MIN_ROW_GROUPS * (partitions or 1)))
        pq.write_table(  # type: ignore[no-untyped-call]
            table, file.path, max(min(group_rows, _MAX_ROW_GROUP_ROWS), 1)
        )
    except (pa.ArrowException, ValueError, ContractError) as error:
        raise UsageError(
            f"The frame cannot be converted to Arrow: {error}. For columns of arbitrary Python "
            "objects, pass a list of dicts to from_items."
        ) from None
    format.set_record_count(len(table), "row", partitions)
    return file.path, format


def _to_arrow(frame: Any) -> Any:
    import pyarrow as pa

    polars, pandas = sys.modules.get("polars"), sys.modules.get("pandas")
    if polars and isinstance(frame, polars.DataFrame | polars.LazyFrame):
        return frame.lazy().collect().to_arrow()
    if pandas and isinstance(frame, pandas.DataFrame):
        has_named_index = any(name is not None for name in frame.index.names)
        table = pa.Table.from_pandas(frame, preserve_index=has_named_index)
        table = _restore_nanoseconds(table, frame)
        # Arrow puts the index last, and `reset_index` puts it first.
        column_count = len(frame.columns)
        return table.select([*range(column_count, table.num_columns), *range(column_count)])
    if not hasattr(frame, "__arrow_c_stream__"):
        raise make_argument_error("from_frame's argument", frame, "a Polars, pandas or Arrow table")
    return pa.table(frame)


def _restore_nanoseconds(table: Any, frame: Any) -> Any:
    """Convert the object columns of `frame` with times again, as Arrow infers microseconds."""
    import pyarrow as pa

    from tidemill_core.columnar.arrow_values import contains_type
    from tidemill_core.formats.rows.arrow_conversion import build_array

    def is_time(data_type: Any) -> bool:
        return isinstance(data_type, pa.TimestampType | pa.DurationType)

    for index, field in enumerate(table.schema):
        level = index - len(frame.columns)
        column = frame.iloc[:, index] if level < 0 else frame.index.get_level_values(level)
        if column.dtype == object and contains_type(field.type, is_time):
            items = [
                None if is_null else item
                for item, is_null in zip(column, column.isna(), strict=True)
            ]
            table = table.set_column(index, field.name, build_array(field.name, items))
    return table
