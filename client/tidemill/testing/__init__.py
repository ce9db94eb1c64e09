"""Run a mapper, a reducer or a whole job in the test process.

    assert run_mapper(tokenize, "to be") == [("to", 1), ("be", 1)]

No daemon starts, but records pass through the same code as on a worker. An exception in a user
function propagates unchanged, so pytest and debuggers show it.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from tidemill.testing.local_job import Conf, LocalOptions, Records, run_local_job, to_pairs
from tidemill.testing.stream_runner import StreamRunner
from tidemill_core.code.local_loader import load_job_locally
from tidemill_core.jobs.job import Chain, Job
from tidemill_core.jobs.results import Results
from tidemill_core.limits import DEFAULT_SLOT_MEMORY_BYTES
from tidemill_core.validation import make_argument_error

__all__ = ["Results", "StreamRunner", "run_job", "run_mapper", "run_reducer"]


def run_mapper(mapper: Chain, records: Records, *, conf: Conf = None) -> Results:
    """Return the pairs that one task of `mapper`, or of a chain of mappers, emits for `records`."""
    return run_job(Job(mapper=mapper), records, conf=conf, splits=1)


def run_reducer(
    reducer: Chain,
    groups: Mapping[Any, Iterable[Any]] | Iterable[tuple[Any, Iterable[Any]]],
    *,
    conf: Conf = None,
) -> Results:
    """Return the pairs that one task of `reducer` emits for `groups`, which maps keys to values."""
    pairs = []
    for key, values in to_pairs(groups):
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
            raise make_argument_error(f"The values of {key!r}", values, "a list")
        pairs += [(key, value) for value in values]
    return run_job(Job(reducer=reducer), pairs, conf=conf, splits=1)


def run_job(
    job: object,
    *inputs: Records,
    conf: Conf = None,
    splits: int = 2,
    reducers: int | None = None,
    memory: str | int = DEFAULT_SLOT_MEMORY_BYTES,
    vectorize: bool = True,
) -> Results:
    """Return the pairs that `job` (a job, a pipeline or a job file) would write for `inputs`.

    Each input is divided into `splits` splits, which exposes state kept between records. A shuffle
    has one partition unless the job or `reducers` sets more, so the output is sorted by key.
    """
    options = LocalOptions(conf, splits, reducers, memory, vectorize)
    with load_job_locally(job) as loaded_job:
        return run_local_job(loaded_job, inputs, options)
