"""Maps the suffix of an output path to an output format."""

from dataclasses import replace

from tidemill_core.errors import UsageError
from tidemill_core.formats.base import OutputFormat
from tidemill_core.formats.compression import get_codec, get_codec_for_file
from tidemill_core.formats.csv.format import Csv
from tidemill_core.formats.json_lines.format import JsonLines
from tidemill_core.formats.parquet.format import Parquet
from tidemill_core.formats.pickle_file.format import Pickle
from tidemill_core.formats.sequence_file.format import SequenceFile
from tidemill_core.formats.text.format import Text, TextOptions
from tidemill_core.limits import STDOUT_FILE_NAME

_CLASSES_BY_SUFFIX: dict[str, type[OutputFormat]] = {
    ".txt": Text,
    ".csv": Csv,
    ".tsv": Csv,
    ".jsonl": JsonLines,
    ".ndjson": JsonLines,
    ".parquet": Parquet,
    ".pickle": Pickle,
    ".seq": SequenceFile,
}
# File types that no built-in format writes.
_UNSUPPORTED_SUFFIXES = (
    *(".json", ".xml", ".html", ".yaml", ".xls", ".xlsx", ".avro", ".orc", ".arrow", ".feather"),
    *(".db", ".sqlite", ".pkl", ".zip", ".tar", ".tgz", ".7z"),
)


def infer_output_format(path: str, job_format: OutputFormat | None = None) -> OutputFormat | None:
    """Return the format of the single file `path`, or None if `path` is a directory of parts.

    `job_format` is the job's `output=`. Its options are kept if it matches the suffix.
    """
    name = path.rpartition("/")[2].lower()
    if name == STDOUT_FILE_NAME:
        return job_format or Text()
    if codec := get_codec_for_file(name):
        name = name.rpartition(".")[0]
    suffix = name[name.rfind(".") :] if "." in name else ""
    implied_class = _CLASSES_BY_SUFFIX.get(suffix)
    is_custom = job_format is not None and not isinstance(
        job_format, tuple(_CLASSES_BY_SUFFIX.values())
    )
    if is_custom or implied_class is None:
        has_job_suffix = (
            job_format is not None
            and job_format.suffix
            and path.lower().endswith(job_format.suffix.lower())
        )
        if has_job_suffix:
            return job_format
        if codec or suffix in _UNSUPPORTED_SUFFIXES:
            raise UsageError(
                f"{path} has the suffix of a file type that this job does not write. For one file, "
                f"end the name with one of {', '.join(_CLASSES_BY_SUFFIX)}, or compress text with "
                "one like .txt.gz. For a directory of parts, end it with /."
            )
        return None
    job_format = job_format or implied_class()
    # Key TAB value is valid TSV, and any text format may use .txt.
    compatible_classes = {".txt": TextOptions, ".tsv": Csv | Text}.get(suffix, implied_class)
    if not isinstance(job_format, compatible_classes):
        raise UsageError(
            f"The job's output is {type(job_format).__name__}, but {path} has the suffix of "
            f"{implied_class.__name__}. Change the suffix, or end it with / for a directory."
        )
    if not isinstance(job_format, TextOptions):
        if codec is not None and implied_class is Pickle:
            raise UsageError(f"Pickle is not compressed. Remove the last suffix of {path}.")
        if codec is not None:
            raise UsageError(
                f"{implied_class.__name__} is compressed inside the file. "
                f"Remove the last suffix of {path}, and pass compression= to the format."
            )
        return job_format
    if (job_codec := get_codec(job_format.compression)) not in (None, codec):
        assert job_codec is not None
        raise UsageError(
            f"The job's output has compression={job_format.compression!r}, "
            f"so the name {path} must end with {suffix}{job_codec.suffix}."
        )
    if suffix == ".tsv" and isinstance(job_format, Csv) and job_format.delimiter is None:
        job_format = replace(job_format, delimiter="\t")
    return replace(job_format, compression=codec.name if codec else None)
