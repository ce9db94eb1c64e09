"""Matches a job's CSV output with the first row of a table that it adds files to."""

import codecs
import io
from typing import TYPE_CHECKING

from tidemill_core.formats.csv.sniffer import Dialect
from tidemill_core.formats.table_checks import make_mismatch_error

if TYPE_CHECKING:
    from tidemill_core.formats.csv.format import Csv


def find_table_columns(first_row: bytes, options: Csv) -> list[str]:
    """Return the fields that the job must write, in order."""
    decoder = codecs.getincrementaldecoder(options.encoding)("replace")
    text = decoder.decode(first_row).removeprefix("\ufeff")
    dialect = Dialect(options.delimiter or ",", options.quote)
    labels: list[str] = next(dialect.create_reader(io.StringIO(text, newline="")), [])
    declared = [
        field.name for field in options.drop_partition_columns().get_declared_schema().fields
    ]
    if options.header is None or options.header is True:
        if extra := [name for name in declared if name not in labels]:
            raise make_mismatch_error(f"its columns are {labels}, and the job has {extra[0]!r}")
        if not labels or len(set(labels)) < len(labels):
            raise make_mismatch_error(f"its header {labels} does not have distinct names")
        return labels
    if options.header is not False and list(options.header) != labels:
        raise make_mismatch_error(f"its header is {labels}, and the job's is {options.header}")
    if len(declared) != len(labels):
        raise make_mismatch_error(
            f"its header does not name the fields, so columns= must list all {len(labels)} in order"
        )
    return declared
