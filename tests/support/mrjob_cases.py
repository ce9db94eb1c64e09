"""MRJob classes, each with the lines that mrjob 0.7.4's local runner writes on one core."""

from dataclasses import dataclass, field
from textwrap import dedent

HEADER = """\
import os
from collections import defaultdict

import mrjob.protocol
from mrjob.compat import jobconf_from_env
from mrjob.job import MRJob
from mrjob.protocol import *
from mrjob.step import *
"""
FOOTER = """
if __name__ == "__main__":
    Example.run()
"""


@dataclass
class Case:
    source: str
    expected_lines: list[str]
    files: dict[str, bytes] = field(default_factory=lambda: {"input.txt": b"b a b\nc a b\n"})
    arguments: tuple[str, ...] = ("input.txt",)

    def write_files(self, directory):
        for name, content in self.files.items():
            (directory / name).parent.mkdir(exist_ok=True)
            (directory / name).write_bytes(content)
        (directory / "example.py").write_text(HEADER + dedent(self.source) + FOOTER)


CASES = {
    "two_steps": Case(
        """
        class Example(MRJob):
            def split(self, _, line):
                for word in line.split():
                    yield word, 1
            def add(self, word, counts):
                yield word, sum(counts)
            def invert(self, word, counts):
                yield None, (sum(counts), word)
            def rank(self, _, pairs):
                yield "ranking", repr(sorted(pairs))
            def steps(self):
                return [
                    MRStep(mapper=self.split, combiner=self.add, reducer=self.invert),
                    MRStep(reducer=self.rank),
                ]
        """,
        ['''"ranking"\t"[[1, 'c'], [2, 'a'], [3, 'b']]"'''],
    ),
    "keys_are_json_text": Case(
        """
        class Example(MRJob):
            def mapper(self, _, line):
                for key in [9, 10, "a", "a b", "é", (1, 2), [1, 2], {"k": 1}, None, True, 2.5]:
                    yield key, 1
            def reducer(self, key, counts):
                yield key, [type(key).__name__, sum(counts)]
        """,
        [
            '"\\u00e9"\t["str", 2]',
            '"a b"\t["str", 2]',
            '"a"\t["str", 2]',
            '10\t["int", 2]',
            '2.5\t["float", 2]',
            '9\t["int", 2]',
            '[1, 2]\t["list", 4]',
            'null\t["NoneType", 2]',
            'true\t["bool", 2]',
            '{"k": 1}\t["dict", 2]',
        ],
    ),
    "json_types_between_mappers": Case(
        """
        class Example(MRJob):
            def emit(self, _, line):
                yield (1, (2,)), defaultdict(lambda: 0, {3: (4, 5), None: 2**70})
            def show(self, key, value):
                yield repr(key), repr(value)
            def steps(self):
                return [MRStep(mapper=self.emit), MRStep(mapper=self.show)]
        """,
        ['''"[1, [2]]"\t"{'3': [4, 5], 'null': 1180591620717411303424}"'''] * 2,
    ),
    "values_are_an_iterator": Case(
        """
        class Example(MRJob):
            def mapper(self, _, line):
                for index, word in enumerate(line.split()):
                    yield word, index + 1
            def reducer(self, word, values):
                yield word, [next(values), sum(values), sum(values)]
        """,
        ['"a"\t[2, 2, 0]', '"b"\t[1, 6, 0]', '"c"\t[1, 0, 0]'],
    ),
    "sort_values": Case(
        """
        class Example(MRJob):
            SORT_VALUES = True
            def mapper(self, _, line):
                for value in [9, 10, ("z", 1), "s"]:
                    yield "k", value
            def combiner(self, key, values):
                for value in list(values)[:-1]:
                    yield key, value
            def reducer(self, key, values):
                yield key, list(values)
        """,
        ['"k"\t["s", 10, 9]'],
        {"input.txt": b"x\n"},
    ),
    "combiner_runs_once_and_changes_keys": Case(
        """
        class Example(MRJob):
            def mapper(self, _, line):
                for word in line.split():
                    yield word, word
            def combiner(self, word, words):
                yield len(list(words)) > 1, word
            def combiner_final(self):
                yield False, "end"
            def reducer(self, is_repeated, words):
                yield is_repeated, sorted(words)
        """,
        ['false\t["c", "end"]', 'true\t["a", "b"]'],
        {"input.txt": b"b a b c a\n"},
    ),
    "combiner_without_reducer": Case(
        """
        class Example(MRJob):
            def mapper(self, _, line):
                for word in line.split():
                    yield word, 1
            def combiner(self, word, counts):
                yield word, sum(counts)
        """,
        ['"a"\t1', '"b"\t2'],
        {"input.txt": b"b a b\n"},
    ),
    "hooks_run_for_each_file": Case(
        """
        class Example(MRJob):
            JOBCONF = {"my.label": "job"}
            def start(self):
                self.name = os.path.basename(os.environ["map_input_file"])
                self.words = 0
            def count(self, _, line):
                self.words += len(line.split())
            def finish(self):
                yield self.name, (self.words, jobconf_from_env("my.label"))
            def label(self, name, value):
                yield name, value + [jobconf_from_env("my.label"), self.options.step_num]
            def steps(self):
                return [
                    MRStep(mapper_init=self.start, mapper=self.count, mapper_final=self.finish),
                    MRStep(mapper=self.label, jobconf={"my.label": "step"}),
                ]
        """,
        ['"a.txt"\t[2, "job", "step", 1]', '"b.txt"\t[1, "job", "step", 1]'],
        {"a.txt": b"x y\n", "b.txt": b"z"},
        ("a.txt", "b.txt"),
    ),
    "identity_reducer_with_hook": Case(
        """
        class Example(MRJob):
            def reducer_init(self):
                yield "header", 0
        """,
        ['"header"\t0', 'null\t"b a b"', 'null\t"c a b"'],
    ),
    "line_endings_and_encodings": Case(
        """
        class Example(MRJob):
            def mapper(self, key, line):
                yield key, line
        """,
        ['null\t"\\ufeffa"', 'null\t"b\\rc"', 'null\t""', 'null\t"\\u00e9"', 'null\t"\\u00e9\\t"'],
        {"input.txt": b"\xef\xbb\xbfa\r\nb\rc\r\r\n\n\xe9\n\xc3\xa9\t"},
    ),
    "mapper_raw": Case(
        """
        class Example(MRJob):
            def mapper_raw(self, path, uri):
                with open(path, "rb") as file:
                    yield os.path.basename(uri), len(file.read())
            def reducer(self, name, sizes):
                yield name, sum(sizes)
        """,
        ['"a.bin"\t3', '"b.bin"\t0'],
        {"a.bin": b"\0\n\xff", "b.bin": b""},
        ("a.bin", "b.bin"),
    ),
    "commands": Case(
        """
        class Example(MRJob):
            def steps(self):
                return [
                    MRStep(mapper_cmd="tr ' ' '\\\\n'", combiner_cmd="cat", reducer_cmd="uniq -c"),
                    MRStep(mapper=self.parse),
                ]
            def parse(self, _, line):
                yield line.split()[::-1]
        """,
        ['"a"\t"2"', '"b"\t"3"', '"c"\t"1"'],
    ),
    "filters": Case(
        """
        class Example(MRJob):
            def mapper_pre_filter(self):
                return "grep ^b | cut -c3-"
            def mapper(self, _, line):
                for word in line.split():
                    yield word, 1
            def reducer_pre_filter(self):
                return "grep -v b"
            def reducer(self, word, counts):
                yield word, sum(counts)
        """,
        ['"a"\t1'],
    ),
    "pickle_between_steps": Case(
        """
        class Example(MRJob):
            INPUT_PROTOCOL = JSONValueProtocol
            INTERNAL_PROTOCOL = mrjob.protocol.PickleProtocol
            OUTPUT_PROTOCOL = ReprProtocol
            def mapper(self, _, row):
                yield (row["n"] % 2,), {row["n"]}
            def combiner(self, key, sets):
                yield key, set().union(*sets)
            reducer = combiner
        """,
        ["(0,)\t{2}", "(1,)\t{1, 3}"],
        {"input.txt": b'{"n": 1}\n{"n": 2}\n{"n": 3}\n'},
    ),
    "pickle_output": Case(
        """
        class Example(MRJob):
            OUTPUT_PROTOCOL = PickleValueProtocol
            def reducer(self, _, lines):
                yield None, len(list(lines))
        """,
        ["\\x80\\x04K\\x02."],
    ),
    "custom_protocol": Case(
        """
        class Upper:
            def read(self, line):
                return tuple(line.decode().split("\\t"))
            def write(self, key, value):
                return f"{key}\\t{value}".upper().encode()

        class Example(MRJob):
            INPUT_PROTOCOL = OUTPUT_PROTOCOL = RawProtocol
            def internal_protocol(self):
                return Upper()
            def reducer(self, key, values):
                yield key, ",".join(values)
        """,
        ["A\tX,NONE", "B\tY"],
        {"input.txt": b"a\tx\nb\ty\nA\n"},
    ),
    "options_and_files": Case(
        """
        class Example(MRJob):
            FILES = ["data/prefix.txt"]
            DIRS = ["data#copy"]
            def configure_args(self):
                super().configure_args()
                self.add_passthru_arg("--times", type=int, default=1)
                self.add_file_arg("--stop-words")
            def mapper_init(self):
                self.stop_words = open(self.options.stop_words).read().split()
                self.prefix = open("prefix.txt").read() + open("copy/prefix.txt").read()
            def mapper(self, _, line):
                for word in line.split():
                    if word not in self.stop_words:
                        yield self.prefix + word, self.options.times
        """,
        ['"++c"\t3'],
        {"input.txt": b"a b c\n", "data/prefix.txt": b"+", "lists/stop.txt": b"a b"},
        ("input.txt", "--times", "3", "--stop-words", "lists/stop.txt"),
    ),
}
