"""Maps exceptions to `Failure` messages, whose kind and `permanent` flag decide about retries.

The coordinator, the worker daemon and task processes share this mapping.
"""

import errno
import traceback

from tidemill_core.errors import (
    ContractError,
    InputError,
    MissingDependency,
    StorageError,
    TidemillError,
    UsageError,
)
from tidemill_core.runtime.task_context import escape_surrogates, make_record_location
from tidemill_proto.job_pb2 import Failure, SkipLimit

MAX_MESSAGE_CHARACTERS = 4000
MAX_TRACEBACK_CHARACTERS = 16_000


def classify_exception(error: BaseException, default_kind: Failure.Kind) -> Failure:
    """Return the failure for `error`. An unexpected exception type is an INTERNAL failure.

    `default_kind` is for a TidemillError whose class implies no kind, such as UsageError. It
    names what the caller was processing: USER_CODE, BAD_INPUT or STORAGE.
    """
    match error:
        case StorageError() if is_disk_full(error):
            # Every worker writes to the same output, so a retry on another cannot succeed.
            advice = (
                "Free space or raise the quota there, or choose another output. On a cluster, "
                "a client's local output is written to the coordinator's store first."
            )
            return make_failure(error, Failure.STORAGE, f"{error} {advice}", permanent=True)
        case StorageError():
            return make_failure(error, Failure.STORAGE, str(error))
        case InputError():
            failure = make_failure(error, Failure.BAD_INPUT, str(error), permanent=True)
            if error.file:
                location = make_record_location(error.file, error.position, error.record)
                failure.place.CopyFrom(location)
            return failure
        case MissingDependency():
            return make_failure(error, Failure.ENVIRONMENT, str(error))
        case TidemillError():
            is_permanent = isinstance(error, ContractError | UsageError)
            return make_failure(error, default_kind, str(error), permanent=is_permanent)
        case MemoryError():
            advice = "Keep less data in memory, or give the worker more memory."
            message = f"The task ran out of memory. {advice}"
            return make_failure(error, Failure.OUT_OF_MEMORY, message)
        case OSError():
            return make_failure(error, Failure.STORAGE, summarize_exception(error))
    message = f"Internal error in Tidemill. Please report it. {summarize_exception(error)}"
    failure = make_failure(error, Failure.INTERNAL, message)
    failure.traceback = truncate_middle("".join(traceback.format_exception(error)))
    return failure


def get_skip_option(limit: SkipLimit) -> str:
    """Return the name of the option that sets `limit`, for error messages."""
    return "--skip-unreadable-records" if limit.unreadable_only else "--skip-bad-records"


def is_disk_full(error: BaseException) -> bool:
    """Return whether `error` or its direct cause has errno ENOSPC or EDQUOT."""
    codes = (getattr(exception, "errno", None) for exception in (error, error.__cause__))
    return any(code in (errno.ENOSPC, errno.EDQUOT) for code in codes)


def make_failure(
    error: BaseException, kind: Failure.Kind, message: str, *, permanent: bool = False
) -> Failure:
    """Return a failure whose message is `message` followed by the notes of `error`."""
    text = "\n".join([message, *getattr(error, "__notes__", ())])
    return Failure(
        kind=kind, message=truncate_middle(text, MAX_MESSAGE_CHARACTERS), permanent=permanent
    )


def summarize_exception(error: BaseException) -> str:
    """Return the type and message of `error`, as in the last line of a traceback."""
    if isinstance(error, SyntaxError):
        return f"{type(error).__name__}: {error}"
    return traceback.format_exception_only(error)[0].strip()


def truncate_middle(text: str, max_characters: int = MAX_TRACEBACK_CHARACTERS) -> str:
    """Return `text` cut to about `max_characters`, and valid as a protobuf string."""
    if len(text) > max_characters:
        text = f"{text[: max_characters // 2]}\n[...]\n{text[-max_characters // 2 :]}"
    return escape_surrogates(text)
