"""Inputs and assertions for tests of incremental jobs."""

import random

from tidemill_core.storage.manifest import is_manifest_file

# The other built-in counters describe combiners and shuffles, which depend on the splits.
SPLIT_INDEPENDENT_COUNTERS = (
    "map_input_records",
    "reduce_output_records",
    "output_records",
    "skipped_records",
    "bytes_read",
    "custom",
)


def write_log(directory, name, line_count=20):
    """Write lines of a key and a number, which depend only on `name`."""
    generator = random.Random(name)
    lines = (f"k{generator.randrange(7)} {generator.randrange(1000)}\n" for _ in range(line_count))
    directory.mkdir(exist_ok=True)
    (directory / name).write_text("".join(lines))


def read_parts(output):
    """Return the concatenated parts of each directory of `output`, or its content if a file."""
    if output.is_file():
        return output.read_text()
    texts = {}
    for path in sorted(output.rglob("*")):
        if path.is_file() and path.name != "_SUCCESS" and not is_manifest_file(path.name):
            key = str(path.parent.relative_to(output)), path.name.startswith("_")
            texts[key] = texts.get(key, "") + path.read_text()
    return texts


def run_and_compare(cluster, job, inputs, output, **options):
    """Run `job` incrementally and in full, assert equal results, and return the reuse report."""
    report = cluster.run(job, inputs, output, incremental=True, **options)
    full_output = output.with_name(f"full-{output.name}")
    full_report = cluster.run(job, inputs, full_output, overwrite=True, **options)
    assert read_parts(output) == read_parts(full_output) != {}
    for name in SPLIT_INDEPENDENT_COUNTERS:
        assert report.counters.get(name) == full_report.counters.get(name), name
    return report.reuse


def count_mapped_splits(reuse):
    return reuse.splits - reuse.reused_splits
