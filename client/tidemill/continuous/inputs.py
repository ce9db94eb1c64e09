"""Uploads the client's files of one batch to a remote cluster's store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy

from tidemill.transfer.copier import translate_transfer_errors
from tidemill_core.storage import is_client_path
from tidemill_core.storage.local import LOCAL
from tidemill_core.storage.staging import get_staging_directory
from tidemill_core.storage.store_client import StoreClient
from tidemill_core.storage.store_layout import OUTPUTS
from tidemill_proto.job_pb2 import InputFile


@contextmanager
def upload_batch_files(
    store: StoreClient | None, batch_id: str, files: Sequence[InputFile]
) -> Iterator[Sequence[InputFile]]:
    """Yield `files`, with the client's replaced by copies that exist until the block ends.

    Ordinary uploads would keep days of the stream in the store. Copies that a killed driver leaves
    are in a staging directory, which the store deletes once it has been abandoned.
    """
    if store is None or not any(is_client_path(file.name) for file in files):
        yield files
        return
    parent_directory = f"{OUTPUTS}/batch-{batch_id}"
    directory = get_staging_directory(f"{parent_directory}/input")
    copies = [deepcopy(file) for file in files]
    files_by_path = {}
    for index, (file, copy) in enumerate(zip(files, copies, strict=True)):
        if is_client_path(file.name):
            files_by_path[path := f"{directory}/{index}"] = file
            copy.url, copy.version = store.get_url(path), ""

    def write_files() -> None:
        store.write_files(
            (path, LOCAL.read_chunks(file.url.removeprefix("file://"), file.size, file.version))
            for path, file in files_by_path.items()
        )

    with translate_transfer_errors("upload the stream's new files"):
        store.make_directory(directory)
        store.call_with_retry(write_files)
    yield copies
    with suppress(OSError):
        store.remove(parent_directory)
