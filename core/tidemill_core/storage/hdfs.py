"""HDFS through the WebHDFS REST API, which needs no JVM and reports block locations."""

import errno
import getpass
import http.client
import itertools
import json
import os
import posixpath
import re
import socket
import string
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any, BinaryIO
from urllib.parse import quote, urlencode, urlsplit

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from tidemill_core.errors import UsageError
from tidemill_core.retry import RetryPolicy, call_with_retry
from tidemill_core.storage.fencing import check_write_fence
from tidemill_core.storage.file_versions import UNDER_CONSTRUCTION
from tidemill_core.storage.filesystem import (
    CHUNK_BYTES,
    FileChangedError,
    FileEntry,
    FileSystem,
    NameFilter,
    RandomAccessReader,
    make_os_error,
    make_partial_path,
)
from tidemill_core.storage.remote_io import RangeReader, open_chunked_writer
from tidemill_proto.job_pb2 import StoredBlock

NAMENODES_VARIABLE = "TIDEMILL_WEBHDFS"
NAMESERVICE_VARIABLE = "TIDEMILL_HDFS_NAMESERVICE"
_WEB_PORT = 9870
_DEFAULT_RPC_PORTS = (8020, 9000, 9820)
_CONNECT_TIMEOUT_SECONDS = 5
_READ_TIMEOUT_SECONDS = 120
_NETWORK_ERRORS = (urllib3.exceptions.HTTPError, http.client.HTTPException, OSError)
_ERRNO_BY_EXCEPTION = {
    "AccessControlException": errno.EACCES,
    "DSQuotaExceededException": errno.EDQUOT,
    "FileAlreadyExistsException": errno.EEXIST,
    "AlreadyBeingCreatedException": errno.EEXIST,
    "FileNotFoundException": errno.ENOENT,
    "NSQuotaExceededException": errno.EDQUOT,
    "ParentNotDirectoryException": errno.ENOTDIR,
    "RetriableException": errno.ECONNRESET,
    "StandbyException": errno.ECONNRESET,
}


class _NameNodeUnreachable(OSError):
    """Not a ConnectionError, so that RangeReader does not repeat the retries."""


class _DataNodeUnreachable(OSError):
    """The DataNode that the NameNode selected did not accept the request."""


_NAMENODE_POLICY = RetryPolicy(
    retry_on=(_NameNodeUnreachable, ConnectionError),
    max_attempts=4,
    initial_delay_seconds=0.2,
    multiplier=5,
    max_delay_seconds=3,
)
# With several NameNodes, none is active until ZooKeeper's session and the fencing have timed out.
_FAILOVER_POLICY = replace(_NAMENODE_POLICY, max_attempts=None, timeout_seconds=60)
_DATANODE_POLICY = RetryPolicy(
    retry_on=_DataNodeUnreachable,
    max_attempts=16,
    initial_delay_seconds=0.001,
    max_delay_seconds=0.01,
)


def get_namenode_urls(authority: str) -> list[str]:
    """Return the WebHDFS base URLs of the NameNodes of `hdfs://authority`."""
    parts = urlsplit(f"//{authority}")
    try:
        port = parts.port
    except ValueError:
        raise UsageError(f"hdfs://{authority} has no valid port.") from None
    if port is None and (configured_urls := os.environ.get(NAMENODES_VARIABLE)):
        urls = [url.strip().rstrip("/") for url in configured_urls.split(",")]
        aliases = {os.environ.get(NAMESERVICE_VARIABLE, "").lower()}
        aliases.update(urlsplit(url).hostname or "" for url in urls)
        if parts.hostname and parts.hostname not in aliases:
            raise UsageError(
                f"hdfs://{authority} is not a host in {NAMENODES_VARIABLE}. If it names that "
                f"cluster, set {NAMESERVICE_VARIABLE}={authority}. For another cluster, add its "
                f"port, as in hdfs://{authority}:8020."
            )
        return urls
    if not parts.hostname:
        raise UsageError(f"Give a NameNode, as in hdfs://HOST/PATH, or set {NAMENODES_VARIABLE}.")
    if port is None or port in _DEFAULT_RPC_PORTS:
        return [f"http://{authority.removesuffix(f':{port}')}:{_WEB_PORT}"]
    return [f"http://{authority}"]


def _parse_error_response(status: int, body: bytes) -> OSError:
    try:
        remote = json.loads(body)["RemoteException"]
        message = (remote.get("message") or remote["exception"]).partition("\n")[0]
        return make_os_error(_ERRNO_BY_EXCEPTION.get(remote["exception"], errno.EIO), message)
    except ValueError, LookupError, TypeError:
        if status == 401:
            return make_os_error(errno.EACCES, "HDFS requires Kerberos, which is not supported")
        return make_os_error(
            errno.EIO,
            f"The HTTP {status} response is not from WebHDFS. Give the NameNode's HTTP "
            f"port, usually {_WEB_PORT}",
        )


def _make_entry(path: str, status: dict[str, Any]) -> FileEntry:
    modified_ms = status["modificationTime"]
    if status["type"] == "DIRECTORY":
        return FileEntry(path, True, 0, modified_ms / 1000)
    version = f"{status.get('fileId', 0):x}-{modified_ms:x}"
    return FileEntry(path, False, status["length"], modified_ms / 1000, version)


class HdfsFileSystem(FileSystem):
    def __init__(self, authority: str) -> None:
        self._authority = authority
        self._namenodes = get_namenode_urls(authority)
        self._user = os.environ.get("HADOOP_USER_NAME") or getpass.getuser()
        timeout = urllib3.Timeout(connect=_CONNECT_TIMEOUT_SECONDS, read=_READ_TIMEOUT_SECONDS)
        self._http = urllib3.PoolManager(64, maxsize=8, retries=False, timeout=timeout)

    def _call_namenode(self, method: str, operation: str, path: str, **options: object) -> Any:
        query = urlencode({"op": operation, "user.name": self._user, **options}, quote_via=quote)

        def try_each_namenode() -> Any:
            error: OSError
            for namenode in self._namenodes:
                url = f"{namenode}/webhdfs/v1{quote(path)}?{query}"
                if method != "GET":
                    check_write_fence()
                try:
                    response = self._http.request(method, url, redirect=False)
                except _NETWORK_ERRORS:
                    error = _NameNodeUnreachable(
                        errno.EIO, f"No NameNode serves WebHDFS at {namenode}"
                    )
                    continue
                if response.status == 200 and response.data[:1] in (b"", b"{"):
                    # Try the active NameNode first in later calls.
                    self._namenodes = sorted(self._namenodes, key=namenode.__ne__)
                    return json.loads(response.data or b"{}")
                error = _parse_error_response(response.status, response.data)
                if not isinstance(error, ConnectionError):
                    break
            raise error

        policy = _FAILOVER_POLICY if len(self._namenodes) > 1 else _NAMENODE_POLICY
        return call_with_retry(try_each_namenode, policy)

    def _call_datanode[T](
        self,
        connect_datanode: Callable[[str], T],
        method: str,
        operation: str,
        path: str,
        **options: object,
    ) -> T:
        """Return `connect_datanode(url)` for a DataNode that the NameNode selects.

        A NameNode keeps selecting a dead DataNode for minutes, so retries exclude failed hosts.
        """
        dead_hosts: set[str] = set()
        # Alternate attempts exclude none: a host may have several DataNodes, or the only replica.
        should_exclude = itertools.cycle((False, True))
        failure_message = ""

        def try_datanode() -> T:
            nonlocal failure_message
            exclusion = {"excludedatanodes": ",".join(dead_hosts)} if next(should_exclude) else {}
            try:
                response = self._call_namenode(
                    method, operation, path, noredirect="true", **options, **exclusion
                )
            except OSError:
                if not exclusion:
                    raise
                raise _DataNodeUnreachable(errno.EIO, failure_message) from None
            try:
                # The NameNode leaves non-ASCII characters in the location unescaped.
                return connect_datanode(quote(response["Location"], safe=string.punctuation))
            except _NETWORK_ERRORS:
                datanode = urlsplit(response["Location"])
                with suppress(OSError):
                    dead_hosts.add(socket.gethostbyname(datanode.hostname))
                failure_message = f"No DataNode is reachable. The last tried was {datanode.netloc}"
                raise _DataNodeUnreachable(errno.EIO, failure_message) from None

        return call_with_retry(try_datanode, _DATANODE_POLICY)

    def get_url(self, path: str) -> str:
        return f"hdfs://{self._authority}{path}"

    def stat(self, path: str) -> FileEntry | None:
        try:
            return _make_entry(
                path, self._call_namenode("GET", "GETFILESTATUS", path)["FileStatus"]
            )
        except FileNotFoundError, NotADirectoryError:
            return None

    def list_directory(self, directory: str, name_filter: NameFilter = bool) -> list[FileEntry]:
        entries: list[FileEntry] = []
        page_options: dict[str, str] = {}
        while True:
            page = self._call_namenode("GET", "LISTSTATUS_BATCH", directory, **page_options)[
                "DirectoryListing"
            ]
            for status in page["partialListing"]["FileStatuses"]["FileStatus"]:
                # With a capital in a parameter's name, Hadoop percent-decodes the values twice.
                name = page_options["startafter"] = status["pathSuffix"]
                if name and name_filter(name):
                    entries.append(_make_entry(posixpath.join(directory, name), status))
            if not page["remainingEntries"]:
                return entries

    def get_size_and_version(self, file: FileEntry) -> tuple[int, str]:
        return self.get_input_metadata(file)[:2]

    def get_input_metadata(self, file: FileEntry) -> tuple[int, str, list[StoredBlock]]:
        # Unlike GETFILEBLOCKLOCATIONS, this also reports whether a writer has the file open.
        located = self._call_namenode("GET", "GET_BLOCK_LOCATIONS", file.path)["LocatedBlocks"]
        if located["isUnderConstruction"]:
            # The NameNode's length omits flushed bytes of the last block. A DataNode's does not.
            with closing(self._request_range(file.path, 0, is_under_construction=True)) as response:
                size = int(response.headers["Content-Length"])
            return size, file.version.partition("-")[0] + UNDER_CONSTRUCTION, []
        blocks = []
        for block in located["locatedBlocks"]:
            if (offset := block["startOffset"]) >= file.size:
                continue
            hosts = [node["hostName"] for node in block["locations"]]
            # Every worker has a loopback address, so one does not identify a host.
            hosts += [n["ipAddr"] for n in block["locations"] if not n["ipAddr"].startswith("127.")]
            length = min(block["block"]["numBytes"], file.size - offset)
            blocks.append(StoredBlock(offset=offset, length=length, hosts=dict.fromkeys(hosts)))
        return file.size, file.version, blocks

    def matches_version(self, entry: FileEntry, size: int, version: str) -> bool:
        is_same_file = entry.version.partition("-")[0] == version.partition("-")[0]
        has_grown = entry.size > size or version.endswith(UNDER_CONSTRUCTION)
        return entry.version == version or (is_same_file and has_grown)

    def shares_file(self, other: FileSystem, path: str) -> bool:
        # A NameNode has many addresses, so compare the file's id, size and modification time.
        return other is self or (
            isinstance(other, HdfsFileSystem) and self.stat(path) == other.stat(path)
        )

    def _request_range(
        self, path: str, offset: int, *, is_under_construction: bool, **options: object
    ) -> urllib3.BaseHTTPResponse:
        def send_request(url: str) -> urllib3.BaseHTTPResponse:
            if is_under_construction:
                url = re.sub(r"(?<=[?&]offset=)0", str(offset), url)
            return self._http.request("GET", url, preload_content=False)

        # The NameNode rejects an offset beyond the length that it knows.
        namenode_offset = 0 if is_under_construction else offset
        response = self._call_datanode(
            send_request, "GET", "OPEN", path, offset=namenode_offset, **options
        )
        if response.status != 200:
            with closing(response):
                raise _parse_error_response(response.status, response.data)
        return response

    def open(self, path: str, size: int, version: str) -> RandomAccessReader:
        def fetch_range(start: int, end: int) -> Generator[bytes]:
            if version and self.find_changed_file([(path, size, version)]):
                raise FileChangedError
            response = self._request_range(
                path,
                start,
                is_under_construction=version.endswith(UNDER_CONSTRUCTION),
                length=end - start,
            )
            with closing(response):
                try:
                    yield from response.stream(CHUNK_BYTES)
                except _NETWORK_ERRORS as error:
                    raise make_os_error(
                        errno.ECONNRESET, "The DataNode connection failed"
                    ) from error

        return RangeReader(size, fetch_range)

    @contextmanager
    def _write(self, path: str) -> Iterator[BinaryIO]:
        def connect_datanode(url: str) -> HTTPConnection:
            parts = urlsplit(url)
            connection_type = HTTPSConnection if parts.scheme == "https" else HTTPConnection
            connection = connection_type(
                parts.hostname or "", parts.port, timeout=_CONNECT_TIMEOUT_SECONDS
            )
            connection.connect()
            connection.sock.settimeout(_READ_TIMEOUT_SECONDS)
            connection.putrequest("PUT", f"{parts.path}?{parts.query}")
            connection.putheader("Transfer-Encoding", "chunked")
            connection.endheaders()
            return connection

        def check_response() -> None:
            try:
                response = http.client.HTTPConnection.getresponse(connection)
                status, body = response.status, response.read()
            except _NETWORK_ERRORS as error:
                raise make_os_error(errno.EIO, "The DataNode connection failed") from error
            if status != 201:
                raise _parse_error_response(status, body)

        def send_chunk(data: bytes) -> None:
            try:
                connection.send(b"%x\r\n%b\r\n" % (len(data), data))
            except OSError:
                check_response()
                raise

        connection = self._call_datanode(
            connect_datanode, "PUT", "CREATE", path, createparent="false"
        )
        with closing(connection):
            with open_chunked_writer(send_chunk) as file:
                yield file
            send_chunk(b"")
            check_response()

    @contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        partial_path = make_partial_path(path)
        try:
            with self._write(partial_path) as file:
                yield file
            self.rename(partial_path, path)
        except BaseException:
            with suppress(OSError):
                self.remove(partial_path)
            raise

    def create_exclusive(self, path: str, content: bytes, *, durable: bool = True) -> None:
        partial_path = make_partial_path(path)
        with self._write(partial_path) as file:
            file.write(content)
        if not self._call_namenode("PUT", "RENAME", partial_path, destination=path)["boolean"]:
            self.remove(partial_path)
            raise make_os_error(errno.EEXIST)

    def make_directory(self, path: str, *, private: bool = False) -> None:
        try:
            if private:
                # Create the parents separately, so that they do not get mode 700.
                self._call_namenode("PUT", "MKDIRS", posixpath.dirname(path))
            self._call_namenode("PUT", "MKDIRS", path, permission="700" if private else "755")
        except FileExistsError:
            raise make_os_error(errno.ENOTDIR) from None

    def rename(self, source: str, target: str) -> None:
        self._call_namenode("PUT", "RENAME", source, destination=target, renameoptions="OVERWRITE")

    def remove(self, path: str) -> None:
        self._call_namenode("DELETE", "DELETE", path, recursive="true")

    def move_to_trash(self, path: str) -> str | None:
        if not self._call_namenode("GET", "GETSERVERDEFAULTS", "/")["FsServerDefaults"][
            "trashInterval"
        ]:
            return None
        trash_root = self._call_namenode("GET", "GETTRASHROOT", path)["Path"]
        if f"{path}/".startswith(f"{trash_root}/"):
            return None
        target = f"{trash_root}/Current{path}"
        if self.stat(target):
            target += str(time.time_ns() // 10**6)
        self.make_directory(trash_root, private=True)
        self.make_directory(posixpath.dirname(target))
        self.rename(path, target)
        return target
