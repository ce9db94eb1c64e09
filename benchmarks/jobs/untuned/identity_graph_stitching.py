"""Label each account and device with the smallest identifier within three hops in a login graph."""

import tidemill as tm

ROUND_COUNT = 3
# The advertising identifier of every device that has opted out of tracking.
OPTED_OUT_DEVICE = "device:0000000000000000"
# Nodes with a higher degree are shared terminals, which must not merge their users.
MAX_DEGREE = 25


def parse_edges(offset, line):
    fields = line.split("\t")
    if len(fields) != 4:
        return
    _, account, device, _ = fields
    if account and device != OPTED_OUT_DEVICE:
        yield account, device
        yield device, account


def add_neighbor(neighbors, node):
    neighbors.add(node)
    return neighbors


def merge_neighbors(left, right):
    left |= right
    return left


def create_label(node, neighbors):
    return node, node


def propagate_label(node, joined):
    neighbors, label = joined
    yield node, label
    if len(neighbors) <= MAX_DEGREE:
        for neighbor in neighbors:
            yield neighbor, label


def build_pipeline():
    edges = tm.read().flat_map(parse_edges)
    adjacency = edges.aggregate_by_key(set(), add_neighbor, merge_neighbors).cache()
    labels = adjacency.map(create_label)
    for _ in range(ROUND_COUNT):
        labels = adjacency.join(labels).flat_map(propagate_label).reduce_by_key(tm.Min())
    return labels


job = build_pipeline()


def run_in_pyspark(spark, input_path):
    adjacency = (
        spark.textFile(input_path, 2)
        .flatMap(lambda line: parse_edges(None, line))
        .aggregateByKey(set(), add_neighbor, merge_neighbors, 2)
        .cache()
    )
    labels = adjacency.map(lambda pair: create_label(*pair), preservesPartitioning=True)
    for _ in range(ROUND_COUNT):
        joined = adjacency.join(labels, 2)
        labels = joined.flatMap(lambda pair: propagate_label(*pair)).reduceByKey(min, 2)
    return labels.map("\t".join)
