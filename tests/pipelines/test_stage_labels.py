"""The names that the stage graph gives to stages."""

import tidemill as tm
from tidemill.cli.hadoop_streaming import load_submission
from tidemill_core.hadoop_streaming.arguments import StreamingArguments
from tidemill_core.jobs.compiler import compile_job
from tidemill_core.pipelines.stage_labels import build_labeled_graph
from tidemill_proto.job_pb2 import Settings


def list_titles(job, *inputs):
    graph = build_labeled_graph(compile_job(job, Settings(inputs=inputs, output="out")))
    return [stage.label.purpose or list(stage.label.functions) for stage in graph.stages]


def parse_line(offset, line):
    return line, 1


def is_recent(key, value):
    return True


def test_each_input_has_its_own_chain():
    first, second = (tm.read(name).map(parse_line) for name in ("a.txt", "b.txt"))

    titles = list_titles(first.union(second.filter(is_recent)).reduce_by_key(tm.Sum()))

    assert titles == [["parse_line", "parse_line → is_recent"], ["Sum"]]


def test_streaming_stages_have_only_their_commands():
    arguments = ["-input", "in", "-output", "out", "-mapper", "cat", "-reducer", "uniq -c"]
    job = load_submission(StreamingArguments(arguments)).job

    assert list_titles(job, "in") == [["mapper `cat`"], ["reducer `uniq -c`"]]


def test_partitioned_output_has_internal_stage():
    pipeline = tm.read("a.txt").map(parse_line).write(format=tm.Parquet(partition_by=["key"]))

    assert list_titles(pipeline) == [["parse_line"], "Write the partition directories"]
