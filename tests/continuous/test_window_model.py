"""Random streams give what a naive model of windows and watermarks gives, in every batch."""

import operator
import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta, timezone
from statistics import fmean

import pytest

import tidemill as tm
from tidemill.testing import StreamRunner, run_job

WINDOWS = {
    "tumbling": tm.Tumbling(10, offset=3),
    "sliding": tm.Sliding(10, every=4, offset=1),
    "session": tm.Session(gap=4),
}
# Each has the aggregation of a windowed pipeline, and the model's outputs for a window's values.
AGGREGATIONS = {
    "count": (lambda w: w.reduce_by_key(tm.Count()), lambda values: [len(values)]),
    "sum": (lambda w: w.reduce_by_key(tm.Sum()), lambda values: [sum(values)]),
    "mean": (lambda w: w.reduce_by_key(tm.Mean()), lambda values: [fmean(values)]),
    "top": (lambda w: w.reduce_by_key(tm.Top(2)), lambda values: sorted(values)[::-1][:2]),
    "distinct": (lambda w: w.reduce_by_key(tm.Distinct()), lambda values: sorted(set(values))),
    "max by key": (
        lambda w: w.reduce_by_key(tm.Max(key=lambda n: n % 3)),
        lambda values: [max(values, key=lambda n: n % 3)],
    ),
    "fieldwise": (
        lambda w: w.map_values(lambda n: (n, n)).reduce_by_key((tm.Count(), tm.Min())),
        lambda values: [(len(values), min(values))],
    ),
    "concatenation": (
        lambda w: w.map_values(str).reduce_by_key(operator.add),
        lambda values: ["".join(map(str, values))],
    ),
    "immutable zero": (
        lambda w: w.aggregate_by_key((), lambda items, n: (*items, n), operator.add),
        lambda values: [tuple(values)],
    ),
    "mutable zero": (
        lambda w: w.aggregate_by_key([], lambda items, n: [*items, n], operator.add),
        lambda values: [values],
    ),
    "group": (lambda w: w.group_by_key(), lambda values: [values]),
}
KEYS = ["a", "", None, 7, ("a", 1), ("a", None), "a\0"]
ZONE = timezone(timedelta(hours=5, minutes=30))
CONVERSIONS = {
    "int": lambda seconds: seconds,
    "float": float,
    "naive": lambda seconds: datetime(1970, 1, 1) + timedelta(seconds=seconds),
    "zoned": lambda seconds: datetime.fromtimestamp(seconds, ZONE),
}


class Model:
    """Keeps every record, and computes all windows again for each batch."""

    def __init__(self, window, lateness):
        self.window, self.lateness = window, lateness
        self.watermark = float("-inf")
        self.records = []

    def list_starts(self, time):
        every = getattr(self.window, "every", self.window.seconds)
        candidates = range(time - self.window.seconds + 1, time + 1)
        return [start for start in candidates if (start - self.window.offset) % every == 0]

    def is_late(self, time):
        if isinstance(self.window, tm.Session):
            return time < self.watermark
        return any(s + self.window.seconds <= self.watermark for s in self.list_starts(time))

    def compute_windows(self):
        """Return the values of each (key, start), and its end."""
        values, ends, starts_by_key = defaultdict(list), {}, {}
        if isinstance(self.window, tm.Session):
            for key, (time, value) in sorted(self.records, key=lambda record: record[1][0]):
                if key not in starts_by_key or time >= ends[key, starts_by_key[key]]:
                    starts_by_key[key] = time
                values[key, starts_by_key[key]].append(value)
                ends[key, starts_by_key[key]] = time + self.window.gap
            return values, ends
        for key, (time, value) in self.records:
            for start in self.list_starts(time):
                values[key, start].append(value)
                ends[key, start] = start + self.window.seconds
        return values, ends

    def feed(self, records):
        """Return the values of each emitted window, and the late records."""
        late = [record for record in records if self.is_late(record[1][0])]
        self.records += [record for record in records if not self.is_late(record[1][0])]
        return self.advance([time - self.lateness for _, (time, _) in records]), late

    def advance(self, watermarks):
        previous, self.watermark = self.watermark, max([self.watermark, *watermarks])
        values, ends = self.compute_windows()
        return {key: values[key] for key in values if previous < ends[key] <= self.watermark}


def generate_batches(generator, batch_count, max_size, keys):
    time = generator.choice([-40, 0, 1_700_000_000])
    for _ in range(batch_count):
        time += generator.choice([0, 1, 3, 6, 25])
        yield [
            (generator.choice(keys), (time - generator.randrange(16), generator.randrange(50)))
            for _ in range(generator.randrange(max_size))
        ]


def group_outputs(pairs):
    outputs = defaultdict(list)
    for key, value in pairs:
        outputs[key].append(value)
    return outputs


def check_stream(window, aggregation, batches, *, lateness, time_type="int", **options):
    aggregate, compute_outputs = AGGREGATIONS[aggregation]
    convert = CONVERSIONS[time_type]

    def build_job(source):
        windowed = source.window(window, timestamp=lambda _, v: convert(v[0]), lateness=lateness)
        return aggregate(windowed.map_values(lambda value: value[1]))

    def get_expected(windows):
        return {(key, convert(s)): compute_outputs(values) for (key, s), values in windows.items()}

    stream, model = StreamRunner(build_job(tm.read_stream()), **options), Model(window, lateness)
    emitted = []
    for batch in batches:
        results, (windows, late) = stream.feed(batch), model.feed(batch)
        assert group_outputs(results) == get_expected(windows)
        assert results.outputs["late"] == late
        assert results.counters.get("late_records", 0) == len(late)
        emitted += results
    assert stream.watermark == model.watermark
    emitted += (results := stream.flush())
    assert group_outputs(results) == get_expected(model.advance([float("inf")]))
    assert list(stream.state_directory.iterdir()) == []

    reference = run_job(build_job(tm.read()), model.records, **options)
    assert group_outputs(emitted) == group_outputs(reference)
    starts = [start for (_, start), _ in emitted + reference]
    assert {type(start) for start in starts} == {type(convert(0))}
    assert time_type != "zoned" or {start.tzinfo for start in starts} == {UTC}


@pytest.mark.parametrize("aggregation", AGGREGATIONS)
@pytest.mark.parametrize("window", WINDOWS)
def test_stream_matches_model_and_batch_run(window, aggregation):
    generator = random.Random(f"{window} {aggregation}")
    check_stream(
        WINDOWS[window],
        aggregation,
        generate_batches(generator, 6, 20, KEYS),
        lateness=generator.choice([0, 5, 12, 40]),
        time_type=generator.choice(list(CONVERSIONS)),
        reducers=generator.choice([1, 2]),
    )


@pytest.mark.parametrize("aggregation", ["sum", "group"])
@pytest.mark.parametrize("window", WINDOWS)
def test_state_in_many_blocks_matches_model(window, aggregation):
    generator = random.Random(f"blocks {window} {aggregation}")
    batches = generate_batches(generator, 7, 50, ["frequent"] * 12 + list(range(12)))
    check_stream(WINDOWS[window], aggregation, batches, lateness=12, memory="400KB", splits=1)


@pytest.mark.parametrize(
    ("window", "aggregation", "time_type"),
    [("tumbling", "count", "int"), ("sliding", "sum", "float"), ("session", "fieldwise", "naive")],
)
def test_vectorized_batches_match_model(window, aggregation, time_type):
    generator = random.Random(f"vectorized {window}")
    batches = (
        [(f"key{generator.randrange(900)}", (time - n % 16, n % 50)) for n in range(2100)]
        for time in (100, 112)
    )
    check_stream(WINDOWS[window], aggregation, batches, lateness=2, time_type=time_type, splits=1)
