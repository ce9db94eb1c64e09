"""An in-memory input format. Each input has a placeholder file with one byte per record."""

import copy
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from tidemill_core import storage
from tidemill_core.columnar.batches import Batch
from tidemill_core.formats.base import FileSplit, InputFormat
from tidemill_core.jobs.physical_plan import FileSource, OneToOneShuffle, PhysicalPlan, StageInput
from tidemill_core.operators.internal import DropKeys
from tidemill_proto.job_pb2 import InputFile, Plan


class MemoryBatch(Batch):
    """A slice of a batch. Records are deep-copied, so a mutation cannot affect the next run."""

    def __init__(self, batch: Batch, rows: slice) -> None:
        self._batch = batch
        self._rows = rows

    def __len__(self) -> int:
        return len(range(len(self._batch))[self._rows])

    def keys(self) -> Sequence[Any]:
        return copy.deepcopy(self._batch.keys()[self._rows])

    def values(self) -> Sequence[Any]:
        return [copy.deepcopy(value) for value in self._batch.values()[self._rows]]

    def get_position(self, index: int) -> object:
        return self._batch.get_position(self._rows.start + index)

    def to_frame(self) -> pl.DataFrame:
        return self._batch.to_frame()[self._rows]


class MemoryInputFormat(InputFormat):
    splittable = True

    def __init__(
        self,
        batches_by_name: Mapping[str, Sequence[Batch]],
        directory: Path,
        keys_are_positions: bool = False,
    ) -> None:
        """The keys of `batches_by_name` are the file names that `context.input_file` returns."""
        self.keys_are_positions = keys_are_positions
        self._batches_by_name = batches_by_name
        self.files: list[InputFile] = []
        for name, batches in batches_by_name.items():
            with tempfile.NamedTemporaryFile(
                dir=directory, prefix="input", delete=False
            ) as placeholder:
                placeholder.truncate(sum(map(len, batches)))
            [file] = storage.list_inputs(placeholder.name)
            file.name = name
            self.files.append(file)

    def read(self, split: FileSplit) -> Iterator[Batch]:
        position = 0
        for batch in self._batches_by_name[split.name]:
            rows = slice(max(split.start - position, 0), max(split.end - position, 0))
            yield MemoryBatch(batch, rows)
            position += len(batch)


def substitute_memory_inputs(
    physical_plan: PhysicalPlan, get_memory_input: Callable[[FileSource], MemoryInputFormat | None]
) -> Plan:
    """Make `physical_plan` read from memory wherever `get_memory_input` returns a format.

    Return its stage graph, with all input files listed.
    """
    # The caches of files whose positions have been replaced by real keys.
    keyed_caches: set[object] = set()

    def substitute_input(stage_input: StageInput) -> StageInput:
        source = stage_input.source
        if isinstance(source, FileSource) and (memory_input := get_memory_input(source)):
            stage_input = replace(stage_input, source=replace(source, format=memory_input))
        if not has_real_keys(stage_input):
            return stage_input
        mappers = (mapper for mapper in stage_input.mappers if not isinstance(mapper, DropKeys))
        return replace(stage_input, mappers=tuple(mappers))

    def has_real_keys(stage_input: StageInput) -> bool:
        source = stage_input.source
        if not isinstance(source, FileSource):
            return source.shuffle in keyed_caches
        return isinstance(source.format, MemoryInputFormat) and not source.format.keys_are_positions

    for stage in physical_plan.stages:
        stage.inputs = tuple(map(substitute_input, stage.inputs))
        sink = stage.sink
        has_position_keys = isinstance(sink, OneToOneShuffle) and sink.has_position_keys
        if has_position_keys and all(map(has_real_keys, stage.inputs)):
            keyed_caches.add(sink)
    plan = physical_plan.build_stage_graph()
    for stage, stage_proto in zip(physical_plan.stages, plan.stages, strict=True):
        for stage_input, source in zip(stage.inputs, stage_proto.inputs, strict=False):
            if isinstance(stage_input.source, FileSource):
                source.files.files.extend(list_source_files(stage_input.source))
    return plan


def list_source_files(source: FileSource) -> list[InputFile]:
    if isinstance(source.format, MemoryInputFormat):
        return source.format.files
    return [file for pattern in source.patterns for file in storage.list_inputs(pattern)]
