"""The built-in input and output formats. Importing them loads neither Polars nor NumPy."""

from tidemill_core.formats.csv.format import Csv
from tidemill_core.formats.custom import FilePart, Format
from tidemill_core.formats.external import NoOutput
from tidemill_core.formats.json_lines.format import JsonLines
from tidemill_core.formats.parquet.format import Parquet
from tidemill_core.formats.pickle_file.format import Pickle
from tidemill_core.formats.registry import infer_output_format
from tidemill_core.formats.sequence_file.format import SequenceFile
from tidemill_core.formats.sql.format import Sql
from tidemill_core.formats.text.format import KeyValueText, Text
from tidemill_core.formats.text.whole_files import WholeFiles

__all__ = [
    "Csv",
    "FilePart",
    "Format",
    "JsonLines",
    "KeyValueText",
    "NoOutput",
    "Parquet",
    "Pickle",
    "SequenceFile",
    "Sql",
    "Text",
    "WholeFiles",
    "infer_output_format",
]
