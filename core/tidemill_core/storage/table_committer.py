"""Commits a job's files into a table, in the modes "append" and "overwrite_partitions".

1. Write the plan, `commit.json`, to the staging directory.
2. Move the new files into the table. Readers that know the commit log still ignore them.
3. Add the commit to the log. This is the commit point.
4. Delete the files that it replaces.

After a crash, the job's retry resumes from the plan. The next owner of the output lock instead
rolls it back, or runs step 4 if the commit point was reached.
"""

import json
import posixpath
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

from tidemill_core.errors import UsageError
from tidemill_core.formats.table_checks import (
    check_same_structure,
    get_data_suffix,
    make_mismatch_error,
    merge_partition_types,
)
from tidemill_core.storage import modes
from tidemill_core.storage.commit_log import CommitLog
from tidemill_core.storage.filesystem import FileEntry
from tidemill_core.storage.manifest import SUCCESS, Manifest
from tidemill_core.storage.partition_directories import (
    check_directory_types,
    list_partition_entries,
)
from tidemill_core.storage.staging import (
    MAX_CONCURRENT_MOVES,
    StagedOutput,
    list_parent_directories,
)
from tidemill_core.storage.table_layout import (
    describe_files,
    find_layout,
    read_recorded_layout,
    record_layout,
)
from tidemill_proto.job_pb2 import StagedFile, TableLayout


@dataclass(frozen=True)
class _CommitPlan:
    """The field names are its stored JSON keys. File names are relative to the table."""

    commit_id: str
    names_by_staged_name: dict[str, str]
    # Relative to the table's parent directory.
    sidecar_names_by_staged_name: dict[str, str]
    removed_sizes_by_name: dict[str, int]
    creates_table: bool
    version: int = 1


class TableCommitter:
    def __init__(self, staging: StagedOutput) -> None:
        self._staging = staging
        self._filesystem, self._path = staging.filesystem, staging.path
        self._log = CommitLog(self._filesystem, self._path)
        self._plan_path = f"{staging.staging_directory}/commit.json"

    @property
    def _commit_id(self) -> str:
        return self._staging.output.commit_id or self._staging.manifest_job_id

    def find_layout(self) -> TableLayout | None:
        """Return the layout of the existing table. Raise UsageError if it cannot be one."""
        existing = self._filesystem.stat(self._path)
        if self._staging.output.single_file or (existing and not existing.is_directory):
            raise UsageError(
                f"The output {self._staging.display_path} is one file, but the mode "
                f"{self._staging.output.table_mode} needs a directory. Choose another output."
            )
        return find_layout(self._filesystem, self._path)

    def is_published(self) -> bool:
        return self._log.has_commit(self._commit_id)

    def publish(self, staged: Sequence[StagedFile]) -> None:
        """Run steps 1 to 3. `recover` then runs step 4."""
        parts = [file for file in staged if not file.final_name.startswith("_")]
        types = merge_partition_types(file.partition_types for file in parts)
        if (plan := self._read_plan()) is None:
            plan = self._prepare_commit(staged, parts, types)
        targets = self._get_targets(plan)
        directories = list_parent_directories(self._path, plan.names_by_staged_name.values())
        if self._filesystem.supports_directories:
            self._staging.make_directories(directories)
        self._filesystem.make_directory(self._log.path)
        with ThreadPoolExecutor(MAX_CONCURRENT_MOVES) as pool:
            list(pool.map(lambda f: self._staging.move_file(f, targets[f.staged_name]), staged))
            list(pool.map(self._filesystem.sync_directory, directories))
        if read_recorded_layout(self._filesystem, self._log) is None:
            layout = self.find_layout() or self._describe_parts(parts, targets)
            if layout is not None:
                layout.partition_types.update(types)
                record_layout(self._filesystem, self._log, layout, plan.commit_id)
        sizes = {plan.names_by_staged_name[file.staged_name]: file.size for file in parts}
        manifest = Manifest(self._staging.manifest_job_id, sizes, types, plan.removed_sizes_by_name)
        self._log.write_commit(plan.commit_id, manifest)

    def _prepare_commit(
        self, staged: Sequence[StagedFile], parts: Sequence[StagedFile], types: dict[str, str]
    ) -> _CommitPlan:
        staging = self._staging
        staging.check_staged_sizes(staged)
        if (table := self.find_layout()) is not None:
            merge_partition_types([table.partition_types, types])
            new_types = {name: types[name] for name in types if name not in table.partition_types}
            check_directory_types(self._filesystem, self._path, table.partition_columns, new_types)
            # Tasks wrote the layout of `output.table`. A detached job's table may have changed.
            if not staging.output.HasField("table") or table != staging.output.table:
                self._check_parts_fit(table, parts)
        # It makes names unique, and sorts a directory's parts in the order of their commits.
        tag = f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{staging.manifest_job_id}"
        is_replacing = staging.output.table_mode == modes.OVERWRITE_PARTITIONS
        plan = _CommitPlan(
            self._commit_id,
            {file.staged_name: insert_tag(file.final_name, tag) for file in parts},
            {
                file.staged_name: staging.get_sidecar_name(
                    file.final_name.replace("-", f"-{tag}-", 1)
                )
                for file in staged
                if file.final_name.startswith("_")
            },
            self._list_replaced_files(parts, types) if is_replacing else {},
            creates_table=not self._filesystem.stat(self._path),
        )
        # An earlier job with this id leaves a remainder if its staging directory is deleted.
        self._filesystem.remove(self._log.get_commit_directory(plan.commit_id))
        with self._filesystem.create(self._plan_path) as stream:
            stream.write(json.dumps(asdict(plan)).encode())
        self._filesystem.sync_directory(staging.staging_directory)
        return plan

    def _describe_parts(
        self, parts: Sequence[StagedFile], paths_by_staged_name: dict[str, str]
    ) -> TableLayout | None:
        files = (
            (FileEntry(paths_by_staged_name[file.staged_name], size=file.size), file.final_name)
            for file in parts
        )
        return describe_files(self._filesystem, files)

    def _check_parts_fit(self, table: TableLayout, parts: Sequence[StagedFile]) -> None:
        paths = {f.staged_name: self._staging.get_staged_path(f.staged_name) for f in parts}
        if (new := self._describe_parts(parts, paths)) is not None:
            check_same_structure(table, new)
            if new.schema != table.schema:
                raise make_mismatch_error("another job gave it different columns while this ran")

    def _list_replaced_files(
        self, parts: Sequence[StagedFile], types: dict[str, str]
    ) -> dict[str, int]:
        part_names = [part.final_name for part in parts]
        if not all(map(posixpath.dirname, part_names)):
            raise UsageError("The mode overwrite_partitions needs a format with partition_by=.")
        if not parts or not self._filesystem.stat_directory(self._path):
            return {}
        suffix = get_data_suffix(posixpath.basename(part_names[0]))
        sizes_by_name = {}
        for name, entry in list_partition_entries(self._filesystem, self._path, part_names, types):
            if entry.is_directory or get_data_suffix(entry.name) != suffix:
                raise UsageError(
                    f"The output {self._staging.display_path} contains {name}, which is not a "
                    f"{suffix} file, so that partition will not be overwritten. Move it, and run "
                    "the job again."
                )
            sizes_by_name[name] = entry.size
        return sizes_by_name

    def _read_plan(self) -> _CommitPlan | None:
        content = self._filesystem.read_small_file(self._plan_path)
        return _CommitPlan(**json.loads(content)) if content else None

    def _get_targets(self, plan: _CommitPlan) -> dict[str, str]:
        """Return the final path of each staged file."""
        return {
            staged_name: posixpath.join(directory, name)
            for directory, names in (
                (self._path, plan.names_by_staged_name),
                (self._staging.parent_directory, plan.sidecar_names_by_staged_name),
            )
            for staged_name, name in names.items()
        }

    def recover(self) -> None:
        """Complete the planned commit if it reached its commit point, and otherwise undo it."""
        if (plan := self._read_plan()) is None:
            return
        filesystem = self._filesystem
        if self._log.has_commit(plan.commit_id):
            self._remove_files(f"{self._path}/{name}" for name in plan.removed_sizes_by_name)
            if plan.creates_table:
                with filesystem.create(f"{self._path}/{SUCCESS}"):
                    pass
            return
        self._remove_files(self._get_targets(plan).values())
        filesystem.remove(self._log.get_commit_directory(plan.commit_id))
        if read_recorded_layout(filesystem, self._log) is None:
            filesystem.remove(self._log.layout_directory)
        root, *partitions = list_parent_directories(self._path, plan.names_by_staged_name.values())
        for directory in (*partitions[::-1], self._log.path, *[root] * plan.creates_table):
            if filesystem.stat_directory(directory) and not filesystem.list_directory(directory):
                filesystem.remove(directory)

    def _remove_files(self, paths: Iterable[str]) -> None:
        with ThreadPoolExecutor(MAX_CONCURRENT_MOVES) as pool:
            list(pool.map(self._filesystem.remove, paths))


def insert_tag(final_name: str, tag: str) -> str:
    directory, name = posixpath.split(final_name)
    return posixpath.join(directory, f"part-{tag}-{name.removeprefix('part-')}")
