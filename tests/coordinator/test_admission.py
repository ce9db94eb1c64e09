import pytest

from support import plan_factories as plans
from support.plan_factories import make_file_input, make_plan, make_stage
from tidemill_coordinator.planning.admission import define_job
from tidemill_core.errors import UsageError
from tidemill_core.sizes import MB
from tidemill_proto.job_pb2 import Code, InputFile, JobSpec, Payload, Repeat, SkipLimit

MAP_STAGE = make_stage("map", make_file_input(1), shuffle=0)


@pytest.mark.parametrize(
    ("invalid_plan", "expected_message"),
    [
        (make_plan(), "no stages"),
        (make_plan(make_stage("map", output=True)), "lacks an input"),
        (make_plan(make_stage("map", make_file_input(1))), "writes nothing"),
        (make_plan(MAP_STAGE), "not in the plan"),
        (
            make_plan(make_stage("reduce", 0, output=True), MAP_STAGE, partitions=[1]),
            "before it is written",
        ),
        (
            make_plan(MAP_STAGE, make_stage("cycle", 0, shuffle=0), partitions=[1]),
            "before it is written",
        ),
        (
            make_plan(make_stage("map", make_file_input(1), output=True, needed_results=[0])),
            "needs a result",
        ),
        (
            make_plan(make_stage("sample", make_file_input(1), result=True, sampled_shuffle=3)),
            "takes a sample",
        ),
        (
            make_plan(
                MAP_STAGE, make_stage("m", 0, output=True, broadcast_shuffles=[0]), partitions=[2]
            ),
            "broadcast",
        ),
        (
            make_plan(MAP_STAGE, make_stage("r", 0, output=True, repeat=Repeat()), partitions=[1]),
            "of its own",
        ),
        (plans.make_linear_plan(1, 100_001), "100,001 reducers"),
        (plans.make_loop_plan(1, 2000, [1]), "fewer rounds"),
    ],
)
def test_admission_rejects_invalid_plan(invalid_plan, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        plans.make_definition(invalid_plan)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"name": "n" * 257}, "256 characters"),
        ({"priority": -6}, "from -5 to 5"),
        ({"payload": Payload(skip=SkipLimit(percent=float("nan")))}, "percentage"),
        ({"payload": Payload(conf={"big": "x" * MB})}, "--files"),
        ({"payload": Payload(code=Code(pickled_job=bytes(48 * MB)))}, "code size is"),
        ({"payload": Payload(code=Code(python_version="3.13.5"))}, "has Python 3.13.5"),
        (
            {"payload": Payload(code=Code(tidemill_version="9"))},
            "has Tidemill 9, .* Install Tidemill ",
        ),
    ],
)
def test_admission_rejects_spec_over_limit(overrides, expected_message):
    spec = plans.make_spec(plans.make_map_only_plan(1))
    spec.MergeFrom(JobSpec(**overrides))
    with pytest.raises(UsageError, match=expected_message):
        define_job(spec, slot_count=1, list_inputs=None)


def test_admission_lists_patterns_once_and_sorts_files_by_name():
    spec = plans.make_spec(plans.make_total_order_plan(0, 1))
    for stage_plan in spec.plan.stages[:2]:
        stage_plan.inputs[0].files.patterns.append("store:in")
        stage_plan.inputs[0].files.files.add(name="b", url="0")
    listings = [[InputFile(name="a", url="2"), InputFile(name="c", url="1")]]

    job_definition = define_job(spec, slot_count=1, list_inputs=lambda *_: listings.pop())

    for stage_plan in job_definition.spec.plan.stages[:2]:
        assert [file.name for file in stage_plan.inputs[0].files.files] == ["a", "b", "c"]


def test_single_file_output_uses_one_task():
    for job_plan in (plans.make_map_only_plan(5), plans.make_linear_plan(5, 0)):
        spec = plans.make_spec(job_plan)
        spec.payload.output.single_file = True
        job_definition = define_job(spec, slot_count=4, list_inputs=None)
        shuffles, splits = (
            job_definition.spec.plan.shuffles,
            job_definition.stages[-1].inputs[0].splits,
        )
        assert (shuffles[0].partitions if shuffles else len(splits)) == 1
