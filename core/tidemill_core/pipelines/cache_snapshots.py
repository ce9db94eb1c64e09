"""The code that each cache was first computed with, so that it is computed again with the same.

Pickling its functions again would capture the current values of their globals, such as the last
value of a loop variable.
"""

import weakref
from dataclasses import dataclass
from itertools import count

from tidemill_core.pipelines.caching import CacheJob
from tidemill_core.pipelines.logical_plan import CacheHandle
from tidemill_proto.job_pb2 import Code


@dataclass(frozen=True)
class CacheSnapshot:
    # Higher than that of each of `upstream_jobs`.
    sequence: int
    # Only the pickled job and the sources.
    code: Code
    # The caches that it read. Each needs its own snapshot's code, even after `unpersist()`.
    upstream_jobs: list[CacheJob]


_snapshots: weakref.WeakKeyDictionary[CacheHandle, CacheSnapshot] = weakref.WeakKeyDictionary()
_sequence = count()


def apply_snapshot(job: CacheJob, code: Code) -> None:
    """Give `code` the functions of the snapshot of `job`. The first call takes it from `code`."""
    if job.handle not in _snapshots:
        saved_code = Code(pickled_job=code.pickled_job, sources=code.sources)
        _snapshots[job.handle] = CacheSnapshot(next(_sequence), saved_code, job.list_cache_jobs())
    code.ClearField("sources")
    code.MergeFrom(_snapshots[job.handle].code)


def add_upstream_jobs(jobs: list[CacheJob]) -> list[CacheJob]:
    """Return `jobs` and all caches that their snapshots read, preserving a topological order."""
    all_jobs, visited = list(jobs), set(jobs)
    for job in all_jobs:
        if snapshot := _snapshots.get(job.handle):
            upstream = [each for each in snapshot.upstream_jobs if each not in visited]
            all_jobs += upstream
            visited.update(upstream)
    known_jobs = [job for job in all_jobs if job.handle in _snapshots]
    known_jobs.sort(key=lambda job: _snapshots[job.handle].sequence)
    return known_jobs + [job for job in jobs if job.handle not in _snapshots]
