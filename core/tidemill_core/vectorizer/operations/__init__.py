"""Column kernels for Python's operators, built-in functions and methods.

To add one, write a function under `@kernel(python_function)`, and add a case to the differential
test of operations. A pure function with no kernel still works: it is called for each distinct row.
"""

from tidemill_core.vectorizer.operations import (
    aggregates,
    decimals,
    dicts,
    json_objects,
    json_text,
    numbers,
    records,
    regex,
    sequences,
    splitting,
    statistics,
    strings,
    text_functions,
    times,
    urls,
)

# Importing a module registers its kernels.
__all__ = [
    "aggregates",
    "decimals",
    "dicts",
    "json_objects",
    "json_text",
    "numbers",
    "records",
    "regex",
    "sequences",
    "splitting",
    "statistics",
    "strings",
    "text_functions",
    "times",
    "urls",
]
