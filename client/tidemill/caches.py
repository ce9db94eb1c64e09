"""The client side of `cache()`: submits cache jobs, checks their inputs and renews their leases."""

import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from tidemill.connection import Connection, limit_reconnect_timeout
from tidemill.options import SubmitOptions
from tidemill.submission import resolve_environment, to_path_list
from tidemill_core.errors import TidemillError
from tidemill_core.limits import CACHE_LEASE_SECONDS
from tidemill_core.pipelines.cache_snapshots import add_upstream_jobs
from tidemill_core.pipelines.caching import CacheJob
from tidemill_core.pipelines.logical_plan import CacheHandle
from tidemill_core.side_files import SideFileEntry
from tidemill_core.storage import is_client_path, list_inputs
from tidemill_proto.cluster_pb2 import CacheLeaseRequest

RENEWAL_INTERVAL_SECONDS = CACHE_LEASE_SECONDS / 6
_RELEASE_TIMEOUT_SECONDS = 2
# A cache job gets these options of the action that creates it. An action that differs in one of
# the first kind computes the pipeline again.
_RESULT_OPTIONS = ("conf", "env", "files", "dependencies", "wheels", "reducers", "split_size")
_EXECUTION_OPTIONS = ("priority", "backups", "stall_timeout", "vectorize", "profile")

# Takes a cache job, its options and the ids of the cache jobs that it may read. Returns its id.
type CacheSubmitter = Callable[[CacheJob, SubmitOptions, Mapping[str, str]], str]

_registries: weakref.WeakSet[CacheRegistry] = weakref.WeakSet()


@dataclass(frozen=True)
class _CacheEntry:
    job_id: str
    # Dead once no pipeline can read the cache.
    handle: weakref.ref[CacheHandle]
    # The options and the versions of the client's files that the cache job was submitted with.
    signature: object


class CacheRegistry:
    """The cache jobs that one connection holds."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._entries_by_cache_id: dict[str, _CacheEntry] = {}
        # Held while jobs are submitted, so the renewal thread must not need it.
        self._submission_lock = threading.Lock()
        self._closed = threading.Event()
        self._owner_pid = os.getpid()
        _registries.add(self)
        threading.Thread(target=self._renew_leases, name="tidemill-caches", daemon=True).start()

    def bind_caches(
        self, jobs: Sequence[CacheJob], options: SubmitOptions, submit: CacheSubmitter
    ) -> dict[str, str]:
        """Return a job id by cache id, submitting each of `jobs` that has no current cache job.

        `jobs` must be in topological order.
        """
        all_options: Mapping[str, Any] = options
        passed_names = all_options.keys() & {*_RESULT_OPTIONS, *_EXECUTION_OPTIONS}
        job_options = cast(SubmitOptions, {name: all_options[name] for name in passed_names})
        option_values = {name: all_options.get(name) for name in _RESULT_OPTIONS}
        option_values["env"] = resolve_environment(options.get("env") or {})
        option_files = to_path_list(options.get("files"))
        list_versions = cache(_list_file_versions)

        @cache
        def get_signature(job: CacheJob) -> object:
            side_files = map(SideFileEntry.parse, [*job.list_side_files(), *option_files])
            paths = [*job.list_input_patterns(), *(entry.source for entry in side_files)]
            return repr(option_values), list(map(list_versions, paths))

        with self._submission_lock:
            job_ids = self._find_current_jobs(jobs, get_signature)
            missing_jobs = add_upstream_jobs([job for job in jobs if job.handle.id not in job_ids])
            try:
                for job in (each for each in missing_jobs if each.handle.id not in job_ids):
                    self.release_cache(job.handle.id)
                    job_ids[job.handle.id] = job_id = submit(job, job_options, job_ids)
                    entry = _CacheEntry(job_id, weakref.ref(job.handle), get_signature(job))
                    self._entries_by_cache_id[job.handle.id] = entry
            finally:
                # An unpersisted cache is needed only by the cache jobs that were just submitted.
                for job in (each for each in missing_jobs if not each.handle.is_enabled):
                    self.release_cache(job.handle.id)
        return {job.handle.id: job_ids[job.handle.id] for job in jobs}

    def _find_current_jobs(
        self, jobs: Sequence[CacheJob], get_signature: Callable[[CacheJob], object]
    ) -> dict[str, str]:
        """Return the job id, by cache id, for each of `jobs` whose stored pairs are current."""
        job_ids = {}
        for job in jobs:
            # Computed even with no entry, so that it is older than the job's listing of the files.
            signature = get_signature(job)
            entry = self._entries_by_cache_id.get(job.handle.id)
            if entry and entry.signature == signature:
                job_ids[job.handle.id] = entry.job_id
        current_ids = self._update_leases(renewed_job_ids=job_ids.values(), check_inputs=True)
        return {cache_id: job_id for cache_id, job_id in job_ids.items() if job_id in current_ids}

    def release_cache(self, cache_id: str) -> None:
        entry = self._entries_by_cache_id.pop(cache_id, None)
        if entry and self._owner_pid == os.getpid():
            self._release_jobs([entry.job_id])

    def close(self, *, release: bool) -> None:
        """Stop renewing the leases, and release them now if `release` is set."""
        self._closed.set()
        entries, self._entries_by_cache_id = self._entries_by_cache_id, {}
        if release and entries and self._owner_pid == os.getpid():
            self._release_jobs([entry.job_id for entry in entries.values()])

    def _release_jobs(self, job_ids: list[str]) -> None:
        # If the coordinator is unavailable, the leases expire instead.
        with suppress(TidemillError), limit_reconnect_timeout(_RELEASE_TIMEOUT_SECONDS):
            self._update_leases(released_job_ids=job_ids)

    def _update_leases(self, **fields: Any) -> set[str]:
        method = self._connection.jobs.UpdateCacheLeases
        return set(self._connection.call(method, CacheLeaseRequest(**fields)).job_ids)

    def _renew_leases(self) -> None:
        while not self._closed.wait(RENEWAL_INTERVAL_SECONDS):
            # gRPC raises ValueError if the channel has just been closed.
            with suppress(TidemillError, ValueError):
                for cache_id, entry in list(self._entries_by_cache_id.items()):
                    if entry.handle() is None:
                        self.release_cache(cache_id)
                if entries := list(self._entries_by_cache_id.values()):
                    self._update_leases(renewed_job_ids=[entry.job_id for entry in entries])


def release_cache_everywhere(cache_id: str) -> None:
    for registry in list(_registries):
        registry.release_cache(cache_id)


def _list_file_versions(pattern: str) -> object:
    """Return a value that changes with the client's files at `pattern`."""
    if not is_client_path(pattern):
        return None  # The coordinator checks these.
    try:
        return [(file.url, file.size, file.version) for file in list_inputs(pattern)]
    except TidemillError as error:
        # If the job needs the files, its submission raises the error.
        return str(error)
