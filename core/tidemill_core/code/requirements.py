"""Resolves and installs, with uv, the dependencies in a job file's script metadata (PEP 723).

The client pins the versions. Each machine installs a set of pins once, into a cache directory.
"""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tidemill_core.code.script_metadata import (
    ScriptMetadata,
    UvSettings,
    UvSource,
    check_dependencies,
    parse_script_metadata,
)
from tidemill_core.errors import MissingDependency, UsageError
from tidemill_proto.job_pb2 import Code

if TYPE_CHECKING:
    from packaging.requirements import Requirement

# The side file directory that contains the job's wheels.
WHEELS_DIRECTORY = ".wheels"
# A task process has imported these before it loads the job, so their versions are fixed.
PROVIDED_PACKAGES = (
    *("cloudpickle", "msgspec", "numpy", "polars", "polars-runtime-32", "protobuf", "pyarrow"),
    *("tidemill", "typing-extensions", "xxhash"),
)
_LAYOUT_VERSION = 1


@dataclass(frozen=True)
class PinnedRequirements:
    requirements: list[str] = field(default_factory=list)
    wheels: list[Path] = field(default_factory=list)


def pin_requirements(
    source: bytes, display_path: str, wheel_directory: Path | None, dependencies: Sequence[str] = ()
) -> PinnedRequirements:
    """Return the pins for the job file `source`, with the additional `dependencies`."""
    script = parse_script_metadata(source.decode(errors="replace"), display_path)
    script.dependencies += check_dependencies(dependencies)
    return pin_metadata(script, display_path, wheel_directory)


def pin_metadata(
    script: ScriptMetadata,
    display_path: str,
    wheel_directory: Path | None,
    preferred_pins: Sequence[str] = (),
) -> PinnedRequirements:
    """Return the pins for `script`. With `wheel_directory`, use no package index."""
    settings = script.uv
    requirements = _expand_provided_extras(script.dependencies, display_path)
    constraints = [*settings.constraint_dependencies, *settings.override_dependencies]
    _check_provided([*requirements, *constraints], display_path)
    if replaced := sorted(
        set(map(_get_package_name, settings.sources)).intersection(PROVIDED_PACKAGES) - {"tidemill"}
    ):
        raise UsageError(
            f"{display_path} gives a source for {replaced[0]}, but tasks run with Tidemill's own "
            "copy. Remove it from [tool.uv.sources]."
        )
    requirements = [
        line for line in requirements if _get_package_name(line) not in PROVIDED_PACKAGES
    ]
    if not requirements:
        return PinnedRequirements()
    from importlib import metadata

    wheels = sorted(wheel_directory.glob("*.whl")) if wheel_directory else []
    if wheel_directory and not wheels:
        raise UsageError(
            f"{wheel_directory} contains no wheels. "
            f"Fill it with `pip download -d {wheel_directory} NAME`."
        )
    sources = {_get_package_name(name): source for name, source in settings.sources.items()}
    source_wheels = []
    for index, line in enumerate(requirements):
        if package_source := sources.get(_get_package_name(line)):
            if package_source.path:
                source_wheels.append(_build_wheel(Path(display_path).parent / package_source.path))
            url = source_wheels[-1].as_uri() if package_source.path else _format_url(package_source)
            requirement = _parse_requirement(line, display_path)
            requirement.url, requirement.specifier = url, type(requirement.specifier)()
            requirements[index] = str(requirement)
    index_lines = [
        f"--index-url {index.url}" if index.default else f"--extra-index-url {index.url}"
        for index in (() if wheel_directory else settings.index)
    ]
    pins = _resolve_pins(
        [*index_lines, *requirements], settings, wheel_directory, display_path, preferred_pins
    )
    # Workers get these wheels as side files, and have no use for the client's paths.
    for wheel in source_wheels:
        wheel_pin = _get_wheel_pin(wheel)
        pins = [re.sub(rf"^{_get_package_name(wheel_pin)} @ \S+", wheel_pin, pin) for pin in pins]
    source_names = {_get_package_name(_get_wheel_pin(wheel)) for wheel in source_wheels}
    wheels = [
        wheel for wheel in wheels if _get_package_name(_get_wheel_pin(wheel)) not in source_names
    ]
    versions = {pin.partition(" ;")[0] for pin in pins}
    wheels = [wheel for wheel in (*source_wheels, *wheels) if _get_wheel_pin(wheel) in versions]
    for package in metadata.distributions(path=list(map(str, wheels))):
        _check_provided(package.requires or [], f"{package.name} {package.version}")
    return PinnedRequirements([*index_lines, *pins], wheels)


def _resolve_pins(
    requirements: Sequence[str],
    settings: UvSettings,
    wheel_directory: Path | None,
    display_path: str,
    preferred_pins: Sequence[str],
) -> list[str]:
    from importlib import metadata

    arguments = ["pip", "compile", "-", "--no-header", "--no-annotate"]
    arguments += [f"--no-emit-package={name}" for name in PROVIDED_PACKAGES]
    lines_by_option = {
        "constraints": list(settings.constraint_dependencies),
        "overrides": settings.override_dependencies,
    }
    if wheel_directory:
        # The directory need not contain the provided packages, or those of other platforms.
        lines_by_option["excludes"] = list(PROVIDED_PACKAGES)
        arguments += _build_index_options([wheel_directory], offline=True)
    else:
        lines_by_option["constraints"] += [
            f"{name}=={metadata.version(name)}" for name in PROVIDED_PACKAGES
        ]
        # Markers stay in the pins, for each worker to evaluate on its own platform.
        arguments.append("--universal")
    for option in ("exclude-newer", "prerelease", "resolution"):
        if value := getattr(settings, option.replace("-", "_")):
            arguments.append(f"--{option}={value}")
    if settings.exclude_newer:
        arguments += [f"--exclude-newer-package={name}=false" for name in PROVIDED_PACKAGES]
    with tempfile.TemporaryDirectory() as directory:
        for option, lines in lines_by_option.items():
            Path(directory, option).write_text("\n".join(lines))
            arguments += [f"--{option}", f"{directory}/{option}"]
        # uv keeps the versions in an existing output file where the requirements allow them.
        Path(directory, "pins.txt").write_text("\n".join(preferred_pins))
        arguments += ["--output-file", f"{directory}/pins.txt"]
        error_prefix = f"The dependencies of {display_path} cannot be resolved"
        return _run_uv(arguments, requirements, error_prefix).splitlines()


def _expand_provided_extras(requirements: Sequence[str], display_path: str) -> list[str]:
    """Return `requirements` plus those of provided packages' extras, like `polars[excel]`."""
    expanded = list(requirements)
    # The loop also visits the lines that it appends, since an extra can name other extras.
    for line in expanded:
        if _get_package_name(line) not in PROVIDED_PACKAGES:
            continue
        from importlib import metadata

        requirement = _parse_requirement(line, display_path)
        for extra in sorted(map(_get_package_name, requirement.extras)):
            condition = re.compile(rf"""extra\s*==\s*["']{re.escape(extra)}["']""")
            for dependency in filter(condition.search, metadata.requires(requirement.name) or ()):
                marker = requirement.marker or "python_version >= '3'"
                if (addition := condition.sub(f"({marker})", dependency)) not in expanded:
                    expanded.append(addition)
    return expanded


def _format_url(source: UvSource) -> str:
    url = f"git+{source.git.removeprefix('git+')}" if source.git else source.url
    if revision := source.rev or source.tag or source.branch:
        url += f"@{revision}"
    return f"{url}#subdirectory={source.subdirectory}" if source.subdirectory else url


def _build_wheel(source_path: Path) -> Path:
    """Return a wheel for `source_path`: a project directory, a source archive or a wheel."""
    source_path = source_path.resolve()
    if source_path.suffix == ".whl":
        return source_path
    with tempfile.TemporaryDirectory(dir=_get_cache_directory()) as build_directory:
        arguments = ["build", "--wheel", f"--out-dir={build_directory}", str(source_path)]
        _run_uv(arguments, [], f"{source_path} cannot be built")
        [wheel] = Path(build_directory).glob("*.whl")
        directory = (
            _get_cache_directory() / f"wheel-{hashlib.sha256(wheel.read_bytes()).hexdigest()[:24]}"
        )
        directory.mkdir(exist_ok=True)
        if not (directory / wheel.name).exists():
            wheel.rename(directory / wheel.name)
        return directory / wheel.name


def install_requirements(code: Code, working_directory: Path) -> Path | None:
    """Install the requirements of `code`, and return their site-packages directory or None."""
    return install_pinned(
        PinnedRequirements(
            list(code.requirements), sorted(working_directory.glob(f"{WHEELS_DIRECTORY}/*"))
        )
    )


def install_pinned(pinned: PinnedRequirements) -> Path | None:
    if not pinned.requirements:
        return None
    # A local wheel may be rebuilt without a change of version.
    wheel_digests = [hashlib.sha256(wheel.read_bytes()).hexdigest() for wheel in pinned.wheels]
    environment_directory = _get_cache_directory() / _compute_digest(
        [sys.version, *pinned.requirements, *wheel_digests]
    )
    environment_directory.mkdir(exist_ok=True)
    packages, staging_directory = (
        environment_directory / "site-packages",
        environment_directory / "unfinished",
    )
    with (environment_directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not packages.exists():
            shutil.rmtree(staging_directory, ignore_errors=True)
            staging_directory.mkdir()
            requirements, options = _select_wheels(pinned)
            _run_uv(
                [
                    "pip",
                    "install",
                    "--no-deps",
                    "-r",
                    "-",
                    f"--target={staging_directory}",
                    *options,
                ],
                requirements,
                "The job's dependencies cannot be installed on this machine",
            )
            staging_directory.rename(packages)
    return packages


def _parse_requirement(line: str, declared_by: str) -> Requirement:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        return Requirement(line)
    except InvalidRequirement as error:
        raise UsageError(f"{declared_by} has an invalid dependency: {error}") from None


def _check_provided(requirements: Sequence[str], declared_by: str) -> None:
    for line in (line for line in requirements if _get_package_name(line) in PROVIDED_PACKAGES):
        from importlib import metadata

        requirement = _parse_requirement(line, declared_by)
        version = metadata.version(requirement.name)
        if version not in requirement.specifier and (
            not requirement.marker or requirement.marker.evaluate()
        ):
            raise UsageError(
                f"{declared_by} requires {line}, but tasks run with Tidemill's own "
                f"{requirement.name} {version}. Choose a requirement that allows that version."
            )


def _run_uv(arguments: Sequence[str], requirements: Sequence[str], error_prefix: str) -> str:
    from uv import find_uv_bin

    result = subprocess.run(
        [find_uv_bin(), *arguments, f"--python={sys.executable}", "--color=never"],
        input="\n".join(requirements),
        capture_output=True,
        text=True,
        # Keeps uv from reading the settings of a project in the current directory.
        cwd=_get_cache_directory(),
    )
    if result.returncode:
        advice = (
            "The --wheels directory must have a wheel of each dependency for this platform."
            if "--no-index" in arguments
            else "To work without a package index, pass a directory of wheels with --wheels."
        )
        raise MissingDependency(f"{error_prefix}:\n{result.stderr.rstrip()}\n{advice}")
    return result.stdout


def _select_wheels(pinned: PinnedRequirements) -> tuple[list[str], list[str]]:
    """Return requirements and uv options that prefer the job's wheels to any package index."""
    wheel_pins = [_get_wheel_pin(wheel) for wheel in pinned.wheels]
    requirements = []
    for line in pinned.requirements:
        pin, separator, marker = line.partition(" ;")
        # Among the wheels of several platforms, uv chooses.
        if wheel_pins.count(pin) == 1:
            wheel = pinned.wheels[wheel_pins.index(pin)]
            pin = f"{_get_package_name(pin)} @ {wheel.absolute().as_uri()}"
        requirements.append(pin + separator + marker)
    offline = all(line.partition(" ;")[0] in wheel_pins for line in pinned.requirements)
    return requirements, _build_index_options({wheel.parent for wheel in pinned.wheels}, offline)


def _build_index_options(wheel_directories: Iterable[Path], offline: bool) -> list[str]:
    options = [f"--find-links={path.absolute().as_uri()}" for path in wheel_directories]
    # A wheel may be rebuilt under the same name, which uv's cache would miss.
    return [*options, *["--no-cache"] * bool(options), *["--no-index"] * offline]


def _get_package_name(requirement: str) -> str:
    match = re.match(r"\s*([A-Za-z0-9][\w.-]*)", requirement)
    return re.sub(r"[-_.]+", "-", match[1]).lower() if match else ""


def _get_wheel_pin(wheel: Path) -> str:
    name, _, rest = wheel.name.partition("-")
    return f"{_get_package_name(name)}=={rest.partition('-')[0]}"


def _compute_digest(parts: Sequence[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:24]


def _get_cache_directory() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    directory = Path(cache, "tidemill", f"environments-{_LAYOUT_VERSION}")
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory
