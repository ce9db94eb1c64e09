"""Parses a job file's inline script metadata (PEP 723), including its `[tool.uv]` table."""

import sys
import tomllib
from typing import Annotated

import msgspec

from tidemill_core.errors import UsageError

# Each becomes one line of a requirements file, where a leading `-` would start an option.
type RequirementLine = Annotated[str, msgspec.Meta(pattern=r"\A\s*[A-Za-z0-9][^\r\n]*\Z")]


class UvSource(msgspec.Struct, forbid_unknown_fields=True):
    path: str = ""
    # A snapshot is sent either way.
    editable: bool = False
    url: str = ""
    git: str = ""
    rev: str = ""
    tag: str = ""
    branch: str = ""
    subdirectory: str = ""


class UvIndex(msgspec.Struct, forbid_unknown_fields=True):
    url: Annotated[str, msgspec.Meta(pattern=r"\Ahttps?://\S+\Z")]
    name: str = ""
    default: bool = False


class UvSettings(msgspec.Struct, forbid_unknown_fields=True, rename="kebab"):
    """Unknown settings are rejected, since ignoring one could select other packages."""

    sources: dict[str, UvSource] = {}
    index: list[UvIndex] = []
    exclude_newer: str = ""
    prerelease: str = ""
    resolution: str = ""
    constraint_dependencies: list[RequirementLine] = []
    override_dependencies: list[RequirementLine] = []


class ScriptMetadata(msgspec.Struct):
    dependencies: list[str] = []
    uv: UvSettings = msgspec.field(default_factory=UvSettings)


def parse_script_metadata(source: str, display_path: str) -> ScriptMetadata:
    lines = source.removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
    if "# /// script" not in lines:
        return ScriptMetadata()
    lines = lines[lines.index("# /// script") + 1 :]
    subject = f"The `# /// script` block of {display_path}"
    if "# ///" not in lines:
        raise UsageError(f"{subject} is unterminated. Close it with a line `# ///`.")
    try:
        block = tomllib.loads("\n".join(line[2:] for line in lines[: lines.index("# ///")]))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{subject} is not valid TOML: {error}.") from None
    if "requires-python" in block:
        _check_python_version(str(block["requires-python"]), display_path)
    try:
        dependencies = msgspec.convert(block.get("dependencies", []), list[RequirementLine])
    except msgspec.ValidationError:
        raise UsageError(
            f'{subject} must list packages, as in `dependencies = ["rich>=13"]`.'
        ) from None
    try:
        tools = msgspec.convert(block.get("tool", {}), dict[str, object])
        return ScriptMetadata(dependencies, msgspec.convert(tools.get("uv", {}), UvSettings))
    except msgspec.ValidationError as error:
        raise UsageError(
            f"{subject} has a [tool.uv] setting that Tidemill does not support: {error}. "
            "Remove it, and give the packages that it selects with --wheels."
        ) from None


def check_dependencies(dependencies: object) -> list[str]:
    """Return the value of the option `dependencies=` as a list."""
    try:
        return msgspec.convert(dependencies, list[RequirementLine])
    except msgspec.ValidationError:
        raise UsageError(
            f'dependencies= must list packages, like ["rich>=13"], not {dependencies!r}.'
        ) from None


def _check_python_version(specifier: str, display_path: str) -> None:
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    version = ".".join(map(str, sys.version_info[:3]))
    try:
        if version not in SpecifierSet(specifier):
            raise UsageError(f"{display_path} needs Python {specifier}, and this is {version}.")
    except InvalidSpecifier:
        raise UsageError(f'In {display_path}, write requires-python like ">=3.14".') from None
