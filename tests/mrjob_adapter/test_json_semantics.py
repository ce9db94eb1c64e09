"""The column forms of JSON equal the `json` module, and lists replace iterators only if safe."""

import json
import linecache
import random
from collections import Counter, namedtuple
from enum import IntEnum

import pytest

from tidemill_core.mrjob_adapter.json_exec import convert_vector, dump_vector, load_texts
from tidemill_core.mrjob_adapter.phase import reads_values_once
from tidemill_core.vectorizer.conversion import from_objects

Point = namedtuple("Point", "x y")
Level = IntEnum("Level", "LOW")
STRINGS = ["", "a", "a b", '"', "\\", "\n\t", "\x7f", "é", "😀", ", "]
SCALARS = [
    STRINGS,
    ["", "plain"],
    ["\ud800", "a"],
    [0, -1, 2**63 - 1],
    [2**70, 1],
    [0.1, -0.0, 1e22, 1e-7, 3.0, float("inf")],
    [float("nan"), 1.5],
    [True, False],
    [None],
    [Level.LOW],
]


def make_generator(rng, depth):
    """Return a function that makes values of one random shape."""
    if not depth or rng.random() < 0.3:
        choices = rng.choice(SCALARS)
        return lambda: rng.choice(choices)
    first, second = make_generator(rng, depth - 1), make_generator(rng, depth - 1)
    return rng.choice(
        [
            lambda: (first(), second()),
            lambda: Point(first(), second()),
            lambda: [first() for _ in range(rng.randrange(3))],
            lambda: {"a": first(), "é": second()},
            lambda: {1: first(), None: second()},
            lambda: Counter(rng.choices(STRINGS, k=2)),
            lambda: rng.choice([first, second])(),
        ]
    )


def test_vectors_match_json_module():
    for seed in range(400):
        make_value = make_generator(random.Random(seed), 3)
        values = [make_value() for _ in range(12)]
        texts = list(map(json.dumps, values))
        expected = repr(list(map(json.loads, texts)))
        vector = from_objects(values)

        assert dump_vector(vector).to_list() == texts, seed
        assert repr(list(convert_vector(vector).to_objects())) == expected, seed
        assert repr(list(load_texts(dump_vector(vector)).to_objects())) == expected, seed


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("yield key, sum(values)", True),
        ("yield key, 1", True),
        ("yield key, max(x for x in map(abs, values))", True),
        ("for value in values: yield key, value", True),
        ("for value in sorted(values)[:3]: yield key, value", True),
        ("values = list(values); yield len(values), sum(values)", True),
        ("yield key, next(values)", False),
        ("yield sum(values), max(values)", False),
        ("for _ in range(2): yield key, sum(values)", False),
        ("yield key, [x for _ in 'ab' for x in values]", False),
        ("yield key, [sum(values) for _ in 'ab']", False),
        ("alias = values; yield sum(alias), sum(alias)", False),
        ("values = values; yield sum(values), sum(values)", False),
        ("yield key, list(zip(*[values] * 2))", False),
    ],
)
def test_list_replaces_iterator_only_if_read_once(body, expected, tmp_path):
    path, names = tmp_path / "reducer.py", {}
    path.write_text(f"def reducer(key, values):\n    {body}\n")
    linecache.updatecache(str(path))
    exec(compile(path.read_text(), path, "exec"), names)

    assert reads_values_once(names["reducer"]) is expected
