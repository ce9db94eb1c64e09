"""Merge stages and the slices of skewed joins, in the scheduler."""

import pytest

from support import plan_factories as plans
from support.scheduler_harness import SchedulerHarness
from support.scheduler_simulation import JOB_COUNT, Simulation, run_simulations
from tidemill_coordinator.planning.admission import check_plan
from tidemill_coordinator.planning.merge_stages import insert_merge_stage
from tidemill_coordinator.scheduler import events
from tidemill_core.errors import UsageError
from tidemill_proto.job_pb2 import FrequentKey, SplittableJoin, StageInput


def make_join_plan(right_count, left_count, partitions, can_split_right=True):
    join = SplittableJoin(right_input_count=1, can_split_right=can_split_right)
    sides = map(plans.make_file_input, [right_count, left_count])
    return plans.make_plan(
        plans.make_stage("map", *sides, shuffle=0),
        plans.make_stage("join", StageInput(shuffle=0, splittable_join=join), shuffle=1),
        plans.make_stage("reduce", 1, output=True),
        partitions=[partitions, 2],
    )


class SliceSimulation(Simulation):
    def submit_job(self):
        if self.event_counts["jobs"] == JOB_COUNT:
            return
        self.event_counts["jobs"] += 1
        name, randint = f"job{self.event_counts['jobs']}", self.random.randint
        if self.random.random() < 0.5:
            self.random_jobs.add(name)
        if self.random.random() < 0.7:
            plan = make_join_plan(randint(1, 3), randint(2, 4), randint(2, 3), bool(randint(0, 1)))
            writer_indexes = self.random.choice([[], [], [0], [1], [0, 2]])
        else:
            plan, writer_indexes = plans.make_total_order_plan(randint(2, 5), randint(1, 3)), [1]
        definition = plans.make_definition(plan, name)
        for index in writer_indexes:
            insert_merge_stage(definition, index)
        self.send_event(events.JobAccepted(definition))

    def record_save(self, save):
        super().record_save(save)
        if isinstance(save, events.SaveAttempt):
            partition_slice = save.record.assignment.read.slice
            is_join = partition_slice.HasField("key_range")
            self.event_counts["merge"] += bool(partition_slice.map_ranges) and not is_join
            self.event_counts[f"repeated_side_{partition_slice.repeated_side}"] += 1
            self.event_counts["sliced_again"] += is_join and save.record.epoch > 0


def test_sliced_jobs_end_correctly_under_random_faults():
    event_counts = run_simulations(range(60), SliceSimulation)

    for event in (
        *("SUCCEEDED", "recovery", "merge", "sliced_again"),
        *("repeated_side_1", "repeated_side_2"),
    ):
        assert event_counts[event] >= 2, f"too few seeds exercise {event}"


@pytest.mark.parametrize(
    ("map_count", "partitions", "stage_names"),
    [
        (500, 100, ["map", "merge", "reduce"]),
        (499, 100, ["map", "reduce"]),
        (10, 10_000, ["map", "reduce"]),
        (5000, 10, ["map", "reduce"]),
    ],
)
def test_merge_stage_needs_many_maps_and_partitions(map_count, partitions, stage_names):
    definition = plans.make_definition(plans.make_linear_plan(map_count, partitions))

    assert [stage.name for stage in definition.spec.plan.stages] == stage_names


def test_client_cannot_submit_merge_stage():
    plan = plans.make_definition(plans.make_linear_plan(500, 100)).spec.plan

    with pytest.raises(UsageError, match="only the coordinator"):
        check_plan(plan)


@pytest.mark.parametrize(("key_records", "task_count"), [(20_000, 4), (200_000, 3 + 2 + 4)])
def test_slices_survive_restart(key_records, task_count):
    scheduler = SchedulerHarness(a=1)
    scheduler.submit_job(make_join_plan(1, 4, 4))
    key = FrequentKey(sort_key=b"key", partition=2, records=key_records)
    maps = scheduler.finish_attempts("map", frequent_keys=[key], shuffle_records=320_000)

    def list_slices():
        return [task.partition_slice for task in scheduler.state.jobs["job"].stages[1].tasks]

    slices = list_slices()
    scheduler.restart()
    scheduler.register_worker("b", slots=8, map_outputs=maps)

    assert len(slices) == task_count
    assert list_slices() == slices
