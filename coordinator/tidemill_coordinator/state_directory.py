"""The --state directory: private to its owner, and locked by one coordinator at a time."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tidemill_core.errors import UsageError
from tidemill_proto.credentials import ClusterKeys, CredentialError

JOURNAL_FILE_NAME = "journal.sqlite"
STORE_DIRECTORY_NAME = "store"
_LOCK_FILE_NAME = "lock"
# An empty file, which records that the journal is in PostgreSQL.
_SHARED_JOURNAL_MARKER = "uses-postgres"


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` if it is missing, and lock it. Process exit releases the lock."""
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        _make_private(directory)
        lock = (directory / _LOCK_FILE_NAME).open("wb")
    except OSError as error:
        raise UsageError(
            f"Cannot keep state in {directory}: {error.strerror}. "
            "Set --state to a directory that you own."
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"A coordinator is running on {directory}. Stop it first.") from None
        yield


def _make_private(directory: Path) -> None:
    if not directory.stat().st_mode & 0o077:
        return
    names = {path.name for path in directory.iterdir()}
    # Restricting a shared directory such as /tmp would lock out its other users.
    if names.isdisjoint({_LOCK_FILE_NAME, JOURNAL_FILE_NAME}) and names - {
        STORE_DIRECTORY_NAME,
        "lost+found",
    }:
        raise UsageError(
            f"{directory} contains other files. Set --state to a new or empty directory."
        )
    directory.chmod(0o700)


def mark_shared_journal(directory: Path) -> None:
    (directory / _SHARED_JOURNAL_MARKER).touch()


def check_no_shared_journal(directory: Path) -> None:
    """A coordinator with the cluster's keys and no lease would be a second active one."""
    if (directory / _SHARED_JOURNAL_MARKER).exists():
        raise UsageError(
            f"The journal of {directory} is in PostgreSQL. Pass its URL with --journal, "
            "or use another --state directory."
        )


def check_no_local_journal(directory: Path) -> None:
    if (directory / JOURNAL_FILE_NAME).exists():
        raise UsageError(
            f"{directory} has a SQLite journal, whose jobs --journal would ignore. Move them with "
            f"`tidemill migrate --state {directory} --journal URL`, or use another --state."
        )


def read_token(directory: Path) -> str:
    try:
        return ClusterKeys.read(directory).token.encode()
    except CredentialError as error:
        raise UsageError(str(error)) from None


def replace_token(directory: Path) -> str:
    """Return a new token, which revokes the old one. Jobs and history are kept."""
    check_no_shared_journal(directory)
    if not (directory / JOURNAL_FILE_NAME).exists():
        raise UsageError(f"{directory} is not a coordinator's state directory.")
    with lock_directory(directory):
        return ClusterKeys.create(directory).token.encode()
