"""The `Job` API: a MapReduce job, a sequence of jobs, or a loop."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal

from tidemill_core import counters
from tidemill_core.errors import UsageError
from tidemill_core.formats import Text
from tidemill_core.formats.base import InputFormat, OutputFormat
from tidemill_core.formats.external import ExternalInputFormat
from tidemill_core.jobs.compiler import PendingStage, StageBuilder, distribute_inputs
from tidemill_core.jobs.explain import explain_job
from tidemill_core.jobs.physical_plan import Ordering, PhysicalPlan, Shuffle, StaticInput
from tidemill_core.operators.aggregates import Aggregate, Distinct, PartialAggregate
from tidemill_core.operators.batch_udf import BatchUdfOperator
from tidemill_core.operators.internal import Identity, LoopCounterCheck
from tidemill_core.operators.udf import Mapper, Reducer, UdfOperator, to_operator
from tidemill_core.runtime.interfaces import Operator, Partitioner
from tidemill_core.validation import (
    PathLike,
    check_count,
    check_optional_function,
    check_type,
    make_argument_error,
    to_paths,
)
from tidemill_proto.job_pb2 import Settings

__all__ = ["BaseJob", "Input", "Job", "Mapper", "Reducer", "Step"]

MAX_ROUNDS = 1000

# The previous step's output, or for a first step, the paths for its unbound inputs.
type Upstream = PendingStage | Iterator[Sequence[str]]
type Role = Literal["mapper", "combiner", "reducer"]
type OperatorLike = Callable[..., Any] | Mapper | Reducer | Operator | Step
type Chain = OperatorLike | Sequence[OperatorLike] | None


@dataclass(frozen=True)
class Step:
    """A mapper or reducer whose `conf` overrides the job's configuration in `context.conf`."""

    function: OperatorLike
    _: KW_ONLY
    conf: Mapping[str, object]

    def __post_init__(self) -> None:
        if not isinstance(self.conf, Mapping) or not all(isinstance(n, str) for n in self.conf):
            raise make_argument_error("conf=", self.conf, "a dict of settings by name")


@dataclass(frozen=True)
class Input:
    """A job input with its own format and mappers.

    If `path` is None, the path is passed at submission. In a later step, the input is then the
    previous step's output.
    """

    path: PathLike | Sequence[PathLike] | None = None
    format: InputFormat | None = None
    _: KW_ONLY
    mapper: Chain = None

    def __post_init__(self) -> None:
        to_paths("An input's path", self.path)
        check_type("format=", self.format, InputFormat | None, "a format such as tm.Csv()")
        build_mappers(self.mapper)

    @property
    def patterns(self) -> tuple[str, ...]:
        return to_paths("An input's path", self.path)

    @property
    def is_bound(self) -> bool:
        """Whether it names its own data, and so takes no path at submission."""
        return bool(self.patterns) or isinstance(self.format, ExternalInputFormat)


def flatten_chain(chain: Chain) -> Sequence[OperatorLike]:
    if isinstance(chain, list | tuple):
        return chain
    return [] if chain is None else [chain]  # type: ignore[list-item]


def build_mappers(chain: Chain) -> list[Operator]:
    return [build_operator(operator_like, "mapper") for operator_like in flatten_chain(chain)]


def build_operator(operator_like: OperatorLike, role: Role) -> Operator:
    if isinstance(operator_like, Step):
        operator = build_operator(operator_like.function, role)
        if not isinstance(operator, UdfOperator | BatchUdfOperator):
            raise UsageError(f"{operator} does not use conf=. Pass it without tm.Step.")
        conf = {name: str(value) for name, value in operator_like.conf.items()}
        return replace(operator, conf={**conf, **operator.conf})
    operator = to_operator(operator_like, "map" if role == "mapper" else "reduce")
    if getattr(type(operator), f"open_{role}") is getattr(Operator, f"open_{role}"):
        raise UsageError(f"{operator} cannot be a {role}. Pass it as reducer=.")
    return operator


class BaseJob(ABC):
    """A job, or a sequence of jobs that is submitted as one."""

    @abstractmethod
    def list_jobs(self) -> Sequence[Job]:
        """Return the steps in order. The body of a `while_counter` loop appears once."""

    @abstractmethod
    def add_stages(
        self, builder: StageBuilder, upstream: Upstream, reducers: int | None
    ) -> PendingStage:
        """Add the stages to `builder` and return their output. `reducers` is the default count."""

    def then(self, following: BaseJob) -> BaseJob:
        """Return a job that runs `following` on this job's output pairs, preserving their types."""
        check_type("then's argument", following, BaseJob, "a tm.Job")
        following.check_can_follow()
        return _JobSequence((*self._get_parts(), *following._get_parts()))

    def repeat(self, rounds: int, *, while_counter: str | None = None) -> BaseJob:
        """Return a job that runs this one `rounds` times, each on the previous round's output.

        It stops early after a round whose reducer does not increment the counter `while_counter`.
        """
        check_count("The number of rounds", rounds, minimum=1)
        if rounds > MAX_ROUNDS:
            raise make_argument_error("The number of rounds", rounds, f"{MAX_ROUNDS:,} or fewer")
        self.check_can_follow()
        if while_counter is None:
            return _JobSequence(self._get_parts() * rounds)
        if not isinstance(self, Job):
            raise UsageError(
                "while_counter requires a single-step job. Repeat a sequence of jobs a fixed "
                "number of times."
            )
        return _JobLoop(self, rounds, while_counter)

    def explain(self) -> None:
        """Print the execution plan."""
        print(explain_job(self, unbound_input_count=self.unbound_input_count))

    def compile(self, settings: Settings) -> PhysicalPlan:
        first, builder = self.list_jobs()[0], StageBuilder()
        reducers = settings.reducers if settings.HasField("reducers") else None
        job = self
        if reducers is not None and (reducers == 0 or self is first):
            job = replace(first, reducers=reducers)
        return builder.build_plan(
            job.add_stages(
                builder, distribute_inputs(settings.inputs, self.unbound_input_count), reducers
            ),
            settings.output,
            job.list_jobs()[-1].output,
            name=next((step.name for step in self.list_jobs() if step.name), ""),
            files=collect_side_files(self.list_jobs()),
            named_outputs=collect_named_outputs(self.list_jobs()),
        )

    @property
    def unbound_input_count(self) -> int:
        """The number of inputs whose paths are passed at submission."""
        return sum(not job_input.is_bound for job_input in self.list_jobs()[0].inputs)

    def check_can_follow(self) -> None:
        if self.unbound_input_count != 1:
            raise UsageError(
                "A job that follows another step needs exactly one tm.Input with no path, which "
                f"reads that step's output. This job has {self.unbound_input_count}."
            )

    def _get_parts(self) -> tuple[BaseJob, ...]:
        return (self,)


@dataclass(frozen=True, kw_only=True)
class Job(BaseJob):
    """Map, then optionally combine, shuffle and reduce.

    `mapper` may be a list of mappers, and `reducer` a list of a reducer and then mappers.
    """

    mapper: Chain = None
    combiner: OperatorLike | None = None
    reducer: Chain = None
    name: str = ""
    reducers: int | None = None
    input: InputFormat | Input | Sequence[Input] | None = None
    output: OutputFormat | None = None
    outputs: Mapping[str, OutputFormat] = field(default_factory=dict)
    partitioner: Callable[[Any, int], int] | Partitioner | None = None
    total_order: bool = False
    descending: bool = False
    group_by: Callable[[Any], Any] | None = None
    sort_values: bool = False
    files: PathLike | Sequence[PathLike] = ()

    def __post_init__(self) -> None:
        self._check_types()
        build_mappers(self.mapper)
        self._build_reduce_side(None)
        if self.total_order and self.partitioner is not None:
            raise UsageError("total_order uses range partitioning. Remove partitioner=.")
        if not flatten_chain(self.reducer):
            if self.group_by is not None:
                raise UsageError("group_by needs a reducer. Set reducer=.")
            for option in ("combiner", "partitioner", "descending", "sort_values"):
                if getattr(self, option) and not self.total_order:
                    raise UsageError(
                        f"{option}= has no effect in a job that does not shuffle. "
                        "Set reducer=, or total_order=True."
                    )

    def _check_types(self) -> None:
        check_type("name=", self.name, str, "a string")
        if self.reducers is not None:
            check_count("reducers=", self.reducers, minimum=0)
        for flag in ("total_order", "descending", "sort_values"):
            check_type(f"{flag}=", getattr(self, flag), bool, "True or False")
        if not isinstance(self.partitioner, Partitioner):
            check_optional_function("partitioner=", self.partitioner, "key", "reducers")
        check_optional_function("group_by=", self.group_by, "key")
        to_paths("files=", self.files)
        if not self.inputs or not all(isinstance(item, Input) for item in self.inputs):
            raise make_argument_error(
                "input=", self.input, "a format such as tm.Csv(), or a list of tm.Input"
            )
        expected = "a format such as tm.Csv() (the path is given when the job is run)"
        check_type("output=", self.output, OutputFormat | None, expected)
        check_type("outputs=", self.outputs, Mapping, 'a dict such as {"errors": tm.Text()}')
        for name, format in self.outputs.items():
            check_type(f"The output {name!r}", format, OutputFormat, "a format such as tm.Csv()")
            if not isinstance(name, str) or not re.fullmatch(r"(?!part-|_)\w[\w-]{0,99}", name):
                expected = "letters, digits, _ and -, and not start with _, - or part-"
                raise make_argument_error(
                    "An output's name, which is its subdirectory name,", name, expected
                )

    @property
    def inputs(self) -> Sequence[Input]:
        if self.input is None or isinstance(self.input, InputFormat):
            return [Input(format=self.input)]
        return self.input if isinstance(self.input, list | tuple) else [self.input]  # type: ignore[list-item]

    def list_jobs(self) -> Sequence[Job]:
        return [self]

    def add_stages(
        self, builder: StageBuilder, upstream: Upstream, reducers: int | None
    ) -> PendingStage:
        return self.add_round(builder, upstream, reducers, None)

    def add_round(
        self,
        builder: StageBuilder,
        upstream: Upstream,
        reducers: int | None,
        static_input: StaticInput | None,
    ) -> PendingStage:
        """As `add_stages`. If set, `static_input` replaces the inputs that have a path."""
        inputs = [each for each in self.inputs if not (static_input and each.is_bound)]
        pending = self._add_inputs(builder, upstream, inputs)
        if not self.has_shuffle:
            return pending
        pre_shuffle_mappers, shuffle, reducer, post_reduce_mappers = self._build_reduce_side(
            reducers
        )
        return builder.add_shuffle(
            pending.add_mappers(pre_shuffle_mappers), shuffle, reducer, static_input
        ).add_mappers(post_reduce_mappers)

    @property
    def has_static_input(self) -> bool:
        """Whether its inputs that have a path can be mapped and partitioned once for all rounds."""
        is_hash_partitioned = not (
            self.total_order or self.partitioner or self.descending or self.group_by
        )
        return (
            self.has_shuffle
            and is_hash_partitioned
            and self.unbound_input_count == 1
            # Values arrive in input order, and a static input goes first or last.
            and self.inputs[0].is_bound != self.inputs[-1].is_bound
        )

    def add_static_input(self, builder: StageBuilder, reducers: int | None) -> StaticInput:
        inputs = [job_input for job_input in self.inputs if job_input.is_bound]
        pre_shuffle_mappers, shuffle, _, _ = self._build_reduce_side(reducers)
        pending = self._add_inputs(builder, iter(()), inputs).add_mappers(pre_shuffle_mappers)
        # Each round sorts its groups' values, if the job does.
        shuffle.ordering = Ordering()
        return StaticInput(
            builder.add_static_shuffle(pending, shuffle), is_first=self.inputs[0].is_bound
        )

    def _add_inputs(
        self, builder: StageBuilder, upstream: Upstream, inputs: Sequence[Input]
    ) -> PendingStage:
        pending_stages = []
        for job_input in inputs:
            if job_input.is_bound:
                pending = builder.add_source(job_input.patterns, job_input.format or Text())
            elif isinstance(upstream, PendingStage):
                pending = upstream
            else:
                pending = builder.add_source(next(upstream), job_input.format or Text())
            pending_stages.append(pending.add_mappers(build_mappers(job_input.mapper)))
        return PendingStage.union(pending_stages).add_mappers(build_mappers(self.mapper))

    @property
    def has_shuffle(self) -> bool:
        return self.reducers != 0 and bool(flatten_chain(self.reducer) or self.total_order)

    def _build_reduce_side(
        self, reducers: int | None
    ) -> tuple[list[Operator], Shuffle, Operator, list[Operator]]:
        """Return the pre-shuffle mappers, the shuffle, the reducer and the post-reduce mappers."""
        first, *post_reduce_mappers = flatten_chain(self.reducer) or [Identity()]
        reducer = build_operator(first, "reducer")
        combiner = None if self.combiner is None else build_operator(self.combiner, "combiner")
        pre_shuffle_mappers: list[Operator] = []
        is_distinct = isinstance(reducer, Distinct)
        if is_distinct and self.group_by is not None:
            raise UsageError("tm.Distinct() sorts the values itself. Remove group_by=.")
        if isinstance(reducer, Aggregate) and combiner in (None, reducer):
            combiner = reducer
            if self.sort_values and not is_distinct:
                combiner = None  # It would see the values before they are sorted.
            elif not reducer.is_mergeable:
                combiner = reducer = PartialAggregate(reducer)
                pre_shuffle_mappers = [reducer]
        elif isinstance(combiner, Aggregate) and not combiner.is_mergeable:
            raise UsageError(
                f"tm.{combiner}() cannot be a combiner, because a combiner may run on its own "
                "output. Pass it as reducer=, which adds an implicit combiner."
            )
        shuffle = Shuffle(
            partitions=self.reducers or reducers or 0,
            combiner=combiner or (None if self.sort_values else reducer.get_implicit_combiner()),
            ordering=Ordering(self.descending, self.group_by, self.sort_values or is_distinct),
            partitioner=self.partitioner,
            total_order=self.total_order,
        )
        return pre_shuffle_mappers, shuffle, reducer, build_mappers(post_reduce_mappers)


@dataclass(frozen=True)
class _JobSequence(BaseJob):
    parts: tuple[BaseJob, ...]

    def __post_init__(self) -> None:
        collect_named_outputs(self.list_jobs())

    def list_jobs(self) -> Sequence[Job]:
        return [job for part in self.parts for job in part.list_jobs()]

    def add_stages(
        self, builder: StageBuilder, upstream: Upstream, reducers: int | None
    ) -> PendingStage:
        round_counts = Counter(map(id, self.parts))
        static_inputs: dict[int, StaticInput] = {}
        for part in self.parts:
            if type(part) is Job and round_counts[id(part)] > 1 and part.has_static_input:
                if id(part) not in static_inputs:
                    static_inputs[id(part)] = part.add_static_input(builder, reducers)
                upstream = part.add_round(builder, upstream, reducers, static_inputs[id(part)])
            else:
                upstream = part.add_stages(builder, upstream, reducers)
        assert isinstance(upstream, PendingStage)
        return upstream

    def _get_parts(self) -> tuple[BaseJob, ...]:
        return self.parts


@dataclass(frozen=True)
class _JobLoop(BaseJob):
    body: Job
    rounds: int
    counter: str

    def __post_init__(self) -> None:
        if not isinstance(self.counter, str) or self.counter in ("", *counters.BUILT_IN):
            raise make_argument_error(
                "while_counter=", self.counter, "the name of a custom counter"
            )
        body = self.body
        has_one_input = len(body.inputs) == 1 or body.has_static_input
        if not body.has_shuffle or body.total_order or not has_one_input:
            raise UsageError(
                "while_counter requires a job with one input, a reducer and no total_order. "
                "Join before the loop and sort after it, with `then`. A job with hash "
                "partitioning may also have inputs with a path, all before or all after that one."
            )

    def list_jobs(self) -> Sequence[Job]:
        return [self.body]

    def add_stages(
        self, builder: StageBuilder, upstream: Upstream, reducers: int | None
    ) -> PendingStage:
        def check_mappers(chain: Chain) -> list[OperatorLike]:
            return [LoopCounterCheck(mapper, self.counter) for mapper in build_mappers(chain)]

        combiner = self.body.combiner
        if combiner is not None:
            combiner = build_operator(combiner, "combiner")
            if not isinstance(combiner, Aggregate):
                combiner = LoopCounterCheck(combiner, self.counter)
        body = replace(
            self.body,
            input=[replace(each, mapper=check_mappers(each.mapper)) for each in self.body.inputs],
            mapper=check_mappers(self.body.mapper),
            combiner=combiner,
        )
        pending = _JobSequence((body,) * self.rounds).add_stages(builder, upstream, reducers)
        builder.mark_loop(self.rounds, self.counter)
        return pending


def collect_side_files(jobs: Iterable[Job]) -> list[str]:
    return [path for job in jobs for path in to_paths("files=", job.files)]


def collect_named_outputs(jobs: Iterable[Job]) -> dict[str, OutputFormat]:
    formats_by_name: dict[str, OutputFormat] = {}
    for job in jobs:
        for name, format in job.outputs.items():
            if formats_by_name.setdefault(name, format) != format:
                raise UsageError(
                    f"Two steps declare different formats for the output {name!r}. Rename one."
                )
    return formats_by_name
