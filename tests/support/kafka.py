"""A real Kafka broker in KRaft mode, which listens only on loopback."""

import itertools
import secrets
import socket
import subprocess
import uuid
from contextlib import contextmanager

from support.daemons import find_free_ports, wait_until
from support.maven import resolve_class_path
from support.storage_servers import FAST_START_JAVA_OPTIONS

KAFKA_VERSION = "4.2.0"
USER = "tidemill"
TIMEOUT_SECONDS = 60


def get_broker_class_path():
    return resolve_class_path(
        f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}", "org.slf4j:slf4j-simple:1.7.36"
    )


class KafkaBroker:
    """`servers` needs no password, and `sasl_servers` needs that of USER."""

    def __init__(self, directory):
        self._port, sasl_port, controller_port = find_free_ports(3)
        self.servers, self.sasl_servers = f"127.0.0.1:{self._port}", f"127.0.0.1:{sasl_port}"
        self.password = secrets.token_hex(12)
        self._log = directory / "broker.log"
        self._properties = directory / "server.properties"
        self._topic_numbers = itertools.count()
        self.process = self.admin = None
        listeners = f"PLAINTEXT://{self.servers},SASL_PLAINTEXT://{self.sasl_servers}"
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": directory / "data",
            "listeners": f"{listeners},CONTROLLER://127.0.0.1:{controller_port}",
            "advertised.listeners": listeners,
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@127.0.0.1:{controller_port}",
            "listener.security.protocol.map": (
                "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"
            ),
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": (
                "org.apache.kafka.common.security.plain.PlainLoginModule required "
                f'user_{USER}="{self.password}";'
            ),
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            # A killed broker registers again only when its session has expired.
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 200,
            "log.retention.ms": -1,
            "log.retention.check.interval.ms": 100,
            "log.initial.task.delay.ms": 0,
            "log.cleaner.backoff.ms": 100,
            "log.cleaner.dedupe.buffer.size": 4 * 2**20,
        }
        self._properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        options = [
            *FAST_START_JAVA_OPTIONS,
            "-Xmx512m",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        ]
        self._java = ["java", *options, "-cp", get_broker_class_path()]

    def format_storage(self):
        cluster_id = uuid.uuid4().hex[:22]
        format_command = ["kafka.tools.StorageTool", "format", "-t", cluster_id, "-c"]
        subprocess.run([*self._java, *format_command, self._properties], check=True)

    def start(self):
        from confluent_kafka.admin import AdminClient

        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [*self._java, "kafka.Kafka", self._properties], stdout=log, stderr=log
            )
        wait_until(self._is_listening, 3 * TIMEOUT_SECONDS)
        self.admin = AdminClient({"bootstrap.servers": self.servers, "log_level": 0})

    def kill(self):
        self.admin = None
        if self.process:
            self.process.kill()
            self.process.wait()

    def create_topic(self, name=None, partitions=1, config=None):
        from confluent_kafka.admin import NewTopic

        name = name or f"topic-{next(self._topic_numbers)}"
        self.admin.create_topics([NewTopic(name, partitions, config=config or {})])[name].result()
        self.wait_for_partitions(name, partitions)
        return name

    def wait_for_partitions(self, topic, partition_count):
        def count_partitions():
            description = self.admin.list_topics(timeout=TIMEOUT_SECONDS).topics.get(topic)
            return len(description.partitions) if description else 0

        wait_until(lambda: count_partitions() == partition_count)

    def create_producer(self, **config):
        from confluent_kafka import Producer

        defaults = {"bootstrap.servers": self.servers, "log_level": 0, "enable.idempotence": True}
        return Producer(defaults | config)

    def produce(self, topic, pairs, partition=0, **options):
        producer = self.create_producer()
        errors = []
        options["on_delivery"] = lambda error, _: error and errors.append(error)
        for key, value in pairs:
            producer.produce(topic, value, key, partition, **options)
        assert producer.flush(TIMEOUT_SECONDS) == 0 and not errors, errors

    def _is_listening(self):
        assert self.process.poll() is None, self._log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0


@contextmanager
def run_kafka_broker(directory):
    broker = KafkaBroker(directory)
    broker.format_storage()
    try:
        broker.start()
        yield broker
    finally:
        broker.kill()
