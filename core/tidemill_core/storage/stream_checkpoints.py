"""The checkpoint directory of a continuous job, which is beside its output. For the output `out`:

    .out.tidemill-stream/checkpoint-N   a CRC-32, and the Checkpoint after N batches
    .out.tidemill-stream/state/         the state files

There are two checkpoints only during a commit.
"""

import posixpath
import re
import zlib
from collections.abc import Mapping

from tidemill_core.errors import UsageError
from tidemill_core.storage.filesystem import FileSystem
from tidemill_proto.continuous_pb2 import Checkpoint

CHECKPOINT_VERSION = 1
# The prefix of a state file's `StagedFile.final_name`.
STATE_PREFIX = "_state/"
# In `Checkpoint.properties`: a digest of the output format with which `table` was first written.
OUTPUT_FORMAT_PROPERTY = "output format"
_CHECKPOINT_NAME = re.compile(r"checkpoint-([0-9]+)")
_CHECKSUM_BYTES = 4


def check_signature(checkpoint: Checkpoint, signature: Mapping[str, str], stream_name: str) -> None:
    """Raise UsageError unless a job with `signature` can resume `checkpoint`."""
    for name in sorted({*checkpoint.signature, *signature}):
        old, new = (each.get(name, "none") for each in (checkpoint.signature, signature))
        if old != new:
            raise UsageError(
                f"{stream_name} cannot be resumed: its {name} was {old}, and is now {new}. Undo "
                "that change, or choose another output to start again."
            )


class CheckpointDirectory:
    def __init__(self, filesystem: FileSystem, output_path: str) -> None:
        self._filesystem = filesystem
        parent, name = posixpath.split(output_path)
        self.path = posixpath.join(parent, f".{name}.tidemill-stream")
        self.state_directory = f"{self.path}/state"
        self.display_path = filesystem.get_url(self.path).removeprefix("file://")

    def reset(self) -> None:
        self._filesystem.remove(self.path)
        self._filesystem.make_directory(self.path, private=True)
        self._filesystem.make_directory(self.state_directory)

    def list_batch_counts(self) -> list[int]:
        if not self._filesystem.stat_directory(self.path):
            return []
        names = (entry.name for entry in self._filesystem.list_directory(self.path))
        return [int(match[1]) for match in map(_CHECKPOINT_NAME.fullmatch, names) if match]

    def read_checkpoint(self, batch_count: int) -> Checkpoint | None:
        content = self._filesystem.read_small_file(self._get_path(batch_count))
        if content is None:
            return None
        body = content[_CHECKSUM_BYTES:]
        if not body or content[:_CHECKSUM_BYTES] != _compute_checksum(body):
            raise UsageError(
                f"The checkpoint in {self.display_path} is corrupt. Restore it together with the "
                "output, or choose another output to start the stream again."
            )
        checkpoint = Checkpoint.FromString(body)
        if checkpoint.version != CHECKPOINT_VERSION:
            raise UsageError(
                f"The checkpoint in {self.display_path} has version {checkpoint.version}, which "
                "this release of Tidemill cannot read. Upgrade Tidemill."
            )
        return checkpoint

    def stage_checkpoint(self, checkpoint: Checkpoint, staged_path: str) -> None:
        body = checkpoint.SerializeToString()
        with self._filesystem.create(staged_path) as file:
            file.write(_compute_checksum(body) + body)

    def install_checkpoint(self, checkpoint: Checkpoint, staged_path: str) -> None:
        self._filesystem.rename(staged_path, self._get_path(checkpoint.batch_count))
        self._filesystem.sync_directory(self.path)

    def list_unused_paths(self, checkpoint: Checkpoint) -> list[str]:
        """Return the files that `checkpoint` does not need."""
        used_paths = {self._get_path(checkpoint.batch_count)}
        used_paths.update(f"{self.state_directory}/{file.name}" for file in checkpoint.state_files)
        entries = self._filesystem.walk_paths(self.path, bool)
        return [entry.path for entry in entries if entry.path not in used_paths]

    def _get_path(self, batch_count: int) -> str:
        return f"{self.path}/checkpoint-{batch_count}"


def _compute_checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES)
