"""MRJob classes run unchanged, and write the lines that mrjob writes."""

import gzip
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

import tidemill as tm
from support.command import run_tidemill
from support.daemons import DaemonCluster
from support.mrjob_cases import CASES, Case
from tidemill.testing import run_job

WORD_COUNT = """
class Example(MRJob):
    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--weight", type=int, default=1)
    def mapper(self, _, line):
        self.increment_counter("input", "lines")
        for word in line.split():
            yield word, (self.options.weight, 1)
    def combiner(self, word, pairs):
        weights = [pair[0] for pair in pairs]
        yield word, (sum(weights), len(weights))
    def reducer(self, word, pairs):
        yield word, sum(weight for weight, _ in pairs)
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_job(source):
    Case(source, []).write_files(Path())
    return "example.py"


def read_lines(output):
    parts = sorted(Path(output).glob("part-*"))
    return b"".join(map(Path.read_bytes, parts)).decode().split("\n")[:-1]


@pytest.mark.parametrize("name", CASES)
def test_output_equals_that_of_mrjob(name, cluster):
    case = CASES[name]
    case.write_files(Path())

    cluster.run("example.py", case.arguments, "out")

    assert read_lines("out") == case.expected_lines


def test_command_line_passes_options_after_double_dash():
    arguments = write_job(WORD_COUNT), "input.txt", "-o", "out.txt.gz", "--", "--weight", "10"

    result = run_tidemill("run", *arguments)

    assert result.returncode == 0, result.stderr
    assert gzip.decompress(Path("out.txt.gz").read_bytes()) == b'"a"\t20\n"b"\t30\n"c"\t10\n'


def test_methods_are_vectorized_with_counters(cluster):
    Path("large.txt").write_text("".join(f"all w{number}\n" for number in range(20_000)))

    report = cluster.run(write_job(WORD_COUNT), "large.txt", "out", reducers=2)

    assert sorted(read_lines("out")) == sorted(
        ['"all"\t20000', *(f'"w{number}"\t1' for number in range(20_000))]
    )
    assert report.counters["input.lines"] == 20_000
    assert {entry.function: entry.vectorized_records for entry in report.vectorization} == {
        "mapper": 20_000,
        "combiner": 20_001,
        "reducer": 20_001,
    }


@pytest.mark.parametrize("combiner", ["", "def combiner(self, k, v): return ((k, x) for x in v)"])
@pytest.mark.parametrize("sort_values", [False, True])
def test_group_larger_than_memory_is_streamed(sort_values, combiner):
    source = f"""
    class Example(MRJob):
        SORT_VALUES = {sort_values}
        {combiner}
        def mapper(self, _, line):
            for number in range(60_000, 0, -1):
                yield (1, 2), (number, line)
        def reducer(self, key, values):
            yield repr(key), [repr(next(values)), sum(number for number, _ in values)]
    """
    first = 1 if sort_values else 60_000

    results = run_job(write_job(source), "x\n", memory="8MB")

    assert results == [(None, b'"[1, 2]"\t["[%d, \'x\']", %d]' % (first, 1_800_030_000 - first))]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def spark(self, input_path, output_path): pass", "Step 1 of Example is a SparkStep"),
        ("def steps(self): return [MRStep(mapper_cmd='cat'), JarStep('x')]", "2 .* a JarStep"),
        ("def steps(self): return [SparkScriptStep('x.py')]", "is a SparkScriptStep"),
        ("pass", "has no steps"),
        ("PARTITIONER = 'P'; mapper = print", "sets PARTITIONER to 'P'"),
        ("FILES = 'a.txt'; mapper = print", "FILES must be a list"),
        ("def steps(self): return [MRStep(mapper=print, mapper_cmd='cat')]", "cannot have both"),
    ],
)
def test_unsupported_job_is_refused(body, message, cluster):
    with pytest.raises(tm.UsageError, match=message):
        cluster.run(write_job(f"class Example(MRJob):\n    {body}"), "input.txt", "out")


def test_unknown_option_lists_valid_ones(cluster):
    with pytest.raises(tm.UsageError, match=r"(?s)unrecognized arguments: --size.*--weight"):
        cluster.run(write_job(WORD_COUNT), ["input.txt", "--size"], "out")


def test_ambiguous_class_is_refused_until_one_is_named():
    source = "from mrjob.job import MRJob\n" + "".join(
        f"class {name}(MRJob):\n    def mapper(self, _, line): yield {name!r}, 1\n" for name in "AB"
    )
    Path("two.py").write_text(source)
    with pytest.raises(tm.UsageError, match="several MRJob classes: A, B"):
        run_job("two.py", "x")

    for last_line in ("job = B", "B.run()"):
        Path("two.py").write_text(source + last_line)
        assert run_job("two.py", "x") == [(None, b'"B"\t1')]
    assert importlib.util.find_spec("mrjob") is None


def test_mapper_error_names_the_record(cluster):
    job = write_job("class Example(MRJob):\n    def mapper(self, _, line): yield 1, int(line)")
    Path("input.txt").write_text("1\r\nx\n3\n")

    with pytest.raises(tm.JobFailed, match=r"(?s)(?=.*ValueError)(?=.*input\.txt)(?=.*'x')"):
        cluster.run(job, "input.txt", "failed")
    report = cluster.run(job, "input.txt", "out", skip_bad_records=1)

    assert read_lines("out") == ["1\t1", "1\t3"]
    assert report.counters["skipped_records"] == 1


def test_classes_are_importable_from_job_module(cluster):
    Path("input.txt").write_text("a\n")
    Path("example.py").write_text(
        "from mrjob.job import JSONProtocol, MRJob, MRStep, RawValueProtocol\n"
        "class Example(MRJob):\n"
        "    def emit(self, _, line): yield self.options.quiet, self.options.verbose\n"
        "    def steps(self): return [MRStep(mapper=self.emit)]\n"
    )

    cluster.run("example.py", ["input.txt", "-v"], "out")

    assert read_lines("out") == ["null\ttrue"]


@pytest.mark.parametrize(
    ("setting", "mapper_pair", "reducer_pair", "message"),
    [
        ("", "1, {7}", "1, 1", r"\{7\}, which JSON cannot encode"),
        ("", "b'7', 1", "1, 1", "b'7', which JSON cannot encode"),
        ("", "1, 1", "1, {(7,): 1}", r"\{\(7,\): 1\}, which JSON cannot encode"),
        ("", "1, 1", "1, values", "iterator.*, which JSON cannot encode"),
        ("def combiner_pre_filter(self): return 'cat'", "1, {7}", "1, 1", "JSON cannot encode"),
        ("OUTPUT_PROTOCOL = RawValueProtocol", "1, 1", "1, 7", "7, but TextValueProtocol writes"),
        ("OUTPUT_PROTOCOL = BytesProtocol", "1, 1", "b'k', '7'", "'7', but BytesProtocol writes"),
    ],
)
def test_unencodable_output_is_named(setting, mapper_pair, reducer_pair, message):
    job = write_job(
        f"class Example(MRJob):\n    {setting}\n"
        f"    def mapper(self, _, line): yield {mapper_pair}\n"
        f"    def reducer(self, key, values): yield {reducer_pair}\n"
    )

    with pytest.raises(tm.TidemillError, match=message):
        run_job(job, "x")


def test_failing_command_reports_its_stderr():
    command = "sh -c 'echo broken >&2; exit 3'"
    job = write_job(f"class Example(MRJob):\n    def mapper_cmd(self): return {command!r}")

    with pytest.raises(tm.TidemillError, match=r"exited with status 3\.\n  broken"):
        run_job(job, "x")


def test_guide_example_runs():
    page = (Path(__file__).parents[2] / "docs" / "mrjob.md").read_text()
    job, driver = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    [script] = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    [expected] = re.findall(r"```text\n(.*?)```", page, re.DOTALL)
    Path("mr_top_words.py").write_text(job)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    subprocess.run(["bash", "-e", "-c", script], env=os.environ | {"PATH": path}, check=True)
    exec(driver, {})

    assert Path("top.txt").read_text() == expected
    assert read_lines("top") == expected.splitlines()[:1]


def test_archive_is_extracted_and_compressed_input_is_read(cluster):
    job = write_job(
        """
        class Example(MRJob):
            ARCHIVES = ["words.zip#unpacked"]
            def mapper(self, _, line):
                self.set_status(line)
                yield line, open("unpacked/word.txt").read()
        """
    )
    with ZipFile("words.zip", "w") as archive:
        archive.writestr("word.txt", "found")
    Path("input.gz").write_bytes(gzip.compress(b"x\n"))

    cluster.run(job, "input.gz", "out")

    assert read_lines("out") == ['"x"\t"found"']


def test_uploaded_inputs_and_files():
    with (
        DaemonCluster(workers=1) as daemons,
        tm.connect(daemons.address, token=daemons.token) as client,
    ):
        for name in ("mapper_raw", "options_and_files"):
            CASES[name].write_files(Path())
            client.run("example.py", CASES[name].arguments, name)

            assert read_lines(name) == CASES[name].expected_lines
