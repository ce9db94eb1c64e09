"""Sources in the client's memory, actions, and the cluster that actions use by default."""

import gc
import gzip
import operator
import os
import subprocess
import sys
import threading
from datetime import date

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tidemill as tm
from support.daemons import DaemonCluster
from tidemill import pipeline as pipeline_module
from tidemill.cluster import get_default_cluster
from tidemill.testing import run_job

ROWS = [{"name": "a", "day": date(2026, 1, 2), "n": 1}, {"name": None, "day": None, "n": 2}]


@pytest.mark.parametrize("splits", [1, 3, 40])
@pytest.mark.parametrize("count", [0, 1, 5, 40_000])
def test_items_keep_their_order_in_any_splits(count, splits):
    pairs = run_job(tm.from_items(iter(range(count))), splits=splits)

    assert pairs == [(None, number) for number in range(count)]


def test_pairs_are_copied_at_the_call():
    values = [1]
    pipeline = tm.from_pairs({("a", 1): values, None: {"b": 2}})
    values.append(2)

    assert run_job(pipeline) == [(("a", 1), [1]), (None, {"b": 2})]


@pytest.mark.parametrize(
    "frame",
    [pl.DataFrame(ROWS), pl.LazyFrame(ROWS), pd.DataFrame(ROWS), pa.Table.from_pylist(ROWS)],
    ids=["polars", "lazy", "pandas", "arrow"],
)
def test_frame_rows_become_dicts(frame):
    assert run_job(tm.from_frame(frame)) == [(None, row) for row in ROWS]


def test_frame_with_list_columns_is_written_to_parquet(cluster, tmp_path):
    frame = pl.DataFrame(
        {"numbers": [[1, None], None, []], "words": [["a"], [], None], "rows": [[{"a": [1]}]] * 3}
    )

    cluster.run(tm.from_frame(frame, partitions=1).write(tmp_path / "out.parquet"))

    assert pl.read_parquet(tmp_path / "out.parquet").equals(frame)
    assert [row for _, row in run_job(tm.from_frame(frame))] == frame.to_dicts()


def test_pandas_cells_keep_python_objects():
    results = tm.Results([(("a", 1), 1), (("b", 2), "text")])

    assert results.to_pandas().to_dict("list") == {
        "key": [("a", 1), ("b", 2)],
        "value": [1, "text"],
    }
    assert tm.Results([(None, {"a": [1]})]).to_pandas().to_dict("list") == {"a": [[1]]}
    assert list(tm.Results().to_pandas()) == ["key", "value"]


def test_pandas_keeps_large_integers_beside_none():
    large = 2**60 + 1
    pairs = tm.from_pairs([(large, 1e300), (None, None)])
    rows = tm.from_items([{"id": large, "n": 1}, {"id": None, "n": None}])
    pair_frame, row_frame = run_job(pairs).to_pandas(), run_job(rows).to_pandas()

    assert pair_frame["key"].tolist() == row_frame["id"].tolist() == [large, None]
    assert pair_frame["value"].dtype == row_frame["n"].dtype == float


def test_pandas_keeps_rows_of_different_types_in_one_column():
    values = [{"a": 1}, (3, 4)]

    assert run_job(tm.from_items(values)).to_pandas()["value"].tolist() == values


def test_pandas_index_becomes_the_first_column():
    totals = pd.DataFrame({"k": [5, 5], "v": [1, 2]}).groupby("k").sum()

    assert list(run_job(tm.from_frame(totals))[0][1].items()) == [("k", 5), ("v", 3)]


def test_only_a_named_pandas_index_becomes_a_column():
    frame = pd.DataFrame({"k": [5, 3, 4], "v": [1, 2, 3]})

    assert run_job(tm.from_frame(frame[frame.k < 5]))[0] == (None, {"k": 3, "v": 2})
    assert run_job(tm.from_frame(frame.set_index("k")))[0] == (None, {"k": 5, "v": 1})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tm.from_items("text"), "an iterable of items"),
        (lambda: tm.from_items(pd.DataFrame(ROWS)), "Use from_frame"),
        (lambda: tm.from_items([threading.Lock()]), "must be picklable"),
        (lambda: tm.from_items([], partitions=0), "partitions="),
        (lambda: tm.from_pairs(["ab"]), "use from_items"),
        (lambda: tm.from_frame(ROWS), "Polars, pandas or Arrow"),
        (lambda: tm.from_frame(pd.DataFrame({"a": [1, "b"]})), "list of dicts"),
        (lambda: tm.from_items([1]).map(lambda n: n), "use `map_values`"),
        (lambda: tm.from_items([1]).filter(lambda n: n), "use `lambda _, value"),
        (lambda: tm.from_items([1]).head(-1), "head's count"),
        (lambda: tm.from_items([1]).count("host:1"), "a cluster from"),
        (lambda: tm.read().first(), "Give tm.read a path"),
    ],
)
def test_invalid_argument_raises(call, message):
    with pytest.raises(tm.UsageError, match=message):
        call()


@pytest.mark.parametrize(
    "build",
    [
        lambda items: items.order_by(),
        lambda items: items.join(items),
        lambda items: items.cache().cogroup(tm.from_pairs({"a": 1})),
    ],
)
def test_items_need_keys_for_join_and_sort(build):
    with pytest.raises(tm.UsageError, match="have no key"):
        run_job(build(tm.from_items([("b", 1), ("a", 2)])))


def test_error_names_source_and_index_of_item(cluster):
    with pytest.raises(tm.JobFailed) as caught:
        tm.from_items([3, 0, 2]).map_values(lambda n: 1 / n).count(cluster)

    failure = caught.value.failure
    assert (failure.input_file, failure.position, failure.record) == ("3 items", "1", "0")


def test_action_inside_function_is_rejected(cluster):
    items = tm.from_items([1, 2])

    with pytest.raises(tm.JobFailed, match="calls an action"):
        items.map_values(lambda n: n / items.count()).collect(cluster)


def test_actions_return_values(cluster):
    numbers = tm.from_items(range(1000))

    assert numbers.count() == 1000
    assert numbers.first() == (None, 0)
    assert numbers.order_by(lambda _, n: -n).head(2) == [(None, 999), (None, 998)]
    assert numbers.reduce(operator.add) == 499_500
    assert numbers.reduce(tm.Top(2)) == [999, 998]
    frame = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    pd.testing.assert_frame_equal(tm.from_frame(frame).to_pandas(), frame)


def test_count_of_parquet_uses_footers_and_rejects_corrupt_file(cluster, tmp_path):
    for name in "ab":
        pl.DataFrame({"n": range(3000)}).write_parquet(tmp_path / name, row_group_size=500)
    rows = tm.read(tmp_path, tm.Parquet())

    assert rows.count(split_size=1000) == 6000
    assert rows.filter(lambda _, row: row["n"] < 10).count() == 20
    (tmp_path / "b").write_bytes((tmp_path / "b").read_bytes()[:-20])
    with pytest.raises(tm.JobFailed, match="truncated or corrupt"):
        rows.count()


def test_actions_on_empty_pipeline(cluster):
    empty = tm.from_items([])

    assert (empty.count(), empty.head(), empty.reduce(tm.Sum())) == (0, [], 0)
    for action in (empty.first, lambda: empty.reduce(max)):
        with pytest.raises(tm.UsageError, match="is empty"):
            action()


def test_partitions_set_the_task_count_and_input_outlives_pipeline(cluster, tmp_path):
    def emit_items(key, item):
        yield key, item

    pipeline = tm.from_items(list("abcde"), partitions=5).flat_map(emit_items)
    handle = cluster.submit(pipeline, None, tmp_path / "out")
    del pipeline
    gc.collect()

    assert handle.result().stages[0].tasks == 5
    parts = [path.read_text() for path in sorted(tmp_path.glob("out/part-*"))]
    assert parts == ["a\n", "b\n", "c\n", "d\n", "e\n"]


def test_snapshot_file_is_removed_with_pipeline(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    pipeline = tm.from_items([1])
    assert list(tmp_path.iterdir())

    del pipeline

    assert not list(tmp_path.iterdir())


def test_head_reads_only_a_prefix(cluster, tmp_path):
    # Any task that reads the end of the file fails on its encoding.
    (tmp_path / "in").write_bytes(b"1234567\n" * 500_000 + b"\xff\n")

    results = tm.read(tmp_path / "in").head(3)

    assert results == [(None, "1234567")] * 3
    assert results.counters["bytes_read"] <= pipeline_module.HEAD_INITIAL_BYTES


def test_head_maps_only_the_records_that_it_returns(cluster):
    assert tm.from_items([1, 0], partitions=1).map(lambda _, n: (n, 1 / n)).first() == (1, 1.0)


def test_head_extends_prefix_across_inputs(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline_module, "HEAD_INITIAL_BYTES", 20)
    (tmp_path / "a.csv").write_text("n,text\n" + "".join(f'{n},"a\nb"\n' for n in range(200)))
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(b"n,text\n200,c\n"))
    first, second = (tm.read(path, tm.Csv()) for path in sorted(tmp_path.iterdir()))
    numbers = first.union(second).map(lambda _, row: (int(row["n"]), None))
    matches = numbers.filter(lambda n, _: n % 100 == 0)

    assert matches.head(2, split_size=500) == [(0, None), (100, None)]
    assert matches.head(5) == [(0, None), (100, None), (200, None)]


def test_default_cluster_is_innermost_open_one_of_thread(cluster):
    def get_default_in_thread(get_cluster):
        found = []
        thread = threading.Thread(target=lambda: found.append(get_cluster()))
        thread.start()
        thread.join()
        return found[0]

    outer = get_default_cluster()
    with tm.connect(slots=1) as inner:
        assert get_default_cluster() is inner
        assert get_default_in_thread(get_default_cluster) is inner
    assert get_default_cluster() is outer
    with get_default_in_thread(lambda: tm.connect(slots=1)):
        assert get_default_cluster() is outer


SCRIPT = """
import sys
from dataclasses import dataclass
import tidemill as tm
from tidemill.cluster import get_default_cluster

@dataclass
class Point:
    x: int

assert tm.from_items([[Point(1)], [Point(2)]]).head(2) == [(None, [Point(1)]), (None, [Point(2)])]
get_default_cluster().run("job.py", None, sys.argv[1])
assert len(get_default_cluster().jobs()) == 2
"""


def test_script_classes_and_job_files_work_on_shared_and_real_clusters(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "job.py").write_text("import tidemill as tm\njob = tm.from_pairs({'a': 1})\n")

    def run_script(output, **variables):
        command = [sys.executable, "script.py", output]
        subprocess.run(command, cwd=tmp_path, env=os.environ | variables, check=True)
        return (tmp_path / output).read_text()

    assert run_script("embedded.txt") == "a\t1\n"
    with DaemonCluster(workers=1) as daemons:
        variables = {"TIDEMILL_CLUSTER": daemons.address, "TIDEMILL_TOKEN": daemons.token}
        assert run_script("real.txt", **variables) == "a\t1\n"


@pytest.mark.parametrize("dtype", [None, object])
def test_pandas_round_trip_keeps_nanoseconds(dtype):
    counts = [1_700_000_000_123_456_789, -1, None]
    expected = pd.DataFrame(
        {
            "naive": [pd.Timestamp(count) for count in counts],
            "zoned": [pd.Timestamp(count, tz="Europe/Oslo") for count in counts],
            "duration": [pd.Timedelta(count) for count in counts],
        }
    )
    frame = expected.astype(dtype) if dtype else expected

    actual = run_job(tm.from_frame(frame)).to_pandas()

    assert actual.to_dict("list") == expected.to_dict("list")


def test_nested_timestamps_keep_nanoseconds():
    frame = pd.DataFrame({"times": [[pd.Timestamp(1_001)], float("nan")]})

    [(_, first), (_, second)] = run_job(tm.from_frame(frame))

    assert (first["times"][0].nanosecond, second["times"]) == (1, None)
