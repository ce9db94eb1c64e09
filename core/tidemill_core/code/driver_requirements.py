"""Pins the dependencies of a job object: `dependencies=`, or the driver script's PEP 723 block."""

import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from tidemill_core.code.requirements import PinnedRequirements, pin_metadata
from tidemill_core.code.script_metadata import (
    ScriptMetadata,
    check_dependencies,
    parse_script_metadata,
)


def pin_driver_requirements(
    dependencies: Sequence[str] | None,
    wheel_directory: Path | None,
    is_embedded: Callable[[], bool],
) -> PinnedRequirements:
    if dependencies is None:
        script, display_path = _read_driver_metadata()
    else:
        script, display_path = ScriptMetadata(check_dependencies(dependencies)), "the job"
    if not script.dependencies:
        return PinnedRequirements()
    # An embedded cluster's tasks import from this interpreter's environment.
    if is_embedded() and all(map(_is_installed, script.dependencies)):
        return PinnedRequirements()
    if wheel_directory or script.uv.sources:
        # Local wheels and projects may change between two jobs.
        return pin_metadata(script, display_path, wheel_directory, _list_installed_pins())
    # A driver loop submits many jobs, and each resolution takes a subprocess.
    key = repr(script)
    if key not in _pins_by_metadata:
        _pins_by_metadata[key] = pin_metadata(script, display_path, None, _list_installed_pins())
    return _pins_by_metadata[key]


_pins_by_metadata: dict[str, PinnedRequirements] = {}


@functools.cache
def _read_driver_metadata() -> tuple[ScriptMetadata, str]:
    path = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    # A notebook has no file, and a zip application has no readable one.
    with suppress(OSError):
        return parse_script_metadata(Path(path).read_text(errors="replace"), path), path
    return ScriptMetadata(), path


def _is_installed(line: str) -> bool:
    from importlib import metadata

    from packaging.requirements import InvalidRequirement, Requirement

    try:
        requirement = Requirement(line)
        if requirement.marker and not requirement.marker.evaluate():
            return True
        package = metadata.distribution(requirement.name)
    except InvalidRequirement, metadata.PackageNotFoundError:
        return False
    extra_requirements = (
        str(each).partition(";")[0]
        for each in map(Requirement, package.requires or ())
        for extra in requirement.extras
        if each.marker and each.marker.evaluate({"extra": extra})
    )
    return requirement.specifier.contains(package.version, prereleases=True) and all(
        map(_is_installed, extra_requirements)
    )


def _list_installed_pins() -> list[str]:
    """Return the driver's versions. Tasks should match them, as they unpickle its objects."""
    from importlib import metadata

    return [f"{each.name}=={each.version}" for each in metadata.distributions() if each.name]
