"""A connection to the journal's PostgreSQL database. No error message contains its password."""

import os
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from tidemill_coordinator.journal.database import JournalUnavailableError
from tidemill_core.errors import MissingDependency, UsageError

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict, make_conninfo
except ModuleNotFoundError:
    raise MissingDependency(
        "--journal needs psycopg. In a clone of Tidemill, run: pip install '.[postgres]'"
    ) from None

# A URL may override these. They detect a dead server in seconds, where TCP would take minutes.
_DEFAULT_PARAMETERS = {
    "application_name": "tidemill",
    "connect_timeout": "3",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "keepalives_count": "5",
    "tcp_user_timeout": "7000",
}
_SESSION_SETTINGS = """
    SET search_path = tidemill;
    -- The lease's row locks rely on this level.
    SET default_transaction_isolation = 'read committed';
    -- A transaction that a network failure has orphaned would block its own retry.
    SET idle_in_transaction_session_timeout = '10s';
    -- If a crash of the server lost a commit, the coordinator would continue with gaps.
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off';
"""


class LockTimeoutError(JournalUnavailableError):
    """A statement exceeded `lock_timeout`."""


def _parse_url(url: str) -> str:
    """Return the libpq connection string for `url`, with the default parameters."""
    # The messages of these errors can quote the password.
    with suppress(psycopg.Error, UnicodeError):
        parameters = conninfo_to_dict(url)
        # An unescaped @ or / moves part of the password into these, which errors do quote.
        location = "".join(str(parameters.get(name, "")) for name in ("host", "port", "dbname"))
        if url.startswith(("postgresql://", "postgres://")) and "@" not in location:
            return make_conninfo("", **(_DEFAULT_PARAMETERS | parameters))
    raise UsageError(
        "--journal is invalid. Expected postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with "
        "special characters percent-encoded, as in %40 for @."
    )


class PostgresConnection:
    """Connects at first use, and again after an error. One thread uses it, and any may close it."""

    def __init__(self, url: str) -> None:
        self._conninfo = _parse_url(url)
        self._connection: psycopg.Connection[Any] | None = None
        # A duplicate of the connection's descriptor, for `close`.
        self._socket: socket.socket | None = None
        self._is_closed = False
        self._lock = threading.RLock()

    def is_server_ready(self) -> bool:
        """Return whether the server accepts connections, whatever the user and the database."""
        return psycopg.pq.PGconn.ping(self._conninfo.encode()) == psycopg.pq.Ping.OK

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Run `statement`, which has `?` placeholders, and return its rows."""
        with self._use_connection() as connection:
            cursor = connection.execute(
                statement.replace("?", "%s").encode(), parameters or None, binary=bool(parameters)
            )
            return cursor.fetchall() if cursor.description else []

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        with self._use_connection() as connection:
            connection.execute("BEGIN")
            yield
            connection.execute("COMMIT")

    @contextmanager
    def _use_connection(self) -> Iterator[psycopg.Connection[Any]]:
        with self._lock:
            try:
                yield self._connection or self._connect()
            except BaseException as error:
                # This also rolls back an open transaction.
                self._disconnect()
                if not isinstance(error, psycopg.Error):
                    raise
                is_timeout = isinstance(error, psycopg.errors.LockNotAvailable)
                reason = str(error).strip().partition("\n")[0].rstrip(".")
                raise (LockTimeoutError if is_timeout else JournalUnavailableError)(
                    f"The journal's database failed: {reason}."
                ) from None

    def _connect(self) -> psycopg.Connection[Any]:
        if self._is_closed:
            raise JournalUnavailableError("The coordinator is stopping.")
        # Statements vary in their row count, so preparing them would not pay.
        self._connection = psycopg.connect(self._conninfo, autocommit=True, prepare_threshold=None)
        self._socket = socket.socket(fileno=os.dup(self._connection.fileno()))
        self._connection.execute(_SESSION_SETTINGS)
        return self._connection

    def _disconnect(self) -> None:
        for resource in (self._connection, self._socket):
            if resource is not None:
                resource.close()
        self._connection = self._socket = None

    def close(self) -> None:
        """Fail the pending call, which could wait forever for a hung server, and all later ones."""
        self._is_closed = True
        while not self._lock.acquire(timeout=0.05):
            if pending_socket := self._socket:
                with suppress(OSError):
                    pending_socket.shutdown(socket.SHUT_RDWR)
        self._disconnect()
        self._lock.release()
