import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.compose import ComposeProject
from support.docker_engine import start_docker_engine
from support.requirements import require_dependency

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture(scope="package")
def engine():
    require_dependency(shutil.which("docker"), "Docker")
    with start_docker_engine() as started_engine:
        yield started_engine


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clone")
    git_output = subprocess.check_output(
        ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=REPOSITORY
    )
    for name in map(os.fsdecode, git_output.split(b"\0")):
        if (REPOSITORY / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, directory / name)
    return directory


@pytest.fixture(scope="module")
def compose(engine, clone):
    project = ComposeProject(engine, clone, "tidemill-test")
    try:
        # A fresh engine has no image, and builds one without --build.
        project.run_shell(
            "docker compose up -d" if engine.namespace else "docker compose up -d --build"
        )
        yield project
    finally:
        print(project.run_shell("docker compose logs --no-color --tail 40"))
        project.run_shell("docker compose down --volumes --timeout 1")
