"""Real daemons on loopback, with two coordinators that share a PostgreSQL journal."""

import json
import re
import subprocess
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

from benchmarks.cluster import DaemonCluster

COORDINATOR_COUNT = 2
_STARTED = re.compile(r"Standby on (\S+)\nWeb pages on (\S+):")


class StandbyCluster(DaemonCluster):
    """`coordinators` has the current process of each address, and `coordinator` is the active one.

    After a fault, `wait_for_active` updates `coordinator`.
    """

    def __init__(self, journal_url: str, *arguments, **options) -> None:
        super().__init__(*arguments, **options)
        self.journal_url = journal_url
        self.coordinators: list[subprocess.Popen] = []

    def get_web_url(self, coordinator: subprocess.Popen) -> str:
        return _STARTED.search(self.read_log(coordinator))[2]

    def get_role(self, coordinator: subprocess.Popen) -> str | None:
        """Return the role from the health endpoint, or None if there is no reply."""
        with suppress(OSError):
            url = f"{self.get_web_url(coordinator)}/health"
            with build_opener(ProxyHandler({})).open(url, timeout=1) as response:
                return json.load(response)["role"]
        return None

    def get_standby(self) -> subprocess.Popen:
        return self.coordinators[1 - self.coordinators.index(self.coordinator)]

    def wait_for_active(self, candidates: list[subprocess.Popen] | None = None) -> None:
        """Wait until one of `candidates`, by default any live coordinator, is active."""
        candidates = candidates or [entry for entry in self.coordinators if entry.poll() is None]

        def find_active() -> bool:
            for candidate in candidates:
                if self.get_role(candidate) == "active":
                    self.coordinator = candidate
                    return True
            return False

        self._wait_until(find_active, "an active coordinator", candidates)

    def replace_exited_coordinators(self) -> None:
        for index, address in enumerate(self.address.split(",")):
            if self.coordinators[index].poll() is not None:
                self.coordinators[index] = self._spawn_member(index, address)
        self._wait_for_members()

    def restart_coordinator(self) -> subprocess.Popen:
        """Kill the active coordinator, start it again, and return the next active one."""
        self.coordinator.kill()
        self.coordinator.wait()
        self.replace_exited_coordinators()
        self.wait_for_active()
        return self.coordinator

    def _start_coordinator(self, listen: str) -> None:
        self.coordinators = [
            self._spawn_member(index, listen) for index in range(COORDINATOR_COUNT)
        ]
        self._wait_for_members()
        self.address = ",".join(
            _STARTED.search(self.read_log(coordinator))[1] for coordinator in self.coordinators
        )
        self.wait_for_active()

    def _spawn_member(self, index: int, listen: str) -> subprocess.Popen:
        state = self.directory / (f"state-{index}" if index else "state")
        options = ["--state", str(state), "--listen", listen, "--web", "127.0.0.1:0"]
        options += ["--store", str(self.directory / "state" / "store"), *self._coordinator_options]
        return self._spawn_daemon(
            "coordinator", options, self._coordinator_launcher, TIDEMILL_JOURNAL=self.journal_url
        )

    def _wait_for_members(self) -> None:
        self._wait_until(
            lambda: all(_STARTED.search(self.read_log(entry)) for entry in self.coordinators),
            "the coordinators",
            self.coordinators,
        )
