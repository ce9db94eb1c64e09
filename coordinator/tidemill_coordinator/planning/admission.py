"""Job admission: validates a JobSpec, lists its inputs and computes their splits."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from tidemill_coordinator import limits
from tidemill_coordinator.limits import MAX_NAME_LENGTH, MAX_PARTITIONS
from tidemill_coordinator.planning.merge_stages import insert_merge_stages
from tidemill_coordinator.planning.splits import (
    compute_splits,
    get_split_size,
    make_external_splits,
    make_single_split,
    truncate_splits,
)
from tidemill_coordinator.planning.stable_splits import StableSplitter
from tidemill_core.errors import UsageError
from tidemill_core.limits import MAX_PRIORITY, MAX_STAGES
from tidemill_core.sizes import format_size
from tidemill_core.storage.listing import unify_partition_types
from tidemill_core.version import check_peer_versions
from tidemill_proto.job_pb2 import FileInput, Incremental, InputFile, JobSpec, Plan, Stage
from tidemill_proto.journal_pb2 import JobDefinition
from tidemill_proto.memo_pb2 import MemoManifest

# As `MemoStore.prepare_job`.
type MemoPreparer = Callable[[Incremental, Iterable[InputFile]], MemoManifest]


def check_plan(plan: Plan) -> None:
    if not plan.stages:
        raise UsageError("The job's plan has no stages.")
    if max(len(plan.stages), len(plan.shuffles)) > MAX_STAGES:
        raise UsageError(
            f"The job has {len(plan.stages):,} stages, and the limit is {MAX_STAGES:,}. "
            "Give its loops fewer rounds, or run it as several jobs."
        )
    for shuffle in plan.shuffles:
        if shuffle.partitions > MAX_PARTITIONS:
            raise UsageError(
                f"The job asks for {shuffle.partitions:,} reducers, "
                f"and the limit is {MAX_PARTITIONS:,}."
            )
    writers_by_shuffle: dict[int, list[int]] = defaultdict(list)
    for index, stage in enumerate(plan.stages):
        if stage.HasField("shuffle"):
            writers_by_shuffle[stage.shuffle].append(index)
    for index, shuffle in enumerate(plan.shuffles):
        is_written_here = shuffle.is_cached or (shuffle.one_to_one and not shuffle.cache_job_id)
        if is_written_here and (len(writers_by_shuffle[index]) != 1 or not shuffle.one_to_one):
            raise UsageError(
                f"The job's plan cannot run: shuffle {index} must be one-to-one, with one writer."
            )
    last_round_by_loop: dict[int, Stage] = {}
    for index, stage in enumerate(plan.stages):
        problem = _find_dependency_error(plan, index, writers_by_shuffle)
        if not problem and stage.HasField("repeat"):
            problem = _find_loop_error(
                stage, last_round_by_loop.get(stage.repeat.loop), writers_by_shuffle
            )
            last_round_by_loop[stage.repeat.loop] = stage
        if problem:
            raise UsageError(f"The job's plan cannot run: stage {index} {problem}.")


def _find_dependency_error(plan: Plan, index: int, writers_by_shuffle: dict[int, list[int]]) -> str:
    """Return what is invalid in the inputs or outputs of stage `index`, or an empty string."""
    stage = plan.stages[index]
    if len(stage.name) > MAX_NAME_LENGTH:
        return f"has a name of over {MAX_NAME_LENGTH} characters"
    if stage.is_merge:
        return "is a merge stage, which only the coordinator can add"
    if not stage.inputs or not all(
        stage_input.WhichOneof("source") for stage_input in stage.inputs
    ):
        return "lacks an input"
    if not (stage.HasField("shuffle") or stage.output or stage.result):
        return "writes nothing"
    if stage.HasField("shuffle") and stage.shuffle >= len(plan.shuffles):
        return "writes a shuffle that is not in the plan"
    input_shuffles = [
        stage_input.shuffle for stage_input in stage.inputs if stage_input.HasField("shuffle")
    ]
    static_inputs = [entry for entry in stage.inputs if entry.HasField("static_shuffle")]
    static_shuffles = [entry.static_shuffle for entry in static_inputs]
    for shuffle in (*input_shuffles, *static_shuffles, *stage.broadcast_shuffles):
        if shuffle < len(plan.shuffles) and plan.shuffles[shuffle].cache_job_id:
            if writers_by_shuffle[shuffle] or not plan.shuffles[shuffle].one_to_one:
                return f"reads shuffle {shuffle}, which is not a valid import of a cache"
        elif not writers_by_shuffle[shuffle] or writers_by_shuffle[shuffle][-1] >= index:
            return f"reads shuffle {shuffle} before it is written"
    if not all(
        entry.HasField("shuffle") and plan.shuffles[entry.static_shuffle].one_to_one
        for entry in static_inputs
    ):
        return "has a static shuffle that cannot be merged with its input"
    if any(plan.shuffles[broadcast].partitions > 1 for broadcast in stage.broadcast_shuffles):
        return "has a broadcast shuffle with more than one partition"
    if any(
        stage_index >= index or not (plan.stages[stage_index].result or stage.role == Stage.PUBLISH)
        for stage_index in stage.needed_results
    ):
        return "needs a result that no earlier stage produces"
    if stage.HasField("sampled_shuffle") and not (
        stage.result and writers_by_shuffle[stage.sampled_shuffle]
    ):
        return "takes a sample that cannot be used"
    return ""


def _find_loop_error(
    stage: Stage, previous_round: Stage | None, writers_by_shuffle: dict[int, list[int]]
) -> str:
    """Return why `stage` cannot follow `previous_round` in a loop, or an empty string."""
    if len(stage.inputs) > 1 or not stage.inputs[0].HasField("shuffle"):
        return "is a round of a loop, so it must read one shuffle"
    if not stage.HasField("shuffle") or len(writers_by_shuffle[stage.shuffle]) > 1:
        return "is a round of a loop, so it must write a shuffle of its own"
    if previous_round is not None and stage.inputs[0].shuffle != previous_round.shuffle:
        return "does not read what the round before it writes"
    return ""


_JOB_ID_LENGTH = 12


def derive_job_id(spec: JobSpec) -> str:
    if not spec.submission_id:
        raise UsageError("A job needs a submission_id: a string that is unique to it.")
    return hashlib.sha256(spec.submission_id.encode()).hexdigest()[:_JOB_ID_LENGTH]


def define_job(
    spec: JobSpec,
    slot_count: int,
    list_inputs: Callable[[str, str], list[InputFile]],
    prepare_memos: MemoPreparer = lambda incremental, files: MemoManifest(),
) -> JobDefinition:
    """Return the definition of `spec`, with inputs listed and split. Blocks in `list_inputs`."""
    _check_spec(spec)
    definition = JobDefinition(id=derive_job_id(spec), spec=spec)
    definition.spec.payload.ClearField("environment")
    plan = definition.spec.plan
    _expand_patterns(plan, list_inputs)
    previous_run = MemoManifest()
    if spec.payload.HasField("incremental"):
        sources = (source for source in _iter_file_inputs(plan) if source.is_incremental)
        files = (file for source in sources for file in source.files)
        previous_run = prepare_memos(definition.spec.payload.incremental, files)
    splitter = StableSplitter(previous_run, slot_count, spec.split_bytes)
    for stage in plan.stages:
        for broadcast in stage.broadcast_shuffles:
            plan.shuffles[broadcast].partitions = 1
        writes_one_file = stage.output and spec.payload.output.single_file
        stage_splits = definition.stages.add()
        remaining_bytes = plan.max_input_bytes
        for input_index, stage_input in enumerate(stage.inputs):
            splits = stage_splits.inputs.add().splits
            if stage_input.HasField("shuffle"):
                if writes_one_file and not plan.shuffles[stage_input.shuffle].partitions:
                    plan.shuffles[stage_input.shuffle].partitions = 1
            elif stage_input.files.HasField("external_split_count"):
                splits.extend(make_external_splits(stage_input.files, slot_count))
            elif writes_one_file:
                splits.append(make_single_split(stage_input.files))
            elif stage_input.files.is_incremental:
                splits.extend(splitter.compute_splits(stage, input_index))
            else:
                computed = compute_splits(stage_input.files, slot_count, spec.split_bytes)
                if plan.max_input_bytes:
                    computed = truncate_splits(computed, stage_input.files, remaining_bytes)
                    remaining_bytes -= sum(map(get_split_size, computed))
                splits.extend(computed)
    # The splits now have preferred hosts. Block locations would only enlarge each assignment.
    for file in list_job_files(definition):
        file.ClearField("blocks")
    insert_merge_stages(definition, slot_count)
    return definition


def list_job_files(definition: JobDefinition) -> list[InputFile]:
    """Return all input and side files. A file is repeated for each stage that reads it."""
    inputs = [file for source in _iter_file_inputs(definition.spec.plan) for file in source.files]
    return inputs + [broadcast.file for broadcast in definition.spec.payload.code.side_files]


def _check_spec(spec: JobSpec) -> None:
    payload = spec.payload
    check_peer_versions("client", payload.code.python_version, payload.code.tidemill_version)
    check_plan(spec.plan)
    if len(spec.name) > MAX_NAME_LENGTH:
        raise UsageError(f"A job's name may have {MAX_NAME_LENGTH} characters at most.")
    if abs(spec.priority) > MAX_PRIORITY:
        raise UsageError(f"priority must be from -{MAX_PRIORITY} to {MAX_PRIORITY}.")
    if not 0 <= payload.skip.percent <= 100:
        raise UsageError("--skip-bad-records takes a number, or a percentage up to 100%.")
    roles = [stage.role for stage in spec.plan.stages if stage.role != Stage.DATA]
    if roles not in ([], [Stage.PUBLISH, Stage.CLEANUP]):
        raise UsageError("The job's plan must have one publish and one cleanup stage, or neither.")
    if sum(len(name) + len(value) for name, value in payload.conf.items()) > limits.MAX_CONF_BYTES:
        raise UsageError(
            f"The job's -D and --conf settings exceed {format_size(limits.MAX_CONF_BYTES)}. "
            "Send large data with --files."
        )
    if payload.ByteSize() > limits.MAX_PAYLOAD_BYTES:
        raise UsageError(
            f"The job's code size is {format_size(payload.ByteSize())}, and the limit is "
            f"{format_size(limits.MAX_PAYLOAD_BYTES)}. Send large data with --files."
        )


def _iter_file_inputs(plan: Plan) -> Iterator[FileInput]:
    return (
        stage_input.files
        for stage in plan.stages
        for stage_input in stage.inputs
        if stage_input.HasField("files")
    )


def _expand_patterns(plan: Plan, list_inputs: Callable[[str, str], list[InputFile]]) -> None:
    # Each pattern is listed once, so that a sample and the maps after it see the same files.
    listings: dict[tuple[str, str], list[InputFile]] = {}
    for source in _iter_file_inputs(plan):
        files = list(source.files)
        for pattern in source.patterns:
            if (key := (pattern, source.partition_filter)) not in listings:
                listings[key] = list_inputs(*key)
            files += listings[key]
        if len(files) > limits.MAX_INPUT_FILES:
            raise UsageError(
                f"The input has {len(files):,} files, and the limit is {limits.MAX_INPUT_FILES:,}. "
                "Merge small files, or run several jobs."
            )
        del source.files[:]
        source.files.extend(sorted(files, key=lambda file: file.name))
        unify_partition_types(source.files)
