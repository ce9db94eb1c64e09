"""The parts of tm.Kafka that need no broker."""

import random
import re
import sys
from pathlib import Path

import pytest

import tidemill as tm
from tidemill.external_io import add_external_settings
from tidemill_core.continuous.kafka import offsets
from tidemill_core.errors import MissingDependency
from tidemill_core.jobs.compiler import compile_job
from tidemill_proto.job_pb2 import Payload, Settings

PAGE = (Path(__file__).parents[3] / "docs" / "kafka.md").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"servers": "user:hunter2@127.0.0.1:9092"}, "Credentials go in config="),
        ({"topic": "^events.*"}, "the name of one topic"),
        ({"start": "newest"}, '"earliest" or "latest"'),
        ({"values": "avro"}, '"bytes", "text" or "json"'),
        ({"max_batch_records": 0}, "1 or more"),
        ({"timeout": 0}, "timeout= must be over 0"),
        ({"accept_loss": True}, "the string that an error gave"),
        ({"config": "sasl.password=hunter2"}, "must be a dict"),
        ({"config": {"auto.offset.reset": "latest"}}, "start= sets the first offset"),
    ],
)
def test_invalid_option_is_refused_without_quoting_a_password(options, message):
    with pytest.raises(tm.UsageError, match=re.escape(message)) as raised:
        tm.Kafka(**{"servers": "127.0.0.1:9092", "topic": "events"} | options)
    assert "hunter2" not in str(raised.value)


def test_missing_extra_error_has_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)

    with pytest.raises(MissingDependency, match=r"pip install '\.\[kafka\]'"):
        tm.Kafka("127.0.0.1:9092", "events").open_source()


def test_batch_job_refuses_a_topic(cluster):
    with pytest.raises(tm.UsageError, match="read_stream"):
        tm.read(format=tm.Kafka("127.0.0.1:9092", "events")).count(cluster)


def test_password_of_the_example_is_a_secret_even_for_another_job_of_its_script():
    source = re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S)[1]
    namespace = {}
    exec(source, namespace)
    kafka = tm.Kafka("127.0.0.1:9092", "clicks", config=namespace["config"])
    assert kafka.list_secrets() == ["correct-horse"]
    assert "correct-horse" not in repr(kafka)

    payload, job = Payload(), tm.Job(reducer=tm.Count())
    payload.code.sources.add(content=source.encode())
    add_external_settings(job, compile_job(job, Settings(inputs=["in"], output="out")), payload)
    assert payload.secrets == ["correct-horse"]


def test_offsets_of_a_later_version_are_refused():
    with pytest.raises(tm.UsageError, match="version 2"):
        offsets.TopicPosition.decode(b'{"version": 2}')


def test_tasks_cover_a_bounded_batch_exactly_once_and_in_order(monkeypatch):
    monkeypatch.setattr(offsets, "MIN_SPLIT_RECORDS", 5)
    generator = random.Random(1)
    for _ in range(300):
        starts = {partition: generator.randrange(9) for partition in range(generator.randint(1, 6))}
        ends = {key: start + generator.randint(1, 30) for key, start in starts.items()}
        max_count, slot_count = generator.randint(1, 99), generator.randrange(6)

        batch_ends = offsets.limit_ends(starts, ends, max_count)
        tasks = offsets.divide_offsets(starts, batch_ends, slot_count)

        covered = [(key, n) for task in tasks for key, *bounds in task for n in range(*bounds)]
        assert covered == [(key, n) for key in starts for n in range(starts[key], batch_ends[key])]
        assert len(covered) == min(max_count, offsets.count_offsets(starts, ends))
        assert all(batch_ends[key] <= end for key, end in ends.items())
        assert len(tasks) <= max(slot_count, 1)
