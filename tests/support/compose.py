"""Runs Docker Compose commands, as the docs give them, on a test's Docker engine."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import tidemill as tm
from support.daemons import wait_until
from support.requirements import require_dependency


class ComposeProject:
    """One of the project's compose files, in a fresh copy of the project."""

    def __init__(self, engine, clone, name):
        self.name = name
        self.engine = engine
        self.clone = clone
        self.variables = {"COMPOSE_PROJECT_NAME": name, **engine.variables}
        self.variables["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        has_plugin = subprocess.run(["docker", "compose", "version"], capture_output=True)
        self._command = "docker compose" if has_plugin.returncode == 0 else "docker-compose"
        require_dependency(shutil.which(self._command.split()[0]), "Docker Compose")

    def run_shell(self, script):
        """Run `script` in bash on the engine's host, and return its stdout."""
        result = subprocess.run(
            self.engine.wrap_host_command(
                ["bash", "-ec", script.replace("docker compose", self._command)]
            ),
            cwd=self.clone,
            env=os.environ | self.variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def get_doc_block(self, page, substring):
        """Return the only shell block of `page` that contains `substring`."""
        blocks = re.findall(r"```(?:sh|bash)\n(.*?)```", (self.clone / page).read_text(), re.DOTALL)
        [block] = [block for block in blocks if substring in block]
        return block

    def list_containers(self, service):
        labels = [
            f"com.docker.compose.project={self.name}",
            f"com.docker.compose.service={service}",
        ]
        return self.engine.api.containers.list(filters={"label": labels})

    def get_token(self):
        [coordinator] = self.list_containers("coordinator")
        return coordinator.exec_run("tidemill token --state /state").output.decode().strip()

    @contextmanager
    def connect(self, workers=3):
        with (
            self.engine.forward_port(7070) as address,
            tm.connect(address, token=self.get_token()) as client,
        ):
            wait_until(lambda: len(client.workers()) == workers)
            yield client
