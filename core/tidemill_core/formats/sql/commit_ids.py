"""Records the commit ids that an output table has accepted, in a table beside it."""

import xxhash

from tidemill_core.formats.sql.database import Database

# The number is the version of the table's layout.
_PREFIX = "_tidemill_commits_1_"
# With the prefix, this is PostgreSQL's limit for a name.
_MAX_SUFFIX_BYTES = 43


class CommitIdTable:
    """Its user must hold the lock of the output table."""

    def __init__(self, database: Database, output_table: str) -> None:
        self._database = database
        is_short = len(output_table.encode()) <= _MAX_SUFFIX_BYTES
        self._name = _PREFIX + (
            output_table if is_short else xxhash.xxh3_64_hexdigest(output_table)
        )
        self._qualified_name = database.qualify_table(self._name)

    def add(self, commit_id: str) -> bool:
        """Record `commit_id` in the open transaction. Return False if it is already recorded."""
        database = self._database
        database.execute(
            f"CREATE TABLE IF NOT EXISTS {self._qualified_name} (commit_id text PRIMARY KEY)"
        )
        inserted_rows = database.execute(
            f"INSERT INTO {self._qualified_name} VALUES ({database.placeholder}) "
            "ON CONFLICT DO NOTHING RETURNING 1",
            commit_id,
        )
        return bool(inserted_rows)

    def drop(self) -> None:
        if self._name in self._database.list_tables(self._name):
            self._database.execute(f"DROP TABLE {self._qualified_name}")
