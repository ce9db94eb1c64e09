"""The symbolic links in the store through which lease holders write. See `storage/fencing.py`."""

import os
import re

from tidemill_coordinator.journal.lease import Lease
from tidemill_coordinator.store import Store
from tidemill_core.errors import UsageError
from tidemill_core.storage import store_layout as layout
from tidemill_core.storage.filesystem import translate_os_errors
from tidemill_core.storage.local import LOCAL

_LINK_NAME = re.compile(r"lease-(\d+)-\w+")


def replace_root_link(lease: Lease, store: Store) -> str:
    """Create and return the link of `lease`, and delete the links of earlier leases.

    A remote store has no links, so each write there has only the check of the lease before it.
    """
    if store.filesystem.backing is not LOCAL:
        return ""
    directory = store.filesystem.get_backing_path(layout.RESERVED)
    root_link = f"{directory}/lease-{lease.number}-{lease.holder}"
    with translate_os_errors(f"create a symbolic link in the store, at {root_link}", UsageError):
        os.symlink("/", root_link)
        for name in os.listdir(directory):
            if (match := _LINK_NAME.fullmatch(name)) and int(match[1]) < lease.number:
                LOCAL.remove(f"{directory}/{name}")
    return root_link
