"""Creates the Kafka clients, and turns their errors into Tidemill's."""

import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

from confluent_kafka import (
    OFFSET_INVALID,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ListOffsetsResultInfo, OffsetSpec

from tidemill_core.continuous.kafka.format import Kafka
from tidemill_core.errors import StorageError, TidemillError, UsageError
from tidemill_core.retry import RetryPolicy, call_with_retry

POLL_SECONDS = 0.02
# A request that spans a broker's restart may get no reply, so it is sent again after this long.
_REQUEST_TIMEOUT_SECONDS = 5
_METADATA_PROPAGATION_SECONDS = 2
_CONSUMER_DEFAULTS = {
    # The library requires a group, although none is joined and no offset is committed to it.
    "group.id": "tidemill",
    # A range ends in offsets that exist, so a fetch has no reason to wait for more.
    "fetch.wait.max.ms": 10,
    "fetch.queue.backoff.ms": 10,
    "queued.max.messages.kbytes": 16 * 1024,
    "check.crcs": True,
}
_CONSUMER_SETTINGS = {
    "auto.offset.reset": "error",
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "isolation.level": "read_committed",
}
_ACCESS_ERRORS = (
    KafkaError._AUTHENTICATION,
    KafkaError.SASL_AUTHENTICATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
)


@dataclass(frozen=True)
class TopicDescription:
    # Differs after the topic is deleted and created again.
    id: str
    partition_count: int


def _check_result[T](result: T) -> T:
    # While a partition has no leader, the library returns this offset instead of an error.
    if isinstance(result, ListOffsetsResultInfo) and result.offset == OFFSET_INVALID:
        raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
    return result


class KafkaClient:
    def __init__(self, options: Kafka) -> None:
        self._options = options
        # A request to an unreachable broker only times out. This has the cause.
        self._connection_error: KafkaError | None = None
        self._has_found_topic = False
        self._admin = self._create_handle(AdminClient, {}, {})

    def create_consumer(self) -> Consumer:
        return self._create_handle(Consumer, _CONSUMER_DEFAULTS, _CONSUMER_SETTINGS)

    def describe_topic(self) -> TopicDescription:
        topic = self._options.topic
        request = TopicCollection([topic])
        description = self._call_admin(AdminClient.describe_topics, request)[topic]
        return TopicDescription(str(description.topic_id), len(description.partitions))

    def list_first_offsets(self, partitions: Iterable[int]) -> dict[int, int]:
        return self._list_offsets(partitions, OffsetSpec.earliest())

    def list_end_offsets(self, partitions: Iterable[int]) -> dict[int, int]:
        return self._list_offsets(partitions, OffsetSpec.latest())

    def find_offsets_by_time(self, partitions: Iterable[int], timestamp_ms: int) -> dict[int, int]:
        """Return the first offset at or after `timestamp_ms`, of each partition that has one."""
        offsets = self._list_offsets(partitions, OffsetSpec.for_timestamp(timestamp_ms))
        return {partition: offset for partition, offset in offsets.items() if offset >= 0}

    def close(self) -> None:
        self._admin.__exit__(None, None, None)

    def check_access(self) -> None:
        if self._connection_error and self._connection_error.code() in _ACCESS_ERRORS:
            raise self.convert_error(self._connection_error)

    def convert_error(self, error: KafkaError) -> TidemillError:
        options = self._options
        if error.code() in _ACCESS_ERRORS:
            return UsageError(
                f"Kafka at {options.servers} refused access to the topic {options.topic}: "
                f"{self._format_error(error)}. Check config= and the account's permissions."
            )
        if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            return UsageError(
                f"Kafka at {options.servers} has no topic {options.topic}. "
                "Create it, or correct topic=."
            )
        causes = map(self._format_error, filter(None, [error, self._connection_error]))
        return StorageError(
            f"Cannot read the topic {options.topic} from Kafka at {options.servers} within "
            f"timeout={options.timeout:g} seconds: {'. '.join(causes)}. Check that the brokers "
            "are running, and that the client and every worker can reach them."
        )

    def _create_handle[T](
        self,
        create: Callable[[dict[str, Any]], T],
        defaults: Mapping[str, Any],
        settings: Mapping[str, Any],
    ) -> T:
        config = {
            "client.id": "tidemill",
            # The library would write every reconnection attempt to stderr.
            "log_level": 0,
            "reconnect.backoff.max.ms": 1000,
            **defaults,
            **self._options.config,
            **settings,
            "bootstrap.servers": self._options.servers,
            "allow.auto.create.topics": False,
            "error_cb": self._record_error,
        }
        try:
            return create(config)
        except KafkaException as error:
            problem = self._format_error(error.args[0])
        except (TypeError, ValueError) as error:
            problem = self._redact_text(str(error))
        raise UsageError(f"The config= of tm.Kafka is invalid: {problem}.")

    def _list_offsets(self, partitions: Iterable[int], spec: OffsetSpec) -> dict[int, int]:
        results = self._call_admin(
            AdminClient.list_offsets,
            {TopicPartition(self._options.topic, partition): spec for partition in partitions},
            isolation_level=IsolationLevel.READ_COMMITTED,
        )
        return {key.partition: result.offset for key, result in results.items()}

    def _call_admin[K](
        self, method: Callable[..., dict[K, Future[Any]]], request: object, **arguments: object
    ) -> dict[K, Any]:
        timeout, started_at = self._options.timeout, time.monotonic()

        def send_request() -> dict[K, Any]:
            futures = method(
                self._admin,
                request,
                request_timeout=min(timeout, _REQUEST_TIMEOUT_SECONDS),
                **arguments,
            )
            while True:
                is_done = not wait(futures.values(), POLL_SECONDS).not_done
                self._admin.poll(0)
                if is_done:
                    return {key: _check_result(future.result()) for key, future in futures.items()}
                self.check_access()

        def is_transient(error: KafkaException) -> bool:
            # A broker may have lost a partition's leadership, or may not know a new topic yet.
            code, elapsed_seconds = error.args[0].code(), time.monotonic() - started_at
            if code == KafkaError.UNKNOWN_TOPIC_OR_PART and not self._has_found_topic:
                return elapsed_seconds < _METADATA_PROPAGATION_SECONDS
            return code not in _ACCESS_ERRORS and elapsed_seconds < timeout

        policy = RetryPolicy(retry_on=KafkaException, retry_if=is_transient)
        try:
            results = call_with_retry(send_request, policy, lambda *_: self._replace_admin())
        except KafkaException as error:
            raise self.convert_error(error.args[0]) from None
        self._connection_error, self._has_found_topic = None, True
        return results

    def _replace_admin(self) -> None:
        # After a leader changes, the library keeps using the leader and epoch that it has cached.
        self.close()
        self._admin = self._create_handle(AdminClient, {}, {})

    def _record_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._connection_error = error

    def _format_error(self, error: KafkaError) -> str:
        return self._redact_text(error.str()).rstrip(". ")

    def _redact_text(self, text: str) -> str:
        for secret in self._options.list_secrets():
            text = text.replace(secret, "***")
        return text
