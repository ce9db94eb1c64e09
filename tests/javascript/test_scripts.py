import json
import math
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import tidemill as tm
from support.command import run_tidemill
from tidemill.testing import run_job
from tidemill_core.errors import UsageError
from tidemill_core.javascript import javascript_job, load_javascript_job

EXAMPLES = Path(__file__).parents[2] / "examples"
SPLIT_WORDS = "function map(k, line, c) { for (const word of line.split(' ')) c.write(word, 1); }\n"


def run_script(source, text="x\n", **options):
    return list(run_job(javascript_job(source, "my job.js"), text, **options))


def read_output_lines(output):
    return [
        line for part in sorted(output.glob("part-*")) for line in part.read_text().splitlines()
    ]


def test_azure_word_count_runs_unchanged(tmp_path):
    (tmp_path / "in").write_text("To be, or not to be.\n")
    result = run_tidemill(
        "run", EXAMPLES / "wordcount.js", "in", "-o", "out", "--json", cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    assert '"word count"' in result.stdout
    assert read_output_lines(tmp_path / "out") == ["be\t2", "not\t1", "or\t1", "to\t2"]


def test_run_advises_and_accepts_encoding(cluster, tmp_path):
    script, source, output = tmp_path / "copy.js", tmp_path / "in.txt", tmp_path / "out"
    script.write_text("function map(offset, line, context) { context.write(line, 1); }")
    source.write_bytes("café\n".encode("cp1252"))
    command = ["run", script, source, "-o", output]

    assert "--encoding NAME" in run_tidemill(*command).stderr
    assert run_tidemill(*command, "--encoding", "cp1252").returncode == 0
    assert read_output_lines(output) == ["café\t1"]
    cluster.run(script, source, output, errors="replace", overwrite=True)
    assert read_output_lines(output) == ["caf\ufffd\t1"]
    with pytest.raises(UsageError, match="no-such-encoding"):
        cluster.run(script, source, output, encoding="no-such-encoding")
    with pytest.raises(UsageError, match=r"are for a \.js job file"):
        cluster.run(tm.Job(), source, output, encoding="cp1252")


def test_docs_example_counts_words():
    guide = (EXAMPLES.parent / "docs" / "javascript.md").read_text()
    [source] = re.findall(r"```js\n(.*?)```", guide, re.DOTALL)
    assert run_script(source, "To be, to go.\n\n") == [("be", 1), ("go", 1), ("to", 2)]


def test_top_words_example_matches_python_version(cluster, tmp_path):
    words = ["don't", "été", *(letter * 3 for letter in "bcdefghijklmnopqr")]
    text = "".join(f"The {word.upper()}, {word}!\n" * (50 - n) for n, word in enumerate(words))
    (tmp_path / "in").write_text(text)
    cluster.run(EXAMPLES / "top_words.js", tmp_path / "in", tmp_path / "out", split_size=2000)
    expected = [f"{word}\t{2 * (50 - n)}" for n, word in enumerate(words[:15])]
    assert read_output_lines(tmp_path / "out") == expected
    cluster.run(EXAMPLES / "top_words.py", tmp_path / "in", tmp_path / "python")
    assert read_output_lines(tmp_path / "python") == expected


def test_main_names_the_functions():
    source = """
        const split = (k, line, c) => line.split(" ").forEach((word) => c.write(word, 1));
        let once = (key, values, c) => c.write(key, 7);
        function count(key, values, c) { c.write(key, [...values]); }
        function combine() { throw new Error("main did not ask for this"); }
        var main = function (factory) {
          var job = factory.createJob("n", "split", "count");
          job.setCombiner("once");
          job.waitForCompletion(true);
        };"""
    assert run_script(source, "b a b\n") == [("a", [7]), ("b", [7])]


def test_without_reduce_pairs_pass_through_sorted():
    assert run_script(SPLIT_WORDS, "b a b\n") == [("a", 1), ("b", 1), ("b", 1)]


def test_values_keep_their_types_and_content():
    source = """
        const items = () => [
          "\\ud800\\n\\0é😀", "NaN", 1, -1.5, 1e20, 2n ** 70n, NaN, -Infinity, true, null,
          [1, [NaN]], JSON.parse('{"__proto__": {"a": "Infinity"}}')];
        function map(k, line, c) {
          const changing = [1];
          for (const item of [...items(), changing]) c.write(["k", [1]], item);
          changing.push(2);
        }
        function reduce(key, values, c) { for (const v of values) c.write(key, [typeof v, v]); }"""
    pairs = run_script(source)
    assert {key for key, _ in pairs} == {("k", (1,))}
    assert repr([value for _, value in pairs]) == repr(
        [
            *(["string", text] for text in ["\ud800\n\0é😀", "NaN"]),
            *(["number", number] for number in [1, -1.5, 1e20]),
            ["bigint", 2**70],
            *(["number", number] for number in [math.nan, -math.inf]),
            ["boolean", True],
            *(
                ["object", x]
                for x in [None, [1, [math.nan]], {"__proto__": {"a": "Infinity"}}, [1]]
            ),
        ]
    )


@pytest.mark.parametrize(
    "objects",
    [
        [{"user": "a\tb", "seconds": 1}, {"user": "é😀", "seconds": -2}],
        [{"n": 1}, {"n": 1.5}, {"n": None}, {"n": True}, {"n": "\ud800"}, {"n": 1e20}],
        [{"a": 1, "b": 2}, {"b": 1, "a": 2}, {"a": 1}, {}, {"a": [1]}, 7],
        [{"": 1, "^a.b$": None, "__proto__": "x"}] * 2,
        [{"nothing": None, "n": 1}] * 2,
        [{f"field{n}": n for n in range(100)}] * 2,
    ],
)
def test_objects_are_copied_on_write(objects):
    source = """
        function map(k, line, c) {
          for (const item of JSON.parse(line)) {
            c.write("k", item);
            if (item !== 7) item.late = 1;
          }
        }
        function reduce(key, values, c) { for (const value of values) c.write(key, value); }"""
    pairs = run_script(source, json.dumps(objects) + "\n")
    assert repr([value for _, value in pairs]) == repr(objects)


def test_context_exposes_counters_conf_and_console(cluster, tmp_path):
    (tmp_path / "in").write_text("a\nb\n")
    source = """function map(offset, line, c) {
        c.count("lines"); c.status("busy"); console.log("saw", {line});
        c.write(offset, c.conf.colour + " " + c.inputFile); }"""
    job = javascript_job(source, "job.js")
    handle = cluster.submit(job, tmp_path / "in", tmp_path / "out", conf={"colour": "red"})
    assert handle.result().counters["lines"] == 2
    assert read_output_lines(tmp_path / "out") == [
        f"{offset}\tred {tmp_path}/in" for offset in (0, 2)
    ]
    assert [line.text for line in handle.logs()] == ['saw {"line":"a"}', 'saw {"line":"b"}']


@pytest.mark.parametrize(
    ("second_line", "message"),
    [
        ("var map = function (k, v {", "my job.js:2: SyntaxError"),
        ("var map = function () {", "my job.js:2: SyntaxError"),
        ("missing();", "my job.js:2: ReferenceError: missing is not defined\n    missing();"),
        ("var mapper;", "my job.js: ReferenceError: The script defines no function named map."),
        ("function main(f) { f.createJob('n', 'absent'); }", "my job.js:2: ReferenceError"),
        ("function main(f) {}", "waitForCompletion"),
    ],
)
def test_load_reports_invalid_script(second_line, message):
    with pytest.raises(UsageError) as raised:
        load_javascript_job(f"// one\n{second_line}\n", "my job.js")
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("second_line", "message"),
    [
        ("function reduce(k) { k.x.y; }", "my job.js:2: TypeError: Cannot read properties"),
        ("function reduce() { throw 'plain'; }", "my job.js:2: plain"),
        ("function reduce() { reduce(); }", "my job.js:2: RangeError"),
        ("function reduce(k, v) { v.next(); v.next(); }", "my job.js:2: RangeError: values.next"),
        ("function reduce(k, v, c) { c.write(k, new Date()); }", "2: TypeError: context.write"),
        ("function reduce(k, v, c) { c.write(k, v); }", "[...values]"),
        ("function reduce(k, v, c) { c.write({}, 1); }", "2: TypeError: A key cannot be"),
        ("function reduce(k, v, c) { const a = []; a[0] = a; c.write(k, a); }", "a cycle"),
        ("function combine(k, v, c) { c.write('y', 1); }", "may not change keys"),
        ("async function reduce() {}", "not an async function"),
    ],
)
def test_errors_report_script_line(second_line, message):
    with pytest.raises(tm.TidemillError) as raised:
        run_script(SPLIT_WORDS + second_line)
    assert message in str(raised.value)
    assert "tidemill-" not in str(raised.value)


def test_bad_record_is_named_or_skipped(cluster, tmp_path):
    (tmp_path / "in").write_text("1\n{\n3\n")
    job = javascript_job("function map(k, v, c) { c.write(v, 0); JSON.parse(v); }", "job.js")
    with pytest.raises(tm.JobFailed) as raised:
        cluster.run(job, tmp_path / "in", tmp_path / "out")
    failure = raised.value.failure
    assert (failure.position, failure.record, failure.traceback) == ("2", "'{'", "")
    assert failure.message.startswith("job.js:1: SyntaxError")

    report = cluster.run(job, tmp_path / "in", tmp_path / "out", skip_bad_records=1)
    assert report.counters["skipped_records"] == 1
    assert read_output_lines(tmp_path / "out") == ["1\t0", "3\t0"]


def test_record_output_and_group_may_exceed_memory(tmp_path):
    (tmp_path / "in").write_text("x\n")
    source = """
        const long = "é".repeat(50);
        function map(k, v, c) { for (let n = 0; n < 300000; n++) c.write("hot", long + n); }
        function reduce(key, values, c) {
          let n = 0;
          for (const value of values) c.write(null, value === long + n++ && values.length);
        }"""
    with tm.connect(slots=1, memory="64MB") as cluster:
        cluster.run(javascript_job(source, "job.js"), tmp_path / "in", tmp_path / "out")
    assert Counter(read_output_lines(tmp_path / "out")) == {"300000": 300_000}


def test_script_runs_as_second_step():
    first = tm.Job(mapper=lambda _, line: [((line, 2**60), {"n": 0.5})], total_order=True)
    second = javascript_job("function map(k, v, c) { c.write(k[0], [k[1] + 1n, v.n]); }", "job.js")
    assert list(run_job(first.then(second), "a\n")) == [("a", [2**60 + 1, 0.5])]


def test_planning_needs_no_v8_and_load_reports_missing_extra():
    program = """
import sys
from tidemill_core.javascript import javascript_job, load_javascript_job
from tidemill_proto.job_pb2 import Settings
sys.modules["py_mini_racer"] = None
physical_plan = javascript_job("for (;;);", "a.js").compile(Settings(inputs=["in"], output="out"))
plan = physical_plan.build_stage_graph()
print(len(plan.stages), "polars" in sys.modules)
load_javascript_job("", "a.js")
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == f"2 False{os.linesep}"
    assert result.stderr.endswith("pip install '.[js]'\n")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (SPLIT_WORDS + "function reduce(k, values, c) { c.write(k, values[0]); }", "not an array"),
        (
            SPLIT_WORDS + "function reduce(k, values, c) { values.forEach(c.write); }",
            "not an array",
        ),
        ("function map(k, v) { return [v, 1]; }", r'returned \["x",1\] and wrote nothing'),
        (SPLIT_WORDS + "function reduce(k, values) { return values.length; }", "reduce returned 1"),
        (SPLIT_WORDS + "function reducer() {}", "defines reducer, but no function named reduce"),
        (SPLIT_WORDS + "const combiner = () => {};", "defines combiner"),
        ("function mapper() {}", "defines mapper"),
    ],
)
def test_api_misuse_is_an_error(source, message):
    with pytest.raises(tm.TidemillError, match=message):
        run_script(source)


def test_incidental_arrow_function_result_is_ignored():
    source = "const map = (k, v, c) => v && v.split(' ').map((w) => w > 'a' && c.write(w, 1));"
    assert run_script(source, "a\n\na b\n") == [("b", 1)]
