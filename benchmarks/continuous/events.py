"""Generates page views, delivers them as files, and reads a stream's committed output."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from benchmarks.jobs import page_views
from benchmarks.jobs.page_views import WINDOW_SECONDS
from tidemill_core.storage import list_inputs

type Event = dict[str, object]

# A multiple of WINDOW_SECONDS.
START_TIME = 1_767_225_600
_DEPARTMENTS = ["Books", "garden", "music", "News", "sport", "tools", "toys", "travel"]
_AGENTS = ["Firefox/140.0", "Chrome/138.0", "Safari/18.5", "curl/8.14"]


def generate_events(generator: random.Random, minute: int, count: int) -> list[Event]:
    """Return views in one window. None is on its edge, where engines may differ."""
    window_start = START_TIME + minute * WINDOW_SECONDS
    return [
        {
            "time": window_start + generator.randrange(1, WINDOW_SECONDS),
            "url": f"https://shop.example/{generator.choice(_DEPARTMENTS)}/{generator.getrandbits(20)}"
            f"/page-{int(generator.paretovariate(1)) % 100}?session={generator.getrandbits(32):x}",
            "agent": generator.choice(_AGENTS),
            "bytes": generator.getrandbits(16),
        }
        for _ in range(count)
    ]


def deliver_file(directory: Path, index: int, events: Sequence[Event]) -> Path:
    """Add a file by a rename, which is the last step, and return its path."""
    temporary_path = directory / f".{index}.tmp"
    temporary_path.write_bytes(msgspec.json.Encoder().encode_lines(events))
    return temporary_path.rename(directory / f"{index:06}.jsonl")


def compute_view_lines(events: Iterable[Event]) -> Counter[str]:
    views = (page_views.parse_view(None, event) for event in events)
    return Counter(f"{section}\t{time}" for section, time in views)


def compute_count_lines(events: Iterable[Event]) -> Counter[str]:
    views = (page_views.parse_view(None, event) for event in events)
    counts = Counter(f"{section} {time - time % WINDOW_SECONDS}" for section, time in views)
    return Counter(f"{key}\t{count}" for key, count in counts.items())


def list_committed_parts(output: Path) -> list[Path]:
    if not any(output.glob("part-*")):
        return []
    return [Path(file.url.removeprefix("file://")) for file in list_inputs(output)]


def read_lines(parts: Iterable[Path]) -> Counter[str]:
    return Counter(line for part in parts for line in part.read_text().splitlines())
