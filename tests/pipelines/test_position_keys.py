"""Keys that are file positions are never treated as data."""

import pytest

import tidemill as tm
from tidemill.testing import run_job


def test_union_drops_only_the_keys_that_are_positions():
    lines, pairs = tm.from_items(["a"]), tm.from_pairs([(1, "b"), (2, "c")])
    keyed = lines.key_by(str.upper).union(pairs).join(pairs, how="anti", broadcast=True)
    mixed = keyed.union(lines, pairs, lines.cache()).map_values(str.upper)

    assert run_job(mixed) == [("A", "A"), (None, "A"), (1, "B"), (2, "C"), (None, "A")]


def test_job_with_no_steps_drops_positions():
    assert run_job(tm.read().map_reduce(tm.Job(reducers=0)), "a\nb\n") == [(None, "a"), (None, "b")]


@pytest.mark.parametrize(
    "add_step", [lambda items: items.distinct(), lambda items: items.union(tm.from_pairs({1: 2}))]
)
def test_join_rejects_cached_records_with_no_key(cluster, add_step):
    cached = add_step(tm.from_items([1, 2])).cache()

    with pytest.raises(tm.UsageError, match="join needs keys"):
        run_job(cached.join(cached))
    with pytest.raises(tm.JobFailed, match="join needs keys"):
        cached.join(cached).collect(cluster)


def test_pairs_may_replace_the_file_under_a_joined_cache():
    cached = tm.read().distinct().cache()

    assert run_job(cached.join(cached), [(1, "a")]) == [(1, ("a", "a"))]
