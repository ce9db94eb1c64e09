"""The fetcher against a real shuffle service, over TLS."""

import asyncio
import random
from dataclasses import replace
from itertools import accumulate

import grpc
import pytest

from tidemill_proto.channels import CHUNK_BYTES, make_server
from tidemill_proto.cluster_pb2 import MapOutputLocations, ShuffleEndpoint
from tidemill_proto.cluster_pb2_grpc import add_ShuffleServiceServicer_to_server
from tidemill_proto.credentials import TlsIdentity, Token
from tidemill_proto.job_pb2 import Failure, Progress, ShuffleRead
from tidemill_worker.failures import FetchFailedError, classify_worker_exception
from tidemill_worker.shuffle import fetcher
from tidemill_worker.shuffle.index import write_index
from tidemill_worker.shuffle.service import MapOutputFile, MapOutputRegistry, ShuffleService

LOCAL, REMOTE = 0, 1


class ShuffleHarness:
    def __init__(self, directory):
        self.directory = directory
        self.registries = [MapOutputRegistry(), MapOutputRegistry()]
        self.service = ShuffleService(self.registries[REMOTE])
        self.identity = TlsIdentity.generate()
        self.certificate = self.identity.certificate
        self.locations = MapOutputLocations(job_id="job", worker_ids=["here", "there"])
        self.progress = Progress()

    def add_map_output(self, worker_index, spills):
        """Write a map output with `spills` as partition 1's runs, and return its path."""
        attempt_id = f"a{len(self.locations.worker_indices)}"
        runs = [run for spill in spills for run in (b"other", spill)]
        with (path := self.directory / attempt_id).open("wb") as file:
            file.writelines(runs)
            write_index(file, [0, *accumulate(map(len, runs))], 2)
        self.registries[worker_index].files_by_attempt[attempt_id] = MapOutputFile("job", path)
        self.locations.attempt_ids.append(attempt_id)
        self.locations.worker_indices.append(worker_index)
        return path

    def fetch_runs(self):
        return asyncio.run(self._fetch_runs())

    def fetch_lost_attempts(self):
        with pytest.raises(FetchFailedError) as raised:
            self.fetch_runs()
        failure = classify_worker_exception(raised.value, Failure.BAD_INPUT)
        assert failure.kind == Failure.SHUFFLE_LOST
        return sorted(failure.lost_attempts)

    async def _fetch_runs(self):
        token = Token.generate()
        server, address = make_server("127.0.0.1:0", token, self.identity)
        add_ShuffleServiceServicer_to_server(self.service, server)
        await server.start()
        self.locations.peers.extend(
            [ShuffleEndpoint(), ShuffleEndpoint(address=address, certificate=self.certificate)]
        )
        shuffle_fetcher = fetcher.ShuffleFetcher("here", token, self.registries[LOCAL])
        try:
            return await shuffle_fetcher.fetch_partition(
                self.locations, ShuffleRead(partition=1), self.directory / "fetched", self.progress
            )
        finally:
            await shuffle_fetcher.close()
            await server.stop(None)


@pytest.fixture
def workers(tmp_path, monkeypatch):
    policy = replace(fetcher.RETRY_POLICY, initial_delay_seconds=0.01, max_attempts=2)
    monkeypatch.setattr(fetcher, "RETRY_POLICY", policy)
    return ShuffleHarness(tmp_path)


def read_run(run):
    with open(run.path, "rb") as file:
        file.seek(run.offset)
        return file.read(run.length)


def test_fetch_returns_complete_runs_in_map_order(workers):
    sizes_by_map = [[10, 3 * CHUNK_BYTES + 1], [7, 0, 9], [], [CHUNK_BYTES - 11], [1] * 50]
    spills_by_map = [[random.Random(n).randbytes(n) for n in sizes] for sizes in sizes_by_map]
    paths = [
        workers.add_map_output(worker_index, spills)
        for worker_index, spills in zip(
            [REMOTE, LOCAL, REMOTE, REMOTE, LOCAL], spills_by_map, strict=True
        )
    ]

    runs = workers.fetch_runs()

    assert [read_run(run) for run in runs] == [
        spill for spills in spills_by_map for spill in spills if spill
    ]
    assert {run.path for run in runs if run.attempt_id == "a1"} == {str(paths[1])}
    total = sum(map(sum, sizes_by_map))
    assert (workers.progress.bytes_fetched, workers.progress.bytes_to_fetch) == (total, total)


def test_fetch_reports_only_missing_and_corrupt_outputs(workers):
    paths = [workers.add_map_output(worker_index, [b"run"]) for worker_index in [LOCAL, REMOTE] * 3]
    paths[0].unlink()
    paths[1].unlink()
    paths[2].write_bytes(b"corrupt")
    paths[3].write_bytes(paths[3].read_bytes()[:-1])

    assert workers.fetch_lost_attempts() == ["a0", "a1", "a2", "a3"]


def test_fetch_of_path_or_other_job_output_fails(workers):
    path = workers.add_map_output(REMOTE, [b"run"])
    workers.locations.job_id = "another"
    workers.locations.attempt_ids.append(str(path))
    workers.locations.worker_indices.append(REMOTE)

    assert workers.fetch_lost_attempts() == [str(path), "a0"]


def test_fetch_from_peer_with_wrong_certificate_fails(workers):
    workers.add_map_output(REMOTE, [b"run"])
    workers.certificate = TlsIdentity.generate().certificate

    assert workers.fetch_lost_attempts() == ["a0"]


def test_interrupted_fetch_is_retried(workers):
    class FlakyShuffleService(ShuffleService):
        call_count = 0

        async def Fetch(self, request, context):
            self.call_count += 1
            async for chunk in super().Fetch(request, context):
                yield chunk
                if self.call_count == 1:
                    await context.abort(grpc.StatusCode.UNAVAILABLE, "connection reset")

    workers.service = FlakyShuffleService(workers.registries[REMOTE])
    workers.add_map_output(REMOTE, [data := random.Random(0).randbytes(2 * CHUNK_BYTES)])

    assert list(map(read_run, workers.fetch_runs())) == [data]
    assert workers.progress.bytes_fetched == workers.progress.bytes_to_fetch == len(data)


def test_fetch_from_idle_peer_times_out(workers, monkeypatch):
    class HangingShuffleService(ShuffleService):
        async def Fetch(self, request, context):
            yield await anext(super().Fetch(request, context))
            await asyncio.Event().wait()

    monkeypatch.setattr(fetcher, "IDLE_TIMEOUT_SECONDS", 0.3)
    workers.service = HangingShuffleService(workers.registries[REMOTE])
    workers.add_map_output(REMOTE, [bytes(2 * CHUNK_BYTES)])
    workers.add_map_output(LOCAL, [b"run"])

    assert workers.fetch_lost_attempts() == ["a0"]
