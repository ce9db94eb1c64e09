"""The work and memory of a loop in lockstep are linear in its number of iterations."""

import json
import random

import pytest

from support import differential
from tidemill_core.vectorizer import conversion
from tidemill_core.vectorizer.operations.json_objects import DecodedFields

GROUP_COUNT = 20

SELECT_LATEST = """
def function(key, lines, context):
    latest = None
    for line in lines:
        event = json.loads(line)
        if event["valid"]:
            if latest is None or event["time"] > latest["time"]:
                latest = event
    yield key, latest
"""
COUNT_INCREASES = """
def function(key, pairs, context):
    count, previous = 0, 0
    for number, _ in pairs:
        count += number > previous
        previous = (previous + number) // 2
    yield key, count
"""
REMOVE_REPEATS = """
def function(key, words, context):
    result, previous = {initial}, None
    for word in words:
        if word != previous:
            {update}
            previous = word
    yield key, result
"""


def compare_groups(source, groups):
    function = differential.compile_function(source)
    return differential.compare_with_interpreter(function, [0] * len(groups), groups)


def test_merged_json_variable_has_at_most_one_struct_per_row(monkeypatch):
    struct_counts = []
    initialize = DecodedFields.__init__

    def record_size(self, structs, projection):
        struct_counts.append(len(structs))
        initialize(self, structs, projection)

    monkeypatch.setattr(DecodedFields, "__init__", record_size)
    rng = random.Random(0)
    groups = [
        [json.dumps({"valid": rng.random() < 0.7, "time": rng.random()}) for _ in range(12)]
        for _ in range(GROUP_COUNT)
    ]
    assert compare_groups(SELECT_LATEST, groups) == GROUP_COUNT
    assert max(struct_counts) == GROUP_COUNT * 12
    assert sorted(struct_counts)[-2] <= GROUP_COUNT


def test_iteration_converts_only_its_own_objects(monkeypatch):
    converted_counts = []
    from_objects = conversion.from_objects

    def record_size(items):
        converted_counts.append(len(items))
        return from_objects(items)

    groups = [[(index * key % 7, key) for index in range(30)] for key in range(GROUP_COUNT)]
    monkeypatch.setattr(differential, "decode_vector", lambda vector, _: vector)
    monkeypatch.setattr(differential, "encode_vector", lambda vector, _: vector)
    monkeypatch.setattr(conversion, "from_objects", record_size)
    assert compare_groups(COUNT_INCREASES, groups) == GROUP_COUNT
    # Both fields of each pair are converted for the explode, and again in lockstep.
    assert sum(converted_counts) == 4 * 30 * GROUP_COUNT


@pytest.mark.parametrize(
    ("initial", "update"), [("[]", "result.append(word)"), ("''", "result = result + word")]
)
def test_rows_with_a_growing_variable_are_interpreted(initial, update):
    words = [f"/page/{index}" for index in range(100)]
    groups = [words[:5], words] * GROUP_COUNT
    source = REMOVE_REPEATS.format(initial=initial, update=update)
    assert compare_groups(source, groups) == GROUP_COUNT
