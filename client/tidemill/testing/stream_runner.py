"""Feeds a stream batch by batch, with the operators, state files and checkpoints of a real run."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

from tidemill.testing.local_job import Conf, LocalOptions, Records, compile_local_job, run_local_job
from tidemill.testing.local_runner import LocalBatch
from tidemill_core.code.local_loader import load_job_locally
from tidemill_core.continuous.checkpoints import (
    advance_checkpoint,
    create_checkpoint,
    make_batch_input,
)
from tidemill_core.errors import UsageError
from tidemill_core.jobs.physical_plan import PhysicalPlan
from tidemill_core.jobs.results import Results
from tidemill_core.limits import DEFAULT_SLOT_MEMORY_BYTES
from tidemill_core.pipelines.continuous.stream import Stream
from tidemill_core.storage import to_url
from tidemill_core.storage.stream_checkpoints import check_signature
from tidemill_proto.continuous_pb2 import BatchResult
from tidemill_proto.job_pb2 import BatchOutput


class StreamRunner:
    """Runs the stream `job`, or a job file, in this process. The options are those of `run_job`.

    `tables` are the inputs of the joined pipelines that have no path.
    """

    def __init__(
        self,
        job: object,
        *tables: Records,
        conf: Conf = None,
        splits: int = 2,
        reducers: int | None = None,
        memory: str | int = DEFAULT_SLOT_MEMORY_BYTES,
        vectorize: bool = True,
    ) -> None:
        self._job = job
        # Each batch reads them, so an iterator would be empty after the first.
        self._tables: list[Records] = [list(t) if isinstance(t, Iterator) else t for t in tables]
        self._options = LocalOptions(conf, splits, reducers, memory, vectorize)
        plan = self._compile_stream(job)
        counts = (shuffle.partitions for shuffle in plan.list_shuffles() if shuffle.is_stateful)
        self._checkpoint = create_checkpoint(plan.state_signature, next(counts, 0) or 1)
        self.state_directory = Path(tempfile.mkdtemp(prefix="tidemill-test-"))
        weakref.finalize(self, shutil.rmtree, self.state_directory, ignore_errors=True)

    @property
    def watermark(self) -> float | None:
        """In seconds since 1970. None until a window has received a record."""
        return self._checkpoint.watermark if self._checkpoint.HasField("watermark") else None

    @property
    def counters(self) -> dict[str, int]:
        """The sums over all batches."""
        return dict(self._checkpoint.counters)

    def feed(self, records: Records) -> Results:
        """Run a batch on `records`, and return its output. If it raises, the state is unchanged."""
        return self._run_batch(records, None)

    def flush(self) -> Results:
        """Return the windows that are still open, as if time had ended. Later records are late."""
        return self._run_batch([], math.inf)

    def resume(self, job: object) -> None:
        """Continue with the changed `job`. Raise UsageError if a real run would refuse it."""
        check_signature(self._checkpoint, self._compile_stream(job).state_signature, "The stream")
        self._job = job

    def _compile_stream(self, job: object) -> PhysicalPlan:
        with load_job_locally(job) as stream:
            if not isinstance(stream, Stream):
                raise UsageError(
                    "StreamRunner needs a pipeline that starts with tm.read_stream. For any other "
                    "job, use run_job."
                )
            paths = ["input"] * (1 + len(self._tables))
            return compile_local_job(stream, paths, self._options.reducers)

    def _run_batch(self, records: Records, watermark: float | None) -> Results:
        directory = self.state_directory
        batch_input = make_batch_input(self._checkpoint, lambda name: to_url(directory / name))
        batch = LocalBatch(batch_input, directory, [BatchOutput(watermark=watermark)])
        try:
            with load_job_locally(self._job) as stream:
                results = run_local_job(stream, [records, *self._tables], self._options, batch)
            result = BatchResult(outputs=batch.outputs, counters=results.counters)
            self._checkpoint = advance_checkpoint(self._checkpoint, b"", result)
        finally:
            live_names = {file.name for file in self._checkpoint.state_files}
            for path in directory.iterdir():
                if path.name not in live_names:
                    path.unlink()
        return results
