"""Functions whose results depend on aliasing, on state, or on a record late in the input."""

import functools
import itertools
import json
from collections import Counter
from typing import NamedTuple

import pytest

import tidemill as tm
from tidemill.testing import run_job
from tidemill_core.errors import ContractError
from tidemill_core.vectorizer.verification import is_same


def make_lines(common_line, late_line):
    return f"{common_line}\n" * 2500 + f"{late_line}\n" + f"{common_line}\n" * 20


def parse_json(offset, line):
    yield offset, json.loads(line)


def pop_tag(offset, tags):
    yield offset, tags.pop() if tags else None


def read_id(offset, record):
    yield offset, record["id"]


class SectionMapper(tm.Mapper):
    section = ""

    def __enter_section(self, line):
        self.section = line

    def map(self, offset, line):
        if line.startswith("["):
            self.__enter_section(line)
        yield self.section, line


class Section:
    name = ""

    def rename(self, name):
        self.name = name


def make_object_mapper():
    shared_section = Section()

    def label_line(offset, line):
        section = shared_section
        if line.startswith("["):
            section.rename(line)
        yield section.name, line

    return label_line


def make_list_mapper():
    lists_by_name = {"headers": []}

    def count_headers(offset, line):
        headers = lists_by_name["headers"]
        if line.startswith("["):
            headers += [line]
        yield len(headers), line

    return count_headers


def make_cached_list_mapper():
    @functools.cache
    def get_headers(name):
        return []

    def count_headers(offset, line):
        headers = get_headers("headers")
        if line.startswith("["):
            headers += [line]
        yield len(headers), line

    return count_headers


def append_after_parallel_assignment(offset, line):
    words = line.split()
    alias, count = words, 0
    if line.startswith("["):
        alias.append(line)
    yield count, words


def append_after_merge(offset, line):
    tags = []
    record = {"line": line} | {"tags": tags}
    if line.startswith("["):
        tags.append(line)
    yield offset, record


def append_after_max(offset, line):
    words = line.split()
    longest = max(words, [], key=len)
    if line.startswith("["):
        words.append(line)
    yield offset, longest


def pair_with_previous(offset, line):
    previous = None
    edges = []
    for word in line.split():
        edges.append((previous, word))
        previous = word
    yield offset, edges[1:]


def iterate_set_literal(offset, line):
    if line.startswith("["):
        for number in {8, 16, 0, 24, 32, 7}:
            yield number, None


class Span(NamedTuple):
    length: int

    def __bool__(self):
        return self.length > 1


def make_span(offset, line):
    yield offset, Span(len(line))


def count_true(key, spans):
    yield key, sum(1 for span in spans if span)


def get_file_name(key, values, context):
    yield key, bool(context.input_file)


JOB_FACTORIES = {
    "private method": lambda: tm.Job(mapper=SectionMapper),
    "method of an alias": lambda: tm.Job(mapper=make_object_mapper()),
    "+= on an alias": lambda: tm.Job(mapper=make_list_mapper()),
    "+= on a cached result": lambda: tm.Job(mapper=make_cached_list_mapper()),
    "alias in a parallel assignment": lambda: tm.Job(mapper=append_after_parallel_assignment),
    "alias in a merged dict": lambda: tm.Job(mapper=append_after_merge),
    "alias from max": lambda: tm.Job(mapper=append_after_max),
    "previous item": lambda: tm.Job(mapper=pair_with_previous),
    "set literal": lambda: tm.Job(mapper=iterate_set_literal),
    "overridden truth": lambda: tm.Job(mapper=make_span, reducer=count_true),
    "input file in a combiner": lambda: tm.Job(combiner=get_file_name, reducer=tm.Max()),
}


def assert_same_result(create_job, records):
    expected = run_job(create_job(), records, splits=1, vectorize=False)
    assert is_same(list(run_job(create_job(), records, splits=1)), list(expected))


@pytest.mark.parametrize("name", JOB_FACTORIES)
def test_late_record_gives_interpreter_result(name):
    assert_same_result(JOB_FACTORIES[name], make_lines("a", "[b] c d"))


def test_chained_mapper_gets_its_own_objects():
    assert_same_result(lambda: tm.Job(mapper=[parse_json, pop_tag]), make_lines("[1, 2]", "[]"))


def test_small_files_with_different_columns_are_read(tmp_path):
    for index in range(100):
        (tmp_path / f"{index}.csv").write_text(f"id,day{index}\n" + "1,2\n" * 40)
    assert_same_result(lambda: tm.Job(input=tm.Csv(), mapper=read_id), tmp_path)


def test_late_invalid_key_names_its_record():
    def make_key(offset, line):
        yield tuple(json.loads(line, strict=False)), 1

    with pytest.raises(ContractError, match="type dict") as raised:
        run_job(tm.Job(mapper=make_key, reducer=tm.Sum()), make_lines("[1]", "[{}]"), splits=1)
    assert "[{}]" in "".join(raised.value.__notes__)


def test_late_invalid_counter_name_names_its_record():
    def count_line(offset, line, context):
        context.count(line.strip("?"))

    with pytest.raises(ContractError, match="name") as raised:
        run_job(tm.Job(mapper=count_line), make_lines("a", "???"), splits=1)
    assert "???" in "".join(raised.value.__notes__)


def test_late_returned_mapping_is_an_error():
    def count_bigrams(offset, line):
        return Counter(itertools.pairwise(line.split())) if " " in line else [(line, 1)]

    with pytest.raises(ContractError, match="returned the Counter"):
        run_job(tm.Job(mapper=count_bigrams), make_lines("a", "b c"), splits=1)
