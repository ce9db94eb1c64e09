"""The scheduler simulation with cache jobs, their readers, evictions and released leases."""

from support import plan_factories as plans
from support.scheduler_simulation import FAULTS, Simulation
from tidemill_coordinator.scheduler import events
from tidemill_proto.cluster_pb2 import JobStatus
from tidemill_proto.job_pb2 import Failure

MAX_JOB_COUNT = 5


class CacheSimulation(Simulation):
    def __init__(self, seed):
        super().__init__(seed)
        self.cache_names = []

    def run(self):
        for _ in range(self.random.randint(1, 3)):
            self.add_worker()
        faults = [fault for fault in FAULTS if fault is not Simulation.submit_job]
        faults = self.random.sample(faults, self.random.randint(1, len(faults)))
        faults.append(CacheSimulation.release_cache)
        for _ in range(MAX_JOB_COUNT):
            self.submit_job()
            for _ in range(self.random.randrange(25)):
                if self.random.random() < 0.3:
                    self.random.choice(faults)(self)
                self.run_round(step_probability=0.7)
        # No lease is renewed, so the caches end as those of a dead client do.
        self.run_without_faults()
        self.check_final_states()

    def submit_job(self):
        name = f"job{self.event_counts['jobs']}"
        self.event_counts["jobs"] += 1
        leased_names = [job.id for job in self.state.cache_leases]
        count = self.random.randint(1, 3)
        if not leased_names:
            plan = plans.make_cache_plan(count, self.random.randint(1, 3))
        else:
            plan = plans.make_cache_reader_plan(
                self.random.choice(leased_names),
                join_partitions=self.random.choice([None, count, 4 * count]),
                is_cached=self.random.random() < 0.3,
            )
        if any(shuffle.is_cached for shuffle in plan.shuffles):
            self.cache_names.append(name)
            self.stage_offsets[name] = 100 * len(self.cache_names)
        if self.random.random() < 0.5:
            self.random_jobs.add(name)
        self.send_event(events.JobAccepted(plans.make_definition(plan, name)))

    def release_cache(self):
        if self.cache_names and self.random.random() < 0.3:
            self.send_event(events.CacheLeasesUpdated((), [self.random.choice(self.cache_names)]))

    def record_save(self, save):
        super().record_save(save)
        if isinstance(save, events.SaveAttempt):
            job_id = save.record.assignment.job_id
            is_rerun = job_id in self.cache_names and save.record.status.number > 1
            self.event_counts["recomputation"] += is_rerun

    def check_counters(self, status, task_count):
        # The counters of its cache jobs are added to a reader's own.
        assert status.counters["tasks"] >= task_count

    def check_final_states(self):
        assert self.ended.keys() == self.plans.keys()
        state = self.state
        assert not (state.cache_leases or state.pinned_shuffles)
        for job_id, status in self.ended.items():
            if status.state == JobStatus.SUCCEEDED and job_id not in self.cache_names:
                self.event_counts["read"] += 1
                self.check_output(status, self.plans[job_id], self.committed[job_id])
            elif status.state == JobStatus.KILLED:
                assert job_id in self.killed or job_id in self.cache_names
            elif status.failure.kind == Failure.SHUFFLE_LOST:
                # Only the end of a cache job, and never the loss of its data, fails a reader.
                cache_id = status.failure.message.split()[1].rstrip(",")
                assert self.ended[cache_id].state != JobStatus.FAILED, status.failure
                assert self.ended[cache_id].ended_at
