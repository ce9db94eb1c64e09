"""Derives the default name of a job from its plan, such as "tokenize → Sum on books"."""

import posixpath
from collections.abc import Iterator
from functools import partial

from tidemill_core.formats.external import ExternalInputFormat
from tidemill_core.jobs.physical_plan import FileSource, PhysicalPlan, ShuffleSource
from tidemill_core.operators import internal
from tidemill_core.operators.batch_udf import BatchUdfOperator
from tidemill_core.operators.udf import UdfOperator
from tidemill_core.pipelines.client_data import ClientData
from tidemill_core.pipelines.continuous.timestamps import iter_user_steps
from tidemill_core.pipelines.operators import Accumulate, TagInput, TagJoinSide
from tidemill_core.runtime.interfaces import Operator
from tidemill_core.runtime.task_context import escape_surrogates

MAX_STEP_NAMES = 4
MAX_PART_LENGTH = 40


def derive_job_name(plan: PhysicalPlan) -> str:
    inputs = [stage_input for stage in plan.stages for stage_input in stage.inputs]
    operators = (
        operator
        for each in inputs
        for operator in (
            (each.source.reducer, *each.mappers)
            if isinstance(each.source, ShuffleSource)
            else each.mappers
        )
    )
    names = (name[:MAX_PART_LENGTH] for each in operators for name in iter_step_names(each))
    # The last steps say most about the result.
    steps = " → ".join(list(dict.fromkeys(names))[-MAX_STEP_NAMES:]) or "read"
    sources = [get_source_name(s.source) for s in inputs if isinstance(s.source, FileSource)]
    source = f" on {sources[0][:MAX_PART_LENGTH]}" if sources else " on a cache"
    return escape_surrogates(steps + source)[:200]


def iter_step_names(operator: Operator, *, locate_lambdas: bool = False) -> Iterator[str]:
    """Yield the names of the functions of `operator`. A lambda has the name of its step."""
    get_name = partial(_get_function_name, locate_lambdas=locate_lambdas)
    # A user's object is never formatted, since its repr may show a password.
    if isinstance(operator, UdfOperator):
        yield get_name(operator.target, operator.method)
    elif isinstance(operator, BatchUdfOperator):
        yield get_name(operator.function, "batch")
    elif isinstance(operator, Accumulate):
        yield "aggregate_by_key"
    elif steps := operator.get_udf_steps():
        yield from (get_name(function, kind) for kind, function in iter_user_steps(steps))
    elif not (
        type(operator).__module__ == internal.__name__
        or isinstance(operator, TagInput | TagJoinSide)
    ):
        yield str(operator)


def _get_function_name(function: object, kind: str, *, locate_lambdas: bool) -> str:
    while isinstance(function, partial):
        function = function.func
    name = str(getattr(function, "__name__", type(function).__name__))
    if name != "<lambda>":
        return name
    step_name = {"rank": "order_by", "fold": "reduce_by_key"}.get(kind, kind)
    code = getattr(function, "__code__", None)
    return f"{step_name} (line {code.co_firstlineno})" if code and locate_lambdas else step_name


def get_source_name(source: FileSource) -> str:
    if isinstance(source.format, ClientData | ExternalInputFormat):
        return source.format.source_name
    if not source.patterns:
        return type(source.format).__name__
    # A URL's authority may have credentials.
    return posixpath.basename(source.patterns[0].rstrip("/")).rpartition("@")[2] or "/"
