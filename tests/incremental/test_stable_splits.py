"""The splits of an incremental job cover its files in order, and survive changes to other files."""

import random

import pytest

from tidemill_coordinator.planning import stable_splits
from tidemill_coordinator.planning.admission import define_job
from tidemill_coordinator.planning.stable_splits import build_manifest
from tidemill_core.sizes import KB, MB
from tidemill_proto.job_pb2 import FileInput, InputFile, JobSpec, Stage, StageInput
from tidemill_proto.memo_pb2 import MemoManifest


class SplitHistory:
    def __init__(self):
        self.manifest = MemoManifest()
        self.memo_names = set()

    def plan_run(self, sizes_by_name, slots=2, split_bytes=0):
        """Check the splits of a run, and return the names of the files that it maps."""
        files = [InputFile(name=name, size=size) for name, size in sorted(sizes_by_name.items())]
        source = FileInput(files=files, splittable=True, is_incremental=True)
        spec = JobSpec(submission_id="id", split_bytes=split_bytes)
        spec.payload.incremental.name = "out"
        spec.plan.stages.append(Stage(name="map", inputs=[StageInput(files=source)], output=True))
        definition = define_job(spec, slots, None, lambda incremental, files: self.manifest)
        splits = definition.stages[0].inputs[0].splits
        index, offset = 0, 0
        for split in splits:
            for file_index, start, end in zip(split.files, split.starts, split.ends, strict=True):
                assert (file_index, start) == (index, offset)
                index, offset = (index + 1, 0) if end == files[index].size else (index, end)
        assert index == len(files)
        new_splits = [split for split in splits if split.memo_name not in self.memo_names]
        self.manifest = build_manifest(definition)
        self.memo_names = {split.memo_name for split in splits}
        return {files[index].name for split in new_splits for index in split.files}


def test_random_changes_map_only_changed_files():
    generator, history, sizes = random.Random(1), SplitHistory(), {}
    for _ in range(50):
        previous_sizes = dict(sizes)
        for _ in range(3):
            name = f"{generator.randrange(60):02}"
            sizes[name] = generator.choice([0, 1, 100 * KB, 200 * KB, 4 * MB])
        sizes.pop(f"{generator.randrange(60):02}", None)
        expected = {name for name, _ in sizes.items() - previous_sizes.items()}
        assert history.plan_run(sizes, generator.randrange(1, 9)) == expected


def test_many_small_files_are_packed_and_changed_pack_is_divided():
    history, sizes = SplitHistory(), {f"{index:04}": 10 * KB for index in range(2000)}
    history.plan_run(sizes)
    assert len(history.memo_names) < 2 * stable_splits.MIN_PACK_COUNT

    sizes["9999"] = KB
    assert history.plan_run(sizes) == {"9999"}
    assert 1 < len(history.plan_run(sizes | {"1000": 1})) <= 2000 // stable_splits.MIN_PACK_COUNT
    assert history.plan_run(sizes | {"1000": 2}) == {"1000"}


def test_first_run_on_small_input_has_few_splits():
    history = SplitHistory()
    history.plan_run({f"{index:03}": 20 * KB for index in range(100)})
    assert len(history.memo_names) < 2 * stable_splits.MIN_PACK_COUNT


def test_split_count_stays_bounded_over_many_runs():
    history, sizes = SplitHistory(), {}
    for run in range(50):
        sizes |= {f"{run:02}-{index:03}": KB for index in range(stable_splits.MAX_UNPACKED_FILES)}
        history.plan_run(sizes)
        assert len(history.memo_names) < 2 * stable_splits.MAX_SMALL_SPLITS


@pytest.mark.parametrize(("slots", "split_bytes"), [(2, 0), (1000, 0), (2, MB)])
def test_unchanged_large_input_is_not_packed_again(slots, split_bytes):
    generator, history = random.Random(2), SplitHistory()
    sizes = {f"{index:04}": int(2 ** generator.uniform(0, 24)) for index in range(4000)}
    history.plan_run(sizes, slots, split_bytes)
    assert history.plan_run(sizes, slots, split_bytes) == set()
