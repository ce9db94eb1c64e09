import pytest

import tidemill as tm
from support.incremental import write_log


@pytest.fixture(scope="module")
def cache_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(directory := tmp_path_factory.mktemp("cache-home")))
        yield directory


@pytest.fixture(scope="module")
def cluster(cache_home):
    with tm.connect(slots=2) as embedded_cluster:
        yield embedded_cluster


@pytest.fixture
def logs(tmp_path):
    for name in "bdf":
        write_log(tmp_path / "logs", f"{name}.log")
    return tmp_path / "logs"
