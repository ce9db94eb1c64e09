"""Drives a DirectorySource as a stream's driver does."""

import os

from tidemill_core.continuous.directory_source import DirectorySource


class SourceReader:
    def __init__(self, pattern, offsets=b"", store=None):
        self.source, self.offsets = DirectorySource([str(pattern)], store), offsets

    def read_batch(self):
        """Commit the next batch, and return the base names of its files."""
        self.batch = self.source.plan_batch(self.offsets, 1)
        if self.batch is None:
            return []
        self.offsets = self.batch.offsets
        return [os.path.basename(file.name) for file in self.batch.files]
