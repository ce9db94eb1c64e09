"""Builds stand-ins for third-party images, for an engine that can reach no image registry."""

import subprocess
from pathlib import Path

from support.requirements import require_dependency

INSTALLED_FILES = Path("/var/cache/tidemill-stand-in-images")
_DOCKERFILES = Path(__file__).parents[1] / "docker" / "stand_ins"
_TAGS_BY_NAME = {"hadoop": "apache/hadoop:3.4.2", "postgres": "postgres:18"}


def build_stand_in_images(engine):
    for name, tag in _TAGS_BY_NAME.items():
        require_dependency((INSTALLED_FILES / name).exists(), ".ci/install.d/third-party-images")
        command = ["tar", "-c", f"--transform=s,^{name},files,S"]
        command += ["-C", _DOCKERFILES / name, ".", "-C", INSTALLED_FILES, name]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as tar:
            chunks = iter(lambda: tar.stdout.read(1 << 20), b"")
            engine.api.images.build(fileobj=chunks, custom_context=True, tag=tag, rm=True)
