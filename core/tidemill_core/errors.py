"""User-facing errors. Any other exception is a bug in Tidemill or in user code."""

# Starts the note in a job's status that reports its first failed attempt.
FIRST_ERROR_PREFIX = "First error, in "
# Starts a note that is shown with the error of a job that did not succeed.
WARNING_PREFIX = "Warning: "
# These begin the notes that say why a job is slow.
SKEW_PREFIX = "Skew in "
STRAGGLER_PREFIX = "Straggler in "


class TidemillError(Exception):
    """An error that the user can correct. The message states the cause and the remedy."""


class UsageError(TidemillError):
    """A job cannot start because of an invalid option, job file, input or output."""


class ContractError(TidemillError):
    """A UDF emitted an invalid record, or one that the output format cannot represent."""


class TableMismatchError(ContractError):
    """A row or an output format does not fit the columns or the layout of the output."""


class InputError(TidemillError):
    """An input file is corrupt, is not in the specified format, or was modified during the job."""

    def __init__(
        self, message: str, *, file: str = "", position: object = None, record: object = None
    ) -> None:
        super().__init__(message)
        self.file = file
        self.position = position
        self.record = record


class MissingDependency(TidemillError):
    """This machine lacks a module or a program that the job needs."""


class StorageError(TidemillError):
    """A storage request failed or timed out. A retry may succeed."""


class ClusterUnreachable(TidemillError):
    """The coordinator at the address is unreachable, or rejected the token."""
