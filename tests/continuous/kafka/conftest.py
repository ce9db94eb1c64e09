from importlib.util import find_spec

import pytest

from support.kafka import run_kafka_broker
from support.requirements import require_dependency


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    require_dependency(find_spec("confluent_kafka"), "the extra `kafka`")
    with run_kafka_broker(tmp_path_factory.mktemp("kafka")) as kafka_broker:
        yield kafka_broker
