"""Plans and jobs over files that do not exist, for tests that drive the scheduler by events."""

from tidemill_coordinator.planning.admission import define_job
from tidemill_proto.job_pb2 import (
    FileInput,
    InputFile,
    JobSpec,
    Output,
    Payload,
    Plan,
    Repeat,
    Shuffle,
    Stage,
    StageInput,
    StoredBlock,
)

FILE_BYTES = 1000


def make_file_input(count, hosts=lambda index: (), **options):
    """Return an input of `count` files, each of which becomes one task."""
    input_files = [
        InputFile(
            url=f"file:///in/{index}",
            name=f"{index:09}",
            size=FILE_BYTES,
            blocks=[StoredBlock(length=FILE_BYTES, hosts=hosts(index))],
        )
        for index in range(count)
    ]
    return StageInput(files=FileInput(files=input_files, **options))


def make_stage(name, *inputs, **fields):
    inputs = [
        StageInput(shuffle=source) if isinstance(source, int) else source for source in inputs
    ]
    return Stage(name=name, inputs=inputs, **fields)


def make_plan(*stages, partitions=()):
    return Plan(stages=stages, shuffles=[Shuffle(partitions=count) for count in partitions])


def make_map_only_plan(map_count, **options):
    return make_plan(make_stage("map", make_file_input(map_count, **options), output=True))


def make_linear_plan(map_count, *partitions):
    """Return a map stage and one stage for each of `partitions`. The last is named reduce."""
    last = len(partitions) - 1
    return make_plan(
        make_stage("map", make_file_input(map_count), shuffle=0),
        *(make_stage(f"step{index + 1}", index, shuffle=index + 1) for index in range(last)),
        make_stage("reduce", last, output=True),
        partitions=partitions,
    )


def make_loop_plan(map_count, rounds, partitions):
    loop_plan = make_linear_plan(map_count, *partitions[:1] * rounds, partitions[-1])
    for stage in loop_plan.stages[1:-1]:
        stage.repeat.CopyFrom(Repeat(while_counter="changed"))
    return loop_plan


def make_total_order_plan(map_count, partitions):
    return make_plan(
        make_stage(
            "sample", make_file_input(map_count, sample=True), result=True, sampled_shuffle=0
        ),
        make_stage("map", make_file_input(map_count), shuffle=0, needed_results=[0]),
        make_stage("reduce", 0, output=True),
        partitions=[partitions],
    )


def make_broadcast_plan(small_count, large_count):
    return make_plan(
        make_stage("small", make_file_input(small_count), shuffle=0),
        make_stage("map", make_file_input(large_count), output=True, broadcast_shuffles=[0]),
        partitions=[0],
    )


def make_branching_plan(map_count, partitions):
    """Return a plan with two writers of one shuffle, a sample, mixed inputs and two outputs."""
    return make_plan(
        make_stage("left", make_file_input(map_count), shuffle=0),
        make_stage("right", make_file_input(1), shuffle=0),
        make_stage("sample", 0, result=True, sampled_shuffle=1),
        make_stage("join", 0, make_file_input(1), shuffle=1, needed_results=[2]),
        make_stage("reduce", 1, output=True),
        make_stage("rest", make_file_input(1), output=True),
        partitions=[partitions, 0],
    )


def make_static_join_plan(map_count, partitions, rounds=2):
    """Return a plan whose rounds each merge a shuffle with the one-to-one shuffle 1."""
    plan = make_plan(
        make_stage("static", make_file_input(map_count), shuffle=0),
        make_stage("store", 0, shuffle=1),
        make_stage("map", make_file_input(1), shuffle=2),
        *(
            make_stage("join", StageInput(shuffle=index, static_shuffle=1), shuffle=index + 1)
            for index in range(2, 2 + rounds)
        ),
        make_stage("reduce", 2 + rounds, output=True),
        partitions=[partitions, 0, *[4] * rounds, 1],
    )
    plan.shuffles[1].one_to_one = True
    return plan


def make_cache_plan(map_count, partitions):
    return Plan(
        stages=[
            make_stage("map", make_file_input(map_count), shuffle=0),
            make_stage("store", 0, shuffle=1),
        ],
        shuffles=[Shuffle(partitions=partitions), Shuffle(one_to_one=True, is_cached=True)],
    )


def make_cache_reader_plan(cache_job_id, join_partitions=None, is_cached=False):
    """Return a plan that reads a cache, or joins a file with it if `join_partitions` is set."""
    plan = Plan(shuffles=[Shuffle(one_to_one=True, cache_job_id=cache_job_id)])
    source = StageInput(shuffle=0)
    if join_partitions:
        plan.shuffles.add(partitions=join_partitions)
        plan.stages.append(make_stage("map", make_file_input(1), shuffle=1))
        source = StageInput(shuffle=1, static_shuffle=0)
    if is_cached:
        plan.stages.append(make_stage("read", source, shuffle=len(plan.shuffles)))
        plan.shuffles.add(one_to_one=True, is_cached=True)
    else:
        plan.stages.append(make_stage("read", source, output=True))
    return plan


def make_spec(job_plan, name="job", skip=None, **fields):
    return JobSpec(
        submission_id=name,
        name=name,
        plan=job_plan,
        payload=Payload(output=Output(url=f"file:///out/{name}"), skip=skip),
        split_bytes=FILE_BYTES,
        **fields,
    )


def make_definition(job_plan, name="job", **fields):
    job_definition = define_job(make_spec(job_plan, name, **fields), slot_count=2, list_inputs=None)
    job_definition.id = name
    return job_definition
