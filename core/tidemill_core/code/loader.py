"""Loads a job from its Code message in a task process."""

import importlib
import os
import sys
from functools import partial
from pathlib import Path

from tidemill_core.code.import_check import INSTALL_ADVICE, check_imports
from tidemill_core.code.import_state import EMBEDDED_CLUSTER_VARIABLE
from tidemill_core.code.importer import BundleFinder, get_module_name
from tidemill_core.code.job_pickler import unpickle_job
from tidemill_core.code.requirements import install_requirements
from tidemill_core.errors import MissingDependency, UsageError
from tidemill_core.mrjob_adapter import modules as mrjob_modules
from tidemill_core.side_files import use_task_side_files
from tidemill_core.version import check_versions
from tidemill_proto.job_pb2 import Code, SourceFile


def load_job(code: Code, working_directory: Path) -> object:
    """Load and return the job for this process's lifetime. `working_directory` has side files."""
    check_versions(code)
    working_directory = Path(working_directory).absolute()
    if environment := install_requirements(code, working_directory):
        sys.path.insert(0, str(environment))
    sys.path.append(str(working_directory))
    use_task_side_files(working_directory)
    BundleFinder(code.sources, partial(_resolve_module_path, code, working_directory)).install()
    try:
        job = import_job(code) if code.job_file else unpickle_job(code.pickled_job)
        check_imports(job)
    except ModuleNotFoundError as error:
        raise MissingDependency(
            f"The job imports {error.name or error}, which this worker does not have. "
            f"{INSTALL_ADVICE}"
        ) from error
    return job


def _resolve_module_path(code: Code, working_directory: Path, source: SourceFile) -> Path:
    """Return the `__file__` of `source`, keeping its location relative to the side files."""
    original = os.path.normpath(source.original_path)
    module_directory = os.path.join(os.path.dirname(original), "")
    # For each side file under an ancestor of the module: whether it is under the module's own
    # directory, and the client directory that `working_directory` corresponds to.
    anchors = [
        (side_file.file.name.startswith(module_directory), root)
        for side_file in code.side_files
        if side_file.file.name.endswith(f"/{side_file.name}")
        and module_directory.startswith(root := side_file.file.name.removesuffix(side_file.name))
    ]
    is_on_client_host = EMBEDDED_CLUSTER_VARIABLE in os.environ and os.path.exists(original)
    # The directory of the top-level package, or of the module if it is not in a package.
    package_directory = module_directory.rsplit("/", max(source.path.count("/"), 1))[0] + "/"
    if is_on_client_host and not any(
        side_file.file.name.startswith(package_directory) for side_file in code.side_files
    ):
        return Path(original).absolute()
    return working_directory / (original.removeprefix(max(anchors)[1]) if anchors else source.path)


def import_job(code: Code) -> object:
    """Import the job file of `code`, whose BundleFinder must be installed, and return its job."""
    source = next(source for source in code.sources if source.path == code.job_file)
    module = importlib.import_module(get_module_name(code.job_file))
    job = getattr(module, "job", None)
    if mrjob_modules.PACKAGE in sys.modules and not is_job(job):
        job = mrjob_modules.find_mrjob(module, source.content, source.original_path) or job
    if job is None:
        raise UsageError(
            f"{source.original_path} does not define `job`. "
            "End it with a line like `job = tm.Job(mapper=..., reducer=...)`."
        )
    if not is_job(job):
        raise UsageError(
            f"In {source.original_path}, `job` is of type {type(job).__name__}, which is not a "
            "job. Make one with `tm.Job(mapper=..., reducer=...)`."
        )
    return job


def is_job(candidate: object) -> bool:
    return not isinstance(candidate, type) and callable(getattr(candidate, "compile", None))
