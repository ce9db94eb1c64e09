"""The planner, which compiles a logical plan to stages with as few shuffles as possible."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tidemill_core.formats import Text
from tidemill_core.formats.external import ExternalInputFormat
from tidemill_core.jobs.compiler import PendingStage, StageBuilder, distribute_inputs
from tidemill_core.jobs.job import Job
from tidemill_core.jobs.physical_plan import (
    OneToOneShuffle,
    Ordering,
    Shuffle,
    StaticInput,
)
from tidemill_core.operators.internal import (
    DropKeys,
    Identity,
    KeyByRecord,
    LocalLimit,
    LocalTopK,
    UnwrapPairs,
)
from tidemill_core.pipelines import logical_plan
from tidemill_core.pipelines.continuous.planner import plan_window
from tidemill_core.pipelines.fusion import UdfCall, fuse_calls
from tidemill_core.pipelines.logical_plan import Node, PairFunction
from tidemill_core.pipelines.operators import (
    FILTERING_JOIN_TYPES,
    BroadcastJoin,
    CollectCoGroups,
    First,
    MissingKeysCheck,
    RoundRobin,
    SortMergeJoin,
    TagInput,
    TagJoinSide,
)
from tidemill_core.pipelines.properties import OutputProperties, infer_properties
from tidemill_core.runtime.interfaces import Operator

_MISSING_KEYS_MESSAGE = (
    "{} needs keys, but lines, rows and items have no key until a step sets one. {}"
)
_SORT_ADVICE = "Pass a sort key with by=, as in order_by(by=lambda _, line: line)."
_JOIN_ADVICE = (
    "Set the keys of each side first, as in key_by(lambda row: row['id']), or use tm.from_pairs."
)


def find_unbound_reads(root: Node) -> list[Node]:
    """Return the reads under `root` whose paths are passed at submission, in that order."""
    reads = [
        n
        for n in logical_plan.iter_nodes(root)
        if isinstance(n, logical_plan.Read)
        and not n.patterns
        and not isinstance(n.format, ExternalInputFormat)
    ]
    return [*sorted(reads, key=lambda read: (not read.is_stream, read.creation_index))]


def truncate_at_first_shuffle(root: Node) -> Node:
    """Return the plan whose output `--reducers 0` writes: the input of the first shuffle."""
    result = node = root
    while not isinstance(node, logical_plan.Read):
        if isinstance(node, logical_plan.MapReduce):
            result = replace(node, job=replace(node.job.list_jobs()[0], reducers=0))
        elif not isinstance(node, logical_plan.Map | logical_plan.UnionAll | logical_plan.Cache):
            result = node.source
        node = node.source
    return result


class Planner:
    def __init__(
        self,
        builder: StageBuilder,
        root: Node,
        inputs: Sequence[str],
        reducers: int | None,
        cache_jobs: Mapping[str, str],
    ) -> None:
        self._builder = builder
        self._reducers = reducers
        unbound_reads = find_unbound_reads(root)
        self._patterns_by_read = dict(
            zip(unbound_reads, distribute_inputs(inputs, len(unbound_reads)), strict=True)
        )
        self._pending_by_node: dict[Node, PendingStage] = {}
        self._cache_jobs = cache_jobs
        self._properties = infer_properties(root, cache_jobs)
        self._key_errors = {} if reducers == 0 else dict(_find_key_errors(self._properties))
        self._shuffles_by_cache: dict[Node, OneToOneShuffle] = {}
        # For caches that are partitioned within this job, by cache and partition count.
        self._static_shuffles: dict[tuple[Node, int], OneToOneShuffle] = {}
        self._join_counts = Counter(
            side
            for node in logical_plan.iter_nodes(root, self._list_unplanned_inputs)
            if isinstance(node, logical_plan.Join) and not node.broadcast
            for side in logical_plan.get_inputs(node)
        )

    def plan_cache_job(self, node: logical_plan.Cache) -> None:
        """Add the stages that store the output of `node` for other jobs."""
        self._plan_cached(node.source)
        self._add_cache_shuffle(node).is_cached = True

    def plan_pairs(self, node: Node) -> PendingStage:
        """Return the output of `node`, with keys that are file positions replaced by None."""
        inputs = self._plan_cached(node).inputs
        position_flags = (
            branch.has_position_keys
            for branch in self._properties[node].branches
            for _ in self._pending_by_node[branch.origin].inputs
        )
        return PendingStage.union(
            PendingStage((stage_input,)).add_mappers([DropKeys()] * has_position_keys)
            for stage_input, has_position_keys in zip(inputs, position_flags, strict=True)
        )

    def _plan_cached(self, node: Node) -> PendingStage:
        # Planning the inputs first bounds the recursion, however long the pipeline is.
        for each in logical_plan.iter_nodes(node, self._list_unplanned_inputs):
            if each not in self._pending_by_node:
                pending = self._plan_node(each)
                if each in self._key_errors:
                    pending = pending.add_mappers([MissingKeysCheck(self._key_errors[each])])
                self._pending_by_node[each] = pending
        return self._pending_by_node[node]

    def _list_unplanned_inputs(self, node: Node) -> Sequence[Node]:
        """Return the nodes whose output `_plan_node` has yet to use for `node`."""
        match node:
            case _ if node in self._pending_by_node:
                return ()
            case logical_plan.MapReduce(logical_plan.Read()):
                return ()
            case logical_plan.Limit(logical_plan.Sort(source)):
                return (source,)
            case logical_plan.Cache(handle=handle) if handle.id in self._cache_jobs:
                return ()
        return logical_plan.get_inputs(node)

    def _get_partition_count(self, node: logical_plan.ShuffleNode) -> int:
        return node.reducers or self._reducers or 0

    def _plan_node(self, node: Node) -> PendingStage:
        match node:
            case logical_plan.Read(patterns, format):
                patterns = patterns or tuple(self._patterns_by_read.get(node, ()))
                return self._builder.add_source(
                    patterns, format or Text(), is_stream=node.is_stream
                )
            case logical_plan.Map(source, step):
                return _append_fused(self._plan_cached(source), step)
            case logical_plan.MapReduce(source, job):
                return job.add_stages(
                    self._builder, self._plan_job_input(job.list_jobs()[0], source), self._reducers
                )
            case logical_plan.ReduceByKey(source, reducer, total_order, descending):
                job = Job(reducer=reducer, total_order=total_order, descending=descending)
                return job.add_stages(
                    self._builder, self.plan_pairs(source), self._get_partition_count(node)
                )
            case logical_plan.Window(source):
                pending = self.plan_pairs(source)
                return plan_window(node, self._builder, pending, self._get_partition_count(node))
            case logical_plan.Sort():
                return self._plan_sort(node, None)
            case logical_plan.Limit(logical_plan.Sort() as source, count):
                return self._plan_sort(source, count)
            case logical_plan.Limit(source, count):
                gathered = self._builder.gather_into_one_task(
                    self.plan_pairs(source).add_mappers([LocalLimit(count)])
                )
                return gathered.add_mappers([LocalLimit(count)])
            case logical_plan.Deduplicate(source, by):
                keyed = _append_fused(
                    self.plan_pairs(source), KeyByRecord() if by is None else UdfCall("rank", by)
                )
                deduplicated = Job(reducer=First()).add_stages(
                    self._builder, keyed, self._get_partition_count(node)
                )
                return deduplicated.add_mappers([UnwrapPairs()])
            case logical_plan.Join():
                return self._plan_join(node)
            case logical_plan.CoGroup(source, others):
                tagged = PendingStage.union(
                    self.plan_pairs(each).add_mappers([TagInput(index)])
                    for index, each in enumerate([source, *others])
                )
                shuffle = Shuffle(self._get_partition_count(node))
                return self._builder.add_shuffle(tagged, shuffle, CollectCoGroups(len(others) + 1))
            case logical_plan.Repartition(source, partitions):
                numbered = self.plan_pairs(source).add_mappers([RoundRobin()])
                shuffle = Shuffle(partitions, partitioner=RoundRobin())
                return self._builder.add_shuffle(numbered, shuffle, Identity()).add_mappers(
                    [UnwrapPairs()]
                )
            case logical_plan.UnionAll(source, others):
                return PendingStage.union(map(self._plan_cached, [source, *others]))
            case logical_plan.Cache(source, handle=handle):
                if not (handle.is_enabled or handle.id in self._cache_jobs):
                    return self._plan_cached(source)
                shuffle = self._shuffles_by_cache[node] = self._add_cache_shuffle(node)
                return PendingStage.from_one_to_one(shuffle)

    def _add_cache_shuffle(self, node: logical_plan.Cache) -> OneToOneShuffle:
        """Return the shuffle with the output of `node`, which a cache job or a new stage writes."""
        properties = self._properties[node]
        shuffle = OneToOneShuffle(
            is_partitioned=properties.partitioned_by is not None,
            has_position_keys=properties.has_position_keys,
            has_input_rows=properties.has_input_rows,
            cache_job_id=self._cache_jobs.get(node.handle.id, ""),
        )
        if not shuffle.cache_job_id:
            plan_source = self._plan_cached if shuffle.has_position_keys else self.plan_pairs
            self._builder.add_one_to_one(plan_source(node.source), shuffle)
        return shuffle

    def _plan_job_input(self, job: Job, source: Node) -> PendingStage:
        """Return the input of `job`, which directly after `read` is as in a standalone run."""
        if not isinstance(source, logical_plan.Read):
            return self.plan_pairs(source)
        [job_format] = [each.format for each in job.inputs if not each.is_bound]
        patterns = source.patterns or self._patterns_by_read.get(source, ())
        format = source.format or job_format or Text()
        return self._builder.add_source(patterns, format, is_stream=source.is_stream)

    def _plan_sort(self, node: logical_plan.Sort, count: int | None) -> PendingStage:
        pending = _add_sort_key(self.plan_pairs(node.source), node.by)
        shuffle = Shuffle(ordering=Ordering(node.descending))
        if count is None:
            shuffle.partitions, shuffle.total_order = self._get_partition_count(node), True
            pending = self._builder.add_shuffle(pending, shuffle, Identity())
        else:
            shuffle.partitions = 1
            top_k = pending.add_mappers([LocalTopK(count, node.descending)])
            pending = self._builder.add_shuffle(top_k, shuffle, Identity()).add_mappers(
                [LocalLimit(count)]
            )
        return pending if node.by is None else pending.add_mappers([UnwrapPairs()])

    def _plan_join(self, node: logical_plan.Join) -> PendingStage:
        left, right = self.plan_pairs(node.source), self.plan_pairs(node.other)
        keeps_values = node.how not in FILTERING_JOIN_TYPES
        if node.broadcast:
            if not keeps_values:
                right = right.add_mappers([TagJoinSide(is_right=True, keeps_values=False)])
            shuffle = self._builder.add_broadcast(right)
            shuffle.combiner = None if keeps_values else First()
            return left.add_mappers([BroadcastJoin(shuffle=shuffle, how=node.how)])
        left_tag = TagJoinSide(is_right=False)
        right_tag = TagJoinSide(is_right=True, keeps_values=keeps_values)
        shuffle, reducer = Shuffle(self._get_partition_count(node)), SortMergeJoin(node.how)
        left, right = left.add_mappers([left_tag]), right.add_mappers([right_tag])
        for side, tag, other in ((node.source, left_tag, right), (node.other, right_tag, left)):
            if static_shuffle := self._get_static_shuffle(side, shuffle.partitions):
                static_input = StaticInput(static_shuffle, tag.is_right, tag.tag_groups)
                return self._builder.add_shuffle(other, shuffle, reducer, static_input)
        reducer = replace(reducer, right_input_count=len(right.inputs))
        return self._builder.add_shuffle(PendingStage.union([right, left]), shuffle, reducer)

    def _get_static_shuffle(self, side: Node, partition_count: int) -> OneToOneShuffle | None:
        """Return the join input `side` in hash partitions, if it is a cache that can stay there."""
        if side not in self._shuffles_by_cache:
            return None
        origin = self._properties[side].partitioned_by
        if origin is not None and partition_count in (0, self._get_partition_count(origin)):
            return self._shuffles_by_cache[side]
        if self._join_counts[side] < 2:
            return None
        if (side, partition_count) not in self._static_shuffles:
            self._static_shuffles[side, partition_count] = self._builder.add_static_shuffle(
                self.plan_pairs(side), Shuffle(partition_count)
            )
        return self._static_shuffles[side, partition_count]


def _find_key_errors(properties: Mapping[Node, OutputProperties]) -> Iterator[tuple[Node, str]]:
    """Yield each read or cache whose records reach a sort or a join with no key, and the error."""
    for node in properties:
        match node:
            case logical_plan.Sort(_, None):
                message = _MISSING_KEYS_MESSAGE.format("order_by()", _SORT_ADVICE)
            case logical_plan.Join() | logical_plan.CoGroup():
                message = _MISSING_KEYS_MESSAGE.format(type(node).__name__.lower(), _JOIN_ADVICE)
            case _:
                continue
        for each in logical_plan.get_inputs(node):
            yield from ((source, message) for source in properties[each].keyless_sources)


def _append_fused(pending: PendingStage, step: Operator) -> PendingStage:
    return PendingStage(
        tuple(replace(f, mappers=tuple(fuse_calls([*f.mappers, step]))) for f in pending.inputs)
    )


def _add_sort_key(pending: PendingStage, by: PairFunction | None) -> PendingStage:
    return pending if by is None else _append_fused(pending, UdfCall("rank", by))
