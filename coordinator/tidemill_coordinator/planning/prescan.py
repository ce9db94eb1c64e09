"""Prefix scan over a pre-scan stage's results, so that an assignment has constant size.

A map task needs the parser state and line number at the start of its range. Sending it the
summaries of all earlier ranges would cost time quadratic in the number of splits.
"""

import io
import pickle
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate
from typing import NoReturn

from tidemill_core.formats.prescan import combine_prescans
from tidemill_proto.job_pb2 import FileRange, Stage


class _PrimitiveUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"A pre-scan result must not reference {module}.{name}.")


class StageResultIndex:
    """Selects the part of a finished result stage's output that one task needs."""

    def __init__(self, plan: Stage, results: Iterable[bytes]) -> None:
        self._results = list(results)
        self._prefixes_by_url: dict[str, tuple[list[int], list[bytes]]] | None = None
        scans_files = not any(
            source.files.sample or source.files.external_split_count for source in plan.inputs
        )
        if scans_files and plan.result and not plan.HasField("sampled_shuffle"):
            # The scheduler must not raise. A malformed result is forwarded, and fails the task.
            with suppress(Exception):
                self._prefixes_by_url = _compute_prefixes(self._results)

    def select_results(self, ranges: Iterable[FileRange]) -> list[bytes]:
        """Return all results, or one combined summary of the bytes before each of `ranges`."""
        if self._prefixes_by_url is None:
            return self._results
        entries = []
        for file_range in ranges:
            starts, prefixes = self._prefixes_by_url.get(file_range.file.url, ([], []))
            if index := bisect_left(starts, file_range.start):
                entries.append((file_range.file.url, 0, prefixes[index - 1]))
        return [pickle.dumps(entries)] if entries else []


def _compute_prefixes(results: Iterable[bytes]) -> dict[str, tuple[list[int], list[bytes]]]:
    """Return each file's range starts, and the cumulative summary at the end of each range."""
    summaries_by_url: defaultdict[str, dict[int, bytes]] = defaultdict(dict)
    for result in filter(None, results):
        for url, start, summary in _PrimitiveUnpickler(io.BytesIO(result)).load():
            summaries_by_url[url][start] = summary
    prefixes_by_url = {}
    for url, summaries_by_start in summaries_by_url.items():
        starts = sorted(summaries_by_start)
        summaries = (summaries_by_start[start] for start in starts)
        prefixes_by_url[url] = starts, list(accumulate(summaries, combine_prescans))
    return prefixes_by_url
