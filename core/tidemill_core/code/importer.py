"""An import hook that loads modules from a job's bundle, so client and tasks run identical code."""

import linecache
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import ModuleType

from tidemill_core.code.import_state import importing_job
from tidemill_core.mrjob_adapter import modules as mrjob_modules
from tidemill_proto.job_pb2 import SourceFile

JOB_MODULE = "tidemill_job"

# The source file names, including notebook cells and REPL inputs, of the loaded jobs.
user_files: set[str] = set()


def get_bundle_path(module_name: str, is_package: bool) -> str:
    return module_name.replace(".", "/") + ("/__init__.py" if is_package else ".py")


def get_module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def create_source_file(path: str, content: bytes, original_path: str) -> SourceFile:
    # Protobuf strings must be valid UTF-8, but paths need not be.
    display_path = original_path.encode(errors="backslashreplace").decode()
    return SourceFile(path=path, content=content, original_path=display_path)


def register_source_lines(filename: str, lines: list[str]) -> None:
    user_files.add(filename)
    # With an mtime of None, linecache never checks the entry against the file on disk.
    linecache.cache[filename] = (sum(map(len, lines)), None, lines, filename)


class _BundleLoader(SourceFileLoader):
    """Loads source code from the bundle. A package's data files are still read from disk."""

    def __init__(self, name: str, path: str, source: SourceFile) -> None:
        super().__init__(name, path)
        self._source = source

    def is_package(self, fullname: str) -> bool:
        return self._source.path.endswith("/__init__.py")

    def get_source(self, fullname: str) -> str:
        return decode_source(self._source.content)

    def exec_module(self, module: ModuleType) -> None:
        filename = self._source.original_path
        code = compile(self._source.content, filename, "exec", dont_inherit=True)
        register_source_lines(
            filename, [f"{line}\n" for line in self.get_source(self.name).split("\n")]
        )
        with importing_job.set(True):
            exec(code, vars(module))


class BundleFinder:
    """A `sys.meta_path` finder. `resolve_module_path` returns the `__file__` of a source."""

    def __init__(
        self, sources: Iterable[SourceFile], resolve_module_path: Callable[[SourceFile], Path]
    ) -> None:
        self._resolve_module_path = resolve_module_path
        self._sources_by_module = {get_module_name(source.path): source for source in sources}
        self._top_level_names = {name.partition(".")[0] for name in self._sources_by_module}
        self._top_level_names.add(mrjob_modules.PACKAGE)

    def install(self) -> dict[str, ModuleType]:
        """Install this finder first. Evict and return the loaded modules that it shadows."""
        sys.meta_path.insert(0, self)
        return self._evict_modules()

    @contextmanager
    def install_temporarily(self) -> Iterator[None]:
        displaced = self.install()
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._evict_modules()
            sys.modules.update(displaced)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        source = self._sources_by_module.get(name)
        if source is None:
            if any(module.startswith(f"{name}.") for module in self._sources_by_module):
                return PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=True)
            return mrjob_modules.find_api_spec(name)
        location = self._resolve_module_path(source)
        loader = _BundleLoader(name, str(location), source)
        return spec_from_file_location(name, location, loader=loader)

    def _evict_modules(self) -> dict[str, ModuleType]:
        names = [
            name for name in list(sys.modules) if name.partition(".")[0] in self._top_level_names
        ]
        return {name: sys.modules.pop(name) for name in names}
