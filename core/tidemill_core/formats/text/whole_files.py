"""`tm.WholeFiles`, which reads each file as one record."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tidemill_core.errors import InputError
from tidemill_core.formats.base import FileSplit, InputFormat
from tidemill_core.formats.text.encoding import (
    HEAD_BYTES,
    check_encoding,
    check_is_text,
    is_byte_splittable,
    make_decode_error,
)
from tidemill_core.sizes import format_size

if TYPE_CHECKING:
    from tidemill_core.columnar.batches import Batch


@dataclass(kw_only=True)
class WholeFiles(InputFormat):
    """The key is the file's name, and the value is its text, or its bytes if `binary`."""

    binary: bool = False
    encoding: str = "utf-8"
    errors: str = "strict"

    def __post_init__(self) -> None:
        check_encoding(self.encoding, self.errors)

    def read(self, split: FileSplit) -> Iterator[Batch]:
        from tidemill_core.columnar.batches import ObjectBatch
        from tidemill_core.formats.text.line_splitter import (
            MAX_RECORD_BYTES,
            read_chunks,
        )

        content = bytearray()
        for chunk in read_chunks(split):
            content += chunk
            if max(len(content), split.size) > MAX_RECORD_BYTES:
                raise InputError(
                    f"{split.name} is larger than {format_size(MAX_RECORD_BYTES)}, the maximum "
                    "record size. Read it with a splittable format, such as tm.Text().",
                    file=split.name,
                )
        if not self.binary and is_byte_splittable(self.encoding):
            try:
                check_is_text(split.name, bytes(content[:HEAD_BYTES]), self.errors)
            except InputError as error:
                error.args = (f"{error} To read its bytes, pass binary=True.",)
                split.reject(error)
                return
        value: bytes | str
        try:
            value = bytes(content) if self.binary else content.decode(self.encoding, self.errors)
        except UnicodeDecodeError as error:
            rejected = make_decode_error(split.name, self.encoding, error, error.start)
            rejected.args = (f"{rejected} For files that are not text, pass binary=True.",)
            split.reject(rejected)
            return
        del content
        yield ObjectBatch(
            [split.name], [value.removeprefix("\ufeff") if isinstance(value, str) else value]
        )
