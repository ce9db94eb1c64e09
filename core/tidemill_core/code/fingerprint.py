"""A canonical pickle of a job object, which is equal in two processes that define the same job."""

import calendar  # noqa: F401  `capture_settings` omits a module that is not imported.
import csv  # noqa: F401
import decimal
import io
import sys
from typing import Any

import cloudpickle

from tidemill_core.code.interpreter_state import capture_settings
from tidemill_core.code.job_pickler import JobPickler
from tidemill_core.code.module_finder import LocalModules

_COPIED_CLASSES_BY_ID = cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID
_DEFAULT_NUMPY_MODES = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}


def serialize_canonically(job: object) -> bytes:
    """Return bytes that differ if the pickled `job` does. They cannot be unpickled."""
    buffer = io.BytesIO()
    pickler = _CanonicalPickler(buffer, LocalModules())
    with pickler.copy_local_modules():
        pickler.dump(job)
        pickler.dump(pickler.find_script_registrations())
        pickler.dump(_capture_interpreter_settings())
    return buffer.getvalue()


def _capture_interpreter_settings() -> list[object]:
    """Like `capture_settings`, but independent of which modules the script has imported so far."""
    context = decimal.getcontext().copy()
    context.clear_flags()
    numpy = sys.modules.get("numpy")
    return [
        repr(context),
        sorted((numpy.geterr() if numpy else _DEFAULT_NUMPY_MODES).items()),
        [call for call in capture_settings() if call[0] not in ("decimal", "numpy")],
    ]


class _CanonicalPickler(JobPickler):
    def persistent_id(self, value: Any) -> Any:
        """Return a replacement for a `value` whose pickle varies between processes, or None."""
        if type(value) is str:
            # Pickle memoizes strings by identity. cloudpickle gives each copied class a random id.
            is_class_id = len(value) == 32 and value in _COPIED_CLASSES_BY_ID
            return b"class id" if is_class_id else f"'{value}".encode(errors="surrogatepass")
        if type(value) in (set, frozenset):
            # Their order depends on the process's hash seed.
            return [type(value).__name__, *sorted(value, key=repr)]
        if get_state := getattr(type(value), "_get_fingerprint_state", None):
            return [type(value).__name__, get_state(value)]
        return None
