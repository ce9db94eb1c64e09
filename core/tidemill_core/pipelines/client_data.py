"""The input formats of `from_items`, `from_pairs` and `from_frame`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tidemill_core.formats.base import FileSplit, InputFormat
from tidemill_core.formats.parquet.format import Parquet

if TYPE_CHECKING:
    from tidemill_core.columnar.batches import Batch

OFFSET_BYTES = 8


class ClientData(InputFormat):
    """The base of the formats of this module. The data is in a temporary file of the client."""

    # The file is removed when nothing refers to this object.
    file_owner: object = None
    # Plans, errors and job names show it instead of the path.
    source_name = "data"

    def set_record_count(self, count: int, noun: str, partitions: int | None) -> None:
        self.source_name = f"{count:,} {noun}{'s' * (count != 1)}"
        self.min_split_count = partitions or 0
        self.max_split_count = partitions or max(count, 1)


class PickledBlocks(ClientData):
    """Pickled blocks of records, then an index of the blocks, then the offset of the index."""

    splittable = True
    # The classes and functions in the records. Sending them with the job lets tasks unpickle them.
    definitions: tuple[object, ...] = ()

    def read(self, split: FileSplit) -> Iterator[Batch]:
        from tidemill_core.pipelines.client_data_exec import read_blocks

        return read_blocks(split)


class FrameRows(ClientData, Parquet):
    """The rows of a data frame, as Parquet."""
