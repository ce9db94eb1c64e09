"""The journal's PostgreSQL back end, which several coordinators share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tidemill_coordinator.journal.database import SCHEMA_VERSION, Database, Execute
from tidemill_coordinator.journal.lease import Lease
from tidemill_coordinator.journal.postgres_connection import PostgresConnection
from tidemill_core.errors import UsageError

VARIABLE_LIMIT = 65535

# One message is one transaction. The advisory lock serializes coordinators that start together.
_CREATE_TABLES = f"""
    SELECT pg_advisory_xact_lock(hashtext('tidemill'));
    DO $$ BEGIN
        -- IF NOT EXISTS would need the CREATE privilege on the database even if the schema exists.
        IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'tidemill') THEN
            CREATE SCHEMA tidemill;
        END IF;
    END $$;
    CREATE TABLE IF NOT EXISTS settings (name text PRIMARY KEY, value text NOT NULL);
    CREATE TABLE IF NOT EXISTS records (
        kind integer, job text, number bigint, body bytea NOT NULL, PRIMARY KEY (kind, job, number)
    );
    CREATE TABLE IF NOT EXISTS lease (
        number bigint PRIMARY KEY,
        holder text NOT NULL,
        renewals bigint NOT NULL,
        timeout_seconds double precision NOT NULL
    );
    INSERT INTO lease SELECT 0, '', 0, 0 WHERE NOT EXISTS (SELECT FROM lease);
    INSERT INTO settings VALUES ('version', '{SCHEMA_VERSION}') ON CONFLICT DO NOTHING;
"""


def initialize_database(connection: PostgresConnection) -> None:
    """Create the tables if they are missing, and check their version."""
    if connection.execute("SELECT to_regclass('settings')") == [(None,)]:
        connection.execute(_CREATE_TABLES)
    if read_setting(connection, "version") != str(SCHEMA_VERSION):
        raise UsageError(
            "The --journal database is from another version of Tidemill. "
            "Use that version, or another database."
        )


def read_setting(connection: PostgresConnection, name: str) -> str | None:
    rows = connection.execute("SELECT value FROM settings WHERE name = ?", [name])
    return rows[0][0] if rows else None


def set_default_setting(connection: PostgresConnection, name: str, value: str) -> str:
    """Store `value` unless the setting `name` exists, and return the setting's value."""
    connection.execute("INSERT INTO settings VALUES (?, ?) ON CONFLICT DO NOTHING", [name, value])
    return read_setting(connection, name) or value


class PostgresDatabase(Database):
    """A transaction commits only while `lease` is the current one. Every commit is synchronous."""

    is_shared = True

    def __init__(self, url: str, lease: Lease) -> None:
        self.incarnation = lease.number
        self._lease = lease
        self._writer = PostgresConnection(url)
        self._reader = PostgresConnection(url)

    def get_variable_limit(self) -> int:
        return VARIABLE_LIMIT

    @contextmanager
    def open_transaction(self, *, sync: bool) -> Iterator[Execute]:
        with self._writer.open_transaction():
            self._lease.lock_row(self._writer)
            yield self._writer.execute

    def query(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self._reader.execute(statement, parameters)

    def interrupt(self) -> None:
        self.close()

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
