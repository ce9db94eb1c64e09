"""`tm.Kafka` and its options. The client library is imported on first use."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal

from tidemill_core.continuous.source import StreamFormat, StreamSource
from tidemill_core.errors import MissingDependency, UsageError
from tidemill_core.formats.external import ExternalSplit
from tidemill_core.validation import check_count, check_type, make_argument_error

if TYPE_CHECKING:
    from tidemill_core.columnar.batches import Batch

type Encoding = Literal["bytes", "text", "json"]

_MAX_TIMEOUT_SECONDS = 3600
_SERVERS = re.compile(r"[\w.:\[\]/-]+(?:,\s*[\w.:\[\]/-]+)*")
_TOPIC_NAME = re.compile(r"[\w.-]{1,249}", re.ASCII)
_SECRET_SETTING = re.compile(
    r"password|passphrase|secret|jaas|key\.pem|oauthbearer\.(?:config|extensions)"
)
_REASONS_BY_RESERVED_SETTING = {
    "allow.auto.create.topics": "reading creates no topic",
    "auto.offset.reset": "start= sets the first offset",
    "bootstrap.servers": "servers= sets it",
    "enable.auto.commit": "offsets are kept in the job's checkpoint",
    "enable.partition.eof": "the reader depends on it",
    "error_cb": "errors fail the job",
    "isolation.level": "only committed messages are read",
    "metadata.broker.list": "servers= sets it",
}


@dataclass
class Kafka(StreamFormat):
    """The messages of `topic` as (key, value) pairs. `servers` is like "host1:9092,host2:9092"."""

    servers: str
    topic: str
    _: KW_ONLY
    start: Literal["earliest", "latest"] = "earliest"
    keys: Encoding = "text"
    values: Encoding = "text"
    metadata: bool = False
    max_batch_records: int = 1_000_000
    timeout: float = 30
    accept_loss: str | None = None
    config: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        # Neither error quotes its argument, which may contain a password.
        if not (isinstance(self.servers, str) and _SERVERS.fullmatch(self.servers)):
            raise UsageError(
                'servers= must be a string like "host1:9092,host2:9092". Credentials go in config=.'
            )
        if not (isinstance(self.config, Mapping) and all(type(n) is str for n in self.config)):
            raise UsageError("config= must be a dict of librdkafka settings, by name.")
        self.config = dict(self.config)
        for name, reason in _REASONS_BY_RESERVED_SETTING.items():
            if name in self.config:
                raise UsageError(f"Remove {name!r} from config=: {reason}.")
        if not (isinstance(self.topic, str) and _TOPIC_NAME.fullmatch(self.topic)):
            raise make_argument_error("topic=", self.topic, "the name of one topic")
        if self.start not in ("earliest", "latest"):
            raise make_argument_error("start=", self.start, '"earliest" or "latest"')
        for name, encoding in [("keys=", self.keys), ("values=", self.values)]:
            if encoding not in ("bytes", "text", "json"):
                raise make_argument_error(name, encoding, '"bytes", "text" or "json"')
        check_type("metadata=", self.metadata, bool, "True or False")
        check_count("max_batch_records=", self.max_batch_records, minimum=1)
        check_type("accept_loss=", self.accept_loss, str | None, "the string that an error gave")
        if type(self.timeout) not in (int, float) or not 0 < self.timeout <= _MAX_TIMEOUT_SECONDS:
            raise make_argument_error("timeout=", self.timeout, "over 0 and at most 3600 seconds")

    @property
    def display_name(self) -> str:
        return f"Kafka topic {self.topic}"

    @property
    def source_id(self) -> str:
        # The brokers' addresses may change. The offsets have the topic's unique id.
        return self.display_name

    def list_secrets(self) -> Sequence[str]:
        values = (value for name, value in self.config.items() if _SECRET_SETTING.search(name))
        return [str(value) for value in values if value]

    def open_source(self) -> StreamSource:
        _check_library()
        from tidemill_core.continuous.kafka.source import KafkaSource

        return KafkaSource(self)

    def read_split(self, split: ExternalSplit) -> Iterator[Batch]:
        _check_library()
        from tidemill_core.continuous.kafka.reader import read_split

        return read_split(self, split)


def _check_library() -> None:
    if find_spec("confluent_kafka") is None:
        raise MissingDependency(
            "tm.Kafka needs the extra `kafka` on the client and on every worker. "
            "In Tidemill's clone, run: pip install '.[kafka]'"
        )
