"""The logical plan of a pipeline. Nodes compare by identity, so the plan is a DAG."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tidemill_core.formats.base import InputFormat, OutputFormat
from tidemill_core.jobs.job import BaseJob
from tidemill_core.pipelines.continuous.windows import WindowSpec
from tidemill_core.pipelines.fusion import UdfCall
from tidemill_core.pipelines.operators import Accumulate
from tidemill_core.runtime.interfaces import Operator

type PairFunction = Callable[[Any, Any], Any]
type JoinType = Literal["inner", "left", "right", "outer", "semi", "anti"]


@dataclass(frozen=True, eq=False)
class Read:
    # Empty if the paths are passed at submission.
    patterns: tuple[str, ...]
    format: InputFormat | None
    is_stream: bool = False
    # Reads take the submitted paths in the order in which they were created.
    creation_index: int = field(default_factory=itertools.count().__next__)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # Equal pipelines must pickle equally, so a copy gets a new index.
        return Read, (self.patterns, self.format, self.is_stream)


@dataclass(frozen=True, eq=False)
class Map:
    source: Node
    step: UdfCall | Operator


@dataclass(frozen=True, eq=False)
class MapReduce:
    """Runs `job` on the output of `source`."""

    source: Node
    job: BaseJob


@dataclass(frozen=True, eq=False)
class ReduceByKey:
    source: Node
    reducer: Operator
    # Set if a following sort by key has been merged into this shuffle.
    total_order: bool = False
    descending: bool = False
    # Here and in the other shuffles, None selects the job's default.
    reducers: int | None = None


@dataclass(frozen=True, eq=False)
class Window:
    """Aggregates each key's values in each window of event time."""

    source: Node
    spec: WindowSpec
    timestamp: PairFunction
    # These apply only to a stream.
    is_stream: bool
    lateness_micros: int
    late_format: OutputFormat
    # The steps between the timestamp and the reducer, in this order.
    value_functions: tuple[Callable[[Any], Any], ...] = ()
    accumulate: Accumulate | None = None
    reducer: Operator = field(default_factory=Operator)
    reducers: int | None = None


@dataclass(frozen=True, eq=False)
class Sort:
    source: Node
    by: PairFunction | None
    descending: bool
    reducers: int | None = None


@dataclass(frozen=True, eq=False)
class Deduplicate:
    source: Node
    by: PairFunction | None
    reducers: int | None = None


@dataclass(frozen=True, eq=False)
class Limit:
    source: Node
    count: int


@dataclass(frozen=True, eq=False)
class Join:
    source: Node
    other: Node
    how: JoinType
    broadcast: bool
    reducers: int | None = None


@dataclass(frozen=True, eq=False)
class CoGroup:
    source: Node
    others: tuple[Node, ...]
    reducers: int | None = None


@dataclass(frozen=True, eq=False)
class Repartition:
    source: Node
    partitions: int


@dataclass(frozen=True, eq=False)
class UnionAll:
    source: Node
    others: tuple[Node, ...]


@dataclass(eq=False)
class CacheHandle:
    """The identity of one call of `cache()`, shared by all pipelines that are built on it."""

    id: str = field(default_factory=lambda: os.urandom(8).hex())
    # Cleared by `unpersist()`.
    is_enabled: bool = True

    def _get_fingerprint_state(self) -> object:
        """An incremental job ignores caches, so the random `id` must not change its fingerprint."""
        return None


@dataclass(frozen=True, eq=False)
class Cache:
    source: Node
    # The name and the side files of the pipeline of `source`.
    name: str
    files: tuple[str, ...]
    handle: CacheHandle = field(default_factory=CacheHandle)


type Node = (
    Read
    | Map
    | MapReduce
    | ReduceByKey
    | Window
    | Sort
    | Deduplicate
    | Limit
    | Join
    | CoGroup
    | Repartition
    | UnionAll
    | Cache
)
type ShuffleNode = ReduceByKey | Window | Sort | Deduplicate | Join | CoGroup


def get_inputs(node: Node) -> Sequence[Node]:
    match node:
        case Read():
            return ()
        case Join(source, other):
            return source, other
        case CoGroup(source, others) | UnionAll(source, others):
            return source, *others
    return (node.source,)


def iter_nodes(
    root: Node, list_inputs: Callable[[Node], Sequence[Node]] = get_inputs
) -> Iterator[Node]:
    """Yield each node under `root` once, in post-order, with left inputs before right inputs."""
    visited: set[Node] = set()
    pending = [(root, False)]
    while pending:
        node, is_expanded = pending.pop()
        if is_expanded:
            yield node
        elif node not in visited:
            visited.add(node)
            pending.append((node, True))
            pending += ((source, False) for source in reversed(list_inputs(node)))


def find_stream_window(root: Node) -> Window | None:
    """Return the window under `root` that has state. A stream has at most one."""
    return next((n for n in iter_nodes(root) if isinstance(n, Window) and n.is_stream), None)


def push_down_limit(node: Node, count: int) -> Node:
    """Return `node` limited to `count` records, with the limit pushed down to a preceding sort."""
    if not is_sorted(node):
        return Limit(node, count)
    node, steps = _split_one_to_one_steps(node)
    if isinstance(node, ReduceByKey):
        node = Sort(replace(node, total_order=False, descending=False), None, node.descending)
    limited: Node = Limit(node, count)
    for step in steps:
        limited = Map(limited, step)
    return limited


def is_sorted(node: Node) -> bool:
    node, _ = _split_one_to_one_steps(node)
    return isinstance(node, Sort) or (isinstance(node, ReduceByKey) and node.total_order)


def _split_one_to_one_steps(node: Node) -> tuple[Node, list[UdfCall]]:
    """Return the input of the last steps that emit one pair for each pair, and those steps."""
    steps = []
    while isinstance(node, Map) and isinstance(node.step, UdfCall) and node.step.is_one_to_one:
        steps.append(node.step)
        node = node.source
    return node, steps[::-1]
