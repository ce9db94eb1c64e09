"""Worker state, the free list of workers, and the exclusion of faulty workers."""

from collections import Counter, OrderedDict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tidemill_coordinator.scheduler.config import EXCLUSION_SECONDS, MAX_WORKER_FAILURES
from tidemill_proto.cluster_pb2 import ShuffleEndpoint

if TYPE_CHECKING:
    from tidemill_coordinator.scheduler.job_state import AttemptState, ShuffleState, TaskState


def get_worker_location(worker_id: str) -> str:
    """Return the entry of `WorkerState.hosts` that only the worker `worker_id` has."""
    return f"worker:{worker_id}"


@dataclass(eq=False, slots=True)
class WorkerState:
    """A worker for the lifetime of one stream, or one that is expected to reconnect."""

    id: str
    # The tick at which it times out, unless a message arrives first.
    deadline_tick: int
    # None until it reconnects.
    shuffle_endpoint: ShuffleEndpoint | None = None
    hosts: tuple[str, ...] = ()
    slots: int = 0
    slot_memory_bytes: int = 0
    disk_free_bytes: int = 0
    last_heartbeat_at: float = 0.0
    running: dict[str, AttemptState] = field(default_factory=dict)
    # The attempts in `running` that exceed `slots`, in the order in which they will start.
    queued: dict[AttemptState, None] = field(default_factory=dict)
    queue_capacity: int = 0
    # The tasks whose map output it stores.
    outputs: dict[TaskState, None] = field(default_factory=dict)
    assignments_sent: int = 0
    last_job_id: str = ""
    failure_count: int = 0
    exclusion_reason: str = ""
    excluded_until: float = 0.0
    is_draining: bool = False

    @property
    def is_connected(self) -> bool:
        return self.shuffle_endpoint is not None

    @property
    def name(self) -> str:
        return f"{self.id} on {self.hosts[0]}" if self.hosts else self.id


@dataclass(slots=True)
class Drain:
    """The progress of copying a draining worker's map output."""

    # The copy requests that have no reply yet.
    file_count_by_target: dict[WorkerState, int] = field(default_factory=dict)
    failure_count: int = 0
    moved_shuffles: dict[ShuffleState, None] = field(default_factory=dict)


class WorkerPool:
    def __init__(self) -> None:
        self.by_id: dict[str, WorkerState] = {}
        # The ids of the workers that timed out, or have not connected since a restart.
        self.reconnecting_workers: set[str] = set()
        self.draining: dict[WorkerState, Drain] = {}
        # Connected, not excluded and not draining. `slot_count` and `usable_by_host` count these.
        self.usable: dict[str, WorkerState] = {}
        self.slot_count = 0
        self.usable_by_host: Counter[str] = Counter()
        # Each usable worker with a free slot is in one of these two. No pending task could run on
        # an unmatched worker, so it is skipped until `reoffer_workers`.
        self.free: OrderedDict[WorkerState, None] = OrderedDict()
        self.unmatched_workers: dict[WorkerState, None] = {}
        # The workers whose attempts changed during the current event.
        self.changed_workers: dict[WorkerState, None] = {}

    def add(self, worker: WorkerState) -> None:
        self.by_id[worker.id] = worker
        if worker.is_connected:
            self.unexclude_worker(worker)
        else:
            self.reconnecting_workers.add(worker.id)

    def remove(self, worker: WorkerState) -> None:
        self.reconnecting_workers.discard(worker.id)
        self.draining.pop(worker, None)
        del self.by_id[worker.id]
        self._remove_from_usable(worker)
        self._keep_a_worker_usable()

    def start_drain(self, worker: WorkerState) -> None:
        worker.is_draining, worker.exclusion_reason = True, ""
        self.draining.setdefault(worker, Drain())
        self._remove_from_usable(worker)
        self._keep_a_worker_usable()

    def _keep_a_worker_usable(self) -> None:
        if not self.usable:
            for other in self.by_id.values():
                if other.exclusion_reason:
                    self.unexclude_worker(other)

    def update_free_list(self, worker: WorkerState, *, at_front: bool = False) -> None:
        """Move `worker` to the back (or front) of `free`, or remove it if it has no free slot."""
        self.changed_workers[worker] = None
        self.unmatched_workers.pop(worker, None)
        if self.usable.get(worker.id) is worker and len(worker.running) < worker.slots:
            self.free[worker] = None
            self.free.move_to_end(worker, last=not at_front)
        else:
            self.free.pop(worker, None)

    def has_usable_except(self, worker_ids: tuple[str, ...]) -> bool:
        return sum(worker_id in self.usable for worker_id in worker_ids) < len(self.usable)

    def mark_unmatched(self, worker: WorkerState) -> None:
        del self.free[worker]
        self.unmatched_workers[worker] = None

    def reoffer_workers(self) -> None:
        self.free.update(self.unmatched_workers)
        self.unmatched_workers.clear()

    def record_worker_failure(self, worker_id: str, now: float) -> None:
        """Count a task that failed on `worker_id` and then succeeded on another worker."""
        if worker := self.usable.get(worker_id):
            worker.failure_count += 1
            if worker.failure_count >= MAX_WORKER_FAILURES:
                self.exclude_worker(worker, "it failed tasks that succeeded elsewhere", now)

    def exclude_worker(self, worker: WorkerState, reason: str, now: float) -> None:
        """Assign `worker` no tasks for EXCLUSION_SECONDS, unless it is the last usable one."""
        if worker.id in self.usable and len(self.usable) > 1:
            self._remove_from_usable(worker)
            worker.exclusion_reason = reason
            worker.excluded_until = now + EXCLUSION_SECONDS

    def unexclude_worker(self, worker: WorkerState) -> None:
        worker.exclusion_reason = ""
        worker.failure_count = 0
        self.usable[worker.id] = worker
        self.slot_count += worker.slots
        self.usable_by_host.update(worker.hosts)
        self.update_free_list(worker)

    def _remove_from_usable(self, worker: WorkerState) -> None:
        if self.usable.pop(worker.id, None):
            self.slot_count -= worker.slots
            for host in worker.hosts:
                self.usable_by_host[host] -= 1
                if not self.usable_by_host[host]:
                    del self.usable_by_host[host]
        self.update_free_list(worker)
