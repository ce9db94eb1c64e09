"""Bundles a job file or a job object, with its local modules, into a Code message."""

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from tidemill_core.code.file_tracking import FileDependency, track_file_accesses
from tidemill_core.code.import_probe import probe_imports
from tidemill_core.code.importer import (
    JOB_MODULE,
    BundleFinder,
    create_source_file,
    get_bundle_path,
)
from tidemill_core.code.job_pickler import pickle_job
from tidemill_core.code.loader import import_job, is_job
from tidemill_core.code.module_finder import (
    LocalModules,
    find_job_package,
    has_importable_source,
    is_local_module,
)
from tidemill_core.code.requirements import PinnedRequirements, install_pinned, pin_requirements
from tidemill_core.code.tracebacks import format_user_traceback
from tidemill_core.errors import TidemillError, UsageError
from tidemill_core.formats.base import InputFormat
from tidemill_core.side_files import SideFileEntry, use_client_side_files
from tidemill_core.sizes import MB, format_size
from tidemill_core.version import PYTHON_VERSION, TIDEMILL_VERSION
from tidemill_proto.job_pb2 import Code, SourceFile

MAX_CODE_BYTES = 32 * MB

# All job files are imported under one module name, so only one can be open at a time.
_import_lock = threading.RLock()


@dataclass(frozen=True)
class LoadedJob:
    job: object
    # Without its side files.
    code: Code
    # The job's `files=` are relative to this directory.
    base_directory: Path
    # The name of the job file, without its suffix.
    name: str = ""
    wheels: list[Path] = field(default_factory=list)
    file_dependencies: list[FileDependency] = field(default_factory=list)


def is_javascript_file(job: object) -> bool:
    return isinstance(job, str | os.PathLike) and Path(job).resolve().suffix == ".js"


@contextmanager
def open_job_file(
    path: str | os.PathLike[str],
    files: Sequence[str | os.PathLike[str]] = (),
    wheels: Path | None = None,
    dependencies: Sequence[str] = (),
    script_input: InputFormat | None = None,
) -> Iterator[LoadedJob]:
    """Import and bundle the job file `path`. On exit, unload its modules so that none is stale.

    `script_input` is the input format of a JavaScript job, which cannot declare one.
    """
    display_path = os.fspath(path)
    content = _read_job_file(display_path)
    resolved_path = Path(path).resolve()
    if is_javascript_file(path):
        yield _bundle_javascript(content, display_path, resolved_path, script_input)
        return
    pinned = pin_requirements(content, display_path, wheels, dependencies)
    environment = install_pinned(pinned)
    import_root, package = find_job_package(resolved_path, content)
    job_module = f"{package}.{JOB_MODULE}" if package else JOB_MODULE
    job_source = create_source_file(
        get_bundle_path(job_module, is_package=False), content, str(resolved_path)
    )
    code = _create_code()
    code.job_file = job_source.path
    code.requirements.extend(pinned.requirements)

    def resolve_module_path(source: SourceFile) -> Path:
        original = Path(source.original_path)
        # A path that is not UTF-8 was escaped, and so does not exist.
        return original.absolute() if original.exists() else resolved_path.parent / source.path

    with _import_lock, _restore_imports(), ExitStack() as stack:
        if environment:
            sys.path.insert(0, str(environment))
        modules = LocalModules(resolved_path, import_root)
        modules.add_imports_of_source(content, package)
        code.sources.extend([job_source, *modules.sources])
        # For dynamic imports. Appended, so that no local file shadows a library.
        sys.path += [str(resolved_path.parent), str(import_root)]
        stack.enter_context(BundleFinder(code.sources, resolve_module_path).install_temporarily())
        stack.enter_context(
            use_client_side_files(resolved_path.parent, list(map(SideFileEntry.parse, files)))
        )
        modules_before = set(sys.modules)
        with translate_user_errors(f"Loading {display_path}"), track_file_accesses() as accesses:
            job = import_job(code)
        for name in sorted(sys.modules.keys() - modules_before):
            if _is_local_source(name):
                modules.add_loaded(sys.modules[name])
        del code.sources[1:]
        code.sources.extend(modules.sources)
        accessed_files = accesses.find_dependencies(
            [resolved_path.parent, *_list_import_roots(code)]
        )
        yield LoadedJob(
            job,
            _validate_code_size(code),
            resolved_path.parent,
            resolved_path.stem,
            pinned.wheels,
            accessed_files,
        )


def _list_import_roots(code: Code) -> list[Path]:
    return [
        Path(source.original_path).absolute().parents[source.path.count("/")]
        for source in code.sources
    ]


def bundle_job_object(job: object, pinned: PinnedRequirements | None = None) -> LoadedJob:
    if not is_job(job):
        raise UsageError(
            f"A {type(job).__name__} is not a job. Give the path of a job file, "
            "or make a job with `tm.Job(mapper=..., reducer=...)`."
        )
    code, modules = _create_code(), LocalModules()
    try:
        code.pickled_job = pickle_job(job, modules)
    except Exception as error:
        raise UsageError(
            f"The job cannot be sent to its tasks: {error}. One of its functions refers to such "
            "an object. Create it in the task, as in the `setup` of a tm.Mapper or tm.Reducer."
        ) from error
    code.sources.extend(modules.sources)
    dependencies = probe_imports(code.sources).find_dependencies(_list_import_roots(code))
    pinned = pinned or PinnedRequirements()
    code.requirements.extend(pinned.requirements)
    return LoadedJob(job, _validate_code_size(code), Path.cwd(), "", pinned.wheels, dependencies)


@contextmanager
def translate_user_errors(activity: str) -> Iterator[None]:
    """Convert an exception from user code into a UsageError with only the user's frames."""
    try:
        yield
    except TidemillError:
        raise
    except SystemExit as error:
        raise UsageError(
            f"{activity} called sys.exit:\n{format_user_traceback(error)}"
            'Put script-only code under `if __name__ == "__main__":`.'
        ) from None
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{activity} failed:\n{format_user_traceback(error)}Install it, or list its package "
            "under `dependencies` in the job file's `# /// script` block."
        ) from None
    except Exception as error:
        raise UsageError(f"{activity} failed:\n{format_user_traceback(error).rstrip()}") from None


def _bundle_javascript(
    content: bytes, display_path: str, resolved_path: Path, input_format: InputFormat | None
) -> LoadedJob:
    from tidemill_core.javascript import load_javascript_job

    try:
        source = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{display_path} is not UTF-8 text, at byte {error.start}.") from None
    job = replace(load_javascript_job(source, display_path), input=input_format)
    loaded = bundle_job_object(job)
    return replace(loaded, base_directory=resolved_path.parent, name=resolved_path.stem)


def _read_job_file(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_CODE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the job file {path}: {error.strerror}.") from None
    if Path(path).suffix not in (".py", ".js", ""):
        raise UsageError(
            f"{path} is not a job file: the name must end in .py or .js. "
            "The job file comes first, and its inputs after it."
        )
    return content


@contextmanager
def _restore_imports() -> Iterator[None]:
    path, modules_before = list(sys.path), set(sys.modules)
    try:
        yield
    finally:
        sys.path[:] = path
        for name in filter(_is_local_source, sys.modules.keys() - modules_before):
            del sys.modules[name]


def _is_local_source(name: str) -> bool:
    module = sys.modules[name]
    return hasattr(module, "__dict__") and is_local_module(module) and has_importable_source(module)


def _create_code() -> Code:
    return Code(python_version=PYTHON_VERSION, tidemill_version=TIDEMILL_VERSION)


def _validate_code_size(code: Code) -> Code:
    if code.ByteSize() > MAX_CODE_BYTES:
        raise UsageError(
            f"The job's code, with the objects that it refers to, exceeds the limit of "
            f"{format_size(MAX_CODE_BYTES)}. Put large data in a file, and send it with `files=`."
        )
    return code
