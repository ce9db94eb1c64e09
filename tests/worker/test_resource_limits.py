"""Cgroup limits, read from a fake tree, and the slots and memory chosen from them."""

import pytest

from tidemill_core import system
from tidemill_core.sizes import GB, MB
from tidemill_worker.daemon.worker import choose_slots_and_memory


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text("0::/worker\n")
    (tmp_path / "worker").mkdir()
    monkeypatch.setattr(system, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(system, "_PROCESS_CGROUPS_FILE", tmp_path / "cgroup")
    return tmp_path / "worker"


@pytest.mark.parametrize(("high", "maximum"), [(1000, "max"), (1000, 2000), ("max", 1000)])
def test_usable_memory_is_lowest_cgroup_limit(cgroup, high, maximum):
    (cgroup / "memory.high").write_text(f"{high}\n")
    (cgroup / "memory.max").write_text(f"{maximum}\n")
    assert system.get_usable_memory_bytes() == 1000


@pytest.mark.parametrize("is_enabled", [True, False])
def test_oom_group_kill_is_detected(cgroup, is_enabled):
    (cgroup / "memory.oom.group").write_text(f"{is_enabled:d}\n")
    assert system.is_oom_group_kill_enabled() == is_enabled


def test_memory_cgroup_has_lowest_limit_and_excludes_page_cache(cgroup):
    (cgroup / "memory.max").write_text("max\n")
    assert system.find_memory_cgroup() is None

    (cgroup.parent / "memory.max").write_text("2000\n")
    (cgroup / "memory.max").write_text("1000\n")
    (cgroup / "memory.current").write_text("900\n")
    (cgroup / "memory.stat").write_text(
        "anon 300\nfile 550\nshmem 50\nactive_file 200\ninactive_file 300\nslab_reclaimable 40\n"
    )
    found = system.find_memory_cgroup()
    assert (found.read_limit_bytes(), found.read_unreclaimable_bytes()) == (1000, 360)


@pytest.mark.parametrize(
    ("process_cgroups", "files"),
    [
        ("0::/", {"cpu.max": "150000 100000", "memory.max": "1000000"}),
        (
            "0::/outer/inner",
            {
                "outer/cpu.max": "200000 100000",
                "outer/memory.max": "1000000",
                "outer/inner/cpu.max": "max 100000",
                "outer/inner/memory.max": "max",
            },
        ),
        (
            # In a container, version 1 names the host's path but mounts the group at the top.
            "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "200000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "1000000",
            },
        ),
    ],
)
def test_system_reads_container_limits_from_cgroups(process_cgroups, files, tmp_path, monkeypatch):
    for name, text in {"cgroup": process_cgroups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(system, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(system, "_PROCESS_CGROUPS_FILE", tmp_path / "cgroup")
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)

    assert (system.get_usable_cores(), system.get_usable_memory_bytes()) == (2, 1_000_000)


@pytest.mark.parametrize(
    ("overrides", "core_count", "usable_bytes", "expected"),
    [
        ((None, None), 8, 64 * GB, (8, 512 * MB)),
        ((None, None), 2, 1 * GB, (2, 159 * MB)),
        ((None, None), 64, 1 * GB, (3, 56 * MB)),
        ((None, None), 4, 100 * MB, (1, 32 * MB)),
        ((None, 2 * GB), 8, 8 * GB, (2, 2 * GB)),
        ((16, 1 * GB), 2, 1 * GB, (16, 1 * GB)),
    ],
)
def test_slots_and_memory_default_to_machine_size(overrides, core_count, usable_bytes, expected):
    assert choose_slots_and_memory(*overrides, core_count, usable_bytes) == expected
