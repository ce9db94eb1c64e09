"""Expands an input pattern (a file, a directory or a glob) to a list of input files."""

import fnmatch
import glob as standard_glob
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from tidemill_core.errors import UsageError
from tidemill_core.formats.filters import RowFilter
from tidemill_core.formats.partitions import (
    find_common_types,
    has_type,
    infer_type_name,
    parse_partition_texts,
)
from tidemill_core.storage.commit_log import CommitLog
from tidemill_core.storage.directories import (
    ManifestCache,
    check_parent_directories,
    is_visible,
    is_visible_directory,
    list_data_files,
)
from tidemill_core.storage.filesystem import FileEntry, FileSystem, NameFilter, translate_os_errors
from tidemill_core.storage.manifest import Manifest, is_stream_part
from tidemill_core.storage.table_snapshot import TableSnapshot, make_damage_error
from tidemill_core.storage.urls import is_client_path, resolve_url
from tidemill_proto.job_pb2 import InputFile

MAX_BRACE_EXPANSIONS = 10_000
_WILDCARD = re.compile(r"[*?\[{\\]")
_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")
# Hadoop's glob syntax that fnmatch lacks: an escape, a character class, braces with one choice.
_HADOOP_SYNTAX = re.compile(r"\\(.)|\[([!^]?+)(.[^\]]*)\]|\{([^{},]*)\}", re.DOTALL)


def list_inputs(
    pattern: str | os.PathLike[str], store: FileSystem | None = None, partition_filter: str = ""
) -> list[InputFile]:
    """Return the files of `pattern`, sorted by path.

    Empty only for an empty job output, or if `partition_filter` excludes every directory.
    """
    pattern = os.fspath(pattern)
    filesystem, path = resolve_url(pattern, store)
    entries_by_path: dict[str, FileEntry] = {}
    manifests = ManifestCache(filesystem)
    snapshot = TableSnapshot(filesystem, manifests)
    with translate_os_errors(f"list {pattern}", UsageError):
        matches = expand_glob(pattern, store)
        for match in matches:
            entries = (
                list_data_files(filesystem, match.path, manifests)
                if match.is_directory
                else [match]
            )
            entries_by_path.update((entry.path, entry) for entry in entries)
        if len(matches) == 1 and matches[0].path == path and not matches[0].is_directory:
            _check_not_prefix(filesystem, path)
            manifests.read_ancestors(path)
            # A file that is named explicitly is read even if it is not committed.
            snapshot.select_files(matches, ())
        else:
            check_parent_directories(filesystem, matches, entries_by_path.keys(), manifests)
            directories = [match.path for match in matches if match.is_directory]
            committed = snapshot.select_files(list(entries_by_path.values()), directories)
            entries_by_path = {entry.path: entry for entry in committed}
        if (
            matches
            and not entries_by_path
            and any(_is_empty_output(filesystem, m) for m in matches)
        ):
            return []
    if not matches:
        raise UsageError(f"The input {pattern} matches no file.")
    if not entries_by_path:
        raise UsageError(
            f"The input {pattern} contains no file. Names that start with _ or . are skipped."
        )
    display_prefix, path_prefix = (
        _get_display_prefixes(pattern, path)
        if is_client_path(pattern)
        else (filesystem.get_url("/"), "/")
    )
    names_by_path = {
        path: display_prefix + path.removeprefix(path_prefix)
        if path.startswith(path_prefix)
        else path
        for path in sorted(entries_by_path)
    }
    inputs = []
    for path, types in _select_partitions(names_by_path, snapshot, partition_filter):
        name, entry = names_by_path[path], entries_by_path[path]
        try:
            size, version, blocks = filesystem.get_input_metadata(entry)
            file = InputFile(url=filesystem.get_url(path), name=name, size=size, version=version)
            if types:
                file.partition_types.update(types)
            if (listed := snapshot.files_by_path.get(path)) and listed.size != size:
                problem = f"has {size:,} bytes instead of {listed.size:,}"
                raise make_damage_error(filesystem, path, problem)
            if listed or manifests.is_job_output(path, size) or is_stream_part(path):
                file.is_job_output = True
            if blocks:
                file.blocks.extend(blocks)
        except UnicodeEncodeError:
            raise make_encoding_error(name) from None
        except OSError:
            with translate_os_errors(f"read {name}", UsageError):
                raise
        inputs.append(file)
    return inputs


def _select_partitions(
    names_by_path: dict[str, str], snapshot: TableSnapshot, partition_filter: str
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each path that `partition_filter` keeps, with the types of its partition columns."""
    texts_by_path = {p: parse_partition_texts(n) for p, n in names_by_path.items() if "=" in n}
    recorded_types = find_common_types(f.partition_types for f in snapshot.files_by_path.values())

    def get_own_types(path: str) -> dict[str, str]:
        # Another engine's files take the types of the commits that were added to their table.
        inferred = {
            name: recorded_types[name]
            if name in recorded_types and has_type(text, recorded_types[name])
            else infer_type_name(text)
            for name, text in texts_by_path[path].items()
            if text is not None
        }
        listed = snapshot.files_by_path.get(path)
        return inferred | (listed.partition_types if listed else {})

    # The types come from all directories, so that they do not depend on the filter.
    types = find_common_types(map(get_own_types, texts_by_path))
    row_filter = RowFilter.decode(partition_filter) if partition_filter else None
    for path in names_by_path:
        texts = texts_by_path.get(path, {})
        if row_filter is None or row_filter.may_match_partition(texts, types):
            yield path, {name: types[name] for name in texts if name in types}


def unify_partition_types(files: Sequence[InputFile]) -> None:
    """Give each partition column one type in `files`, which may come from several patterns."""
    types = find_common_types(file.partition_types for file in files)
    for file in files if types else ():
        file.partition_types.update({name: types[name] for name in file.partition_types})


def _check_not_prefix(filesystem: FileSystem, path: str) -> None:
    with suppress(PermissionError):
        if not filesystem.supports_directories and filesystem.stat_directory(path):
            url = filesystem.get_url(path)
            raise UsageError(
                f"The input {url} is both an object and a prefix. Give '{url}/*' to read the "
                "objects under the prefix, or rename the object to read it."
            )


def _is_empty_output(filesystem: FileSystem, directory: FileEntry) -> bool:
    if CommitLog(filesystem, directory.path).exists():
        return True
    manifest = Manifest.read(filesystem, directory.path)
    return manifest is not None and not manifest.has_main_parts


def make_encoding_error(name: str) -> UsageError:
    return UsageError(f"The name {os.fsencode(name)!r} is not UTF-8. Rename it.")


def _get_display_prefixes(pattern: str, path: str) -> tuple[str, str]:
    """Return `pattern` and the absolute `path` without their common trailing components."""
    typed, resolved = pattern.rstrip("/").split("/"), path.rstrip("/").split("/")
    while typed and len(resolved) > 1 and typed[-1] == resolved[-1]:
        typed.pop()
        resolved.pop()
    return "".join(f"{name}/" for name in typed if name != "."), "/".join(resolved) + "/"


def expand_glob(pattern: str, store: FileSystem | None = None) -> list[FileEntry]:
    """Return the entries that match `pattern`. An existing path is not treated as a glob."""
    filesystem, path = resolve_url(pattern, store)
    if entry := filesystem.stat(path):
        return [entry]
    entries_by_path = {}
    for alternative in _expand_braces(pattern):
        other_filesystem, path = resolve_url(alternative, store)
        if other_filesystem is not filesystem:
            raise UsageError(f"The braces in {pattern} must stay within one bucket or file system.")
        for entry in _match_components(filesystem, "/", path.split("/")[1:]):
            entries_by_path[entry.path, entry.is_directory] = entry
    return [entry for _, entry in sorted(entries_by_path.items())]


def matches_star_pattern(path: str, pattern_path: str) -> bool:
    """Whether `path` matches `pattern_path` when `*` and `**` are the only wildcards."""
    escaped = re.sub(r"[?\[]", r"[\g<0>]", pattern_path)
    return fnmatch.fnmatchcase(path, escaped.replace("/**", "*"))


def _expand_braces(pattern: str) -> set[str]:
    expansions, pending = set(), [pattern]
    for _ in range(MAX_BRACE_EXPANSIONS):
        text = pending.pop()
        if match := _BRACES.search(text):
            pending += (
                text[: match.start()] + c + text[match.end() :] for c in match[1].split(",")
            )
        else:
            expansions.add(text)
        if not pending:
            return expansions
    raise UsageError(f"The braces in {pattern} expand to over {MAX_BRACE_EXPANSIONS:,} paths.")


def _match_components(
    filesystem: FileSystem, directory: str, names: list[str]
) -> Iterator[FileEntry]:
    while names and not _WILDCARD.search(names[0]):
        directory, names = posixpath.join(directory, names[0]), names[1:]
    entry = filesystem.stat_directory(directory) if names else filesystem.stat(directory)
    if entry is None:
        return
    if not names:
        yield entry
        return
    name, *rest = names
    if name == "**":
        yield from _match_components(filesystem, directory, rest)
        for child in filesystem.list_directory(directory, is_visible_directory) if rest else []:
            if child.is_directory:
                yield from _match_components(filesystem, child.path, names)
    elif filesystem.stat(literal := posixpath.join(directory, name)):
        yield from _match_components(filesystem, literal, rest)
    else:
        pattern = _translate_hadoop_syntax(name)
        includes_hidden = not is_visible(pattern)
        for child in filesystem.list_directory(
            directory, _make_name_filter(pattern, includes_hidden)
        ):
            if rest and child.is_directory:
                yield from _match_components(filesystem, child.path, rest)
            elif not rest and (child.is_directory or includes_hidden or is_visible(child.name)):
                yield child


def _translate_hadoop_syntax(pattern: str) -> str:
    """Rewrite one component of a glob in the syntax of fnmatch."""

    def translate_token(match: re.Match[str]) -> str:
        escaped, negation, characters, alternative = match.groups()
        if escaped:
            return standard_glob.escape(escaped)
        if characters:
            return f"[{'!' if negation else ''}{characters}]"
        return _translate_hadoop_syntax(alternative)

    return _HADOOP_SYNTAX.sub(translate_token, pattern)


def _make_name_filter(pattern: str, includes_hidden: bool) -> NameFilter:
    matches = re.compile(fnmatch.translate(pattern)).match
    return lambda name: bool(matches(name)) and (includes_hidden or is_visible_directory(name))
