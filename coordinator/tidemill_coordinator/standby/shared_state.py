"""What all coordinators of a cluster must agree on: the keys and the store."""

import json
import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tidemill_coordinator.journal.database import JournalUnavailableError
from tidemill_coordinator.journal.postgres import (
    initialize_database,
    read_setting,
    set_default_setting,
)
from tidemill_coordinator.journal.postgres_connection import PostgresConnection
from tidemill_coordinator.store import Store
from tidemill_core.errors import UsageError
from tidemill_core.storage import store_layout as layout
from tidemill_core.storage.filesystem import translate_os_errors
from tidemill_proto.credentials import ClusterKeys, CredentialError

KEYS_SETTING = "keys"
_STORE_SETTING = "store"


@contextmanager
def open_database(url: str) -> Iterator[PostgresConnection]:
    """Connect for one command, which fails at once if the database is unavailable."""
    with closing(PostgresConnection(url)) as connection:
        try:
            initialize_database(connection)
            yield connection
        except (JournalUnavailableError, CredentialError) as error:
            raise UsageError(str(error)) from None


def load_keys(connection: PostgresConnection, state: Path | None = None) -> ClusterKeys:
    """Return the cluster's keys. A new database gets those in `state`, or else new ones."""
    text = read_setting(connection, KEYS_SETTING)
    if text is None:
        keys = ClusterKeys.read_or_create(state) if state else ClusterKeys.generate()
        text = set_default_setting(connection, KEYS_SETTING, keys.encode())
    return ClusterKeys.decode(text, "The setting `keys` in the --journal database")


def read_token(url: str) -> str:
    with open_database(url) as connection:
        return load_keys(connection).token.encode()


def replace_token(url: str) -> str:
    """Return a new token. The active coordinator loses its lease, which revokes the old one."""
    keys = ClusterKeys.generate()
    with open_database(url) as connection, connection.open_transaction():
        connection.execute("DELETE FROM settings WHERE name = ?", [KEYS_SETTING])
        set_default_setting(connection, KEYS_SETTING, keys.encode())
        # The timeout stays, so the next holder waits until this one has stopped acting.
        connection.execute("UPDATE lease SET holder = ''")
    return keys.token.encode()


def check_same_store(connection: PostgresConnection, store: Store) -> None:
    """Raise UsageError unless `store` is the cluster's store. The first call records it.

    Stores are compared by a random id, since a path can name different disks on two machines.
    """
    filesystem = store.filesystem
    with translate_os_errors(f"use {filesystem.backing_url} as the store", UsageError):
        setting = read_setting(connection, _STORE_SETTING)
        if setting is None:
            new_id = secrets.token_hex(8)
            # An empty file with the id in its name, so that concurrent starts overwrite nothing.
            with filesystem.create(layout.STORE_ID_PREFIX + new_id):
                pass
            filesystem.sync_directory(layout.RESERVED)
            description = json.dumps({"id": new_id, "url": filesystem.backing_url})
            setting = set_default_setting(connection, _STORE_SETTING, description)
        expected = json.loads(setting)
        id_path = layout.STORE_ID_PREFIX + expected["id"]
        if filesystem.stat(id_path):
            return
    own_location, expected_location = (
        url.removeprefix("file://") for url in (filesystem.backing_url, expected["url"])
    )
    raise UsageError(
        f"The store {own_location} is not the store of this cluster, which was first "
        f"used at {expected_location}. Give every coordinator the same --store: a directory on a "
        "shared file system, or an s3:// or hdfs:// URL. If that store is lost or was a mistake, "
        f"create the empty file {own_location}{id_path} to use this one instead."
    )
