"""Where the scanner reports a match, it is Python's, for seeded random patterns."""

import random
import re

import numpy as np
import polars as pl
import pytest

from support import differential
from tidemill_core.vectorizer.operations.regex_scanner import Scanner, find_runs
from tidemill_core.vectorizer.operations.regex_steps import compile_steps
from tidemill_core.vectorizer.operations.regex_syntax import translate_pattern
from tidemill_core.vectorizer.vectors import Strings

CLASSES = ["a", "b", " ", "-", ".", r"\d", r"\w", r"\S", r"\s", "[ab]", "[^a]", "[^ -]", r"\D"]
CLASSES += ["é", "[^é]", "a", "b", " ", "aaaaaaaaa"]
REPEATS = ["", "", "", "+", "+", "*", "?", "*?", "+?", "{2}", "{1,9}", "{2,}"]


def make_pattern(rng, depth=0):
    pattern = ""
    for _ in range(rng.randint(1, 3 if depth else 4)):
        if depth < 2 and rng.random() < 0.3:
            first, second = make_pattern(rng, depth + 1), make_pattern(rng, depth + 1)
            pattern += rng.choice([f"({first})", f"({first}|{second})", f"(?:{first})?"])
        else:
            pattern += rng.choice(CLASSES) + rng.choice(REPEATS)
    return pattern if depth else rng.choice(["", "^", "(?s)"]) + pattern + rng.choice(["", "$"])


def make_rows(rng):
    parts = ["a", "b", "ab", " ", "-", "1", "\n", "\0", "\x1c", "a" * 8, "1" * 55, "b" * 1800]
    weights = [9, 9, 4, 9, 4, 6, 1, 1, 1, 1, 1, 0.05]
    parts, weights = [*parts, *"éÿ²٣\xa0日😀"], [*weights, *[0.7] * 7]
    return ["".join(rng.choices(parts, weights, k=rng.randint(0, 6))) for _ in range(200)]


@pytest.mark.parametrize("seed", range(4))
def test_scanned_matches_equal_python(seed):
    rng = random.Random(seed)
    match_count = 0
    for _ in range(250):
        pattern, rows = re.compile(make_pattern(rng)), make_rows(rng)
        if translate_pattern(pattern) is None or (steps := compile_steps(pattern)) is None:
            continue
        for method, suffix in ((pattern.search, ()), (pattern.fullmatch, (None,))):
            scanner = Scanner(steps + suffix, Strings(pl.Series(rows)))
            groups = [scanner.get_group(index + 1).to_objects() for index in range(pattern.groups)]
            for row in np.flatnonzero(scanner.is_match):
                match = method(rows[row])
                assert match.groups() == tuple(group[row] for group in groups), pattern
                byte_count = scanner.ends[row] - scanner.rows.starts[row]
                assert (match.start(), len(match[0].encode())) == (0, byte_count), pattern
                match_count += 1
    assert match_count > 2000


@pytest.mark.parametrize(
    "pattern", [r"\w+", r"[^ -]{2,}", r"\s+", r".+", r"(?s).+", "a+", r"\b\w{2,}\b"]
)
def test_runs_equal_findall(pattern):
    rows = make_rows(random.Random(0))
    runs = find_runs(re.compile(pattern), Strings(pl.Series(rows)))
    assert runs.to_objects() == [re.findall(pattern, row) for row in rows]


def test_log_lines_with_a_few_other_rows_equal_the_interpreter():
    function = differential.compile_function(r"""
        LOG = re.compile(r'(\S+) \[(.*?)\] "(GET|POST) ([^ ?]+)\S*" (?P<size>\d+|-)$')
        def function(key, line, context):
            if match := LOG.match(line):
                yield match.groups(), (match["size"], re.findall(r"\w+", line))
    """)
    lines = [f'host{index} [1/May] "GET /a{index}?x=1" {index}' for index in range(300)]
    lines[3:9] = ["", "junk", 'é [x] "GET /é" ٣', 'h [a]b] "POST /" -', 'h [] "GET /" 1\n', "h ["]
    assert differential.compare_with_interpreter(function, [None] * 300, lines) == 300
