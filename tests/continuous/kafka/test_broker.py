"""tm.Kafka against a real broker. These are in one file, so that one test process starts it."""

import json
import math
import re
import socket
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import tidemill as tm
from support.command import run_tidemill
from support.daemons import DaemonCluster, wait_until
from support.kafka import TIMEOUT_SECONDS, USER
from tidemill_core.errors import InputError, StorageError
from tidemill_core.formats.external import ExternalSplit

PAGE = (Path(__file__).parents[3] / "docs" / "kafka.md").read_text()


class TopicReader:
    """Plans and reads batches as the driver and the tasks do, and keeps the offsets."""

    def __init__(self, broker, topic, **options):
        self.format = tm.Kafka(broker.servers, topic, **options)
        self.offsets = b""
        self.rejected = None

    def plan_batch(self):
        with closing(self.format.open_source()) as source:
            return source.plan_batch(self.offsets, 2)

    def read_batch(self, batch):
        splits = (
            ExternalSplit(0, 1, b"", 4096, self._reject, descriptor=descriptor)
            for descriptor in batch.splits
        )
        pairs = [
            pair
            for split in splits
            for block in self.format.read_split(split)
            for pair in zip(block.keys(), block.values(), strict=True)
        ]
        self.offsets = batch.offsets
        return pairs

    def read_pairs(self):
        return [pair for batch in iter(self.plan_batch, None) for pair in self.read_batch(batch)]

    def read_values(self):
        return [value for _, value in self.read_pairs()]

    def accept_loss(self, error):
        loss_id = re.search(r'accept_loss="(\w+)"', str(error))[1]
        self.format = replace(self.format, accept_loss=loss_id)

    def _reject(self, error):
        if self.rejected is None:
            raise error
        self.rejected.append(error)


def make_pairs(values):
    return [(None, str(value)) for value in values]


def expire_messages(broker, topic, retention_ms, expected_first_offset):
    from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

    from tidemill_core.continuous.kafka.client import KafkaClient

    entry = ConfigEntry(
        "retention.ms", str(retention_ms), incremental_operation=AlterConfigOpType.SET
    )
    resources = [ConfigResource("topic", topic, incremental_configs=[entry])]
    broker.admin.incremental_alter_configs(resources)[resources[0]].result()
    with closing(KafkaClient(tm.Kafka(broker.servers, topic))) as client:
        wait_until(lambda: client.list_first_offsets([0]) == {0: expected_first_offset})


def recreate_topic(broker, topic):
    broker.admin.delete_topics([topic])[topic].result()
    broker.wait_for_partitions(topic, 0)
    broker.create_topic(topic)


def make_sasl_config(password):
    return {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.username": USER,
        "sasl.password": password,
    }


def read_lines(output):
    return sorted(line for part in output.glob("part-*") for line in part.read_text().splitlines())


def test_keys_and_values_are_bytes_text_or_json(broker):
    topic = broker.create_topic()
    pairs = [('"é"', '{"a":\n 1}'), (None, "[Infinity]"), ("7", None), ("8", '{"a": 2}\n')]
    broker.produce(topic, pairs)

    def read_pairs(encoding):
        return TopicReader(broker, topic, keys=encoding, values=encoding).read_pairs()

    assert read_pairs("text") == pairs
    assert read_pairs("bytes") == [tuple(text and text.encode() for text in p) for p in pairs]
    assert read_pairs("json") == [("é", {"a": 1}), (None, [math.inf]), (7, None), (8, {"a": 2})]


def test_metadata_has_the_position_timestamp_and_headers(broker):
    topic = broker.create_topic(partitions=2)
    broker.produce(topic, [("k", "[1]")], 1, timestamp=1500, headers={"trace": b"x"})

    [value] = TopicReader(broker, topic, values="json", metadata=True).read_values()

    position = {"partition": 1, "offset": 0}
    assert value == {"value": [1], **position, "timestamp": 1.5, "headers": {"trace": b"x"}}


def test_each_bad_message_is_rejected_with_its_position(broker):
    topic = broker.create_topic()
    values = ['{"a": 1}', '{"a": 2}\n{"a": 3}', b'{"a": "\xff"}', "", '{"a": 4}']
    broker.produce(topic, [*((None, value) for value in values), (b"\xff", "5")])
    reader = TopicReader(broker, topic, values="json")
    reader.rejected = []

    assert reader.read_values() == [{"a": 1}, {"a": 4}]
    assert [e.position for e in reader.rejected] == [f"partition 0, offset {n}" for n in "1235"]
    assert f"{topic}, partition 0, offset 5: the key is not UTF-8" in str(reader.rejected[-1])


def test_latest_start_is_fixed_once_and_added_partition_is_read_whole(broker):
    from confluent_kafka.admin import NewPartitions

    topic = broker.create_topic()
    broker.produce(topic, make_pairs(["old"]))
    reader = TopicReader(broker, topic, start="latest")
    assert reader.read_values() == []

    broker.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    broker.wait_for_partitions(topic, 2)
    broker.produce(topic, make_pairs(["new"]))
    broker.produce(topic, make_pairs(["added"]), partition=1)

    assert sorted(reader.read_values()) == ["added", "new"]


def test_fixed_end_excludes_later_messages(broker):
    topic = broker.create_topic()
    broker.produce(topic, make_pairs("ab"))
    reader = TopicReader(broker, topic, max_batch_records=1)

    with closing(reader.format.open_source()) as source:
        source.fix_end(b"")
        broker.produce(topic, make_pairs("c"))
        batches = iter(lambda: source.plan_batch(reader.offsets, 2), None)
        assert list(map(reader.read_batch, batches)) == [[], [(None, "a")], [(None, "b")]]


def test_backlog_is_read_in_bounded_batches_oldest_first(broker):
    topic = broker.create_topic(partitions=2)
    producer = broker.create_producer()
    # Equal shares of each partition would mix the two ranges in the first batch.
    for partition, seconds in [(1, range(1, 41)), (0, range(41, 61))]:
        for second in seconds:
            producer.produce(topic, str(second), partition=partition, timestamp=second * 1000)
    assert producer.flush(TIMEOUT_SECONDS) == 0
    reader = TopicReader(broker, topic, values="json", max_batch_records=16)
    values = []

    for batch in iter(reader.plan_batch, None):
        values += sorted(value for _, value in reader.read_batch(batch))
        assert batch.size <= 16 and batch.backlog == 60 - len(values)

    assert values == list(range(1, 61))


def test_only_committed_transactions_are_read(broker):
    topic = broker.create_topic()
    producer = broker.create_producer(**{"transactional.id": topic})
    producer.init_transactions(TIMEOUT_SECONDS)

    def begin_transaction(values):
        producer.begin_transaction()
        for value in values:
            producer.produce(topic, value)
        assert producer.flush(TIMEOUT_SECONDS) == 0

    begin_transaction("ab")
    producer.commit_transaction()
    begin_transaction("xyz")
    producer.abort_transaction()
    begin_transaction("c")
    broker.produce(topic, make_pairs("d"))
    # Some of these batches have only markers and aborted messages.
    reader = TopicReader(broker, topic, max_batch_records=2)
    assert reader.read_values() == ["a", "b"]

    producer.commit_transaction()
    assert wait_until(reader.read_values) == ["c", "d"]


def test_compacted_topic_gives_the_remaining_messages(broker):
    config = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.ms": "1000"}
    topic = broker.create_topic(config=config)
    broker.produce(topic, [("a", "1"), ("a", "2")], timestamp=1000)
    reader = TopicReader(broker, topic, max_batch_records=2)
    assert reader.read_values() == ["1", "2"]
    broker.produce(topic, [("a", "3"), ("a", "4"), ("a", "5"), ("b", "6")], timestamp=1000)
    # Its timestamp starts a new segment, so that the earlier one can be compacted.
    broker.produce(topic, [("c", "7")])
    wait_until(lambda: TopicReader(broker, topic).read_values() == ["5", "6", "7"])

    assert reader.read_values() == ["5", "6", "7"]


def test_expired_offsets_fail_until_that_loss_is_accepted(broker):
    topic = broker.create_topic()
    broker.produce(topic, make_pairs(range(2)), timestamp=1000)
    reader = TopicReader(broker, topic)
    assert reader.read_values() == ["0", "1"]
    broker.produce(topic, make_pairs(range(2, 5)), timestamp=1000)
    # Their timestamps start a new segment.
    broker.produce(topic, make_pairs(range(5, 7)))
    planned = reader.plan_batch()
    expire_messages(broker, topic, 3_600_000, expected_first_offset=5)

    with pytest.raises(InputError, match="offsets 2 to 6 of partition 0 were deleted"):
        reader.read_batch(planned)
    with pytest.raises(InputError, match="offsets 2 to 4 of partition 0 expired") as raised:
        reader.plan_batch()
    reader.accept_loss(raised.value)
    assert reader.read_values() == ["5", "6"]

    broker.produce(topic, make_pairs([7]))
    expire_messages(broker, topic, 1, expected_first_offset=8)
    with pytest.raises(InputError, match="offsets 7 to 7 of partition 0 expired"):
        reader.plan_batch()


def test_recreated_topic_fails_until_the_loss_is_accepted(broker):
    topic = broker.create_topic()
    broker.produce(topic, make_pairs("a"))
    reader = TopicReader(broker, topic)
    assert reader.read_values() == ["a"]
    broker.produce(topic, make_pairs("b"))
    planned = reader.plan_batch()
    recreate_topic(broker, topic)
    broker.produce(topic, make_pairs("xyz"))

    with pytest.raises(InputError, match="created again while a batch read it"):
        reader.read_batch(planned)
    with pytest.raises(InputError, match="unread: 1 in partition 0") as raised:
        reader.plan_batch()
    reader.accept_loss(raised.value)
    assert reader.read_values() == ["x", "y", "z"]


def test_unreachable_broker_is_named_with_the_cause(broker):
    topic = broker.create_topic()
    broker.produce(topic, make_pairs("a"))
    reader = TopicReader(broker, topic)
    reader.read_batch(reader.plan_batch())
    planned = reader.plan_batch()

    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        servers = f"127.0.0.1:{closed_port.getsockname()[1]}"
        reader.format = replace(reader.format, servers=servers, timeout=0.5)
        for action in (reader.plan_batch, lambda: reader.read_batch(planned)):
            with pytest.raises(StorageError, match=f"from Kafka at {servers} .*refused"):
                action()


def test_missing_topic_wrong_password_and_invalid_setting_are_usage_errors(broker):
    def plan_batch(servers=broker.servers, **options):
        with closing(tm.Kafka(servers, "absent", **options).open_source()) as source:
            source.plan_batch(b"", 1)

    with pytest.raises(tm.UsageError, match="has no topic absent"):
        plan_batch()
    with pytest.raises(tm.UsageError, match=r"refused access.*Invalid username or password"):
        plan_batch(broker.sasl_servers, config=make_sasl_config("hunter2"))
    with pytest.raises(tm.UsageError, match=r"invalid.*sasl\.pasword"):
        plan_batch(config={"sasl.pasword": "hunter2"})


def test_job_resumes_after_a_bad_record_and_is_vectorized(broker, cluster, tmp_path):
    topic = broker.create_topic(partitions=2)
    count = 30_000
    broker.produce(topic, [(f"k{n}", json.dumps({"n": n + 1, "x": "y"})) for n in range(count)])
    source = tm.read_stream(format=tm.Kafka(broker.servers, topic, values="json"))
    job = source.map(lambda key, event: (key, count // event["n"]))

    [vectorization] = cluster.run(job, output=tmp_path / "out", once=True).vectorization
    assert vectorization.vectorized_records > count / 2

    broker.produce(topic, [("good", '{"n": 1}'), ("bad", '{"n": 0}')], partition=1)
    with pytest.raises(tm.JobFailed, match="ZeroDivisionError") as raised:
        cluster.run(job, output=tmp_path / "out", once=True)
    failure = raised.value.failure
    assert failure.input_file == f"Kafka topic {topic}"
    assert failure.position == "partition 1, offset 1"

    job = source.map(lambda key, event: (key, count // max(event["n"], 1)))
    cluster.run(job, output=tmp_path / "out", once=True)
    expected = [f"k{n}\t{count // (n + 1)}" for n in range(count)]
    assert read_lines(tmp_path / "out") == sorted([*expected, f"good\t{count}", f"bad\t{count}"])


def test_first_example_counts_clicks_as_they_arrive(broker, cluster, tmp_path):
    broker.create_topic("clicks", partitions=2)
    source = re.search(r"^```python\n(.*?)^```", PAGE, re.M | re.S)[1]
    (tmp_path / "clicks.py").write_text(source.replace("localhost:9092", broker.servers))
    handle = cluster.submit(tmp_path / "clicks.py", output=tmp_path / "counts")

    for partition, time in [(0, 1), (1, 2), (0, 100)]:
        broker.produce("clicks", [(None, json.dumps({"page": "home", "time": time}))], partition)
        wait_until(lambda time=time: handle.status().stream.watermark == time - 30)
    [line] = wait_until(lambda: read_lines(tmp_path / "counts"))

    assert re.findall(r"\w+", line) == ["home", "0", "2"]
    assert handle.stop().stream.input_records == 3


def test_job_outlasts_a_broker_restart(broker, cluster, tmp_path):
    topic = broker.create_topic()
    kafka = tm.Kafka(broker.servers, topic, timeout=TIMEOUT_SECONDS)
    handle = cluster.submit(tm.read_stream(format=kafka), output=tmp_path / "out")
    broker.produce(topic, make_pairs("a"))
    wait_until(lambda: read_lines(tmp_path / "out"))

    broker.kill()
    broker.start()
    broker.produce(topic, make_pairs("b"))

    wait_until(lambda: (report := handle.status()).has_ended or report.stream.input_records > 1)
    handle.stop()
    assert read_lines(tmp_path / "out") == ["a", "b"]


def test_password_is_in_no_status_log_journal_or_checkpoint(broker, tmp_path):
    topic = broker.create_topic()
    broker.produce(topic, make_pairs("a"))
    (tmp_path / "job.py").write_text(
        "import tidemill as tm\n"
        f"config = {make_sasl_config(broker.password)!r}\n"
        "def check(key, value):\n"
        "    print(config)\n"
        "    assert value == 'a', config\n"
        "    return key, value\n"
        f"kafka = tm.Kafka({broker.sasl_servers!r}, {topic!r}, config=config)\n"
        "job = tm.read_stream(format=kafka).map(check)\n"
    )
    run_command = ["run", "job.py", "-o", "out", "--once"]

    with DaemonCluster(1, directory=tmp_path / "cluster") as daemons:
        variables = {"TIDEMILL_CLUSTER": daemons.address, "TIDEMILL_TOKEN": daemons.token}
        results = [run_tidemill(*run_command, cwd=tmp_path, **variables)]
        broker.produce(topic, make_pairs("b"))
        for command in (run_command, ["status", "--json"], ["logs"]):
            results.append(run_tidemill(*command, cwd=tmp_path, **variables))

        assert read_lines(tmp_path / "out") == ["a"], results[0].stderr
        assert "'sasl.password': '***'" in results[1].stderr
        assert "'sasl.password': '***'" in results[3].stdout
        assert broker.password not in str(results)

        def list_files_with_password():
            paths = (path for path in tmp_path.rglob("*") if path.is_file())
            return [path for path in paths if broker.password.encode() in path.read_bytes()]

        wait_until(lambda: list_files_with_password() == [tmp_path / "job.py"], timeout_seconds=10)
